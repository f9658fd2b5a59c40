"""Find when a mechanism emerged, by one rule that is fixed before any curve is seen."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Self

import numpy as np

from emergence.curve_fits import crossing, first_knot, still_rising

Curves = Mapping[str, Mapping[int, float]]
"""Each logged name's value at each step."""

NULL = "/null"
"""A score's null is logged under the score's name with this suffix."""

ERROR = "/standard_error"
"""A score's standard error is logged under the score's name with this suffix."""

MARGIN = 0.1
"""How far above its null a score must be, unless its mechanism has a margin of its own."""

HOLD = 3
"""For how many evaluations it must stay there."""


@dataclass(frozen=True)
class Onset:
    """When a mechanism or stage began.

    Attributes:
        name: The name of the score or stage.
        last_step: The last step evaluated.
        step: The step at which the score crossed its threshold; None unless it then held.
        between: The evaluated steps on either side of the crossing, also if the run ended before
            the score had held. If it held from the start, they are 0 and the first evaluated step.
        faded: The step from which a score that had emerged stayed below its threshold to the end.
        published: The step at which the score crossed the level that its paper uses.
        knot: The first knot of a piecewise-linear fit to a score that emerged.
        rising: Whether the score had not levelled off by the end, so that the knot may yet move.
        fault: Why this line cannot be relied on, if it cannot.
        caveat: What else a reader should know of it.
    """

    name: str
    last_step: int
    step: float | None = None
    between: tuple[int, int] | None = None
    faded: int | None = None
    published: float | None = None
    knot: float | None = None
    rising: bool = False
    fault: str | None = None
    caveat: str | None = None

    @property
    def unconfirmed(self) -> bool:
        """Whether the score crossed its threshold, but the run ended before it had held."""
        return self.step is None and self.between is not None

    @property
    def status(self) -> str:
        """Whether the mechanism emerged, in plain words."""
        if self.fault:
            return self.fault
        if self.unconfirmed:
            return "too late to confirm, so extend the run"
        if self.step is None:
            return f"not by step {self.last_step:,}"
        return "emerged" if self.faded is None else f"emerged, and faded at step {self.faded:,}"


@dataclass(frozen=True)
class Mechanism:
    """The onset rule for a score. A run saves it, and is always read by the rule that it saved.

    A score has emerged once it is above `SCORE/null` by the margin and by `errors` standard errors,
    and stays there for `hold` evaluations or more, which span a factor of `span` in steps.

    Attributes:
        score: The scalar's name.
        threshold: A level to use in place of all that. The score need only stay above it for `hold`
            evaluations, and its crossing is interpolated linearly.
        margin: How far above its null the score must be.
        published: The level that a paper times this score by. Its crossing is given for comparison.
        errors: By how many standard errors the score must be above its null.
        hold: The fewest evaluations for which it must stay there.
        span: The least ratio of the last of those steps to the first.
        cubic: Whether the crossing is interpolated by a monotone cubic, or linearly.
        withdrawn: Whether a stored run's null for this score has since been found to mislead.
    """

    score: str
    threshold: float | None = None
    _: KW_ONLY
    margin: float = MARGIN
    published: float | None = None
    errors: float = 3.0
    hold: int = HOLD
    span: float = 1.5
    cubic: bool = True
    withdrawn: bool = False

    @property
    def scalars(self) -> list[str]:
        """The logged name of the score, for each onset that `find` returns."""
        return [self.score]

    def within(self, metric: str) -> Self:
        """Return this rule with the metric's name as a prefix, as in the logged names."""
        return replace(self, score=f"{metric}/{self.score}")

    def find(self, curves: Curves, measured: Collection[int] = ()) -> list[Onset]:
        """Find the onset. The list is empty if the metric has not been measured.

        Args:
            curves: The logged values.
            measured: The steps at which the metric was measured. Where it gave no score, the
                mechanism counts as absent.
        """
        curve = curves.get(self.score, {})
        steps = np.array(sorted({*curve, *measured}), int)
        if not len(steps):
            return []
        scores, nulls, errors = (
            np.array([curves.get(self.score + suffix, {}).get(step, np.nan) for step in steps])
            for suffix in ("", NULL, ERROR)
        )
        onset = Onset(self.score, int(steps[-1]))
        if not curve:
            return [replace(onset, caveat="the score was not defined at any step")]
        if self.threshold is not None:
            onset = self._timed(onset, steps, scores - self.threshold, span=1, cubic=False)
        elif self.score + NULL in curves:
            excess = scores - nulls - np.fmax(self.margin, self.errors * errors)
            onset = self._timed(onset, steps, excess, self.span, self.cubic)
            onset = replace(onset, caveat=self._caveat(onset, steps, scores - nulls, errors))
        else:
            onset = replace(onset, fault="cannot be timed, since the score has no null")
        if self.withdrawn:
            onset = replace(onset, fault="rests on a withdrawn null, so run emergence analyze")
        return [onset if onset.step is None else self._with_fits(onset, steps, scores)]

    def _timed(
        self, onset: Onset, steps: np.ndarray, excess: np.ndarray, span: float, cubic: bool
    ) -> Onset:
        """Add the crossing of `excess`, which is how far the score is above its threshold."""
        above = excess >= 0
        found, held = first_held(steps, above, self.hold, span)
        if found is None:
            return onset
        onset = replace(onset, between=_between(steps, found))
        if not held:
            return onset
        below_from = np.flatnonzero(above)[-1] + 1
        faded = int(steps[below_from]) if below_from + self.hold <= len(steps) else None
        return replace(onset, step=crossing(steps, excess, found, cubic), faded=faded)

    def _caveat(
        self, onset: Onset, steps: np.ndarray, leads: np.ndarray, errors: np.ndarray
    ) -> str | None:
        """Say if the standard errors were missing, or were all that stood in the way."""
        if onset.step is not None and onset.between:
            at = steps.searchsorted(onset.between[1])
            missing = np.isnan(errors[at : at + self.hold]).any()
            return "timed by its margin alone, with no standard error" if missing else None
        _, held = first_held(steps, leads >= self.margin, self.hold, self.span)
        return "above its margin, but too uncertain, so measure more examples" if held else None

    def _with_fits(self, onset: Onset, steps: np.ndarray, scores: np.ndarray) -> Onset:
        if self.published is not None:
            paper = self._timed(Onset("", 0), steps, scores - self.published, span=1, cubic=False)
            onset = replace(onset, published=paper.step)
        if onset.between == (0, steps[0]):  # A score that starts above has no rise to fit.
            return onset
        steps, scores = steps[np.isfinite(scores)], scores[np.isfinite(scores)]
        rising = onset.faded is None and still_rising(steps, scores)
        return replace(onset, knot=first_knot(steps, scores), rising=rising)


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

    @property
    def onset_names(self) -> list[str]:
        """The name of each stage's onset."""
        return [f"{name} is least" for name in self.scalars]

    def within(self, metric: str) -> Self:
        """Return this rule with the metric's name as a prefix, as in the logged names."""
        return replace(self, distance=f"{metric}/{self.distance}")

    def find(self, curves: Curves, measured: Collection[int] = ()) -> list[Onset]:
        """Find each stage's onset. It is an evaluated step, and is not interpolated."""
        distances = [curves.get(name, {}) for name in self.scalars]
        steps = sorted(set.intersection(*map(set, distances)))
        # No oracle is nearest to a model whose predictions are not numbers.
        steps = [step for step in steps if not any(np.isnan(curve[step]) for curve in distances)]
        if not steps:
            return []
        nearest = np.array([[curve[step] for step in steps] for curve in distances]).argmin(0)
        onsets = []
        for stage, name in enumerate(self.onset_names):
            onset = Onset(name, steps[-1])
            found, held = first_held(steps, nearest == stage, HOLD, span=1)
            if found is not None:
                step = steps[found] if held else None
                onset = replace(onset, step=step, between=_between(steps, found))
            onsets.append(onset)
        return onsets


def metric_of(rule: Mechanism | Stages) -> str:
    """The name of the metric that logs a rule's scores."""
    return rule.scalars[0].partition("/")[0]


def timed_scores(rules: Iterable[Mechanism | Stages]) -> list[str]:
    """The scores that the mechanisms among these rules are timed by."""
    return [rule.score for rule in rules if isinstance(rule, Mechanism)]


def find_onsets(
    rules: Iterable[Mechanism | Stages],
    curves: Curves,
    measured: Mapping[str, Collection[int]] | None = None,
) -> list[Onset]:
    """Find the onsets of all the rules whose metrics have been measured.

    Args:
        rules: The rules.
        curves: The logged values.
        measured: The steps at which each metric was measured, if `curves` does not hold all scores.
    """
    if measured is None:
        logged: dict[str, set[int]] = defaultdict(set)
        for name, curve in curves.items():
            logged[name.partition("/")[0]].update(curve)
        measured = logged
    return [
        onset for rule in rules for onset in rule.find(curves, measured.get(metric_of(rule), ()))
    ]


def _between(steps: np.ndarray | Sequence[int], found: int) -> tuple[int, int]:
    return int(steps[found - 1]) if found else 0, int(steps[found])


def first_held(
    steps: np.ndarray | Sequence[int], holds: np.ndarray, hold: int, span: float
) -> tuple[int | None, bool]:
    """Find the first stretch in which a condition holds for long enough, or holds to the end.

    Returns:
        The stretch's first index, or None; and whether it has `hold` evaluations or more, of which
        the last step is at least `span` times the first.
    """
    edges = np.flatnonzero(np.diff(holds, prepend=False, append=False)).tolist()
    for first, end in zip(edges[::2], edges[1::2], strict=True):
        held = bool(end - first >= hold and steps[end - 1] >= span * steps[first])
        if held or end == len(holds):
            return first, held
    return None, False
