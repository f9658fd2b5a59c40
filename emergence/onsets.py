"""Find when a mechanism emerged, by one rule that is fixed before any curve is seen."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

Curves = Mapping[str, Mapping[int, float]]
"""Each logged name's value at each step."""

NULL = "/null"
"""A score's null is logged under the score's name with this suffix."""

ERROR = "/standard_error"
"""A score's standard error is logged under the score's name with this suffix."""

MARGIN = 0.1
"""How far above its null a score must be."""

HOLD = 3
"""For how many evaluations it must stay there."""


@dataclass(frozen=True)
class Onset:
    """When a mechanism or stage began.

    Attributes:
        name: The name of the score or stage.
        last_step: The last step evaluated, at which a missing onset is censored.
        step: The step at which the score crossed its threshold, or None if it did not.
        knot: The first knot of the piecewise-linear fit, where there is a crossing.
        confirmed: False if the run ended before the score had held for `HOLD` evaluations.
        rising: Whether the score had not levelled off by the end, so that the knot may yet move.
        between: The evaluated steps on either side of the onset. If the condition held from the
            start, they are 0 and the first evaluated step.
    """

    name: str
    last_step: int
    step: float | None = None
    knot: float | None = None
    confirmed: bool = True
    rising: bool = False
    between: tuple[int, int] | None = None

    @property
    def status(self) -> str:
        """Whether the mechanism emerged, in plain words."""
        if self.step is None:
            return f"not by step {self.last_step:,}"
        return "emerged" if self.confirmed else "too late to confirm, so extend the run"


@dataclass(frozen=True)
class Mechanism:
    """The onset rule for a score from 0 to 1, which emerges once `MARGIN` above `SCORE/null`.

    Attributes:
        score: The scalar's name.
        threshold: A published level to use in place of the null and margin.
    """

    score: str
    threshold: float | None = None

    @property
    def scalars(self) -> list[str]:
        """The logged name of the score, for each onset that `find` returns."""
        return [self.score]

    def within(self, metric: str) -> Self:
        """Return this rule with the metric's name as a prefix, as in the logged names."""
        return replace(self, score=f"{metric}/{self.score}")

    def find(self, curves: Curves) -> list[Onset]:
        """Find the onset. The list is empty if the score was never logged."""
        curve, null = curves.get(self.score, {}), curves.get(self.score + NULL, {})
        steps = np.array([s for s in sorted(curve) if self.threshold is not None or s in null])
        if not len(steps):
            return []
        scores = np.array([curve[step] for step in steps])
        if self.threshold is None:
            excess = scores - np.array([null[step] for step in steps]) - MARGIN
        else:
            excess = scores - self.threshold
        found = first_held(excess >= 0)
        if found is None:
            return [Onset(self.score, int(steps[-1]))]
        step, confirmed = crossing(steps, excess, found), found + HOLD <= len(steps)
        # A score that starts above its threshold has no rise to fit.
        knot = first_knot(steps, scores) if found else None
        rising = bool(found) and still_rising(steps, scores)
        between = _between(steps, found)
        return [Onset(self.score, int(steps[-1]), step, knot, confirmed, rising, between)]


@dataclass(frozen=True)
class Stages:
    """The onset rule for the oracles that a model resembles in turn.

    A stage begins once its oracle is the nearest for `HOLD` evaluations in a row.

    Attributes:
        distance: The scalars `DISTANCE/NAME` are compared; TensorBoard draws them on one chart.
        names: The oracles, from the simplest to the best. The simpler wins a tie.
    """

    distance: str
    names: tuple[str, ...]

    @property
    def scalars(self) -> list[str]:
        """The logged name of the distance, for each onset that `find` returns."""
        return [f"{self.distance}/{name}" for name in self.names]

    def within(self, metric: str) -> Self:
        """Return this rule with the metric's name as a prefix, as in the logged names."""
        return replace(self, distance=f"{metric}/{self.distance}")

    def find(self, curves: Curves) -> list[Onset]:
        """Find each stage's onset. It is an evaluated step, and is not interpolated."""
        distances = [curves.get(name, {}) for name in self.scalars]
        steps = sorted(set.intersection(*map(set, distances)))
        # No oracle is nearest to a model whose predictions are not numbers.
        steps = [step for step in steps if not any(np.isnan(curve[step]) for curve in distances)]
        if not steps:
            return []
        nearest = np.array([[curve[step] for step in steps] for curve in distances]).argmin(0)
        onsets = []
        for stage, name in enumerate(self.scalars):
            onset = Onset(f"{name} is least", steps[-1])
            if (found := first_held(nearest == stage)) is not None:
                confirmed, between = found + HOLD <= len(steps), _between(steps, found)
                onset = replace(onset, step=steps[found], confirmed=confirmed, between=between)
            onsets.append(onset)
        return onsets


def timed_scores(rules: Iterable[Mechanism | Stages]) -> list[str]:
    """The scores that the mechanisms among these rules are timed by."""
    return [rule.score for rule in rules if isinstance(rule, Mechanism)]


def find_onsets(rules: Iterable[Mechanism | Stages], curves: Curves) -> list[Onset]:
    """Find the onsets of all the rules whose scores were logged."""
    return [onset for rule in rules for onset in rule.find(curves)]


def _between(steps: np.ndarray | list[int], found: int) -> tuple[int, int]:
    return int(steps[found - 1]) if found else 0, int(steps[found])


def first_held(holds: np.ndarray) -> int | None:
    """The first index from which a condition holds `HOLD` times in a row, or until the end."""
    return next((i for i in range(len(holds)) if holds[i : i + HOLD].all()), None)


def crossing(steps: np.ndarray, excess: np.ndarray, found: int) -> float:
    """The step at which `excess` reaches 0 just before index `found`, interpolated in log steps."""
    if found == 0 or steps[found - 1] == 0 or not np.isfinite(excess[found - 1]):
        return float(steps[found])
    share = excess[found - 1] / (excess[found - 1] - excess[found])
    return float(steps[found - 1] * (steps[found] / steps[found - 1]) ** share)


def first_knot(steps: np.ndarray, scores: np.ndarray) -> float | None:
    """Fit three joined line segments to the scores against log steps, and return the first knot.

    The result is None if there are fewer than seven points.
    """
    usable = (steps > 0) & np.isfinite(scores)
    time, scores = np.log10(steps[usable]), scores[usable]
    if len(time) < 7:
        return None

    line = np.linalg.qr(np.column_stack([np.ones_like(time), time]))[0]

    def bends(knots: np.ndarray) -> np.ndarray:
        """[knot, step]: the part of each knot's hinge that no straight line explains."""
        hinges = np.maximum(time - knots[:, None], 0)
        return hinges - hinges @ line @ line.T

    # The squared error has local minima, so search a grid over all pairs of knots first, and then
    # finer grids around the best pair.
    best, reach, points = np.full(2, (time[0] + time[-1]) / 2), (time[-1] - time[0]) / 2, 61
    for _ in range(6):
        first, second = np.clip(best[:, None] + np.linspace(-reach, reach, points), *time[[0, -1]])
        explained = _explained(bends(first), bends(second), scores)
        explained[first[:, None] >= second] = -np.inf
        row, column = np.unravel_index(explained.round(12).argmax(), explained.shape)
        best = np.array([first[row], second[column]])
        reach, points = 3 * reach / (points - 1), 13
    return float(10 ** best[0])


def _explained(first: np.ndarray, second: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """The sum of squares of the scores that each pair of rows explains, as [first, second]."""
    negligible = 1e-10
    lengths = np.square(first).sum(1, keepdims=True)
    first = first / np.sqrt(np.where(lengths > negligible, lengths, np.inf))
    along, overlap = (first @ scores)[:, None], first @ second.T
    rest = np.square(second).sum(1) - np.square(overlap)
    across = np.square(second @ scores - overlap * along)
    return np.square(along) + across / np.where(rest > negligible, rest, np.inf)


def still_rising(steps: np.ndarray, scores: np.ndarray) -> bool:
    """Whether over a tenth of the whole rise came in the last third of the steps."""
    earlier = np.interp(steps[-1] * 2 / 3, steps, scores)
    return bool(scores[-1] - earlier > 0.1 * (scores[-1] - scores[0]))
