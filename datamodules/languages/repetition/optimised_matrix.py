"""A transition matrix optimised for a marginal, an entropy and categories.

The objective is that of Aoyama, Wilcox and Schneider (arXiv 2511.16893). Its gradient is derived by
hand, so that at most four matrices are in memory and rows are never compared pair by pair.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from tqdm import tqdm

POWER_STEPS = 50
RATE, BETAS, EPSILON = 0.1, (0.9, 0.999), 1e-8
CELLS = 1 << 16
"""The number of entries processed together, small enough to stay in the processor's cache."""


@dataclass(frozen=True)
class Targets:
    """What the optimiser aims for.

    Attributes:
        marginal: The stationary distribution, up to a permutation of the ids.
        entropy: The conditional entropy of the next id given the current one, in bits.
        categories: How many equal blocks of consecutive ids there are.
        within: The mean cosine between different rows of one category.
        between: The mean cosine between rows of different categories.
    """

    marginal: np.ndarray
    entropy: float
    categories: int
    within: float
    between: float = 0.1


class Evaluation:
    """The objective at some logits, and its gradient.

    Attributes:
        transitions: The row softmax of the logits, written into the array that was given.
        stationary: The distribution after `POWER_STEPS` steps of the chain from the uniform one.
        reached: `marginal_kl` (nats), `entropy` (bits), `peak` (the mean row maximum), and the
            mean cosines `within` and `between`.
        loss: The weighted sum of the penalties on those values.
    """

    def __init__(self, logits: np.ndarray, targets: Targets, transitions: np.ndarray) -> None:
        self.logits, self.targets, self.transitions = logits, targets, transitions
        words = len(logits)
        size = words // targets.categories
        self._log_totals, self._entropies, self._norms, peaks = np.empty((4, words), logits.dtype)
        for rows in _blocks(words):
            highest = logits[rows].max(1)
            # The floor keeps out subnormal numbers, on which processors are many times slower.
            shifted = np.maximum(logits[rows] - highest[:, None], -50)
            block = np.exp(shifted, out=transitions[rows])
            totals = block.sum(1)
            block /= totals[:, None]
            self._log_totals[rows], peaks[rows] = highest + np.log(totals), 1 / totals
            self._entropies[rows] = (np.log(totals) - np.vecdot(block, shifted)) / np.log(2)
            self._norms[rows] = np.sqrt(np.vecdot(block, block))
        scales = (1 / self._norms).reshape(-1, 1, size)
        self._sums = (scales @ transitions.reshape(-1, size, words))[:, 0].astype(np.float64)
        self._pairs = words * (size - 1), words * (words - size)
        inside = np.square(self._sums).sum()
        self._iterates = _power_steps(transitions)
        self.stationary = self._iterates[-1] / self._iterates[-1].sum(dtype=np.float64)
        self._wanted = np.empty(words)
        self._wanted[np.argsort(self.stationary, kind="stable")] = np.sort(targets.marginal)
        self.reached = reached = {
            "marginal_kl": float(self._wanted @ np.log(self._wanted / self.stationary)),
            "entropy": float(self.stationary @ self._entropies),
            "peak": float(peaks.mean()),
            "within": float((inside - words) / self._pairs[0]),
            "between": float((np.square(self._sums.sum(0)).sum() - inside) / self._pairs[1]),
        }
        self.loss = (
            100 * reached["marginal_kl"]
            + 0.01 * (reached["entropy"] - targets.entropy) ** 2
            + 0.1 * reached["peak"]
            + 5 * (reached["within"] - targets.within) ** 2
            + 5 * (reached["between"] - targets.between) ** 2
        )

    def gradients(self) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield the gradient with respect to the logits, one block of rows at a time.

        The caller may update a block's logits as soon as it has been yielded. A local named `by_x`
        comes from differentiating the loss with respect to x.
        """
        reached, targets, words = self.reached, self.targets, len(self.logits)
        dtype = self.logits.dtype
        by_entropy = 0.02 * (reached["entropy"] - targets.entropy)
        by_stationary = by_entropy * self._entropies - 100 * self._wanted / self.stationary
        iterates, adjoints = self._back_through_power_steps(by_stationary)
        by_within = 20 * (reached["within"] - targets.within) / self._pairs[0]
        by_between = 20 * (reached["between"] - targets.between) / self._pairs[1]
        by_sums = (by_within - by_between) * self._sums + by_between * self._sums.sum(0)
        by_sums = by_sums.astype(dtype)
        category = np.arange(words) // (words // targets.categories)
        by_log_probs = (-by_entropy / np.log(2) * self.stationary).astype(dtype)
        for rows in _blocks(words):
            block, norms = self.transitions[rows], self._norms[rows, None]
            gradient = by_sums[category[rows]] / norms
            gradient -= block * (np.vecdot(gradient, block)[:, None] / norms**2)
            gradient += iterates[rows] @ adjoints
            gradient += by_log_probs[rows, None] * (
                self.logits[rows] - self._log_totals[rows, None]
            )
            gradient[np.arange(len(block)), block.argmax(1)] += 0.1 / words
            gradient -= np.vecdot(gradient, block)[:, None]
            gradient *= block
            yield rows, gradient

    def _back_through_power_steps(self, adjoint: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Backpropagate a gradient through the power iteration.

        Returns two factors, [word, step] and [step, word], whose product is the gradient with
        respect to the transitions.
        """
        iterates, adjoints = [], []
        least = 10 * np.finfo(self.logits.dtype).eps * np.ptp(adjoint)
        for step in reversed(range(POWER_STEPS)):
            # The softmax ignores a constant, and only a constant remains once the chain has mixed.
            adjoint = (adjoint - adjoint @ self.stationary).astype(self.logits.dtype)
            iterates.append(self._iterates[min(step, len(self._iterates) - 1)])
            adjoints.append(adjoint)
            adjoint = self.transitions @ adjoint
            if np.ptp(adjoint) <= least:
                break
        return np.stack(iterates, axis=1), np.stack(adjoints)


def _blocks(words: int) -> Iterator[slice]:
    height = max(1, CELLS // words)
    return (slice(first, first + height) for first in range(0, words, height))


def _power_steps(transitions: np.ndarray) -> list[np.ndarray]:
    """Run power iteration from the uniform distribution to convergence; return every iterate."""
    iterates = [np.full(len(transitions), 1 / len(transitions), transitions.dtype)]
    while len(iterates) <= POWER_STEPS:
        iterate = iterates[-1] @ transitions
        iterates.append(iterate / iterate.sum())
        if np.abs(iterates[-1] - iterates[-2]).sum() < 10 * np.finfo(iterate.dtype).eps:
            break
    return iterates


def optimise(targets: Targets, iterations: int, seed: int) -> Evaluation:
    """Run Adam from uniform logits in [0, 1), showing its progress."""
    words = len(targets.marginal)
    logits = np.random.default_rng(seed).random((words, words), np.float32)
    transitions, means, squares = (np.zeros_like(logits) for _ in range(3))
    evaluation = Evaluation(logits, targets, transitions)
    with tqdm(total=iterations, desc="Optimising the base matrix", mininterval=2) as progress:
        for step in range(1, iterations + 1):
            mean_correction, square_correction = (1 - beta**step for beta in BETAS)
            for rows, gradient in evaluation.gradients():
                mean, square = means[rows], squares[rows]
                mean += (1 - BETAS[0]) * (gradient - mean)
                square += (1 - BETAS[1]) * (gradient * gradient - square)
                scale = np.sqrt(square / square_correction) + EPSILON
                logits[rows] -= RATE / mean_correction * mean / scale
            evaluation = Evaluation(logits, targets, transitions)
            progress.set_postfix(evaluation.reached, refresh=False)
            progress.update()
    return evaluation
