"""The share of a model's own samples that its grammar accepts."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from emergence.callbacks.measuring.metric import Metric, Rows, Summary
from emergence.callbacks.measuring.prompts import require_next_token
from emergence.datamodules.languages.grammar import Grammar
from emergence.datamodules.stream import Stream
from emergence.errors import require, require_at_least
from emergence.lightning_modules.model import Model
from emergence.onsets import Mechanism, Stages

_SHOWN = 8


@dataclass
class Acceptance(Metric):
    """Sentences are sampled from the model at temperature 1, and parsed.

    A window has no start token, so the grammar draws each sample's first word. `accepted` counts
    sentences of the grammar, and samples cut at `length` that begin one; `whole` counts only the
    former. The null is the exact bigram predictor's share, on the same random numbers.

    Args:
        samples: How many sentences to draw.
        length: The most words in a sample; a shorter context lowers it. Each word costs a pass.
        chunk: Samples in one pass.
        stride: Measure at every `stride`-th scheduled step.
    """

    samples: int = 256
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
        flat = [self._sample(part, lambda ids: grammar.bigram.after(ids[:, -1])) for part in chunks]
        self._nulls = {
            name: float(np.concatenate([part[name] for part in flat]).mean())
            for name in ("accepted", "whole")
        }
        return {"draws": draws}

    def _sample(
        self, draws: np.ndarray, predict: Callable[[np.ndarray], np.ndarray]
    ) -> dict[str, np.ndarray]:
        """Draw a sample for each row of uniform numbers, and judge it. Unused places hold -1."""
        parser, [end] = self._grammar.parser, self._grammar.special
        tokens = np.full(draws.shape, -1)
        tokens[:, 0] = _invert(parser.sentence(np.empty(0))[:, :end], draws[:, 0])
        going = np.arange(len(draws))

        def possible(rows: np.ndarray) -> np.ndarray:
            return np.array([parser.log_probability(row[row >= 0]) > -np.inf for row in rows], bool)

        for position in range(1, draws.shape[1]):
            # A sample that has gone wrong stays wrong, and an untrained model's rarely end.
            if position.bit_count() == 1 and position >= _SHOWN:
                going = going[possible(tokens[going])]
            if not len(going):
                break
            distributions = predict(tokens[going, :position])
            tokens[going, position] = _invert(distributions, draws[going, position])
            going = going[tokens[going, position] != end]
        accepted = possible(tokens)
        return {"tokens": tokens, "accepted": accepted, "whole": accepted & (tokens == end).any(1)}

    def measure(self, model: Model, inputs: Rows) -> Rows:
        def predict(tokens: np.ndarray) -> np.ndarray:
            logits = model(torch.as_tensor(tokens, device=model.device))[:, -1]
            return logits.cpu().double().softmax(-1).numpy()

        rows = self._sample(inputs["draws"].cpu().numpy(), predict)
        return {name: torch.as_tensor(values) for name, values in rows.items()}

    def scores(self, rows: Mapping[str, Tensor]) -> dict[str, float]:
        return {name: float(rows[name].double().mean()) for name in self._nulls}

    def summarize(self, rows: Rows) -> Summary:
        shown = zip(rows["tokens"][:_SHOWN].numpy(), rows["accepted"], strict=False)
        lines = [
            f"{'accepted' if accepted else 'rejected'}: {self._grammar.decode(row[row >= 0])}"
            for row, accepted in shown
        ]
        return Summary(
            scalars=self.scores(rows),
            nulls=self._nulls,
            texts={"samples": "\n".join(lines)},
        )

    def onsets(self) -> list[Mechanism | Stages]:
        return [Mechanism("accepted")]


def _invert(weights: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """The token that each uniform number picks from its row of weights."""
    cumulative = weights.cumsum(-1)
    return (cumulative <= draws[:, None] * cumulative[:, -1:]).sum(-1)
