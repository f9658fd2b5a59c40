"""Compare two onsets by their ratio in steps."""

import math
from dataclasses import dataclass

from emergence.reporting.estimates import Emergence, interval_containing, within_steps
from emergence.reporting.survival import posterior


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


def comparable(one: Emergence, other: Emergence) -> bool:
    """Whether each has sound runs that form one group, and one at least has a median onset."""
    pair = one, other
    usable = all(each.sound and not each.split and each.step != 0 for each in pair)
    return usable and any(each.step for each in pair)


def onset_ratio(one: Emergence, other: Emergence) -> OnsetRatio:
    """Estimate the ratio of `one`'s onset to `other`'s, pairing by run if they share their runs.

    A bound is left out if it would put either onset after the last step that was evaluated, when
    the other is at its median.
    """
    if not comparable(one, other):
        return OnsetRatio()
    ratio = one.step / other.step if one.step and other.step else None
    low, high = _interval(one, other, ratio)
    last = max(one.last_step, other.last_step)
    # A side with no median is taken at its last step, and cannot be bounded from above.
    ours, theirs = one.step or one.last_step, other.step or other.last_step
    if not (ours and theirs):
        return OnsetRatio()
    least, most = within_steps(low, high, ours / last, last / theirs)
    if not one.step:
        return OnsetRatio(low=least and min(least, ours / theirs))
    if not other.step:
        return OnsetRatio(high=most and max(most, ours / theirs))
    return OnsetRatio(ratio, least, most)


def _interval(one: Emergence, other: Emergence, ratio: float | None) -> tuple[float, float]:
    """The 95% interval under the model, which is 0 or infinite where the model gives no bound."""
    if one.sound.keys() == other.sound.keys():
        (low, high), (other_low, other_high) = one.bounds, other.bounds
        if paired := posterior(low - other_high, high - other_low):
            return interval_containing(ratio, paired.interval())
    if one.posterior and other.posterior:
        return interval_containing(ratio, one.posterior.interval_above(other.posterior))
    if other.posterior and not one.found:
        return math.exp(other.posterior.least_lead(one.bounds[0])), math.inf
    if one.posterior and not other.found:
        return 0, math.exp(-one.posterior.least_lead(other.bounds[0]))
    return 0, math.inf
