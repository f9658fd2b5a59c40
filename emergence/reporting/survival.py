"""Estimate a median over seeds from interval-censored values.

The logarithms of a condition's onsets are assumed to be normal. Under the usual reference prior,
which is flat in the mean and in the log of the standard deviation (the spread), exact values give
the t interval. A censored run contributes the probability of an onset after its last step.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import log_ndtr, ndtri

from emergence.reporting.confidence import CONFIDENCE, tails

SPREADS = np.geomspace(0.02, 20, 64)
"""The grid of spreads. It starts at 2%, since seeds that agree do not prove that the next will."""

MEANS = (np.arange(160) + np.arange(len(SPREADS))[:, None] * 0.618 % 1) / 160
"""The grid of means, [spread, mean], as fractions of a range. Staggering the rows refines it."""

DRAWS = 2048
FEWEST = 2
"""The fewest values that must have two finite bounds. One alone says nothing about the spread."""

_QUANTILES = (np.arange(DRAWS) + 0.5) / DRAWS
_PAIRINGS = np.random.default_rng(0).permuted(np.tile(np.arange(DRAWS), (8, 1)), axis=1)


@dataclass(frozen=True)
class Posterior:
    """Posterior draws of a normal distribution's mean, sorted, and the spread of each draw.

    The draws are at evenly spaced quantiles.
    """

    means: np.ndarray
    spreads: np.ndarray

    @property
    def median(self) -> float:
        """The posterior median of the mean."""
        return float(np.median(self.means))

    def interval(self, confidence: float = CONFIDENCE) -> np.ndarray:
        """The credible interval of the mean."""
        return np.quantile(self.means, tails(confidence))

    def interval_above(self, other: "Posterior", confidence: float = CONFIDENCE) -> np.ndarray:
        """The credible interval of this mean minus the other's."""
        return np.quantile(self.means[_PAIRINGS] - other.means, tails(confidence))

    def least_lead(self, lows: np.ndarray, confidence: float = CONFIDENCE) -> float:
        """The lower end of such an interval, for another group's mean minus this one.

        All that is known of the other group is that its values lie above `lows`. It is assumed to
        have this group's spread.
        """
        leads = (
            low + self.spreads * ndtri(_QUANTILES ** (1 / count))[_PAIRINGS] - self.means
            for count, low in _counts_above(lows)
            if np.isfinite(low)
        )
        tail, _ = tails(confidence)
        return max((float(np.quantile(lead, tail)) for lead in leads), default=-np.inf)


def _counts_above(lows: np.ndarray) -> list[tuple[int, float]]:
    """Return (how many runs lie above it, bound) for the lowest and the highest bound."""
    return [(int((lows >= low).sum()), low) for low in {lows.min(), lows.max()}]


def posterior(lows: np.ndarray, highs: np.ndarray) -> Posterior | None:
    """Compute the posterior from each value's bounds, which may be equal or infinite.

    Returns None if fewer than `FEWEST` values have two finite bounds.
    """
    bounded = np.isfinite(lows) & np.isfinite(highs)
    if bounded.sum() < FEWEST:
        return None
    spreads, first, last = SPREADS[:, None], lows[bounded].min(), highs[bounded].max()
    width = last - first + 10 * spreads
    means = first - 5 * spreads + width * MEANS
    log_weights = np.log(width) + np.zeros_like(means)
    bounds, counts = np.unique(np.column_stack([lows, highs]), axis=0, return_counts=True)
    for (low, high), count in zip(bounds, counts, strict=True):
        log_weights += count * _log_likelihood((low - means) / spreads, (high - means) / spreads)
        if low == high:  # a density, unlike a probability, scales with 1 / spread
            log_weights -= count * np.log(spreads)
    order = means.argsort(axis=None)
    total = np.exp(log_weights - log_weights.max()).ravel()[order].cumsum()
    chosen = order[total.searchsorted(_QUANTILES * total[-1])]
    return Posterior(means.ravel()[chosen], SPREADS[chosen // MEANS.shape[1]])


def _log_likelihood(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """The log probability that a standard normal value lies between the bounds.

    If the bounds are equal, it is the log density up to a constant.
    """
    if np.array_equal(low, high):
        return -np.square(low) / 2
    # Reflect the interval into the lower tail, where the difference of CDFs does not round to 0.
    near, far = np.minimum(high, -low), np.minimum(low, -high)
    mass = log_ndtr(near)
    return mass + np.log1p(-np.exp(np.minimum(log_ndtr(far) - mass, -1e-15)))
