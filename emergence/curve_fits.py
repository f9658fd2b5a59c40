"""Fits to a score's curve over training steps: its crossing, its knot and whether it has ended."""

import numpy as np


def crossing(steps: np.ndarray, excess: np.ndarray, found: int, cubic: bool) -> float:
    """The step at which `excess` reaches 0 just before index `found`, interpolated in log steps.

    Args:
        steps: The evaluated steps, in order.
        excess: How far the score is above its threshold at each.
        found: The index of the first step that is above it.
        cubic: Use a monotone cubic through the four nearest points. A score speeds up as it begins
            to rise, so a straight line crosses too early.
    """
    usable = (steps > 0) & np.isfinite(excess)
    if found == 0 or not usable[found - 1]:
        return float(steps[found])
    share = excess[found - 1] / (excess[found - 1] - excess[found])
    time = np.log(np.maximum(steps, 1))
    if not cubic:
        return float(np.exp(time[found - 1] + share * (time[found] - time[found - 1])))
    from scipy.interpolate import PchipInterpolator

    near = [index for index in range(found - 2, found + 2) if 0 <= index < len(steps)]
    near = [index for index in near if usable[index]]
    between = np.linspace(time[found - 1], time[found], 257)
    rise = PchipInterpolator(time[near], excess[near])(between)
    return float(np.exp(np.interp(0, rise, between)))


def first_knot(steps: np.ndarray, scores: np.ndarray) -> float | None:
    """Fit three joined line segments to the scores against log steps, and return the first knot.

    The result is None if there are fewer than seven points.
    """
    usable = (steps > 0) & np.isfinite(scores)
    time, scores = np.log10(steps[usable]), scores[usable]
    if len(time) < 7:
        return None

    line = np.linalg.qr(np.column_stack([np.ones_like(time), time]))[0]

    def bends(knots: np.ndarray) -> np.ndarray:
        """[knot, step]: the part of each knot's hinge that no straight line explains."""
        hinges = np.maximum(time - knots[:, None], 0)
        return hinges - hinges @ line @ line.T

    # The squared error has local minima, so search a grid over all pairs of knots first, and then
    # finer grids around the best pair.
    best, reach, points = np.full(2, (time[0] + time[-1]) / 2), (time[-1] - time[0]) / 2, 61
    for _ in range(6):
        first, second = np.clip(best[:, None] + np.linspace(-reach, reach, points), *time[[0, -1]])
        explained = _explained(bends(first), bends(second), scores)
        explained[first[:, None] >= second] = -np.inf
        row, column = np.unravel_index(explained.round(12).argmax(), explained.shape)
        best = np.array([first[row], second[column]])
        reach, points = 3 * reach / (points - 1), 13
    return float(10 ** best[0])


def _explained(first: np.ndarray, second: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """The sum of squares of the scores that each pair of rows explains, as [first, second]."""
    negligible = 1e-10
    lengths = np.square(first).sum(1, keepdims=True)
    first = first / np.sqrt(np.where(lengths > negligible, lengths, np.inf))
    along, overlap = (first @ scores)[:, None], first @ second.T
    rest = np.square(second).sum(1) - np.square(overlap)
    across = np.square(second @ scores - overlap * along)
    return np.square(along) + across / np.where(rest > negligible, rest, np.inf)


def still_rising(steps: np.ndarray, scores: np.ndarray) -> bool:
    """Whether over a tenth of the whole rise came in the last third of the steps."""
    earlier = np.interp(steps[-1] * 2 / 3, steps, scores)
    return bool(scores[-1] - earlier > 0.1 * (scores[-1] - scores[0]))
