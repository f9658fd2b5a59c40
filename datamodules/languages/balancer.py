"""Strings of parentheses, labelled by whether they balance: a task that counting solves."""

from dataclasses import dataclass

import numpy as np
from numba import njit

from emergence.datamodules.counter_rng import below, shuffle, start, uniform
from emergence.datamodules.examples import Examples, Objective, Windows
from emergence.datamodules.language import Language, Predictor
from emergence.errors import require, require_share

OPEN, CLOSE = 0, 1
LATENTS = ("head", "leaf_depth", "join_depth")


@dataclass
class Balancer(Language):
    """Parentheses, with root label 1 if the running depth never goes below 0 and ends at 0.

    Half of the strings are drawn uniformly from the balanced strings. The unbalanced ones also
    begin with `(` and end with `)`. A balanced string has gold trees, in which each matching pair
    is a node.

    Args:
        context: Parentheses in a string.
        wrong_order: The share of unbalanced strings that have equal counts in the wrong order. The
            rest are balanced strings with one parenthesis flipped.
    """

    context: int = 16
    wrong_order: float = 0.5

    def __post_init__(self) -> None:
        require(
            self.context >= 6 and self.context % 2 == 0,
            f"context is {self.context}; Balancer needs an even number, 6 or more",
        )
        require_share(wrong_order=self.wrong_order)

    @property
    def vocabulary(self) -> list[str]:
        return ["(", ")"]

    @property
    def labels(self) -> int:
        return 2

    def draw(self, key: int, indices: np.ndarray) -> Windows:
        indices = np.asarray(indices, dtype=np.int64)
        tokens, root, trees = _draw(key, indices, self.context, float(self.wrong_order))
        latents = {"root": root, "sentence": np.zeros_like(trees[0])}
        return Windows(tokens, {**latents, **dict(zip(LATENTS, trees, strict=True))})

    def oracles(self, objective: Objective = "next_token") -> dict[str, Predictor]:
        return {"counts": self._by_counts, "depth": _by_depth} if objective == "root" else {}

    def bayes_optimal(self, objective: Objective = "next_token") -> str | None:
        return "depth" if objective == "root" else None

    def _by_counts(self, examples: Examples) -> np.ndarray:
        """The posterior given only the counts of `(` and `)`."""
        return _as_posterior((_depths(examples)[:, -1] == 0) / (1 + self.wrong_order))


def _by_depth(examples: Examples) -> np.ndarray:
    depths = _depths(examples)
    return _as_posterior((depths.min(1) >= 0) & (depths[:, -1] == 0))


def _depths(examples: Examples) -> np.ndarray:
    return np.where(examples.inputs == OPEN, 1, -1).cumsum(1)


def _as_posterior(balanced: np.ndarray) -> np.ndarray:
    return np.stack([1.0 - balanced, balanced], axis=-1)[:, None]


@njit(cache=True)
def _balanced(state: np.ndarray, length: int) -> np.ndarray:
    """Draw a uniform balanced string, using the cycle lemma.

    A shuffled string with one extra `)` has exactly one rotation that is a balanced string followed
    by `)`.
    """
    tokens = (np.arange(length + 1) >= length // 2).astype(np.int64)
    shuffle(state, tokens)
    cut = np.cumsum(1 - 2 * tokens).argmin()
    return np.concatenate((tokens[cut + 1 :], tokens[:cut]))


@njit(cache=True)
def _parse(tokens: np.ndarray, trees: np.ndarray) -> None:
    """Fill `trees` [latent, position] for a balanced string.

    The head of a `)` is its `(`. The head of a `(` is the `(` that encloses it, or the first token
    if none does.
    """
    opened = np.zeros(len(tokens), np.int64)
    depth = 0
    for position, token in enumerate(tokens):
        trees[0, position] = opened[depth] if position else -1
        if token == OPEN:
            depth += 1
            opened[depth] = position
        trees[1, position] = depth + 1
        if token == CLOSE:
            depth -= 1
        trees[2, position] = depth


@njit(cache=True)
def _draw(
    key: int, indices: np.ndarray, length: int, wrong_order: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    tokens, root = np.empty((len(indices), length), np.int64), np.zeros(len(indices), np.int64)
    trees = np.full((len(LATENTS), len(indices), length), -1, np.int32)
    for row, index in enumerate(indices):
        state = start(key, index)
        tokens[row] = _balanced(state, length)
        if uniform(state) < 0.5:
            root[row] = 1
            _parse(tokens[row], trees[:, row])
        elif uniform(state) < wrong_order:
            while np.cumsum(1 - 2 * tokens[row]).min() >= 0:
                shuffle(state, tokens[row, 1:-1])
        else:
            tokens[row, 1 + below(state, length - 2)] ^= 1
    return tokens, root, trees
