"""Probability on the tokens that the grammar allows next."""

from dataclasses import dataclass

import numpy as np
import torch

from emergence.callbacks.measuring.metric import Metric, Rows, Summary
from emergence.callbacks.measuring.prompts import require_next_token
from emergence.datamodules.examples import IGNORED
from emergence.datamodules.language import Language
from emergence.datamodules.stream import Stream
from emergence.errors import require
from emergence.lightning_modules.model import Model
from emergence.onsets import Mechanism, Stages

CLAUSE = 4
PAPER_PROMPTS = (1, 2, 4)
"""The lengths of `S`, `S V` and `S V O K`."""

MAX_MASK_BYTES = 1 << 30
"""The limit on the size of the mask of valid tokens: 1 GiB."""


@dataclass
class ValidMass(Metric):
    """The probability that the model puts on the tokens that the language allows next.

    A token is allowed if an exact oracle gives it a probability above 0.

    `mass` is the mean over the scored positions of held-out windows. Its null is the higher of the
    masses that uniform guessing and the unigram predictor put on those tokens. If the language
    gives clauses of four words, `class_after/N` is the score of Rohweder et al.: the probability of
    the next word's class, given only a clause's first N words.

    Args:
        windows: How many windows, and how many clauses, to average over.
        oracle: The oracle whose support defines the valid tokens; null uses `grammar`, or else the
            Bayes-optimal oracle.
        chunk: Windows in one pass.
    """

    windows: int = 100
    oracle: str | None = None
    chunk: int = 25

    def _oracle(self, language: Language) -> str:
        names = list(language.oracles())
        require(names, f"it needs an exact oracle, and {type(language).__name__} has none")
        name = self.oracle or ("grammar" if "grammar" in names else language.bayes_optimal())
        require(name in names, f"set oracle to the one whose support is valid: {', '.join(names)}")
        return str(name)

    def check(self, stream: Stream, model: Model) -> None:
        stream.check_counts(windows=self.windows)
        require_next_token(stream, model)
        self._oracle(stream.language)
        each = stream.language.context * model.shape.outputs
        require(
            self.windows * each <= MAX_MASK_BYTES,
            f"marking the valid tokens of {self.windows:,} windows takes over 1 GiB; "
            f"at this context and vocabulary there is room for {MAX_MASK_BYTES // each:,}",
        )

    def prepare(self, stream: Stream, model: Model) -> dict[str, np.ndarray]:
        language = stream.language
        predict, chunks = language.oracles()[self._oracle(language)], []
        # Over the scored positions, count how often each token is valid and how often it is the
        # target.
        allowed, counts = np.zeros((2, model.shape.outputs))
        for first in range(0, self.windows, self.chunk):
            indices = np.arange(first, min(first + self.chunk, self.windows))
            examples = stream.examples("validation", indices)
            scored = examples.targets != IGNORED
            valid = (predict(examples) > 0) & scored[..., None]
            allowed += valid.sum((0, 1))
            counts += np.bincount(examples.targets[scored], minlength=len(counts))
            chunks.append({"tokens": examples.inputs, "scored": scored, "valid": valid})
        inputs = {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}
        require(counts.any(), "the validation windows have no targets")
        allowed, unigram = allowed / counts.sum(), counts / counts.sum()
        self._nulls = {"mass": float(max(allowed.mean(), allowed @ unigram))}
        rng, classes = stream.rng("valid mass"), language.word_classes()
        clauses = [language.grammatical_ids(rng, CLAUSE) for _ in range(self.windows)]
        usable = clauses[0] is not None and len(clauses[0]) == CLAUSE <= language.context
        if classes is not None and usable:
            inputs["clause"] = np.array(clauses)
            following = classes[inputs["clause"][:, np.array(PAPER_PROMPTS) % CLAUSE]]
            inputs["class"] = following[..., None] == classes
            for length, chance in zip(PAPER_PROMPTS, inputs["class"].mean((0, 2)), strict=True):
                self._nulls[f"class_after/{length}"] = float(chance)
        return inputs

    def measure(self, model: Model, inputs: Rows) -> Rows:
        mass = (model(inputs["tokens"]).softmax(-1) * inputs["valid"]).sum(-1)
        rows = {"mass": mass.sum(1), "positions": inputs["scored"].sum(1)}
        if "clause" in inputs:
            distributions = model(inputs["clause"]).softmax(-1)[:, torch.tensor(PAPER_PROMPTS) - 1]
            masses = (distributions * inputs["class"]).sum(-1).unbind(1)
            rows |= {f"class_after/{n}": m for n, m in zip(PAPER_PROMPTS, masses, strict=True)}
        return rows

    def summarize(self, rows: Rows) -> Summary:
        scalars = {name: float(rows[name].double().mean()) for name in self._nulls}
        scalars["mass"] /= float(rows["positions"].double().mean())
        return Summary(scalars, self._nulls)

    def onsets(self) -> list[Mechanism | Stages]:
        return [Mechanism("mass")]
