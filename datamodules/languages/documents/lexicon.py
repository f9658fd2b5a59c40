"""The words of `Documents`: how a topic ranks them, and the distribution of the next word."""

import numpy as np
from numba import njit

from emergence.datamodules.counter_rng import shuffle, start
from emergence.datamodules.languages.documents.clauses import CONNECTOR, OBJECT

SHARED = -1
"""The topic of every document in a corpus with one lexicon. It ranks words by their ids."""


@njit(cache=True)
def rank_words(key: int, topic: int, offsets: np.ndarray, lexicon: np.ndarray) -> None:
    """Fill `lexicon` with the subjects, the verbs and the objects, each in the topic's order.

    This takes one random number for each word, however few of the ranks are read afterwards.
    """
    for word in range(len(lexicon)):
        lexicon[word] = word
    if topic != SHARED:
        state = start(key, topic)
        for kind in range(CONNECTOR):
            shuffle(state, lexicon[offsets[kind] : offsets[kind + 1]])


@njit(cache=True)
def next_words(
    tokens: np.ndarray,
    class_probabilities: np.ndarray,
    documents: np.ndarray,
    topics: np.ndarray,
    keys: np.ndarray,
    sizes: np.ndarray,
    by_rank: np.ndarray,
    reliability: float,
) -> np.ndarray:
    """The distribution of the token after each position, [batch, position, vocabulary].

    Args:
        tokens: The windows, [batch, position].
        class_probabilities: The distribution of the next token's class, [batch, position, class].
        documents: The document that the next subject, verb or object would be in.
        topics: Each document's topic, [batch, document].
        keys: Each window's topic key.
        sizes: Words in each class.
        by_rank: The probability of each rank within its class, laid out as a lexicon is.
        reliability: The probability that a binding is followed; negative if there are no bindings.
    """
    offsets = np.cumsum(sizes) - sizes
    classes = np.repeat(np.arange(len(sizes)), sizes)
    distributions = np.zeros((*tokens.shape, sizes.sum()))
    lexicon = np.empty(offsets[CONNECTOR], np.int64)
    for row in range(len(tokens)):
        bound = np.empty((offsets[OBJECT], CONNECTOR), np.int64)
        bound_in = np.full_like(bound, -1)
        document, cue = 0, -1
        rank_words(keys[row], topics[row, 0], offsets, lexicon)
        for position, token in enumerate(tokens[row]):
            kind = classes[token]
            if cue >= 0 and kind < CONNECTOR and bound_in[cue, kind] != document:
                bound[cue, kind], bound_in[cue, kind] = token, document
            cue = token if reliability >= 0 and kind < OBJECT else -1
            if documents[row, position] != document:
                document, cue = documents[row, position], -1
                rank_words(keys[row], topics[row, document], offsets, lexicon)
            distribution = distributions[row, position]
            for kind, share in enumerate(class_probabilities[row, position]):
                first, last = offsets[kind], offsets[kind] + sizes[kind]
                if share == 0:
                    continue
                if kind < CONNECTOR and cue < 0:
                    distribution[lexicon[first:last]] = share * by_rank[first:last]
                elif kind < CONNECTOR and bound_in[cue, kind] == document:
                    distribution[first:last] = share * (1 - reliability) / sizes[kind]
                    distribution[bound[cue, kind]] += share * reliability
                else:
                    distribution[first:last] = share / sizes[kind]
    return distributions
