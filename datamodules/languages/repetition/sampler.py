"""The compiled sampler of `Repetition`. It draws from a base matrix, restricted to allowed ids."""

import numpy as np
from numba import njit

from emergence.datamodules.counter_rng import below, choose, start, uniform

BLOCK = 32
"""A row is searched by cumulative sums over blocks of this size, few enough to keep in float64."""

TRIES = 32
"""How often to try rejection sampling for an unseen id, before listing the unseen ids instead."""


def block_sums(transitions: np.ndarray) -> np.ndarray:
    """The cumulative sum of each row at the end of each block, [row, block]."""
    starts = np.arange(0, transitions.shape[1], BLOCK)
    return np.array([np.add.reduceat(row, starts, dtype=float).cumsum() for row in transitions])


@njit(cache=True, inline="always")
def _from_row(state: np.ndarray, row: np.ndarray, sums: np.ndarray) -> int:
    block = choose(state, sums)
    point = uniform(state) * (sums[block] - (sums[block - 1] if block else 0.0))
    chosen = block * BLOCK
    for word in range(block * BLOCK, min((block + 1) * BLOCK, len(row))):
        if row[word] > 0:
            chosen = word
            point -= row[word]
            if point < 0:
                break
    return chosen


@njit(cache=True, inline="always")
def _from_set(state: np.ndarray, row: np.ndarray, allowed: np.ndarray, size: int) -> int:
    """Draw one of the first `size` allowed ids, weighted by the row; uniformly if all weigh 0."""
    total = 0.0
    for place in range(size):
        total += row[allowed[place]]
    if total == 0:
        return allowed[below(state, size)]
    point = uniform(state) * total
    chosen = 0
    for place in range(size):
        if row[allowed[place]] > 0:
            chosen = allowed[place]
            point -= row[chosen]
            if point < 0:
                break
    return chosen


@njit(cache=True)
def draw_repetitions(
    key: int,
    indices: np.ndarray,
    context: int,
    transitions: np.ndarray,
    sums: np.ndarray,
    first_sums: np.ndarray,
    reliability: float,
    gates: np.ndarray,
) -> np.ndarray:
    """Draw windows, [batch, context].

    Args:
        key: The key of the random stream.
        indices: The indices of the windows.
        context: Tokens in a window.
        transitions: [word, word], or a single row that serves every word.
        sums: The `block_sums` of `transitions`.
        first_sums: The cumulative distribution of the first token.
        reliability: The probability of drawing a word that followed the current word earlier, if
            there is one.
        gates: At each position, the probability of drawing another id already seen, given that no
            such follower is drawn.
    """
    words = transitions.shape[1]
    tokens = np.empty((len(indices), context), np.int64)
    # A word's occurrences form a linked list: `latest` is its head, and `before` its links.
    latest, before = np.full(words, -1), np.empty(context, np.int64)
    seen, allowed = np.empty(context, np.int64), np.empty(words, np.int64)
    barred_at = np.full(words, -1)
    for number, index in enumerate(indices):
        state, window = start(key, index), tokens[number]
        word, distinct = choose(state, first_sums), 0
        for position in range(1, context):
            previous, now = word, number * context + position
            window[position - 1] = previous
            earlier = before[position - 1] = latest[previous]
            latest[previous] = position - 1
            if earlier < 0:
                seen[distinct] = previous
                distinct += 1
            barred_at[previous], size = now, 0
            while earlier >= 0:
                follower = window[earlier + 1]
                if barred_at[follower] != now:
                    barred_at[follower], allowed[size] = now, follower
                    size += 1
                earlier = before[earlier]
            source = previous if len(transitions) > 1 else 0
            row = transitions[source]
            if size == 0 or uniform(state) >= reliability:
                size = 0
                if uniform(state) < gates[position]:
                    # A branch-free filter: each id is written, and is kept only if `size` advances.
                    for place in range(distinct):
                        allowed[size] = seen[place]
                        size += barred_at[seen[place]] != now
                else:
                    for _ in range(TRIES):
                        word = _from_row(state, row, sums[source])
                        if latest[word] < 0:
                            break
                    if latest[word] < 0:
                        continue
                    for other in range(words):
                        allowed[size] = other
                        size += latest[other] < 0
            word = _from_set(state, row, allowed, size)
        window[context - 1] = word
        for place in range(distinct):
            latest[seen[place]] = -1
    return tokens
