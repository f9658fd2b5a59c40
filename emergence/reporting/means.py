"""Estimate a score's last value over seeds, with an interval that stays within its range."""

import math
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from emergence.onsets import MARGIN, NULL
from emergence.reporting.confidence import CONFIDENCE, Estimate, t_factor
from emergence.reporting.ranges import POSITIVE, Bounds, Range, score_range
from emergence.reporting.runs import Condition, Run, counted, pairing
from emergence.reporting.splits import Split, score_split


@dataclass(frozen=True)
class Mean:
    """A mean over seeds, with the variance of that mean, which is NaN for a single seed."""

    value: float
    variance: float
    degrees_of_freedom: float
    range: Range = field(default_factory=Range)

    @classmethod
    def of(cls, values: np.ndarray, within: Range | None = None) -> "Mean":
        """Compute the mean of independent values."""
        within = within or Range()
        values = values.clip(within.least, within.most)  # They may pass it through rounding.
        # Measured from the first value, equal values have a variance of exactly 0.
        variance = (values - values[0]).var(ddof=1) / len(values) if len(values) > 1 else np.nan
        return cls(float(values.mean()), float(variance), len(values) - 1, within)

    def interval(self, confidence: float = CONFIDENCE) -> Bounds:
        """The interval of the mean. Seeds that agree exactly give none."""
        if not self.variance > 0:
            return None, None
        below, above = self._reach(t_factor(self.degrees_of_freedom, confidence))
        return self.range.bounds(self.value - below, self.value + above)

    def interval_above(self, other: "Mean", confidence: float = CONFIDENCE) -> Bounds:
        """The interval of this mean minus an independent one.

        It adds in quadrature how far each mean's interval reaches, at Welch's degrees of freedom.
        For scores without a range, that is Welch's interval.
        """
        variance = self.variance + other.variance
        if not variance > 0:
            return None, None
        shares = (
            (each.variance / variance) ** 2 / each.degrees_of_freedom for each in (self, other)
        )
        errors = t_factor(1 / sum(shares), confidence)
        (below, above), (other_below, other_above) = self._reach(errors), other._reach(errors)
        gap = self.value - other.value
        return self.range.less(other.range).bounds(
            gap - math.hypot(below, other_above), gap + math.hypot(above, other_below)
        )

    def _reach(self, errors: float) -> tuple[float, float]:
        """How far below and above the mean lie the values within so many standard errors of it.

        As in Wilson's interval, the error is that at the value tested: the variance is taken to be
        proportional to the distance from each finite end of the range, and so vanishes there.
        """
        square = errors**2 * self.variance
        if not self.range.declared or not square:
            return square**0.5, square**0.5
        down = 1 / max(self.value - self.range.least, 1e-12)
        up = 1 / max(self.range.most - self.value, 1e-12)
        # These are the roots of reach² = square (1 + down reach) (1 - up reach).
        curvature, tilt = 1 + square * down * up, square * (down - up) / 2
        farther = (abs(tilt) + math.sqrt(tilt**2 + curvature * square)) / curvature
        nearer = square / curvature / farther
        return (nearer, farther) if tilt > 0 else (farther, nearer)


@dataclass(frozen=True)
class LastScore:
    """One score at the end of a condition's finished runs.

    Attributes:
        less_null: Whether each run's null is subtracted.
    """

    name: str
    condition: Condition
    less_null: bool = False

    @cached_property
    def _measured(self) -> list[Run]:
        finished = (run for run in self.condition.runs if run.status == "finished")
        return [run for run in finished if self.name in run.curves or self.name in run.onsets]

    @cached_property
    def _by_run(self) -> list[tuple[Run, float]]:
        values = (
            (run, _last(run, self.name) - (_last(run, self.name + NULL) if self.less_null else 0))
            for run in self._measured
        )
        return [(run, value) for run, value in values if math.isfinite(value)]

    @cached_property
    def values(self) -> np.ndarray:
        """The score in each run where it was a finite number at the last evaluation."""
        return np.array([value for _, value in self._by_run])

    @cached_property
    def range(self) -> Range:
        """The values that the score can take."""
        return Range() if self.less_null else score_range(self.condition.runs, self.name)

    def difference(self, other: "LastScore", confidence: float = CONFIDENCE) -> Estimate:
        """Estimate this mean minus another condition's, seed by seed if they share their seeds."""
        order = pairing(*([run for run, _ in each._by_run] for each in (self, other)))
        if order is None:
            interval = self.mean.interval_above(other.mean, confidence)
        else:
            gaps = Mean.of(self.values - other.values[order])
            low, high = gaps.interval(confidence)
            interval = low, high
            if low is not None and high is not None:
                interval = self.range.less(other.range).bounds(low, high)
        return Estimate(self.mean.value - other.mean.value, *interval, paired=order is not None)

    @cached_property
    def mean(self) -> Mean:
        """The mean of the values, of which there must be one or more."""
        return Mean.of(self.values, self.range)

    @cached_property
    def null(self) -> float | None:
        """The mean null of the same runs; None if one has none, or it has been withdrawn."""
        nulls = [_last(run, self.name + NULL) for run, _ in self._by_run]
        usable = nulls and np.isfinite(nulls).all() and not self.condition.withdrew(self.name)
        return float(np.mean(nulls)) if usable else None

    @cached_property
    def split(self) -> Split | None:
        """The two clusters that the values fall in, if they do."""
        margins = [rule.margin for rule in self.condition.rules_of(self.name)]
        skewed = (self.range.least, self.range.most) == POSITIVE
        return score_split(self.values, min(margins, default=MARGIN), skewed)

    @property
    def note(self) -> str:
        """The caveats to show beside the mean."""
        notes = [str(self.split)] if self.split else []
        if undefined := len(self._measured) - len(self.values):
            notes.append(f"{counted(undefined)} left out, with no finite score at the end")
        if len(self.values) > 1 and not self.mean.variance:
            notes.append("the runs agree exactly, which gives no interval")
        elif len(self.values) > 1 and None in self.mean.interval():
            notes.append("a bound is left out, since the score may be unable to reach it")
        if self.condition.withdrew(self.name):
            notes.append("its null is withdrawn, so run emergence analyze")
        return "; ".join(notes)


def _last(run: Run, name: str) -> float:
    """A scalar at its metric's last evaluation. An earlier value must not stand in for it."""
    curve, metric = run.curves.get(name, {}), name.partition("/")[0]
    ends = [each.last_step for each in run.onsets.values() if each.name.partition("/")[0] == metric]
    return curve.get(max([*curve, *ends], default=0), math.nan)
