"""Compiled samplers of inventories, and of the documents that reuse them.

Every constituent begins with a head word of its own. So a phrase is stored as its words in order,
with each word's depth in the dependency tree, and both gold trees follow from those depths.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from emergence.datamodules.counter_rng import below, start

PADDING = -1
"""Fills each phrase's row after its last word."""


class Sizes(NamedTuple):
    """The settings of `Phrases` that decide how an inventory is drawn, and its longest phrase."""

    words: int
    depth: int
    phrases: int
    constituents: int
    min_parts: int
    max_parts: int
    shared_parts: bool
    longest: int


@njit(cache=True)
def draw_inventories(key: int, indices: np.ndarray, sizes: Sizes) -> tuple[np.ndarray, np.ndarray]:
    """Draw inventories, as their words and those words' depths, each [inventory, phrase, place]."""
    words = np.full((len(indices), sizes.phrases, sizes.longest), PADDING, np.int32)
    depths = words.copy()
    for row, index in enumerate(indices):
        state = start(key, index)
        if sizes.shared_parts:
            _fill_shared(state, sizes, words[row], depths[row])
        else:
            _fill_unshared(state, sizes, words[row], depths[row])
    return words, depths


@njit(cache=True)
def _fill_shared(state: np.ndarray, sizes: Sizes, words: np.ndarray, depths: np.ndarray) -> None:
    """Draw the constituents of every level, and write out the phrases."""
    heads, parts = _draw_rules(state, sizes)
    for phrase in range(sizes.phrases):
        pending, place = [(0, phrase)], 0
        while pending:
            depth, constituent = pending.pop()
            words[phrase, place], depths[phrase, place] = heads[depth, constituent], depth
            place += 1
            for part in parts[depth, constituent, ::-1]:
                if part != PADDING:
                    pending.append((depth + 1, part))


@njit(cache=True)
def _fill_unshared(state: np.ndarray, sizes: Sizes, words: np.ndarray, depths: np.ndarray) -> None:
    """Draw phrases in which no word, and so no constituent, occurs twice.

    A word that recurred by chance would act as a shared part, and make longer contexts useful.
    """
    vocabulary, used = np.arange(sizes.words), 0
    for phrase in range(sizes.phrases):
        pending, place = [0], 0
        while pending:
            depth = pending.pop()
            words[phrase, place] = _draw_unused(state, vocabulary, used)
            depths[phrase, place] = depth
            place, used = place + 1, used + 1
            for _ in range(_draw_part_count(state, sizes, depth)):
                pending.append(depth + 1)


@njit(cache=True)
def _draw_rules(state: np.ndarray, sizes: Sizes) -> tuple[np.ndarray, np.ndarray]:
    """Draw `heads` [depth, constituent] and `parts` [depth, constituent, slot].

    The phrases are at depth 0. A part is the number of a constituent at the next depth.
    """
    widest = max(sizes.phrases, sizes.constituents)
    heads = np.full((sizes.depth + 1, widest), PADDING)
    parts = np.full((sizes.depth + 1, widest, sizes.max_parts), PADDING)
    vocabulary = np.arange(sizes.words)
    for depth in range(sizes.depth + 1):
        for constituent in range(sizes.constituents if depth else sizes.phrases):
            heads[depth, constituent] = _draw_unused(state, vocabulary, constituent)
            for slot in range(_draw_part_count(state, sizes, depth)):
                parts[depth, constituent, slot] = below(state, sizes.constituents)
    return heads, parts


@njit(cache=True)
def _draw_part_count(state: np.ndarray, sizes: Sizes, depth: int) -> int:
    if depth == sizes.depth:
        return 0
    return sizes.min_parts + below(state, sizes.max_parts - sizes.min_parts + 1)


@njit(cache=True)
def _draw_unused(state: np.ndarray, vocabulary: np.ndarray, used: int) -> int:
    """Draw a word from `vocabulary[used:]`, and move it to the front of those."""
    chosen = used + below(state, len(vocabulary) - used)
    vocabulary[used], vocabulary[chosen] = vocabulary[chosen], vocabulary[used]
    return vocabulary[used]


@njit(cache=True)
def choose_tasks(key: int, indices: np.ndarray, inventories: int) -> np.ndarray:
    """Choose each document's inventory from a pool."""
    return np.array([below(start(key, index), inventories) for index in indices], np.int64)


@njit(cache=True)
def draw_documents(
    key: int, indices: np.ndarray, context: int, words: np.ndarray, depths: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Fill each window with uniformly chosen phrases of its row's inventory.

    Returns:
        The tokens, and the latents `sentence`, `head`, `leaf_depth` and `join_depth`.
    """
    tokens = np.empty((len(indices), context), np.int64)
    sentence = np.full(tokens.shape, -1)
    head, leaf_depth, join_depth = sentence.copy(), sentence.copy(), sentence.copy()
    latest_at_depth = np.empty(words.shape[2], np.int64)
    for row, index in enumerate(indices):
        state, first, number = start(key, index), 0, 0
        deepest = depths[row].max()
        while first < context:
            phrase = below(state, words.shape[1])
            length = (words[row, phrase] != PADDING).sum()
            for place in range(min(length, context - first)):
                position, depth = first + place, depths[row, phrase, place]
                tokens[row, position] = words[row, phrase, place]
                if first + length > context:
                    continue
                sentence[row, position] = number
                latest_at_depth[depth] = position
                # A head word is a child of its constituent, unless it is the whole constituent.
                leaf_depth[row, position] = min(depth + 1, deepest)
                if depth:
                    head[row, position] = latest_at_depth[depth - 1]
                    join_depth[row, position - 1] = depth - 1
            first, number = first + length, number + 1
    return tokens, sentence, head, leaf_depth, join_depth
