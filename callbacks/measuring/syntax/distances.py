"""Distances between words in a tree, and how well predicted ones recover them."""

import numpy as np
from numba import njit


def dependency_distances(heads: np.ndarray) -> np.ndarray:
    """The tree distance, in edges, between every two words. Several roots count as siblings."""
    words = len(heads)
    path, ancestors = np.zeros((words, words + 1), np.float32), np.arange(words)
    for _ in range(words):
        path[np.arange(words), ancestors] = 1
        ancestors = np.where(ancestors < 0, -1, heads[ancestors])
        if ancestors.max() < 0:
            break
    shared = path[:, :words] @ path[:, :words].T
    return shared.diagonal()[:, None] + shared.diagonal() - 2 * shared


def leaf_distances(leaf_depth: np.ndarray, join_depth: np.ndarray) -> np.ndarray:
    """The distance, in edges, between every two leaves of a constituency tree."""
    distances = np.zeros((len(leaf_depth), len(leaf_depth)), np.float32)
    for first in range(len(join_depth)):
        joins = np.minimum.accumulate(join_depth[first:])
        distances[first, first + 1 :] = leaf_depth[first] + leaf_depth[first + 1 :] - 2 * joins
    return distances + distances.T


@njit(cache=True)
def spanning_trees(distances: np.ndarray) -> np.ndarray:
    """Find the minimum spanning tree of each table [tree, word, word], by Prim's algorithm.

    The result is true at [i, j] for each edge, with i < j.
    """
    edges, words = np.zeros(distances.shape, np.bool_), distances.shape[1]
    for index, table in enumerate(distances):
        joined, nearest, word = np.zeros(words, np.bool_), np.zeros(words, np.int64), 0
        for _ in range(words - 1):
            joined[word], best = True, -1
            for other in range(words):
                if not joined[other]:
                    if table[word, other] < table[nearest[other], other]:
                        nearest[other] = word
                    if best < 0 or table[nearest[other], other] < table[nearest[best], best]:
                        best = other
            word = best
            edges[index, min(word, nearest[word]), max(word, nearest[word])] = True
    return edges


def attachments(
    predicted: np.ndarray, gold: np.ndarray, punctuation: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Find the gold edges that each probe's spanning tree recovers.

    Args:
        predicted: Distances, [probe, word, word].
        gold: Distances in the gold tree, [word, word].
        punctuation: True at the words to leave out.

    Returns:
        Whether each was recovered, [probe, edge], and how many words apart its ends are, [edge].
    """
    tables, kept = np.concatenate([gold[None], predicted], dtype=np.float64), np.arange(len(gold))
    if punctuation is not None:
        kept = np.flatnonzero(np.logical_not(punctuation))
        tables = np.ascontiguousarray(tables[:, kept[:, None], kept])
    trees = spanning_trees(tables)
    first, second = np.nonzero(trees[0])
    return trees[1:, first, second], kept[second] - kept[first]


def spearman(predicted: np.ndarray, gold: np.ndarray) -> np.ndarray:
    """Each probe's mean, over words, of the rank correlation of predicted and gold distances.

    `predicted` is [probe, ..., word, word], and `gold` is [..., word, word]. A word's row includes
    its distance to itself, and a row of equal distances scores 0.
    """
    from scipy.stats import rankdata

    ranks = rankdata(np.concatenate([gold[None], predicted]), axis=-1) - (gold.shape[-1] + 1) / 2
    ranks /= np.maximum(np.linalg.norm(ranks, axis=-1, keepdims=True), 1e-9)
    return (ranks[1:] * ranks[0]).sum(-1).mean(-1)
