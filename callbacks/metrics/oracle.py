"""The distance from a model to each of a language's exact predictors."""

import re
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from emergence.callbacks.measuring.answer_key import AnswerKey
from emergence.callbacks.measuring.metric import Chunk, Metric, Rows, Summary
from emergence.datamodules.examples import IGNORED, Examples
from emergence.datamodules.held_out import in_training_set, scrambled, variant
from emergence.datamodules.language import Language
from emergence.datamodules.oracle_answers import oracle_answers
from emergence.datamodules.stream import Stream
from emergence.errors import require
from emergence.lightning_modules.model import Model
from emergence.onsets import Mechanism, Stages

SPLIT = "test"
UNIFORM = "uniform"


@dataclass
class Oracle(Metric):
    """KL(oracle ‖ model) in nats per position, for each oracle. The nearest is the model's stage.

    It also logs the loss and accuracy of the model and the oracles, argmax agreement, Spearman
    correlation, the gaps between oracles and a calibration plot. The nulls are the scores of a
    uniform guess.

    Args:
        windows: Held-out windows in each test set.
        positions: Score every position that has a target, or only the last position of a next-token
            window.
        oracles: The names of the oracles to use; null uses all that the language has.
        tests: Other test sets, logged under `on/NAME/`. Each is given as changes to the language's
            settings: `{level2: {filtering: 2}}`. The stages are still the training language's
            oracles.
        uniform: Also test on uniformly random tokens, under `on/uniform/`.
        most_probabilities: The most probabilities to store for one oracle on one test set, at 8
            bytes each. Above this limit, a fixed random sample of each window's positions is
            scored.
        chunk: Windows in one pass.
        stride: Measure at every `stride`-th scheduled step.
    """

    windows: int = 256
    positions: Literal["targets", "last"] = "targets"
    oracles: list[str] | None = None
    tests: dict[str, dict[str, Any]] = field(default_factory=dict)
    uniform: bool = False
    most_probabilities: int = 1 << 22
    chunk: int = 64
    stride: int = 1

    resamples = 0  # the errors have a closed form

    def check(self, stream: Stream, model: Model) -> None:
        stream.check_counts(windows=self.windows)
        language, objective, outputs = stream.language, stream.objective, stream.shape.outputs
        stages, kind = list(language.oracles(objective)), type(language).__name__
        require(stages, f"{kind} has no oracles for the {objective} objective")
        known = stages + list(language.informed_oracles(objective))
        for name in self.oracles or ():
            require(name in known, f"{kind} has no oracle {name!r}; it has {', '.join(known)}")
        require(any(map(self._uses, stages)), f"oracles must name one of {', '.join(stages)}")
        require(
            self.positions == "targets" or objective == "next_token",
            "positions: last needs the next_token objective; use positions: targets",
        )
        require(
            model.causal or objective != "next_token",
            "a model that is not causal sees the next token; set model.network.causal to true",
        )
        require(
            (model.shape.outputs, model.shape.root) == (outputs, stream.shape.root),
            f"the model's {model.shape.outputs} outputs are not those of {kind} under the "
            f"{objective} objective",
        )
        require(
            self.windows * outputs <= self.most_probabilities,
            f"{self.windows:,} windows of {outputs:,} outputs exceed most_probabilities; "
            f"lower windows, or raise it to {self.windows * outputs}",
        )
        for name in self.tests:
            require(
                re.fullmatch(r"[\w.-]+", str(name)) and name != UNIFORM,
                f"a test cannot be named {name!r}; use letters, digits, _, . and -, "
                f"and not {UNIFORM!r}",
            )
        self._variants = {name: variant(language, changes) for name, changes in self.tests.items()}

    def _uses(self, name: str) -> bool:
        return self.oracles is None or name in self.oracles

    def prepare(self, stream: Stream, model: Model) -> Chunk:
        indices = np.arange(self.windows)
        own = stream.examples(SPLIT, indices)
        self._keys = {"": self._answer_key(stream, own, stream.language)}
        for name, language in self._variants.items():
            other = Stream(language, stream.objective, stream.masks, seed=stream.seed)
            examples = other.examples(SPLIT, indices)
            self._keys[f"on/{name}/"] = self._answer_key(stream, examples, language)
        if self.uniform:
            examples = scrambled(own, len(stream.language.vocabulary), stream.rng("uniform inputs"))
            self._keys[f"on/{UNIFORM}/"] = self._answer_key(stream, examples, None)
        return {
            f"{test}:{name}": rows
            for test, key in self._keys.items()
            for name, rows in key.inputs.items()
        }

    def _answer_key(self, stream: Stream, examples: Examples, source: Language | None) -> AnswerKey:
        """Build the answer key for examples drawn from `source`, which is None for random ones."""
        language, objective, outputs = stream.language, stream.objective, stream.shape.outputs
        rng = stream.rng("oracle positions")
        positions, asked = self._slots(examples.targets, outputs, rng)
        reachable = language.oracles(objective)
        oracles = [(language, name, predict) for name, predict in reachable.items()]
        if source is not None:
            oracles += [(source, *named) for named in source.informed_oracles(objective).items()]
        answers = {
            name: oracle_answers(owner, name, predict, examples, positions, outputs)
            for owner, name, predict in oracles
            if self._uses(name)
        }
        scored = asked.copy()
        for name, rows in answers.items():
            answered = (np.abs(rows.sum(-1) - 1) < 1e-4) & (rows >= 0).all(-1)
            require(
                source is not language or answered[asked].all(),
                f"the oracle {name} of {type(language).__name__} must return probabilities that "
                "sum to 1 at every position that is scored",
            )
            scored &= answered
        require(scored.any(), "the oracles rule out every input of a test set; remove that test")
        targets = np.take_along_axis(examples.targets, positions, axis=1)
        targets = np.full_like(targets, IGNORED) if source is None else targets
        stages = [name for name in reachable if name in answers]
        optimal = language.bayes_optimal(objective)
        best = optimal if optimal is not None and optimal in stages else stages[-1]
        key = AnswerKey(examples, positions, targets, scored, answers, stages, best, rng)
        if source is not language:
            key.constants["answered"] = float(scored.sum() / asked.sum())
        elif stream.train_size is not None:
            key.constants["overlap"] = float(
                in_training_set(stream, examples.windows.tokens).mean()
            )
        return key

    def _slots(
        self, targets: np.ndarray, outputs: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """The positions to ask about, [window, slot], and which of the slots are in use."""
        wanted = targets != IGNORED
        if self.positions == "last":
            wanted = np.broadcast_to(
                np.arange(wanted.shape[1]) == wanted.shape[1] - 1, wanted.shape
            )
        require(wanted.any(), "the held-out windows have no targets")
        positions = np.argsort(~wanted, axis=1, kind="stable")[:, : wanted.sum(1).max()]
        # Unused slots are sampled too, so that every target is equally likely to be kept.
        kept = self.most_probabilities // (self.windows * outputs)
        positions = np.sort(rng.permuted(positions, axis=1)[:, :kept], axis=1)
        return positions, np.take_along_axis(wanted, positions, axis=1)

    def measure(self, model: Model, inputs: Chunk) -> Rows:
        return {
            f"{test}:{name}": rows
            for test, key in self._keys.items()
            for name, rows in key.score(model, _of_test(inputs, test)).items()
        }

    def summarize(self, rows: Rows) -> Summary:
        whole = Summary()
        for test, key in self._keys.items():
            for kind, results in vars(key.summarize(_of_test(rows, test))).items():
                getattr(whole, kind).update({test + name: item for name, item in results.items()})
        return whole

    def onsets(self) -> list[Mechanism | Stages]:
        return [Stages("kl", tuple(self._keys[""].stages))]


def _of_test(rows: Chunk, test: str) -> Chunk:
    mark = f"{test}:"
    return {name.removeprefix(mark): part for name, part in rows.items() if name.startswith(mark)}
