"""Tell whether a condition's seeds fall into two groups, which no single median describes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import gammaln, stdtr

from emergence.onsets import Onset
from emergence.reporting.censoring import censored_at
from emergence.reporting.survival import SPREADS

FALSE_ALARMS = 0.01
"""The most often that `two_clusters` may divide a sample from one normal distribution."""

FAR_LONGER = 5
"""A run without an onset stands apart once it has outlasted the latest onset by this factor."""

FAR_APART = 1.5
"""The least factor in steps between two clusters of onsets."""


@dataclass(frozen=True)
class Split:
    """Two groups of seeds, each described in words."""

    first: str
    second: str

    def __str__(self) -> str:
        return f"seeds split: {self.first}, and {self.second}"


def two_clusters(values: np.ndarray, resolution: float) -> int | None:
    """Count the values in the lower of two clusters; None if they do not form two.

    Every cut of the sorted values gets a two-sample t test, with Bonferroni's correction for all
    the ways to form two groups of any size. The gap must also be wider than either cluster, so that
    the tail of a skewed distribution is not taken for a second one.

    Args:
        values: The values, sorted.
        resolution: The least standard deviation within a cluster, since ties prove no agreement.
    """
    count = len(values)
    if count < 3:
        return None
    # Only the widest gap can be wider than both clusters.
    cut = int(np.diff(values).argmax()) + 1
    lower, upper = values[:cut], values[cut:]
    if upper[0] - lower[-1] <= max(np.ptp(lower), np.ptp(upper)):
        return None
    variance = (lower.var() * len(lower) + upper.var() * len(upper)) / (count - 2)
    error = max(variance**0.5, resolution) * math.sqrt(1 / len(lower) + 1 / len(upper))
    chance = stdtr(count - 2, (lower.mean() - upper.mean()) / error)
    log_ways = gammaln(count + 1) - gammaln(len(lower) + 1) - gammaln(len(upper) + 1)
    return cut if chance <= np.exp(-log_ways) * FALSE_ALARMS / (count - 1) else None


def onset_split(onsets: Sequence[Onset]) -> Split | None:
    """Find runs that went on far longer than the others' onsets, or two clusters of onsets."""
    found = sorted((each.step, each.between) for each in onsets if each.step is not None)
    if not found:
        return None
    steps = np.array([step for step, _ in found])
    ends = [censored_at(each) for each in onsets if each.step is None]
    if far := [end for end in ends if end >= FAR_LONGER * max(steps[-1], 1)]:
        return Split(_emerged(steps), f"{len(far)} had not by step {min(far):,}")
    lows, highs = np.log(np.maximum([between or (step, step) for step, between in found], 1)).T
    # A stage's onset is an evaluated step, so it is rounded to the spacing of the evaluations.
    rounding = float(np.median(highs - lows)) / math.sqrt(12)
    cut = two_clusters(np.log(np.maximum(steps, 1)), max(rounding, SPREADS[0]))
    if cut is None or lows[cut:].min() - highs[:cut].max() < math.log(FAR_APART):
        return None
    return Split(_emerged(steps[:cut]), _emerged(steps[cut:]))


def score_split(values: np.ndarray, margin: float, skewed: bool = False) -> Split | None:
    """Find two clusters of last scores that are at least the margin apart.

    Args:
        values: The last scores.
        margin: The least gap between the clusters.
        skewed: Whether the score, like a loss, has a long upper tail. Its logs must then split too.
    """
    values = np.sort(values)
    cut = two_clusters(values, max(margin / 100, 1e-12))
    if cut is None or values[cut] - values[cut - 1] < margin:
        return None
    if skewed and values[0] > 0 and two_clusters(np.log(values), 1e-12) != cut:
        return None
    return Split(
        *(f"{len(part)} ended at {_extent(part, '.3g')}" for part in np.split(values, [cut]))
    )


def _emerged(steps: np.ndarray) -> str:
    return f"{len(steps)} emerged at step {_extent(steps, ',.0f')}"


def _extent(values: np.ndarray, form: str) -> str:
    return " to ".join(dict.fromkeys(format(value, form) for value in values[[0, -1]]))
