"""Rank correlations between two scores, with intervals that treat each run as one sample."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from emergence.reporting.confidence import CONFIDENCE, Estimate, t_factor
from emergence.reporting.means import Mean
from emergence.reporting.ranges import SIGNED_SHARE, Range
from emergence.reporting.runs import Run

FEWEST_RUNS = 5
"""With fewer runs, the jackknife cannot tell how much a correlation across them varies."""


def _ranks(values: np.ndarray) -> np.ndarray:
    """Centred ranks along the first axis, in which ties share their mean rank."""
    # scipy.stats.rankdata gives the same, but importing it would slow every report.
    columns = zip(np.sort(values, axis=0).T, values.T, strict=True)
    twice = [row.searchsorted(own) + row.searchsorted(own, "right") for row, own in columns]
    return (np.transpose(twice).reshape(values.shape) - len(values)) / 2


def pooled_spearman(first: np.ndarray, second: np.ndarray) -> float:
    """Spearman's correlation within each column of two arrays, pooled over the columns.

    Columns in which either is constant are left out. With none left, the result is NaN.
    """
    varied = (np.ptp(first, axis=0) > 0) & (np.ptp(second, axis=0) > 0)
    if not varied.any():
        return np.nan
    one, other = _ranks(first[:, varied]), _ranks(second[:, varied])
    return float((one * other).sum() / np.sqrt(np.square(one).sum() * np.square(other).sum()))


@dataclass(frozen=True)
class Relation:
    """Two scores in runs that differ in their seeds alone."""

    first: str
    second: str
    runs: list[Run]

    @cached_property
    def points(self) -> dict[str, dict[int, tuple[float, float]]]:
        """Each run's pair of scores at the steps after 0 where both are numbers."""
        found = {}
        for run in self.runs:
            one, other = (run.curves.get(name, {}) for name in (self.first, self.second))
            pairs = {step: (one[step], other[step]) for step in sorted(one.keys() & other.keys())}
            found[run.name] = {at: xy for at, xy in pairs.items() if at and np.isfinite(xy).all()}
        return {name: pairs for name, pairs in found.items() if pairs}

    def across_seeds(self, confidence: float = CONFIDENCE) -> Estimate:
        """The correlation across runs: whether those that lead in one score lead in the other.

        Runs are compared at equal steps, so a rise of both scores with training adds nothing. The
        interval is the jackknife's over runs, on Fisher's scale.
        """
        runs = list(self.points.values())
        steps = sorted(set.intersection(*map(set, runs))) if runs else []
        if not steps:
            return Estimate()
        first, second = np.array([[run[step] for step in steps] for run in runs]).transpose(2, 0, 1)
        value, count = pooled_spearman(first, second), len(runs)
        if np.isnan(value):
            return Estimate()
        if count < FEWEST_RUNS:
            return Estimate(value)
        rest = ~np.eye(count, dtype=bool)
        without = np.array([pooled_spearman(first[kept], second[kept]) for kept in rest])
        if not (np.abs(without) < 1).all():  # One run decides it, or the ranks agree exactly.
            return Estimate(value)
        error = np.sqrt((count - 1) * np.arctanh(without).var())
        reach = t_factor(count - 1, confidence) * error
        low, high = np.tanh(np.arctanh(value) + np.array([-reach, reach])).tolist()
        return Estimate(value, low, high)

    def over_training(self) -> Estimate:
        """The mean over runs of the correlation along each run's own steps."""
        pairs = (np.array(list(run.values())) for run in self.points.values())
        values = np.array([pooled_spearman(each[:, :1], each[:, 1:]) for each in pairs])
        values = values[np.isfinite(values)]
        if not len(values):
            return Estimate()
        mean = Mean.of(values, Range(*SIGNED_SHARE))
        return Estimate(mean.value, *mean.interval())
