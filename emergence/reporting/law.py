"""The onset of induction heads as a power law in batch and context size."""

from dataclasses import astuple, dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import log_ndtr, stdtrit

from emergence.errors import UserError, require

COEFFICIENTS = 3
LEAST_SPREAD = 1e-9
MOST_ITERATIONS = 100_000


@dataclass(frozen=True)
class Law:
    """ln(onset) = intercept + batch_exponent ln(batch_size) + context_exponent ln(context).

    The onset is in optimiser steps, and the batch in sequences a step over all devices.
    """

    intercept: float
    batch_exponent: float
    context_exponent: float

    def onset(self, batch_size: ArrayLike, context: ArrayLike) -> np.ndarray:
        """The predicted step; times batch_size and context, it is in tokens."""
        return np.exp(_design(batch_size, context) @ astuple(self))


PUBLISHED = Law(13.26, -0.37, -0.62)
"""Aoyama, Wilcox and Schneider (arXiv 2511.16893): first knots of prefix matching on English."""


@dataclass(frozen=True)
class Fit:
    """A law and its uncertainty.

    Attributes:
        covariance: Of the coefficients.
        spread: The standard deviation of a run's ln(onset) about the law.
        freedom: Runs that reached their onset, less the coefficients.
        cells: [cell, 2]: the batch sizes and contexts at which a run did.
    """

    law: Law
    covariance: np.ndarray
    spread: float
    freedom: int
    cells: np.ndarray

    def intervals(self) -> np.ndarray:
        """[coefficient, 2], at 95%."""
        reach = stdtrit(self.freedom, 0.975) * np.sqrt(self.covariance.diagonal())
        return np.array(astuple(self.law))[:, None] + reach[:, None] * [-1, 1]

    def range_of_a_run(self, batch_size: int, context: int) -> np.ndarray:
        """The steps between which 95% of new runs have their onset, if the law holds there."""
        row = _design(batch_size, context)
        reach = stdtrit(self.freedom, 0.975) * np.sqrt(row @ self.covariance @ row + self.spread**2)
        return self.law.onset(batch_size, context) * np.exp([-reach, reach])


def fit_law(
    batch_sizes: ArrayLike, contexts: ArrayLike, steps: ArrayLike, censored: ArrayLike
) -> Fit:
    """Censored normal regression on the logs, by maximum likelihood.

    Args:
        batch_sizes: Of each run.
        contexts: Of each run.
        steps: Each run's onset or, if it had none, its last step.
        censored: Whether it had none.
    """
    design, logs = _design(batch_sizes, contexts), _log("onset", steps)
    seen = ~np.asarray(censored, dtype=bool)
    freedom = int(seen.sum()) - COEFFICIENTS
    require(freedom > 0, f"the law needs four runs with an onset, and has {seen.sum()}")
    require(
        np.linalg.matrix_rank(design[seen], rtol=1e-9) == COEFFICIENTS,
        "the runs that have an onset must vary batch size and context separately",
    )
    # Each censored run stands in as its expected onset, given that this lies beyond its last step.
    solver, filled, unexplained = np.linalg.pinv(design), logs, np.zeros(len(logs))
    before = np.full(COEFFICIENTS + 1, np.inf)
    for _ in range(MOST_ITERATIONS):
        coefficients = solver @ filled
        means = design @ coefficients
        spread = max(np.sqrt(np.mean(np.square(filled - means) + unexplained)), LEAST_SPREAD)
        gap = np.maximum((logs - means) / spread, -1e3)
        hazard = np.exp(-np.square(gap) / 2 - log_ndtr(-gap)) / np.sqrt(2 * np.pi)
        curvature = np.where(seen, 1, hazard * (hazard - gap))
        filled = np.where(seen, logs, means + spread * hazard)
        unexplained = spread**2 * (1 - curvature)
        if np.abs(before - (before := np.append(coefficients, spread))).max() < 1e-11:
            break
    else:
        raise UserError("the law's fit did not settle; train the censored runs for longer")
    # The observed information in (coefficients / spread, ln spread).
    slope = np.where(seen, gap, hazard)
    extended = np.column_stack([design, gap])
    information = extended.T * curvature @ extended
    information[:-1, -1] = information[-1, :-1] = information[-1, :-1] + slope @ design
    information[-1, -1] += slope @ gap
    # With this correction, runs that are all uncensored get the intervals of least squares.
    spread *= np.sqrt(seen.sum() / freedom)
    covariance = spread**2 * np.linalg.pinv(information)[:-1, :-1]
    cells = np.unique(np.exp(design[seen, 1:]).round(), axis=0)
    return Fit(Law(*map(float, coefficients)), covariance, float(spread), freedom, cells)


def held_out_onsets(
    batch_sizes: np.ndarray, contexts: np.ndarray, steps: np.ndarray, censored: np.ndarray
) -> np.ndarray:
    """Each run's onset as a law predicts it that never saw its cell; NaN if the rest fix none."""
    predicted = np.full(len(steps), np.nan)
    for batch_size, context in set(zip(batch_sizes, contexts, strict=True)):
        rest = (batch_sizes != batch_size) | (contexts != context)
        try:
            fit = fit_law(batch_sizes[rest], contexts[rest], steps[rest], censored[rest])
        except UserError:
            continue
        predicted[~rest] = fit.law.onset(batch_size, context)
    return predicted


def _design(batch_size: ArrayLike, context: ArrayLike) -> np.ndarray:
    columns = np.broadcast_arrays(1.0, _log("batch_size", batch_size), _log("context", context))
    return np.stack(columns, axis=-1)


def _log(name: str, values: ArrayLike) -> np.ndarray:
    numbers = np.asarray(values, dtype=float)
    require((numbers > 0).all(), f"each {name} must be above 0")
    return np.log(numbers)
