"""Compile a grammar into an automaton for prefix parsing, with all infinite sums precomputed.

Each nonterminal's rules form a trie of states: rules with a common prefix share a path, and each
edge has the probability of its symbol given the path. Skipping a nullable symbol is weighted by the
probability that it derives the empty string, so the grammar need not be rewritten to remove empty
rules.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from emergence.datamodules.grammars.reweighting import empty_chances
from emergence.datamodules.grammars.rules import Rules
from emergence.datamodules.grammars.series import Series


class Matrix(NamedTuple):
    """A CSR matrix for compiled code. Row r holds the entries `bounds[r] : bounds[r + 1]`."""

    bounds: np.ndarray
    columns: np.ndarray
    values: np.ndarray


class Automaton(NamedTuple):
    """The tables that the prefix parser reads.

    Each state is numbered before its successors. Symbols are numbered as in `Rules`.

    Attributes:
        owner: Each state's nonterminal.
        finish: For each state, the probability that the rest of the rule derives the empty string.
        edges: [state, next state]: the probability of each edge.
        edge_symbols: The symbol on each of those edges.
        empty: The probability that each symbol derives the empty string.
        openings: [symbol, state]: the weight of reaching the state when that symbol is the first in
            its rule to derive a word.
        unary_chains: [below, above]: the weight of all chains of rules in which one child derives
            every word.
        lexicon: [token, nonterminal]: the weight of the nonterminal's rules that directly derive
            this word and no other.
        corners: [above, below]: the weight of all left-corner chains between two nonterminals.
        ancestors: `corners`, transposed.
        first_words: [nonterminal, token]: the weight of the nonterminal's rules that directly begin
            with the token.
        first_users: `first_words`, transposed.
    """

    owner: np.ndarray
    finish: np.ndarray
    edges: Matrix
    edge_symbols: np.ndarray
    empty: np.ndarray
    openings: Matrix
    unary_chains: Matrix
    lexicon: Matrix
    corners: Matrix
    ancestors: Matrix
    first_words: Matrix
    first_users: Matrix


def lay_out(rules: Rules) -> Automaton:
    """Build the automaton of a checked grammar."""
    nonterminals = len(rules.nonterminals)
    symbols = nonterminals + len(rules.terminals)
    empty = np.append(empty_chances(rules), np.zeros(len(rules.terminals)))
    owner, parent, symbol, passing, stopping = _paths(rules)
    inner = np.arange(nonterminals, len(owner))
    step = passing / passing[parent]
    arrive, finish = (np.arange(len(owner)) < nonterminals).astype(float), stopping / passing
    skippable = inner[empty[symbol[inner]] > 0]
    for node in skippable:
        arrive[node] = arrive[parent[node]] * step[node] * empty[symbol[node]]
    for node in skippable[::-1]:
        finish[parent[node]] += step[node] * empty[symbol[node]] * finish[node]

    # A nonterminal's leaf nodes are all equivalent, and a lexicon has many, so they share one
    # state. These shared states are numbered last. A root needs no state, because `openings` takes
    # its place.
    branching = inner[np.isin(inner, parent[inner])]
    state = len(branching) + owner
    state[branching] = np.arange(len(branching))
    states = len(branching) + nonterminals
    later = inner[parent[inner] >= nonterminals]
    later = later[np.argsort(parent[later], kind="stable")]
    edge_bounds = np.searchsorted(state[parent[later]], np.arange(states + 1))

    opens = inner[arrive[parent[inner]] > 0]
    weight = arrive[parent[opens]] * step[opens]
    places, shape = (symbol[opens], owner[opens]), (symbols, nonterminals)
    first = sparse.csr_array((weight, places), shape)
    unary = sparse.csr_array((weight * finish[opens], places), shape)
    unary.eliminate_zeros()
    ancestors = Series(first[:nonterminals]).matrix()
    return Automaton(
        owner=np.append(owner[branching], np.arange(nonterminals)),
        finish=np.append(finish[branching], np.ones(nonterminals)),
        edges=Matrix(edge_bounds, state[later], step[later]),
        edge_symbols=symbol[later],
        empty=empty,
        openings=_matrix(
            sparse.csr_array((weight, (symbol[opens], state[opens])), (symbols, states))
        ),
        unary_chains=_matrix(Series(unary[:nonterminals]).matrix()),
        lexicon=_matrix(unary[nonterminals:]),
        corners=_matrix(ancestors.T),
        ancestors=_matrix(ancestors),
        first_words=_matrix(first[nonterminals:].T),
        first_users=_matrix(first[nonterminals:]),
    )


def _paths(rules: Rules) -> tuple[np.ndarray, ...]:
    """Build each nonterminal's trie of rule prefixes. Roots come first, and are their own parents.

    Returns:
        Each node's nonterminal, parent and last symbol, and the probability of the rules that pass
        through it and of the rule that stops at it.
    """
    roots = len(rules.nonterminals)
    owner, parent, last = list(range(roots)), list(range(roots)), [-1] * roots
    passing, stopping = [1.0] * roots, [0.0] * roots
    nodes: dict[tuple[int, int], int] = {}
    for rule, (left, chance) in enumerate(zip(rules.left.tolist(), rules.probability, strict=True)):
        node = left
        for symbol in rules.right_side(rule):
            if (child := nodes.setdefault((node, symbol), len(owner))) == len(owner):
                owner.append(left)
                parent.append(node)
                last.append(symbol)
                passing.append(0.0)
                stopping.append(0.0)
            node = child
            passing[node] += chance
        stopping[node] += chance
    return tuple(map(np.array, (owner, parent, last, passing, stopping)))


def _matrix(matrix: sparse.sparray) -> Matrix:
    rows = sparse.csr_array(matrix)
    return Matrix(rows.indptr.astype(np.int64), rows.indices.astype(np.int64), rows.data)
