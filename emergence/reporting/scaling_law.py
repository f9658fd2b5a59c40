"""The onset of induction heads as a power law in batch and context size."""

from dataclasses import astuple, dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import log_ndtr

from emergence.errors import UserError, require
from emergence.reporting.confidence import CONFIDENCE, t_factor

COEFFICIENTS = 3
LEAST_SPREAD = 1e-9
MOST_ITERATIONS = 100_000


@dataclass(frozen=True)
class Law:
    """ln(onset) = intercept + batch_exponent ln(batch_size) + context_exponent ln(context).

    The onset is in optimiser steps, and the batch size is in sequences per step over all devices.
    """

    intercept: float
    batch_exponent: float
    context_exponent: float

    def onset(self, batch_size: ArrayLike, context: ArrayLike) -> np.ndarray:
        """Predict the onset in steps. Multiply by batch_size and context to get tokens."""
        return np.exp(_design(batch_size, context) @ astuple(self))


PUBLISHED = Law(13.26, -0.37, -0.62)
"""Aoyama, Wilcox and Schneider (arXiv 2511.16893): first knots of prefix matching on English."""


@dataclass(frozen=True)
class Fit:
    """A fitted scaling law and its uncertainty.

    Attributes:
        covariance: The covariance matrix of the coefficients.
        spread: The standard deviation of a run's ln(onset) about the law.
        degrees_of_freedom: The number of runs that reached their onset, minus the coefficients.
        cells: [cell, 2]: the batch sizes and contexts at which some run reached its onset.
    """

    law: Law
    covariance: np.ndarray
    spread: float
    degrees_of_freedom: int
    cells: np.ndarray

    def intervals(self, confidence: float = CONFIDENCE) -> np.ndarray:
        """The t interval of each coefficient, [coefficient, 2]."""
        errors = np.sqrt(self.covariance.diagonal())
        half_width = t_factor(self.degrees_of_freedom, confidence) * errors
        return np.array(astuple(self.law))[:, None] + half_width[:, None] * [-1, 1]

    def prediction_interval(self, batch_size: int, context: int) -> np.ndarray:
        """The 95% prediction interval of a new run's onset, in steps, if the law holds there."""
        row = _design(batch_size, context)
        half_width = t_factor(self.degrees_of_freedom) * np.sqrt(
            row @ self.covariance @ row + self.spread**2
        )
        return self.law.onset(batch_size, context) * np.exp([-half_width, half_width])


def fit_law(
    batch_sizes: ArrayLike, contexts: ArrayLike, steps: ArrayLike, censored: ArrayLike
) -> Fit:
    """Fit the law by maximum likelihood, as a censored normal regression in log space.

    Args:
        batch_sizes: Each run's batch size.
        contexts: Each run's context size.
        steps: Each run's onset or, if it had none, its last step.
        censored: Whether each run had no onset.
    """
    design, log_steps = _design(batch_sizes, contexts), _log("onset", steps)
    observed = ~np.asarray(censored, dtype=bool)
    degrees_of_freedom = int(observed.sum()) - COEFFICIENTS
    require(
        degrees_of_freedom > 0, f"the law needs four runs with an onset, and has {observed.sum()}"
    )
    require(
        np.linalg.matrix_rank(design[observed], rtol=1e-9) == COEFFICIENTS,
        "the runs that have an onset must vary batch size and context separately",
    )
    # Expectation maximisation: each censored run is imputed as its expected onset, given that the
    # onset lies after its last step.
    solver, imputed, unexplained = np.linalg.pinv(design), log_steps, np.zeros(len(log_steps))
    before = np.full(COEFFICIENTS + 1, np.inf)
    for _ in range(MOST_ITERATIONS):
        coefficients = solver @ imputed
        means = design @ coefficients
        spread = max(np.sqrt(np.mean(np.square(imputed - means) + unexplained)), LEAST_SPREAD)
        gap = np.maximum((log_steps - means) / spread, -1e3)
        hazard = np.exp(-np.square(gap) / 2 - log_ndtr(-gap)) / np.sqrt(2 * np.pi)
        curvature = np.where(observed, 1, hazard * (hazard - gap))
        imputed = np.where(observed, log_steps, means + spread * hazard)
        unexplained = spread**2 * (1 - curvature)
        current = np.append(coefficients, spread)
        change, before = np.abs(before - current).max(), current
        if change < 1e-11:
            break
    else:
        raise UserError("the law's fit did not converge; train the censored runs for longer")
    # The observed information in (coefficients / spread, ln spread).
    slope = np.where(observed, gap, hazard)
    extended = np.column_stack([design, gap])
    information = extended.T * curvature @ extended
    information[:-1, -1] = information[-1, :-1] = information[-1, :-1] + slope @ design
    information[-1, -1] += slope @ gap
    # With this correction, runs that are all uncensored get the intervals of least squares.
    spread *= np.sqrt(observed.sum() / degrees_of_freedom)
    covariance = spread**2 * np.linalg.pinv(information)[:-1, :-1]
    cells = np.unique(np.exp(design[observed, 1:]).round(), axis=0)
    return Fit(Law(*map(float, coefficients)), covariance, float(spread), degrees_of_freedom, cells)


def held_out_onsets(
    batch_sizes: np.ndarray, contexts: np.ndarray, steps: np.ndarray, censored: np.ndarray
) -> np.ndarray:
    """Predict each run's onset from a law fitted without the run's cell.

    The prediction is NaN if the other cells do not determine a law.
    """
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
