"""Compare two onsets by their ratio in steps."""

import math

from emergence.reporting.confidence import CONFIDENCE, Estimate
from emergence.reporting.estimates import Emergence, interval_containing, within_steps
from emergence.reporting.runs import pairing
from emergence.reporting.survival import Posterior, posterior


def comparable(one: Emergence, other: Emergence) -> bool:
    """Whether each has sound runs that form one group, and one at least has a median onset."""
    pair = one, other
    usable = all(
        each.sound and not (each.split or each.transient) and each.step != 0 for each in pair
    )
    return usable and any(each.step for each in pair)


def onset_ratio(one: Emergence, other: Emergence, confidence: float = CONFIDENCE) -> Estimate:
    """Estimate the ratio of `one`'s onset to `other`'s, seed by seed if they share their seeds.

    A bound is left out if it would put either onset after the last step that was evaluated, when
    the other is at its median.
    """
    if not comparable(one, other):
        return Estimate()
    ratio = one.step / other.step if one.step and other.step else None
    paired = _paired(one, other)
    if paired:
        low, high = interval_containing(ratio, paired.interval(confidence))
    else:
        low, high = _unpaired_interval(one, other, ratio, confidence)
    last = max(one.last_step, other.last_step)
    # A side with no median is taken at its last step, and cannot be bounded from above.
    ours, theirs = one.step or one.last_step, other.step or other.last_step
    if not (ours and theirs):
        return Estimate()
    least, most = within_steps(low, high, ours / last, last / theirs)
    if not one.step:
        return Estimate(low=least and min(least, ours / theirs))
    if not other.step:
        return Estimate(high=most and max(most, ours / theirs))
    return Estimate(ratio, least, most, paired is not None)


def _paired(one: Emergence, other: Emergence) -> Posterior | None:
    """The posterior of the log ratio from each seed's own ratio, if the seeds can give one."""
    order = pairing(one.runs, other.runs)
    if order is None:
        return None
    (low, high), (other_low, other_high) = one.bounds, other.bounds
    return posterior(low - other_high[order], high - other_low[order])


def _unpaired_interval(
    one: Emergence, other: Emergence, ratio: float | None, confidence: float
) -> tuple[float, float]:
    """The interval under the model, which is 0 or infinite where the model gives no bound."""
    if one.posterior and other.posterior:
        return interval_containing(ratio, one.posterior.interval_above(other.posterior, confidence))
    if other.posterior and not one.found:
        return math.exp(other.posterior.least_lead(one.bounds[0], confidence)), math.inf
    if one.posterior and not other.found:
        return 0, math.exp(-one.posterior.least_lead(other.bounds[0], confidence))
    return 0, math.inf
