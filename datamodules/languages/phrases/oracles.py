"""Next-token predictors for phrases: in-context n-grams, and the posterior over inventories."""

import numpy as np
from numba import njit

from emergence.datamodules.languages.phrases.sampler import PADDING
from emergence.datamodules.ngram_counts import count_successors


def longest_match(tokens: np.ndarray, words: int, ngram: int, smoothing: float) -> np.ndarray:
    """Predict from the longest context of under `ngram` tokens that the window has had before.

    The counts of what followed it get `smoothing` more, spread as the window's unigram estimate.
    Interpolating all orders would count the same evidence once for each, so a model that was only
    more confident would seem to have reached a higher order.
    """
    counts = np.zeros((*tokens.shape, words))
    for length in range(2, ngram + 1):
        longer = count_successors(tokens, words, length)
        np.copyto(counts, longer, where=longer.any(-1, keepdims=True))
    counts += smoothing * _unigram(tokens, words)
    return counts / counts.sum(-1, keepdims=True)


def _unigram(tokens: np.ndarray, words: int) -> np.ndarray:
    """Witten-Bell smoothing: each distinct word so far adds one count, spread over all words."""
    counts = count_successors(tokens, words, 1)
    counts += np.count_nonzero(counts, axis=-1, keepdims=True) / words
    return counts / counts.sum(-1, keepdims=True)


@njit(cache=True)
def posterior_predictive(tokens: np.ndarray, pool: np.ndarray, words: int) -> np.ndarray:
    """Predict each next token of one window, under a uniform prior over the pool's inventories.

    This is the forward algorithm over inventories and segmentations. An inventory's phrases begin
    with distinct words, so it has at most one segmentation of any prefix, and one state suffices.

    Args:
        tokens: The window, [position].
        pool: The inventories' words, [inventory, phrase, place].
        words: The size of the vocabulary.

    Returns:
        Probabilities [position, word], which are 0 once every inventory has been ruled out.
    """
    inventories, phrases, longest = pool.shape
    distributions = np.zeros((len(tokens), words))
    weights = np.ones(inventories)
    phrase, place = np.zeros(inventories, np.int64), np.zeros(inventories, np.int64)
    for position, token in enumerate(tokens):
        for task in np.flatnonzero(weights):
            if place[task] == 0:
                phrase[task] = np.argmax(pool[task, :, 0] == token)
                weights[task] /= phrases
            if pool[task, phrase[task], place[task]] != token:
                weights[task] = 0
                continue
            place[task] += 1
            if place[task] < longest and pool[task, phrase[task], place[task]] != PADDING:
                distributions[position, pool[task, phrase[task], place[task]]] += weights[task]
            else:
                place[task] = 0
                for head in pool[task, :, 0]:
                    distributions[position, head] += weights[task] / phrases
        evidence = weights.sum()
        if evidence == 0:
            break
        weights /= evidence
        distributions[position] /= evidence
    return distributions
