"""Several languages in one corpus."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np
from numba import njit

from emergence.datamodules import objectives
from emergence.datamodules.counter_rng import choose, make_key, start
from emergence.datamodules.examples import IGNORED, Examples, Objective, Windows
from emergence.datamodules.language import Language, Predictor
from emergence.datamodules.task_prompts import TaskPrompts
from emergence.errors import require

COMMON_LATENTS = ("sentence", "head", "leaf_depth", "join_depth", "prefix", "maskable")
"""The latents that metrics and objectives read under one name, whichever part a window is from."""


@dataclass
class Mixture(Language):
    """A weighted mixture of languages, its parts, with each window drawn from one of them.

    Each part keeps ids of its own, named `PART:WORD`. So any token shows which part a window is
    from, and the parts' oracles stay exact.

    Args:
        parts: Languages by name, all with the same context.
        weights: Each part's weight, by its name. A part that is left out has weight 1.
        seed: Seeds the grammar of each part that has no seed; null follows the run's seed.
    """

    parts: dict[str, Language]
    weights: dict[str, float] = field(default_factory=dict)
    seed: int | None = None

    def __post_init__(self) -> None:
        require(self.parts, "a Mixture needs at least one language under parts")
        for name, weight in self.weights.items():
            require(name in self.parts, f"weights names {name!r}; the parts are {list(self.parts)}")
            require(0 < weight < np.inf, f"the weight of {name} is {weight}; it must be above 0")
        require(not any("/" in name for name in self.parts), "a part's name cannot contain /")
        contexts = {name: part.context for name, part in self.parts.items()}
        require(
            len(set(contexts.values())) == 1,
            f"the parts' contexts are {contexts}; give them all the same",
        )
        self.context = max(contexts.values())

    @cached_property
    def _parts(self) -> dict[str, Language]:
        return {
            name: replace(part, seed=self.seed) if getattr(part, "seed", 0) is None else part  # type: ignore[type-var]
            for name, part in self.parts.items()
        }

    @cached_property
    def _ids(self) -> dict[str, range]:
        ids, first = {}, 0
        for name, part in self._parts.items():
            ids[name] = range(first, first + len(part.vocabulary))
            first = ids[name].stop
        return ids

    @cached_property
    def vocabulary(self) -> list[str]:
        return [f"{name}:{word}" for name, part in self._parts.items() for word in part.vocabulary]

    @property
    def special(self) -> tuple[int, ...]:
        parts = self._parts.items()
        return tuple(self._ids[name][token] for name, part in parts for token in part.special)

    def word_classes(self) -> np.ndarray:
        """No two parts share a class, and the words of a part that has no classes form one."""
        classes, first = np.zeros(len(self.vocabulary), np.int64), 0
        for name, part in self._parts.items():
            own = part.word_classes()
            classes[self._ids[name]] = first + (0 if own is None else own)
            first = classes.max() + 1
        return classes

    def grammatical_ids(self, rng: np.random.Generator, most: int) -> np.ndarray | None:
        """The grammatical ids of the first part that has any."""
        for name, part in self._parts.items():
            if (ids := part.grammatical_ids(rng, most)) is not None:
                return self._ids[name].start + ids
        return None

    @property
    def task_prompts(self) -> TaskPrompts | None:
        """The task prompts of the first part that has any."""
        for name, part in self._parts.items():
            if (prompts := getattr(part, "task_prompts", None)) is not None:
                return _ShiftedPrompts(prompts, self._ids[name].start)
        return None

    def build(self) -> dict[str, np.ndarray]:
        parts = self._parts.items()
        return {
            f"{name}/{key}": table for name, part in parts for key, table in part.tables.items()
        }

    def restore(self, tables: dict[str, np.ndarray]) -> None:
        super().restore(tables)
        for name, part in self._parts.items():
            part.restore(_of_part(name, tables))

    def for_split(self, split: str) -> Language:
        mixture = copy(self)
        mixture._parts = {name: part.for_split(split) for name, part in self._parts.items()}
        return mixture

    def draw(self, key: int, indices: np.ndarray) -> Windows:
        """Draw each window from one of the parts.

        The latent `part` [batch] is the index of each window's language, and `PART/NAME` holds a
        part's own latents. In the windows of a part that lacks a latent, it is -1, or true if it is
        boolean.
        """
        indices = np.asarray(indices, dtype=np.int64)
        weights = np.cumsum([float(self.weights.get(name, 1)) for name in self.parts])
        chosen = _choose_parts(key, indices, weights)
        tokens = np.empty((len(indices), self.context), np.int64)
        latents = {"part": chosen, "targets": np.empty_like(tokens)}
        for number, (name, part) in enumerate(self._parts.items()):
            rows, first = np.flatnonzero(chosen == number), self._ids[name].start
            # A part with no window here still draws one, so that every batch has the same latents.
            own = part.draw(make_key(key, name), indices[rows if len(rows) else [0]])
            targets = objectives.next_token(own).targets[: len(rows)]
            tokens[rows] = first + own.tokens[: len(rows)]
            latents["targets"][rows] = np.where(targets == IGNORED, IGNORED, first + targets)
            for latent, values in own.latents.items():
                labels = [f"{name}/{latent}"]
                if latent in COMMON_LATENTS:
                    labels.append(latent)
                for label in labels:
                    blank = np.full((len(indices), *values.shape[1:]), -1).astype(values.dtype)
                    latents.setdefault(label, blank)[rows] = values[: len(rows)]
        return Windows(tokens, latents)

    def oracles(self, objective: Objective = "next_token") -> dict[str, Predictor]:
        """Combine the parts' oracles.

        `best` uses each part's last oracle. `grammar` exists if every part has an oracle of that
        name.
        """
        own = {name: part.oracles(objective) for name, part in self._parts.items()}
        if objective != "next_token" or not all(own.values()):
            return {}
        choices = {"best": {name: [*found.values()][-1] for name, found in own.items()}}
        if all("grammar" in found for found in own.values()):
            choices = {"grammar": {name: found["grammar"] for name, found in own.items()}} | choices
        return {name: partial(self._predict, choice) for name, choice in choices.items()}

    def informed_oracles(self, objective: Objective = "next_token") -> dict[str, Predictor]:
        """`informed` takes each part's last informed oracle, or its best where it has none."""
        informed = {name: part.informed_oracles(objective) for name, part in self._parts.items()}
        if not self.oracles(objective) or not any(informed.values()):
            return {}
        choice = {
            name: [*(informed[name] or part.oracles(objective)).values()][-1]
            for name, part in self._parts.items()
        }
        return {"informed": partial(self._predict, choice)}

    def bayes_optimal(self, objective: Objective = "next_token") -> str | None:
        exact = self.oracles(objective) and all(
            part.bayes_optimal(objective) == [*part.oracles(objective)][-1]
            for part in self._parts.values()
        )
        return "best" if exact else None

    def _predict(self, choice: dict[str, Predictor], examples: Examples) -> np.ndarray:
        tokens = examples.inputs
        distributions = np.zeros((*tokens.shape, len(self.vocabulary)))
        for name, ids in self._ids.items():
            rows = np.flatnonzero((ids.start <= tokens[:, 0]) & (tokens[:, 0] < ids.stop))
            if len(rows):
                latents = _of_part(name, examples.windows.latents)
                # The modulo keeps the distribution defined on windows that mix the parts' ids.
                own = (tokens[rows] - ids.start) % len(ids)
                windows = Windows(own, {key: values[rows] for key, values in latents.items()})
                distributions[rows, :, ids.start : ids.stop] = choice[name](
                    objectives.next_token(windows)
                )
        return distributions


@dataclass
class _ShiftedPrompts:
    prompts: TaskPrompts
    first: int

    def pair_counts(self) -> list[int]:
        return self.prompts.pair_counts()

    def prompt(
        self, task: int, inputs: Sequence[int], answers: Sequence[int], query: int
    ) -> list[int]:
        return [self.first + token for token in self.prompts.prompt(task, inputs, answers, query)]

    def answer(self, task: int, pair: int) -> int:
        return self.first + self.prompts.answer(task, pair)


def _of_part(name: str, arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    own = [key for key in arrays if key.startswith(f"{name}/")]
    return {key.removeprefix(f"{name}/"): arrays[key] for key in own}


@njit(cache=True)
def _choose_parts(key: int, indices: np.ndarray, cumulative: np.ndarray) -> np.ndarray:
    chosen = np.empty(len(indices), np.int64)
    for row, index in enumerate(indices):
        chosen[row] = choose(start(key, index), cumulative)
    return chosen
