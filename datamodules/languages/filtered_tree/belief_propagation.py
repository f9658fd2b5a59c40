"""Exact inference on a binary tree whose top levels are filtered out.

Nodes are numbered as in a heap: the root is 1, and node i has the children 2i and 2i + 1. So level
h is the nodes 2^h to 2^(h+1) - 1.
"""

import numpy as np
from numba import njit

MAX_LANES = 64
MAX_ENTRIES = 1 << 17
"""The limit on leaves × symbols × sequences that are propagated together, at 32 bytes each."""


def paths_from_root(transitions: np.ndarray, level: int) -> np.ndarray:
    """P(node j of the level = b | root = a), as [j, a, b]."""
    steps = np.stack([transitions.sum(2), transitions.sum(1)])
    paths = np.eye(len(transitions))[None]
    for _ in range(level):
        paths = (paths[:, None] @ steps).reshape(-1, *steps.shape[1:])
    return paths


class BeliefPropagation:
    """Posteriors under one filtering level, in time linear in the leaves and the rules.

    Leaves are [batch, 2**depth], and the id after the last symbol marks a hidden leaf. Evidence
    that the grammar rules out gives NaN.

    Args:
        transitions: P(left b, right c | parent a), as [a, b, c].
        filtering: The level whose nodes are independent given the root.
    """

    def __init__(self, transitions: np.ndarray, filtering: int) -> None:
        self.paths = paths_from_root(transitions, filtering)
        self._rules = np.ascontiguousarray(np.argwhere(transitions), dtype=np.uint64)
        self._weights = transitions[transitions != 0]

    def level(self, leaves: np.ndarray, level: int) -> np.ndarray:
        """P(node | the leaves seen) for each node of a level, [batch, 2**level, symbol]."""
        return self._run(leaves, level, use_own=True, use_later=True)

    def given_others(self, leaves: np.ndarray) -> np.ndarray:
        """P(leaf | the other leaves seen), [batch, position, symbol]."""
        return self._run(leaves, leaves.shape[1].bit_length() - 1, use_own=False, use_later=True)

    def given_earlier(self, leaves: np.ndarray) -> np.ndarray:
        """P(leaf | the leaves seen before it), [batch, position, symbol]."""
        return self._run(leaves, leaves.shape[1].bit_length() - 1, use_own=False, use_later=False)

    def _run(self, leaves: np.ndarray, level: int, use_own: bool, use_later: bool) -> np.ndarray:
        leaves = np.ascontiguousarray(leaves, dtype=np.int64)
        return _propagate(
            leaves, self._rules, self._weights, self.paths, 1 << level, use_own, use_later
        )


@njit(cache=True, error_model="numpy")
def _propagate(
    leaves: np.ndarray,
    rules: np.ndarray,
    weights: np.ndarray,
    paths: np.ndarray,
    nodes: int,
    use_own: bool,
    use_later: bool,
) -> np.ndarray:
    """Compute the beliefs [batch, node, symbol] at the level that has `nodes` nodes.

    `use_own` includes the evidence of the leaves below a node, and `use_later` that of the leaves
    to its right.
    """
    length, (tops, symbols, _) = leaves.shape[1], paths.shape
    beliefs = np.empty((len(leaves), nodes, symbols))
    # Messages are [node, symbol, lane]: a lane is a sequence, and loops over lanes vectorise.
    lanes = max(1, min(len(leaves), MAX_LANES, MAX_ENTRIES // (length * symbols)))
    up, down = np.empty((2 * length, symbols, lanes)), np.empty((2 * length, symbols, lanes))
    votes, after = np.empty((tops, symbols)), np.zeros((tops + 1, symbols))
    before, others, totals = np.empty(symbols), np.empty(symbols), np.empty(lanes)
    for start in range(0, len(leaves), lanes):
        first = min(start, len(leaves) - lanes)  # the last group overlaps the one before
        up[:length] = 0
        down[:] = 0
        for lane in range(lanes):
            for position in range(length):
                leaf = leaves[first + lane, position]
                for symbol in range(symbols):
                    up[length + position, symbol, lane] = (leaf == symbol) | (leaf == symbols)
        for node in range(length - 1, tops - 1, -1):
            for rule in range(len(rules)):
                parent, left, right = rules[rule, 0], rules[rule, 1], rules[rule, 2]
                weight = weights[rule]
                for lane in range(lanes):
                    share = weight * up[2 * node, left, lane]
                    up[node, parent, lane] += share * up[2 * node + 1, right, lane]
            _normalise(up, node, totals)

        # A vote is a top node's message to the root. Votes are combined in log space, because a
        # product of a thousand underflows. A vote may be exactly 0 and so cannot be divided out;
        # prefix and suffix sums leave it out instead.
        for lane in range(lanes):
            for top in range(tops - 1, -1, -1):
                for root in range(symbols):
                    vote = 0.0
                    for symbol in range(symbols):
                        vote += paths[top, root, symbol] * up[tops + top, symbol, lane]
                    votes[top, root] = np.log(vote)
                    after[top, root] = after[top + 1, root] + votes[top, root] if use_later else 0.0
            if nodes == 1 and use_own:
                _exponentiate(after[0])
                down[1, :, lane] = after[0]
                continue
            before[:] = 0
            for top in range(tops):
                for root in range(symbols):
                    others[root] = before[root] + after[top + 1, root]
                    before[root] += votes[top, root]
                _exponentiate(others)
                for root in range(symbols):
                    for symbol in range(symbols):
                        down[tops + top, symbol, lane] += others[root] * paths[top, root, symbol]

        for node in range(tops, nodes):
            _normalise(down, node, totals)
            if not use_later:
                up[2 * node + 1] = 1  # as if nothing below it were seen
            for rule in range(len(rules)):
                parent, left, right = rules[rule, 0], rules[rule, 1], rules[rule, 2]
                weight = weights[rule]
                for lane in range(lanes):
                    share = weight * down[node, parent, lane]
                    down[2 * node, left, lane] += share * up[2 * node + 1, right, lane]
                for lane in range(lanes):
                    share = weight * down[node, parent, lane]
                    down[2 * node + 1, right, lane] += share * up[2 * node, left, lane]
        for node in range(nodes, 2 * nodes):
            if use_own and nodes > 1:
                down[node] *= up[node]
            _normalise(down, node, totals)
        for lane in range(lanes):
            for place in range(nodes):
                for symbol in range(symbols):
                    beliefs[first + lane, place, symbol] = down[nodes + place, symbol, lane]
    return beliefs


@njit(cache=True, error_model="numpy", inline="always")
def _normalise(messages: np.ndarray, node: int, totals: np.ndarray) -> None:
    totals[:] = 0
    for symbol in range(messages.shape[1]):
        for lane in range(len(totals)):
            totals[lane] += messages[node, symbol, lane]
    for symbol in range(messages.shape[1]):
        for lane in range(len(totals)):
            messages[node, symbol, lane] /= totals[lane]


@njit(cache=True, inline="always")
def _exponentiate(log_weights: np.ndarray) -> None:
    """Exponentiate in place, scaling so that the largest result is 1."""
    largest = -np.inf
    for value in log_weights:
        largest = max(largest, value)
    for index in range(len(log_weights)):
        log_weights[index] = np.exp(log_weights[index] - largest)
