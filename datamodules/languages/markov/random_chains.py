"""Compiled samplers of transition matrices, and a solver for their stationary distributions."""

import numpy as np
from numba import njit

from emergence.datamodules.counter_rng import uniform

SMALLEST = 1e-300
"""No drawn probability is below this, so that every chain is irreducible."""


@njit(cache=True, inline="always")
def draw_index(state: np.ndarray, probabilities: np.ndarray) -> int:
    """Draw an index from probabilities that sum to 1."""
    point = uniform(state)
    for index in range(len(probabilities) - 1):
        point -= probabilities[index]
        if point < 0:
            return index
    return len(probabilities) - 1


@njit(cache=True)
def _log_gamma(state: np.ndarray, alpha: float) -> float:
    """The log of a Gamma(alpha) draw, by Marsaglia and Tsang's method.

    It returns the log because the draw itself underflows at small alpha.
    """
    shape = alpha + 2 / 3
    while True:
        normal = np.sqrt(-2 * np.log(1 - uniform(state))) * np.cos(2 * np.pi * uniform(state))
        cube = (1 + normal / np.sqrt(9 * shape)) ** 3
        if cube <= 0:
            continue
        if np.log(1 - uniform(state)) < normal**2 / 2 + shape * (1 - cube + np.log(cube)):
            # shape * cube is a Gamma(alpha + 1) draw. Multiplying it by U^(1 / alpha), for a
            # uniform U, gives Gamma(alpha).
            return np.log(shape * cube) + np.log(1 - uniform(state)) / alpha


@njit(cache=True)
def draw_dirichlet(state: np.ndarray, alpha: float, row: np.ndarray) -> None:
    """Fill a row with a draw from Dirichlet(alpha, ..., alpha)."""
    if alpha == 1:
        for index in range(len(row)):
            row[index] = SMALLEST - np.log(1 - uniform(state))
    else:
        for index in range(len(row)):
            row[index] = _log_gamma(state, alpha)
        largest = row.max()
        for index in range(len(row)):
            row[index] = np.exp(row[index] - largest)
    total = row.sum()
    for index in range(len(row)):
        row[index] = max(row[index] / total, SMALLEST)


@njit(cache=True)
def draw_doubly_stochastic(state: np.ndarray, matrix: np.ndarray) -> None:
    """Fill a matrix with a uniform draw from the doubly stochastic matrices.

    This is rejection sampling: all rows but the last are drawn from a flat Dirichlet, and are
    redrawn if a column's sum reaches 1. Sinkhorn scaling would be faster, but is not uniform.
    """
    size, filled = len(matrix), 0
    room = matrix[size - 1]
    while filled < size - 1:
        if filled == 0:
            room[:] = 1.0
        draw_dirichlet(state, 1.0, matrix[filled])
        for column in range(size):
            room[column] -= matrix[filled, column]
        filled = filled + 1 if room.min() > 0 else 0


@njit(cache=True)
def stationary_distribution(transitions: np.ndarray, stationary: np.ndarray) -> None:
    """Fill `stationary` [context] with the stationary distribution of a chain [context, symbol].

    Symbol b takes context c to (c * symbols + b) % contexts. The elimination of Grassmann, Taksar
    and Heyman never subtracts, so it stays accurate on chains that are nearly reducible.
    """
    contexts, symbols = transitions.shape
    chain = np.zeros((contexts, contexts))
    for context in range(contexts):
        for symbol in range(symbols):
            chain[context, (context * symbols + symbol) % contexts] = transitions[context, symbol]
    leaving = np.empty(contexts)
    for last in range(contexts - 1, 0, -1):
        leaving[last] = max(chain[last, :last].sum(), SMALLEST)
        for target in range(last):
            chain[last, target] /= leaving[last]
        for source in range(last):
            weight = chain[source, last]
            if weight > 0:
                for target in range(last):
                    chain[source, target] += weight * chain[last, target]
    stationary[0] = 1.0
    for last in range(1, contexts):
        entering = 0.0
        for source in range(last):
            entering += stationary[source] * chain[source, last]
        total = entering + leaving[last]
        for source in range(last):
            stationary[source] *= leaving[last] / total
        stationary[last] = entering / total
