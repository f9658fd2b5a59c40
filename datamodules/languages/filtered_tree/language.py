"""The filtered hierarchical grammar of Garnier-Brun et al. (arXiv 2408.15138)."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Literal

import numpy as np
from numba import njit
from numpy.typing import ArrayLike

from emergence.datamodules.counter_rng import below, choose, make_key, start
from emergence.datamodules.examples import Examples, Objective, Windows
from emergence.datamodules.language import Language, Predictor
from emergence.datamodules.languages.filtered_tree.belief_propagation import (
    BeliefPropagation,
    paths_from_root,
)
from emergence.errors import UserError, require, require_at_least

MAX_SYMBOLS = 256
MAX_DEPTH = 16
MAX_PATH_ENTRIES = 1 << 25

REFERENCE_RULES = (
    {(0, 1): 0.7060, (1, 2): 0.1635, (2, 0): 0.0159, (2, 1): 0.1146},
    {(0, 2): 0.0359, (1, 0): 0.3410, (3, 1): 0.0805, (3, 2): 0.5426},
    {(1, 3): 0.3256, (2, 2): 0.1013, (2, 3): 0.4525, (3, 3): 0.1206},
    {(0, 0): 0.1317, (0, 3): 0.1642, (1, 1): 0.1512, (3, 0): 0.5529},
)
"""The authors' default grammar, rounded: the probability of each parent's pairs of children."""


@dataclass
class FilteredTree(Language):
    """The leaves of a binary tree in which each symbol draws its two children.

    The oracle `bpK` is belief propagation under filtering level K. The latent `nodes`
    [batch, 2 * context] has node j of level h at 2**h + j, and -1 where there is no node.

    Args:
        transitions: P(left b, right c | parent a) as [a][b][c]; or reference, for the authors'
            grammar; or null, to partition the child pairs among the parents at random.
        depth: Levels below the root (D). A window is the 2**depth leaves.
        filtering: The nodes of this level (k) are independent given the root. 0 is the full tree.
        symbols: Symbols at every level (q); null takes the number from `transitions`, or else 4.
        sigma: In a random grammar, the standard deviation of a child pair's log weight.
        seed: Seeds the random grammar.
    """

    transitions: list[list[list[float]]] | Literal["reference"] | None = None
    depth: int = 4
    filtering: int = 0
    symbols: int | None = None
    sigma: float = 1.0
    seed: int | None = None

    def __post_init__(self) -> None:
        require(1 <= self.depth <= MAX_DEPTH, f"depth is {self.depth}; use 1 to {MAX_DEPTH}")
        require(
            0 <= self.filtering <= self.depth,
            f"filtering is {self.filtering}; it must be from 0 to the depth, {self.depth}",
        )
        require_at_least(2, symbols=self.symbols)
        require(
            0 <= self.sigma < np.inf, f"sigma is {self.sigma}; it must be finite and at least 0"
        )
        self._given = None if self.transitions is None else checked_transitions(self.transitions)
        if self._given is not None:
            require(
                self.symbols in (None, len(self._given)) and self.sigma == 1,
                "symbols and sigma apply only to a random grammar; "
                "drop them, or set transitions to null",
            )
        require(
            self.labels <= MAX_SYMBOLS and self.context * self.labels**2 <= MAX_PATH_ENTRIES,
            f"FilteredTree takes up to {MAX_SYMBOLS} symbols, with 2**depth × symbols² at most "
            f"{MAX_PATH_ENTRIES:,}; lower symbols or depth",
        )

    @property
    def context(self) -> int:  # type: ignore[override]
        return 1 << self.depth

    @property
    def labels(self) -> int:
        return (self.symbols or 4) if self._given is None else len(self._given)

    @cached_property
    def vocabulary(self) -> list[str]:
        return [str(symbol) for symbol in range(self.labels)]

    @property
    def levels(self) -> list[int]:
        """The levels that have nodes: the root's, and those from the filtering level down."""
        return sorted({0, *range(self.filtering, self.depth + 1)})

    def build(self) -> dict[str, np.ndarray]:
        if self._given is not None:
            return {"transitions": self._given}
        rng, symbols = np.random.default_rng(make_key("tree", self.seed or 0)), self.labels
        pairs = rng.permutation(symbols**2).reshape(symbols, symbols)
        log_weights = self.sigma * rng.standard_normal(pairs.shape)
        weights = np.exp(log_weights - log_weights.max(1, keepdims=True))
        transitions = np.zeros((symbols, symbols**2))
        np.put_along_axis(transitions, pairs, weights / weights.sum(1, keepdims=True), axis=1)
        return {"transitions": transitions.reshape(symbols, symbols, symbols)}

    @cached_property
    def _cumulative(self) -> tuple[np.ndarray, np.ndarray]:
        transitions = self.tables["transitions"]
        paths = paths_from_root(transitions, self.filtering)
        return paths.cumsum(-1), transitions.reshape(self.labels, -1).cumsum(-1)

    @cached_property
    def _constituents(self) -> dict[str, np.ndarray]:
        """The latents that give the tree's shape, which every window shares."""
        skipped = max(self.filtering - 1, 0)
        joins = [self.depth - (leaf ^ (leaf + 1)).bit_length() for leaf in range(self.context)]
        return {
            "sentence": np.zeros(self.context, dtype=np.int64),
            "leaf_depth": np.full(self.context, self.depth - skipped),
            "join_depth": np.maximum(np.array(joins) - skipped, 0),
        }

    def draw(self, key: int, indices: np.ndarray) -> Windows:
        nodes = _draw(key, np.asarray(indices, dtype=np.int64), self.context, *self._cumulative)
        latents = {
            name: row[None].repeat(len(nodes), 0) for name, row in self._constituents.items()
        }
        latents |= {"root": nodes[:, 1].copy(), "nodes": nodes}
        return Windows(nodes[:, self.context :].copy(), latents)

    def root_posterior(self, leaves: ArrayLike) -> np.ndarray:
        """P(root | leaves), [batch, symbol].

        In this and the following methods, leaves are [batch, 2**depth], and the id after the last
        symbol marks a hidden leaf. Leaves that the grammar rules out give NaN.
        """
        return self.node_posterior(leaves, 0)[:, 0]

    def node_posterior(self, leaves: ArrayLike, level: int) -> np.ndarray:
        """P(node | leaves) for the nodes of a level, [batch, 2**level, symbol]."""
        require(level in self.levels, f"level is {level}; the levels with nodes are {self.levels}")
        return self._propagation(self.filtering).level(self._checked(leaves), level)

    def masked_posterior(self, leaves: ArrayLike, position: ArrayLike | None = None) -> np.ndarray:
        """P(leaf | the other leaves).

        Returns:
            [batch, symbol] if `position` is one position, or one for each sequence.
            [batch, position, symbol] if it is None.
        """
        posteriors = self._propagation(self.filtering).given_others(self._checked(leaves))
        if position is None:
            return posteriors
        places = np.asarray(position)
        require(
            places.dtype.kind in "iu"
            and places.shape in ((), (len(posteriors),))
            and ((places >= 0) & (places < self.context)).all(),
            f"position must be an integer from 0 to {self.context - 1}, or one for each sequence",
        )
        return posteriors[np.arange(len(posteriors)), places]

    def next_token_posterior(self, leaves: ArrayLike) -> np.ndarray:
        """P(leaf t | leaves 0..t-1), [batch, t, symbol]."""
        return self._propagation(self.filtering).given_earlier(self._checked(leaves))

    def log_probability(self, leaves: ArrayLike) -> np.ndarray:
        """log P(the leaves seen) in nats, [batch]; -inf if the grammar rules them out."""
        ids = self._checked(leaves)
        # The added column gives hidden leaves probability 1. NaN occurs only after a leaf of
        # probability 0, so `nansum` loses nothing.
        distributions = np.pad(
            self.next_token_posterior(ids), [(0, 0), (0, 0), (0, 1)], constant_values=1
        )
        with np.errstate(divide="ignore"):
            return np.nansum(
                np.log(np.take_along_axis(distributions, ids[..., None], 2)), axis=(1, 2)
            )

    def oracles(self, objective: Objective = "next_token") -> dict[str, Predictor]:
        levels = range(self.depth, -1, -1)
        return {f"bp{level}": partial(self._predict, objective, level) for level in levels}

    def bayes_optimal(self, objective: Objective = "next_token") -> str:
        return f"bp{self.filtering}"

    def _predict(self, objective: Objective, filtering: int, examples: Examples) -> np.ndarray:
        propagation, leaves = self._propagation(filtering), self._checked(examples.inputs)
        if objective == "root":
            return propagation.level(leaves, 0)
        if objective == "masked":
            return propagation.given_others(leaves)
        # The token after the last leaf is the first leaf of a new tree.
        return np.roll(propagation.given_earlier(leaves), -1, axis=1)

    def _propagation(self, filtering: int) -> BeliefPropagation:
        return BeliefPropagation(self.tables["transitions"], filtering)

    def _checked(self, leaves: ArrayLike) -> np.ndarray:
        ids = np.asarray(leaves)
        require(
            ids.shape[1:] == (self.context,),
            f"leaves must be [batch, {self.context}] at depth {self.depth}, not {list(ids.shape)}",
        )
        require(
            ids.dtype.kind in "iu" and ((ids >= 0) & (ids <= self.labels)).all(),
            f"leaves must be integers from 0 to {self.labels - 1}, or {self.labels} where hidden",
        )
        return ids


def checked_transitions(transitions: ArrayLike) -> np.ndarray:
    """Validate a transition tensor, or look up "reference", and normalise each parent's rules."""
    if isinstance(transitions, str) and transitions == "reference":
        transitions = [
            [[rules.get((left, right), 0.0) for right in range(4)] for left in range(4)]
            for rules in REFERENCE_RULES
        ]
    remedy = (
        "transitions must be reference, or numbers [parent][left][right] over 2 or more symbols"
    )
    try:
        tensor = np.array(transitions, dtype=np.float64)
    except (TypeError, ValueError):
        raise UserError(remedy) from None
    require(
        tensor.ndim == 3 and len(set(tensor.shape)) == 1 and len(tensor) > 1,
        f"{remedy}, not of shape {list(tensor.shape)}",
    )
    require((tensor >= 0).all(), "transitions must be probabilities, none negative or NaN")
    totals = tensor.sum((1, 2))
    for parent, total in enumerate(totals):
        require(
            abs(total - 1) <= 1e-3,
            f"the transitions of parent {parent} sum to {total:.6g}; make them sum to 1",
        )
    return tensor / totals[:, None, None]


@njit(cache=True)
def _draw(
    key: int, indices: np.ndarray, context: int, paths: np.ndarray, pairs: np.ndarray
) -> np.ndarray:
    """Draw each tree's nodes. `paths` and `pairs` hold cumulative probabilities."""
    tops, symbols = len(paths), len(pairs)
    nodes = np.full((len(indices), 2 * context), -1, np.int64)
    for row, index in enumerate(indices):
        state = start(key, index)
        root = nodes[row, 1] = below(state, symbols)
        for top in range(tops):
            nodes[row, tops + top] = choose(state, paths[top, root])
        for node in range(tops, context):
            pair = choose(state, pairs[nodes[row, node]])
            nodes[row, 2 * node], nodes[row, 2 * node + 1] = divmod(pair, symbols)
    return nodes
