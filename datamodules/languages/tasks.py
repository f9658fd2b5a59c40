"""Documents of input-answer pairs, each following one of a few fixed tasks."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Literal

import numpy as np
from numba import njit

from emergence.datamodules.counter_rng import below, make_key, shuffle, start, uniform
from emergence.datamodules.examples import Examples, Objective, Windows
from emergence.datamodules.language import Language, Predictor
from emergence.datamodules.task_prompts import TaskPrompts
from emergence.errors import require, require_at_least, require_share

MAX_ENTRIES = 10_000_000


@dataclass
class Tasks(Language):
    """A document is `<eos> x f(x) x f(x) ...` for one random task f and distinct inputs x.

    No input repeats within a document, so copying cannot help: a model must infer the task.

    Args:
        context: Tokens in a window.
        words: The number of inputs, which is also the number of answers.
        tasks: The number of tasks. Each is a bijection from the inputs to the answers.
        pairs: Input-answer pairs in a document.
        noise: The probability that an answer is replaced by a uniformly random one.
        family: Whether the tasks are independent, or cyclic shifts of one bijection's answers.
        seed: Seeds the tasks; null follows the run's seed.
    """

    context: int = 26
    words: int = 16
    tasks: int = 8
    pairs: int = 12
    noise: float = 0.3
    family: Literal["independent", "shifts"] = "independent"
    seed: int | None = None

    def __post_init__(self) -> None:
        require_at_least(1, words=self.words, tasks=self.tasks, pairs=self.pairs)
        require_share(noise=self.noise)
        require(
            self.pairs <= self.words,
            f"pairs is {self.pairs}, but a document's inputs are distinct: use at most "
            f"words = {self.words}",
        )
        require(
            self.family != "shifts" or self.tasks <= self.words,
            f"{self.words} words have only {self.words} shifts; lower tasks",
        )
        require(
            self.tasks * self.words <= MAX_ENTRIES, f"tasks × words must be at most {MAX_ENTRIES:,}"
        )

    @cached_property
    def vocabulary(self) -> list[str]:
        return [f"{name}{word}" for name in "xy" for word in range(self.words)] + ["<eos>"]

    @property
    def special(self) -> tuple[int, ...]:
        return (2 * self.words,)

    def word_classes(self) -> np.ndarray:
        return np.repeat(np.arange(3), [self.words, self.words, 1])

    def build(self) -> dict[str, np.ndarray]:
        """Draw the table `answers` [task, input], which holds token ids."""
        rng = np.random.default_rng(make_key("tasks", self.seed or 0))
        answers = rng.permuted(np.tile(np.arange(self.words), (self.tasks, 1)), axis=1)
        if self.family == "shifts":
            answers = (answers[0] + np.arange(self.tasks)[:, None]) % self.words
        return {"answers": self.words + answers}

    def draw(self, key: int, indices: np.ndarray) -> Windows:
        """Draw windows, with each token's `task` as a latent. `<eos>` starts a new document."""
        indices, answers = np.asarray(indices, dtype=np.int64), self.tables["answers"]
        tokens, task = _draw(key, indices, self.context, answers, self.pairs, float(self.noise))
        return Windows(tokens, {"task": task})

    def oracles(self, objective: Objective = "next_token") -> dict[str, Predictor]:
        """The oracles `grammar`, `prior` and `posterior`.

        `grammar` knows that inputs do not repeat. `prior` also averages the answers of all tasks,
        and `posterior` weights the tasks by the document so far.
        """
        names = ("grammar", "prior", "posterior") if objective == "next_token" else ()
        return {name: partial(self._predict, name) for name in names}

    def informed_oracles(self, objective: Objective = "next_token") -> dict[str, Predictor]:
        names = ("known_task",) if objective == "next_token" else ()
        return {name: partial(self._predict, name) for name in names}

    def bayes_optimal(self, objective: Objective = "next_token") -> str | None:
        return "posterior" if objective == "next_token" else None

    def _predict(self, oracle: str, examples: Examples) -> np.ndarray:
        tokens, answers = examples.inputs, self.tables["answers"]
        rows, words = np.arange(len(tokens)), self.words
        noise = 1.0 if oracle == "grammar" else self.noise
        distributions = np.zeros((*tokens.shape, len(self.vocabulary)))
        for position, token in enumerate(tokens.T):
            place, distribution = position % (2 * self.pairs + 1), distributions[:, position]
            if place == 0:
                weights = np.full((len(tokens), self.tasks), 1 / self.tasks)
                unseen = np.ones((len(tokens), words))
                if oracle == "known_task":
                    task = examples.windows.latents["task"][:, position, None]
                    weights = (np.arange(self.tasks) == task).astype(float)
            if place % 2:
                # The modulo keeps the prediction defined on windows from another language.
                unseen[rows, token % words] = 0
                expected = answers[:, token % words].T
                distribution[:, words : 2 * words] = noise / words
                np.add.at(distribution, (rows[:, None], expected), (1 - noise) * weights)
                continue
            if place and oracle == "posterior":
                joint = weights * (noise / words + (1 - noise) * (expected == token[:, None]))
                evidence = joint.sum(1, keepdims=True)
                np.divide(joint, evidence, out=weights, where=evidence > 0)
            if place == 2 * self.pairs:
                distribution[:, -1] = 1
            else:
                distribution[:, :words] = unseen / unseen.sum(1, keepdims=True)
        return distributions

    @property
    def task_prompts(self) -> TaskPrompts:
        """Prompts with no noise."""
        return _Prompts(self.tables["answers"], self.pairs, self.special[0])


@dataclass
class _Prompts:
    answers: np.ndarray
    pairs: int
    eos: int

    def pair_counts(self) -> list[int]:
        return [len(table) for table in self.answers]

    def prompt(
        self, task: int, inputs: Sequence[int], answers: Sequence[int], query: int
    ) -> list[int]:
        require(
            len(inputs) < self.pairs,
            f"a document has {self.pairs} pairs, so shots must be below {self.pairs}",
        )
        shown = zip(inputs, answers, strict=True)
        body = [token for word, pair in shown for token in (word, self.answer(task, pair))]
        return [self.eos, *body, query]

    def answer(self, task: int, pair: int) -> int:
        return int(self.answers[task, pair])


@njit(cache=True)
def _draw(
    key: int, indices: np.ndarray, context: int, answers: np.ndarray, pairs: int, noise: float
) -> tuple[np.ndarray, np.ndarray]:
    tasks, words = answers.shape
    tokens = np.empty((len(indices), context), np.int64)
    task_of = np.empty_like(tokens)
    for row, index in enumerate(indices):
        state, order, task = start(key, index), np.arange(words), 0
        for position in range(context):
            place = position % (2 * pairs + 1)
            if place == 0:
                task, token = below(state, tasks), 2 * words
                shuffle(state, order)
            elif place % 2:
                token = order[place // 2]
            elif uniform(state) < noise:
                token = words + below(state, words)
            else:
                token = answers[task, order[place // 2 - 1]]
            tokens[row, position], task_of[row, position] = token, task
    return tokens, task_of
