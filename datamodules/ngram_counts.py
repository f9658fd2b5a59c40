"""In-context n-gram counts, from which languages build their counting oracles."""

import numpy as np
from numba import njit


def ngram_name(ngram: int) -> str:
    """The name of the oracle that counts n-grams of this length."""
    return {1: "unigram", 2: "bigram", 3: "trigram"}.get(ngram, f"{ngram}gram")


@njit(cache=True)
def count_successors(tokens: np.ndarray, symbols: int, ngram: int) -> np.ndarray:
    """Count what has followed the last `ngram - 1` tokens earlier in each window.

    Takes tokens [batch, position], and returns counts [batch, position, symbol].
    """
    counts = np.zeros((*tokens.shape, symbols))
    for row in range(len(tokens)):
        for position, earlier in enumerate(_previous_matches(tokens[row], ngram - 1)):
            if earlier >= 0:
                counts[row, position] = counts[row, earlier]
            # The empty context also matches before the first token.
            if earlier >= 0 or ngram == 1:
                counts[row, position, tokens[row, earlier + 1]] += 1
    return counts


@njit(cache=True)
def _previous_matches(tokens: np.ndarray, length: int) -> np.ndarray:
    """For each position, the latest earlier one that ends the same `length` tokens, or -1."""
    matches = np.arange(len(tokens)) - 1
    for back in range(length):
        # A match that is one token longer is among the shorter ones, which are linked in a chain.
        shorter = matches.copy()
        for position, earlier in enumerate(shorter):
            while earlier >= back and tokens[earlier - back] != tokens[position - back]:
                earlier = shorter[earlier]
            matches[position] = earlier if earlier >= back else -1
    return matches
