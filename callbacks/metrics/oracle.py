"""The distance from a model to each of a language's exact predictors."""

import logging
import re
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

import numpy as np

from emergence.callbacks.measuring.answer_key import AnswerKey, Answers, Slots
from emergence.callbacks.measuring.metric import Chunk, Metric, Rows, Summary
from emergence.datamodules.examples import IGNORED, Examples
from emergence.datamodules.held_out import (
    in_training_set,
    matching_ids,
    scrambled,
    translated,
    variant,
)
from emergence.datamodules.oracle_answers import oracle_answers
from emergence.datamodules.stream import Stream
from emergence.errors import UserError, require
from emergence.lightning_modules.model import Model
from emergence.onsets import Mechanism, Stages

logger = logging.getLogger(__name__)

SPLIT = "test"
UNIFORM = "uniform"
ORIGINAL = "original/"
"""Within a test, the prefix of comparisons with the oracles of the language before its changes."""


@dataclass
class Oracle(Metric):
    """How far the model's predictions are from those of each of the language's exact predictors.

    The distance is KL(oracle ‖ model) in nats per position. The nearest is the model's stage.
    Oracle also logs the loss and accuracy of the model and the oracles, argmax agreement, Spearman
    correlation, the gaps between oracles and a calibration plot. The nulls are the scores of a
    uniform guess. Every mean is over all the scored positions, so an oracle that has no answer at
    some position of a test set is left out of that test, with a note.

    Args:
        windows: Held-out windows in each test set.
        positions: Score every position that has a target, or only the last position of a next-token
            window.
        oracles: The names of the oracles to use; null uses all that the language has.
        tests: Other test sets, logged under `on/NAME/`. Each is given as changes to the language's
            settings: `{level2: {filtering: 2}}`. `on/NAME/kl/ORACLE` compares the model with the
            changed language's oracle, and `on/NAME/original/kl/ORACLE` with the training
            language's. Words are matched by name.
        uniform: Also compare the model with the training language's oracles on uniformly random
            tokens, under `on/uniform/`.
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

    version: ClassVar[int] = 2
    language_changes = ("tests",)
    resamples = 0  # the errors have a closed form

    def check(self, stream: Stream, model: Model) -> None:
        stream.check_counts(windows=self.windows)
        language, objective, outputs = stream.language, stream.objective, stream.shape.outputs
        stages, kind = list(language.oracles(objective)), type(language).__name__
        require(stages, f"{kind} has no oracles for the {objective} objective")
        self._tests = {name: self._test_stream(stream, name) for name in self.tests}
        known = dict.fromkeys(
            name
            for each in (stream, *self._tests.values())
            for name in each.language.oracles(objective) | each.language.informed_oracles(objective)
        )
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

    def _test_stream(self, stream: Stream, name: str) -> Stream:
        """Build the stream of a test, and check that the model can read and predict it."""
        require(
            re.fullmatch(r"[\w.-]+", str(name)) and name != UNIFORM,
            f"a test cannot be named {name!r}; use letters, digits, _, . and -, "
            f"and not {UNIFORM!r}",
        )
        try:
            language = variant(stream.language, self.tests[name])
            matching_ids(language, stream.language)
            require(
                stream.objective != "root" or language.labels == stream.language.labels,
                f"it has {language.labels} root labels, but the model predicts "
                f"{stream.language.labels}; a test set must keep them",
            )
        except UserError as error:
            raise UserError(f"the test {name}: {error}") from None
        return Stream(language, stream.objective, stream.masks, seed=stream.seed)

    def _uses(self, name: str) -> bool:
        return self.oracles is None or name in self.oracles

    def prepare(self, stream: Stream, model: Model) -> Chunk:
        examples = stream.examples(SPLIT, np.arange(self.windows))
        self._keys = {"": self._own_key(stream, examples)}
        for name, test in self._tests.items():
            self._keys[f"on/{name}/"] = self._test_key(stream, test, f"on/{name}/")
        if self.uniform:
            self._keys[f"on/{UNIFORM}/"] = self._uniform_key(stream, examples, f"on/{UNIFORM}/")
        return {
            f"{test}:{name}": rows
            for test, key in self._keys.items()
            for name, rows in key.inputs.items()
        }

    def _own_key(self, stream: Stream, examples: Examples) -> AnswerKey:
        """Build the answer key for the training language's own held-out examples."""
        rng = stream.rng("oracle positions")
        slots = self._slots(examples.targets, stream.shape.outputs, rng)
        answers = self._answers(stream, examples, slots, "", own=True)
        targets = _targets(examples, slots, "")
        key = AnswerKey(examples, slots, targets, stream.shape.outputs, {"": answers}, rng)
        if stream.train_size is not None:
            seen = in_training_set(stream, examples.windows.tokens)
            key.constants["overlap"] = float(seen.mean())
        return key

    def _test_key(self, stream: Stream, test: Stream, prefix: str) -> AnswerKey:
        """Build the answer key for a test, with its own oracles and the training language's."""
        drawn, rng = test.examples(SPLIT, np.arange(self.windows)), stream.rng("oracle positions")
        slots = self._slots(drawn.targets, stream.shape.outputs, rng)
        own = self._answers(test, drawn, slots, prefix, own=True)
        ids = matching_ids(test.language, stream.language)
        examples = translated(drawn, ids, len(stream.language.vocabulary), stream.shape.root)
        if not stream.shape.root:
            for name, rows in own.probabilities.items():
                own.probabilities[name] = np.zeros((*slots.scored.shape, stream.shape.outputs))
                own.probabilities[name][..., ids] = rows
        original = self._answers(stream, examples, slots, prefix + ORIGINAL, own=False)
        # The gaps from the stage that training leads to are what a fully trained model would score.
        own.references = [*own.references, *(n for n in original.references if n in own.stages)]
        targets = _targets(examples, slots, prefix)
        return AnswerKey(
            examples, slots, targets, stream.shape.outputs, {"": own, ORIGINAL: original}, rng
        )

    def _uniform_key(self, stream: Stream, drawn: Examples, prefix: str) -> AnswerKey:
        """Build the answer key for random tokens, which have no true targets."""
        examples = scrambled(drawn, len(stream.language.vocabulary), stream.rng("uniform inputs"))
        rng = stream.rng("oracle positions")
        slots = self._slots(examples.targets, stream.shape.outputs, rng)
        answers = self._answers(stream, examples, slots, prefix, own=False)
        targets = np.full_like(slots.positions, IGNORED)
        return AnswerKey(examples, slots, targets, stream.shape.outputs, {"": answers}, rng)

    def _answers(
        self, stream: Stream, examples: Examples, slots: Slots, prefix: str, own: bool
    ) -> Answers:
        """Ask the oracles of a stream's language, and keep those that answer at every scored slot.

        Args:
            stream: The stream whose language has the oracles.
            examples: Examples in that language's ids.
            slots: The positions to ask about.
            prefix: What the names of the results begin with; empty outside a test.
            own: Whether that language drew the examples. Only then are informed oracles asked.
        """
        language, objective = stream.language, stream.objective
        oracles = dict(language.oracles(objective))
        stages, optimal = list(filter(self._uses, oracles)), language.bayes_optimal(objective)
        if own:
            oracles |= language.informed_oracles(objective)
        if not stages:
            logger.warning("note: Oracle logs no %sstage, since it has no oracle to use", prefix)
        probabilities = {}
        for name in filter(self._uses, oracles):
            rows = oracle_answers(
                language, name, oracles[name], examples, slots.positions, stream.shape.outputs
            )
            answered = ((np.abs(rows.sum(-1) - 1) < 1e-4) & (rows >= 0).all(-1))[slots.scored]
            if answered.all():
                probabilities[name] = rows
                continue
            # An exact oracle cannot rule out what its own language draws.
            exact = own and (name == optimal or name not in stages)
            where = f" under {prefix}" if prefix else ""
            require(
                prefix and not exact,
                f"the oracle {name} of {type(language).__name__} must return probabilities that "
                f"sum to 1 at every position that is scored{where}",
            )
            logger.warning(
                "note: Oracle leaves out %skl/%s, that oracle's other scores and %sstage, since "
                "the oracle has no answer at %d of the %d scored positions",
                *(prefix, name, prefix, (~answered).sum(), answered.size),
            )
        best = [optimal] if optimal is not None and optimal in stages else stages[-1:]
        return Answers(probabilities, stages, best)

    def _slots(self, targets: np.ndarray, outputs: int, rng: np.random.Generator) -> Slots:
        """Choose the positions to score."""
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
        return Slots(positions, np.take_along_axis(wanted, positions, axis=1))

    def measure(self, model: Model, inputs: Chunk) -> Rows:
        return {
            f"{test}:{name}": rows
            for test, key in self._keys.items()
            for name, rows in key.score(model, _of_test(inputs, test)).items()
        }

    def summarize(self, rows: Rows) -> Summary:
        whole = Summary()
        for test, key in self._keys.items():
            part = key.summarize(_of_test(rows, test))
            for kind in ("scalars", "nulls", "errors", "arrays", "figures", "texts"):
                getattr(whole, kind).update(
                    {test + n: item for n, item in getattr(part, kind).items()}
                )
        return whole

    def onsets(self) -> list[Mechanism | Stages]:
        return [Stages("kl", tuple(self._keys[""].answers[""].stages))]


def _targets(examples: Examples, slots: Slots, prefix: str) -> np.ndarray:
    """The true targets, [window, slot], with a note if only some of the scored slots have one."""
    targets = np.take_along_axis(examples.targets, slots.positions, axis=1)
    missing = targets[slots.scored] == IGNORED
    if missing.any() and not missing.all():
        logger.warning(
            "note: Oracle leaves out %sloss and %saccuracy, since %d of the %d scored positions "
            "have no target",
            *(prefix, prefix, missing.sum(), missing.size),
        )
    return targets


def _of_test(rows: Chunk, test: str) -> Chunk:
    mark = f"{test}:"
    return {name.removeprefix(mark): part for name, part in rows.items() if name.startswith(mark)}
