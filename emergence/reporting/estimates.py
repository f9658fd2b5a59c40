"""Estimate each condition's onsets and last scores over its seeds, and compare conditions."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import stdtrit

from emergence.onsets import Onset
from emergence.reporting.runs import Condition
from emergence.reporting.survival import Posterior, posterior


def log_bounds(onsets: list[Onset]) -> tuple[np.ndarray, np.ndarray]:
    """Return the lower and upper bounds on the log of each onset.

    An onset lies between two evaluations, or after the last. Intervals use these bounds instead of
    the interpolated crossings, because all seeds share the interpolation error.
    """
    steps = np.array([onset.between or (onset.last_step, np.inf) for onset in onsets], float)
    # Step 0 has no logarithm, so 0.5 takes its place.
    lows, highs = np.log(np.maximum(steps, 0.5)).T
    ends_at_zero = np.array([not (onset.between or [onset.last_step])[-1] for onset in onsets])
    return np.where(ends_at_zero, -np.inf, lows), highs


@dataclass(frozen=True)
class Emergence:
    """The onsets of one mechanism in one condition.

    Attributes:
        onsets: The onset in each run that measured the mechanism, by the run's name.
    """

    name: str
    condition: Condition
    onsets: dict[str, Onset]

    @cached_property
    def found(self) -> list[Onset]:
        """The onsets that are not censored."""
        return [onset for onset in self.onsets.values() if onset.step is not None]

    @cached_property
    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """The lower and upper bounds on the log of each run's onset; see `log_bounds`."""
        return log_bounds(list(self.onsets.values()))

    @cached_property
    def posterior(self) -> Posterior | None:
        """The posterior of the log of the median onset."""
        return posterior(*self.bounds)

    @property
    def last_step(self) -> int:
        """The last step that any run evaluated."""
        return max(onset.last_step for onset in self.onsets.values())

    @property
    def mostly(self) -> bool:
        """Whether the mechanism emerged in over half of the runs."""
        return 2 * len(self.found) > len(self.onsets)

    @cached_property
    def step(self) -> float | None:
        """The median onset over seeds; None if it is unknown, or lies after the end of the runs."""
        return self._median([onset.step for onset in self.onsets.values()])

    @cached_property
    def knot(self) -> float | None:
        """The median knot over seeds; None unless every run that has an onset also has a knot."""
        if any(onset.knot is None for onset in self.found):
            return None
        return self._median([onset.knot for onset in self.onsets.values()])

    def _median(self, steps: list[float | None]) -> float | None:
        if 2 * steps.count(0) > len(steps):
            return 0.0
        if all(steps):
            return float(np.exp(np.log(np.array(steps, float)).mean()))
        lows, highs = (side.copy() for side in self.bounds)
        for place, step in enumerate(steps):
            if step:
                lows[place] = highs[place] = np.log(step)
        fitted = posterior(lows, highs)
        inside = fitted is not None and fitted.median <= np.log(self.last_step)
        return float(np.exp(fitted.median)) if fitted and inside else None

    @cached_property
    def interval(self) -> tuple[float, float] | tuple[None, None]:
        """The 95% interval of the median onset."""
        if self.posterior is None or self.step == 0:
            return None, None
        return _interval_containing(self.step, self.posterior.interval())

    @property
    def note(self) -> str:
        """The caveats to show beside the estimate."""
        notes = []
        if not self.found:
            notes.append(f"not by step {min(o.last_step for o in self.onsets.values()):,}")
        elif self.step == 0:
            notes.append("present from the start")
        elif self.posterior is None:
            notes.append("too few onsets for an interval")
        elif self.step is None:
            notes.append(f"the median is after step {self.last_step:,}")
        counts = {
            "ended too soon to confirm the onset": sum(not onset.confirmed for onset in self.found),
            "still rising": sum(onset.rising for onset in self.found),
            "not finished": sum(run.status != "finished" for run in self.condition.runs),
        }
        for caveat, count in counts.items():
            if count:
                notes.append(f"{count} {'run' if count == 1 else 'runs'} {caveat}")
        return "; ".join(notes)


def emergences(condition: Condition) -> dict[str, Emergence]:
    """Collect the onsets of each mechanism that a run of the condition measured, by name."""
    runs = condition.runs
    return {
        name: Emergence(name, condition, {r.name: r.onsets[name] for r in runs if name in r.onsets})
        for name in dict.fromkeys(name for run in runs for name in run.onsets)
    }


@dataclass(frozen=True)
class OnsetRatio:
    """The ratio of two onsets, with its 95% interval. Any of the three values may be unknown."""

    ratio: float | None = None
    low: float | None = None
    high: float | None = None

    def verdict(self, later: str, earlier: str) -> str:
        """Return `later` if the interval is above 1, `earlier` if it is below, else "undecided"."""
        if (self.low or 0) > 1:
            return later
        return earlier if (self.high or 1) < 1 else "undecided"


def onset_ratio(one: Emergence, other: Emergence) -> OnsetRatio:
    """Estimate the ratio of `one`'s onset to `other`'s, pairing by run if they share their runs."""
    ratio = one.step / other.step if one.step and other.step else None
    if one.onsets.keys() == other.onsets.keys():
        (low, high), (other_low, other_high) = one.bounds, other.bounds
        if paired := posterior(low - other_high, high - other_low):
            return OnsetRatio(ratio, *_interval_containing(ratio, paired.interval()))
    if one.posterior and other.posterior:
        return OnsetRatio(
            ratio, *_interval_containing(ratio, one.posterior.interval_above(other.posterior))
        )
    if other.posterior and not one.found:
        return OnsetRatio(low=float(np.exp(other.posterior.least_lead(one.bounds[0]))))
    if one.posterior and not other.found:
        return OnsetRatio(high=float(np.exp(-one.posterior.least_lead(other.bounds[0]))))
    return OnsetRatio(ratio)


def _interval_containing(estimate: float | None, log_interval: np.ndarray) -> tuple[float, float]:
    """Exponentiate an interval, and widen it if necessary so that it contains the estimate."""
    low, high = map(float, np.exp(log_interval))
    return min(low, estimate or low), max(high, estimate or high)


@dataclass(frozen=True)
class Mean:
    """A mean over seeds, with the variance of that mean, which is NaN for a single seed."""

    value: float
    variance: float
    degrees_of_freedom: float

    @classmethod
    def of(cls, values: np.ndarray) -> "Mean":
        """Compute the mean of independent values."""
        variance = values.var(ddof=1) / len(values) if len(values) > 1 else np.nan
        return cls(float(values.mean()), float(variance), len(values) - 1)

    def __sub__(self, other: "Mean") -> "Mean":
        """The difference of two independent means, with Welch's degrees of freedom."""
        variance, degrees_of_freedom = (
            self.variance + other.variance,
            self.degrees_of_freedom + other.degrees_of_freedom,
        )
        if variance > 0:
            degrees_of_freedom = variance**2 / sum(
                each.variance**2 / each.degrees_of_freedom for each in (self, other)
            )
        return Mean(self.value - other.value, variance, degrees_of_freedom)

    def interval(self) -> tuple[float, float]:
        """The 95% t interval of the mean."""
        half_width = float(stdtrit(self.degrees_of_freedom, 0.975)) * self.variance**0.5
        return self.value - half_width, self.value + half_width


def last_values(condition: Condition, score: str) -> np.ndarray:
    """The last value of a score in each finished run that measured it."""
    curves = [run.curves.get(score) for run in condition.runs if run.status == "finished"]
    return np.array([curve[max(curve)] for curve in curves if curve])
