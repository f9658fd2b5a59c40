"""The share of a model's own samples that its grammar accepts."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from emergence.callbacks.measuring.metric import Metric, Rows, Summary
from emergence.callbacks.measuring.prompts import Prompts, require_next_token
from emergence.datamodules.languages.grammar import Grammar
from emergence.datamodules.stream import Stream
from emergence.errors import require, require_at_least
from emergence.lightning_modules.model import Model
from emergence.onsets import Mechanism, Stages

SCORES = ("accepted", "whole")
_SHOWN = 8


@dataclass
class Acceptance(Metric):
    """The share of the model's own samples, at temperature 1, that the parser accepts.

    A window has no start token, so each sample's first word is drawn from the grammar. `accepted`
    counts grammatical sentences, and also samples cut off at `length` that are valid prefixes;
    `whole` counts only the former. The null is the score of the exact bigram predictor, sampled
    with the same random numbers.

    Args:
        samples: How many sentences to draw.
        length: The most words in a sample; a shorter context lowers it. Each word costs a pass.
        chunk: Samples in one pass.
        stride: Measure at every `stride`-th scheduled step.
    """

    samples: int = 512
    length: int = 128
    chunk: int = 128
    stride: int = 1

    def check(self, stream: Stream, model: Model) -> None:
        require_at_least(1, length=self.length)
        stream.check_counts(samples=self.samples)
        require(isinstance(stream.language, Grammar), "it needs the language Grammar")
        require_next_token(stream, model)
        require(
            model.shape.outputs == stream.shape.outputs,
            f"the model has {model.shape.outputs} outputs, and the grammar {stream.shape.outputs}",
        )

    def prepare(self, stream: Stream, model: Model) -> dict[str, np.ndarray]:
        assert isinstance(stream.language, Grammar)
        self._grammar = grammar = stream.language
        length = min(self.length, grammar.context, model.shape.context)
        draws = stream.rng("acceptance").random((self.samples, length + 1))
        chunks = np.split(draws, range(self.chunk, self.samples, self.chunk))
        bigram_samples = [
            self._sample(part, lambda ids: grammar.bigram.after(ids[:, -1])) for part in chunks
        ]
        return {"draws": draws} | {
            f"bigram/{name}": np.concatenate([part[name] for part in bigram_samples])
            for name in SCORES
        }

    def _sample(
        self, draws: np.ndarray, predict: Callable[[np.ndarray], np.ndarray]
    ) -> dict[str, np.ndarray]:
        """Draw a sample for each row of uniform numbers, and parse it. Unused positions hold -1."""
        parser, [end] = self._grammar.parser, self._grammar.special
        tokens = np.full(draws.shape, -1)
        tokens[:, 0] = _inverse_cdf(parser.sentence(np.empty(0))[:, :end], draws[:, 0])
        active = np.arange(len(draws))

        checked_at = _SHOWN
        for position in range(1, draws.shape[1]):
            # Drop the samples that are already ungrammatical, for as long as that finds any. They
            # cannot recover, and an untrained model's samples rarely end.
            if position == checked_at:
                allowed = parser.allows(tokens[active])
                active, checked_at = active[allowed], 0 if allowed.all() else 2 * position
            if not len(active):
                break
            distributions = predict(tokens[active, :position])
            tokens[active, position] = _inverse_cdf(distributions, draws[active, position])
            active = active[tokens[active, position] != end]
        accepted = parser.allows(tokens)
        return {"tokens": tokens, "accepted": accepted, "whole": accepted & (tokens == end).any(1)}

    def measure(self, model: Model, inputs: Rows) -> Rows:
        def predict(tokens: np.ndarray) -> np.ndarray:
            ids = torch.as_tensor(tokens, device=model.device)
            logits, _ = Prompts(ids, torch.full_like(ids[:, 0], ids.shape[1] - 1)).run(model)
            return logits.softmax(-1).cpu().numpy()

        rows = self._sample(inputs["draws"].cpu().numpy(), predict)
        controls = {f"bigram/{name}": inputs[f"bigram/{name}"] for name in SCORES}
        return {name: torch.as_tensor(values) for name, values in rows.items()} | controls

    def summarize_scalars(self, rows: Mapping[str, Tensor]) -> Summary:
        return Summary(
            scalars={name: float(rows[name].double().mean()) for name in SCORES},
            nulls={name: float(rows[f"bigram/{name}"].double().mean()) for name in SCORES},
        )

    def summarize(self, rows: Rows) -> Summary:
        shown = zip(rows["tokens"][:_SHOWN].numpy(), rows["accepted"], strict=False)
        lines = [
            f"{'accepted' if accepted else 'rejected'}: {self._grammar.decode(row[row >= 0])}"
            for row, accepted in shown
        ]
        return replace(self.summarize_scalars(rows), texts={"samples": "\n".join(lines)})

    def onsets(self) -> list[Mechanism | Stages]:
        return [Mechanism("accepted")]


def _inverse_cdf(weights: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """The token that each uniform number picks from its row of weights."""
    cumulative = torch.as_tensor(weights).cumsum(-1, dtype=torch.float64).expand(len(draws), -1)
    levels = torch.as_tensor(draws)[:, None] * cumulative[:, -1:]
    return torch.searchsorted(cumulative.contiguous(), levels, right=True)[:, 0].numpy()
