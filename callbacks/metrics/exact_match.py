"""The share of input-output pairs that a model gets exactly right."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import torch

from emergence.callbacks.measuring.metric import Metric, Rows, Summary
from emergence.callbacks.measuring.prompts import require_next_token
from emergence.datamodules.examples import IGNORED
from emergence.datamodules.pair_table import END, PairTable
from emergence.datamodules.stream import Stream
from emergence.errors import require, require_at_least
from emergence.lightning_modules.inputs import Inputs
from emergence.lightning_modules.model import Model
from emergence.onsets import Mechanism, Stages


@dataclass
class ExactMatch(Metric):
    """The share of inputs for which greedy decoding gives exactly the right output, and stops.

    That happens exactly when the correct token is the most likely at every position under teacher
    forcing, so one pass decides it. The share is logged as `accuracy`. Its null is the accuracy of
    always giving the split's most frequent output.

    Args:
        split: The split of the language to score.
        pairs: Score a fixed random sample of this many; null scores each pair once.
        chunk: Pairs in one pass.
        stride: Measure at every `stride`-th scheduled step, and at the first and last.
    """

    split: str = "validation"
    pairs: int | None = None
    chunk: int = 32
    stride: int = 1

    def check(self, stream: Stream, model: Model) -> None:
        require_at_least(1, pairs=self.pairs)
        require(
            isinstance(stream.language, PairTable),
            "it needs the language Pairs, or another of input-output pairs, such as Operations",
        )
        require_next_token(stream, model)
        assert isinstance(stream.language, PairTable)
        stream.language.members(self.split)

    def prepare(self, stream: Stream, model: Model) -> dict[str, np.ndarray]:
        assert isinstance(stream.language, PairTable)
        self._language = stream.language
        members = self._language.members(self.split)
        chosen = stream.rng("exact_match").permutation(members)[: self.pairs]
        outputs = [self._language.output(pair) for pair in chosen]
        commonest = max(Counter(output.tobytes() for output in outputs).values())
        counts = np.bincount(np.concatenate([*outputs, np.full(len(outputs), END)]))
        self._nulls = {
            "accuracy": commonest / len(chosen),
            "token_accuracy": float(counts.max() / counts.sum()),
        }
        # Sorting by length keeps the padding in each chunk small.
        return {"pair": chosen[np.argsort([len(output) for output in outputs], kind="stable")]}

    def measure(self, model: Model, inputs: Rows) -> Rows:
        windows = self._language.windows(inputs["pair"].cpu().numpy())
        targets, prefix = windows.latents["targets"], windows.latents["prefix"]
        end = np.flatnonzero((targets != IGNORED).any(0))[-1] + 1
        tokens, wanted, prefixes = (
            torch.as_tensor(array, device=model.device)
            for array in (windows.tokens[:, :end], targets[:, :end], prefix)
        )
        right = model(Inputs(tokens, prefixes)).argmax(-1) == wanted
        return {"right": right.sum(1), "tokens": (wanted != IGNORED).sum(1)}

    def summarize(self, rows: Rows) -> Summary:
        right, tokens = rows["right"].numpy(), rows["tokens"].numpy()
        scalars = {
            "accuracy": float(np.mean(right == tokens)),
            "token_accuracy": float(right.sum() / tokens.sum()),
        }
        return Summary(scalars=scalars, nulls=self._nulls)

    def onsets(self) -> list[Mechanism | Stages]:
        return [Mechanism("accuracy")]
