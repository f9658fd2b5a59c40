"""A grammar as arrays, which the sampler and the parser read and which a run saves."""

import heapq
import json
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Self

import numpy as np
from scipy import sparse

from emergence.datamodules.grammars.series import Series


@dataclass(frozen=True, eq=False)
class Rules:
    """A grammar's rules, sorted by left side.

    Symbol 0 is the start symbol, and terminals are numbered after nonterminals.

    Attributes:
        nonterminals: The names of the nonterminals.
        terminals: The names of the terminals. Token t is the symbol `len(nonterminals) + t`.
        left: Each rule's left side.
        bounds: Rule r's right side is `right[bounds[r] : bounds[r + 1]]`.
        right: The symbols of all right sides, concatenated.
        probability: The probability of each rule, given its left side.
        headed: Whether each phrase has exactly one part of speech among its children, its head.
    """

    nonterminals: list[str]
    terminals: list[str]
    left: np.ndarray
    bounds: np.ndarray
    right: np.ndarray
    probability: np.ndarray
    headed: bool = False

    def to_tables(self) -> dict[str, np.ndarray]:
        """Convert the grammar to arrays that can be saved without pickle."""
        # Names are stored as JSON, because an array of strings pads every name to the longest.
        names = json.dumps([self.nonterminals, self.terminals]).encode()
        arrays = {name: getattr(self, name) for name in ("left", "bounds", "right", "probability")}
        return {**arrays, "names": np.frombuffer(names, np.uint8), "headed": np.array(self.headed)}

    @classmethod
    def from_tables(cls, tables: dict[str, np.ndarray]) -> Self:
        """The inverse of `to_tables`."""
        nonterminals, terminals = json.loads(tables["names"].tobytes())
        left, bounds, right = tables["left"], tables["bounds"], tables["right"]
        headed = bool(tables["headed"])
        return cls(nonterminals, terminals, left, bounds, right, tables["probability"], headed)

    def weighted(self, probability: np.ndarray) -> Self:
        """The same rules with other probabilities."""
        return replace(self, probability=probability)

    def only(self, kept: np.ndarray) -> Self:
        """Keep the rules that the mask selects, and only the nonterminals on their left sides.

        The kept rules must use no other nonterminal.
        """
        lengths = np.diff(self.bounds)
        staying = np.isin(np.arange(len(self.nonterminals)), self.left[kept])
        renamed = np.cumsum(np.append(staying, np.ones(len(self.terminals), bool))) - 1
        return replace(
            self,
            nonterminals=list(compress(self.nonterminals, staying)),
            left=renamed[self.left[kept]],
            bounds=np.append(0, np.cumsum(lengths[kept])),
            right=renamed[self.right[np.repeat(kept, lengths)]],
            probability=self.probability[kept],
        )

    def right_side(self, rule: int) -> list[int]:
        """The symbols on the right side of one rule."""
        return self.right[self.bounds[rule] : self.bounds[rule + 1]].tolist()

    @cached_property
    def first_rule(self) -> np.ndarray:
        """Nonterminal a has the rules `first_rule[a] : first_rule[a + 1]`."""
        return np.searchsorted(self.left, np.arange(len(self.nonterminals) + 1))

    @cached_property
    def counts(self) -> sparse.csr_array:
        """How often each symbol occurs in each rule's right side, [rule, symbol]."""
        rules = np.repeat(np.arange(len(self.left)), np.diff(self.bounds))
        shape = len(self.left), len(self.nonterminals) + len(self.terminals)
        return sparse.csr_array((np.ones(len(rules)), (rules, self.right)), shape=shape)

    @cached_property
    def children(self) -> sparse.csr_array:
        """How often each nonterminal occurs in each rule's right side, [rule, nonterminal]."""
        return self.counts[:, : len(self.nonterminals)]

    @cached_property
    def words(self) -> np.ndarray:
        """How many terminals each rule has."""
        return np.diff(self.bounds) - self.children.sum(1)

    def by_left(self, weights: np.ndarray) -> sparse.csr_array:
        """The matrix [nonterminal, rule] that takes a weighted sum over each left side's rules."""
        shape = len(self.nonterminals), len(self.left)
        return sparse.csr_array((weights, np.arange(len(self.left)), self.first_rule), shape=shape)

    @cached_property
    def offspring(self) -> sparse.csr_array:
        """The expected number of b in one expansion of a, [a, b]."""
        return self.by_left(self.probability) @ self.children

    @cached_property
    def _descendants(self) -> Series:
        return Series(self.offspring)

    def expected(self, amounts: np.ndarray) -> np.ndarray:
        """The expected sum of `amounts` [rule] over the rules of a tree, for each root symbol."""
        return self._descendants.times(self.by_left(self.probability) @ amounts)

    @cached_property
    def uses(self) -> np.ndarray:
        """How often a sentence uses each rule, on average."""
        start = np.eye(1, len(self.nonterminals))[0]
        return self._descendants.times(start, transposed=True)[self.left] * self.probability

    @property
    def mean_length(self) -> float:
        """The expected number of terminals in a sentence."""
        return float(self.uses @ self.words)

    def cheapest(self, costs: np.ndarray) -> np.ndarray:
        """The least total cost of a tree below each nonterminal; infinite if there is no tree.

        This is Knuth's extension of Dijkstra's algorithm, so no rule's cost may be negative.
        """
        users, lefts = self.children.tocsc(), self.left.tolist()
        unsettled = np.diff(self.children.indptr)
        totals, least = costs.astype(float), np.full(len(self.nonterminals), np.inf)
        ready = [(totals[rule], lefts[rule]) for rule in np.flatnonzero(unsettled == 0)]
        heapq.heapify(ready)
        while ready:
            total, symbol = heapq.heappop(ready)
            if total < least[symbol]:
                least[symbol] = total
                column = slice(users.indptr[symbol], users.indptr[symbol + 1])
                rules = users.indices[column]
                with np.errstate(over="ignore"):
                    totals[rules] += users.data[column] * total
                unsettled[rules] -= 1
                for rule in rules[unsettled[rules] == 0]:
                    heapq.heappush(ready, (totals[rule], lefts[rule]))
        return least
