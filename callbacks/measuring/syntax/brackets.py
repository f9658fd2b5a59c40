"""Binary trees as tables of spans: [first word, last word] is 1 at each node, and 0 elsewhere."""

from collections.abc import Callable

import numpy as np
from numba import njit

SHAPES = ("left", "right", "balanced", "random")


@njit(cache=True)
def project(charts: np.ndarray, exact: bool) -> tuple[np.ndarray, np.ndarray]:
    """Project each chart [chart, first word, last word] to a tree; return the trees and scores.

    Args:
        charts: The span contextual invariance (SCI) of every span.
        exact: Find the tree of least total SCI, instead of splitting greedily from the top.
    """
    trees, scores = np.zeros(charts.shape, np.bool_), np.zeros(len(charts))
    for index, chart in enumerate(charts):
        guide = _least_totals(chart) if exact else chart
        pending = [(0, len(chart) - 1)]
        while pending:
            first, last = pending.pop()
            trees[index, first, last] = True
            if first < last:
                best = (guide[first, first:last] + guide[first + 1 : last + 1, last]).argmin()
                costs = chart[first, first:last] + chart[first + 1 : last + 1, last]
                scores[index] += costs.mean() - costs[best]
                pending.append((first, first + best))
                pending.append((first + best + 1, last))
    return trees, scores


@njit(cache=True)
def _least_totals(chart: np.ndarray) -> np.ndarray:
    totals = chart.copy()
    for first in range(len(chart) - 2, -1, -1):
        for last in range(first + 1, len(chart)):
            below = totals[first, first:last] + totals[first + 1 : last + 1, last]
            totals[first, last] += below.min()
    return totals


def _grow(words: int, left_length: Callable[[int, int], int]) -> np.ndarray:
    tree, pending = np.zeros((words, words), bool), [(0, words - 1)]
    while pending:
        first, last = pending.pop()
        tree[first, last] = True
        if first < last:
            cut = first + left_length(first, last)
            pending += [(first, cut - 1), (cut, last)]
    return tree


def gold_tree(join_depth: np.ndarray) -> np.ndarray:
    """The parse, with unary nodes dropped and wider nodes binarised to the right."""
    return _grow(len(join_depth) + 1, lambda first, last: int(join_depth[first:last].argmin()) + 1)


def baseline_trees(words: int) -> np.ndarray:
    """Stack the baseline trees of `SHAPES`. The random one holds each span's probability."""
    return np.stack(
        [
            _grow(words, lambda first, last: last - first),
            _grow(words, lambda first, last: 1),
            _grow(words, lambda first, last: (last - first + 1) // 2),
            random_splits(words),
        ]
    )


def random_splits(words: int) -> np.ndarray:
    """The probability of each span when every split is uniform.

    Uniform splits cut the gaps between words in a random order. A span is a node if the gaps at its
    edges are cut before all those inside it.
    """
    first, last = np.ogrid[:words, :words]
    length = np.maximum(last - first + 1, 1)
    edges = (first > 0).astype(int) + (last < words - 1)
    return np.triu(np.choose(edges, [1.0, 1 / length, 2 / (length * (length + 1))]))


def shared_brackets(trees: np.ndarray, gold: np.ndarray) -> np.ndarray:
    """Count the spans of two or more words that each tree shares with `gold`, except the root."""
    return (trees * np.triu(gold, 1)).sum((-1, -2)) - 1


def bracket_f1(shared: np.ndarray, words: np.ndarray, whole: bool) -> np.ndarray:
    """F1 over a corpus, from `shared_brackets` [sentence, ...] and lengths [sentence].

    Both trees are binary and have equally many brackets, so F1 is also precision and recall.
    `whole` counts the bracket around the whole sentence too.
    """
    root = 1 if whole else 0
    return (shared + root).sum(0) / (words - 2 + root).sum()


def shuffled(charts: np.ndarray, rng: np.random.Generator, keep_prefixes: bool) -> np.ndarray:
    """Shuffle the entries of charts [chart, first word, last word] among spans of equal length."""
    words, moved = charts.shape[-1], charts.copy()
    first, last = np.triu_indices(words)
    if keep_prefixes:
        first, last = first[words:], last[words:]
    places = np.argsort(last - first, kind="stable")
    sources = np.lexsort((rng.random(len(first)), last - first))
    moved[:, first[places], last[places]] = charts[:, first[sources], last[sources]]
    return moved


@njit(cache=True)
def mean_ranks(charts: np.ndarray, trees: np.ndarray) -> np.ndarray:
    """The mean rank of each tree's spans in its chart; both are [chart, first word, last word].

    A span's SCI is ranked from 0 to 1 among the spans of its length, and ties share their ranks.
    Single words and the whole sentence are left out, since every tree has them.
    """
    words, totals = charts.shape[-1], np.zeros(len(charts))
    for index, chart in enumerate(charts):
        for extent in range(1, words - 1):
            spans = np.diag(chart, extent)
            for first in np.flatnonzero(np.diag(trees[index], extent)):
                lower, tied = (spans < spans[first]).sum(), (spans == spans[first]).sum() - 1
                totals[index] += (lower + tied / 2) / (len(spans) - 1)
    return totals / (words - 2)
