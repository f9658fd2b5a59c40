"""Decide whether words begin a sentence, or are one, by an Earley parser that keeps no weights.

The origins of a state's items are the bits of a few integers, and the items that wait for one
symbol lie side by side. One machine instruction therefore advances hundreds of items.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from emergence.datamodules.grammars.automaton import Automaton


class Readers(NamedTuple):
    """An automaton's edges by the symbol that they read, which has `bounds[s] : bounds[s + 1]`.

    The first `finishing[s]` of those can end their rule.
    """

    bounds: np.ndarray
    finishing: np.ndarray
    sources: np.ndarray
    targets: np.ndarray


def readers_of(automaton: Automaton) -> Readers:
    """Sort an automaton's edges by their symbols."""
    edges, symbols = automaton.edges, automaton.edge_symbols
    ends = automaton.finish[edges.columns] > 0
    order, finishing = (
        np.lexsort((~ends, symbols)),
        np.bincount(symbols[ends], minlength=len(automaton.empty)),
    )
    sources = np.repeat(np.arange(len(automaton.owner)), np.diff(edges.bounds))
    bounds = symbols[order].searchsorted(np.arange(len(automaton.empty) + 1))
    return Readers(bounds, finishing, sources[order], edges.columns[order])


@njit(cache=True, nogil=True)
def recognise(automaton: Automaton, readers: Readers, words: np.ndarray) -> tuple[bool, bool]:
    """Return whether some sentence begins with the words, and whether they are a sentence."""
    owner, finish, empty = automaton.owner, automaton.finish, automaton.empty
    (edge_bounds, edge_targets, _), edge_symbols = automaton.edges, automaton.edge_symbols
    opening_bounds, opened_states, _ = automaton.openings
    corner_bounds, corners, _ = automaton.corners
    bounds, finishing, sources, targets = readers
    length, nonterminals = len(words), len(corner_bounds) - 1
    if not length:
        return True, empty[0] > 0
    width = (length + 63) // 64
    # Sets of positions: where each nonterminal is predicted, from where it spans to here, which of
    # those spans are yet to be completed, and the origins of each state's items that end here.
    predicted = np.zeros((nonterminals, width), np.int64)
    spanned = np.zeros((nonterminals, width), np.int64)
    fresh = np.zeros((nonterminals + 1, width), np.int64)
    origins = np.zeros((len(owner), width), np.int64)
    # `waiting` has a block for each position and each symbol that is wanted there, with the origins
    # of each of the symbol's edges. The last slot of a position is that of its word.
    blocks = np.full((length, nonterminals + 1), -1, np.int64)
    waiting, used = np.empty(len(sources) * width + 1, np.int64), 0
    advanced = np.empty(len(sources) * width, np.int64)
    queue, queued = np.empty(nonterminals + 1, np.int64), np.zeros(nonterminals + 1, np.bool_)
    wanted, spans = np.zeros(nonterminals + 1, np.bool_), np.zeros(width, np.int64)
    wanted[0] = True
    for position in range(length):
        word, here = nonterminals + words[position], 1 << position % 64
        if used + len(advanced) > len(waiting):
            waiting = np.concatenate((waiting, waiting))
        wanted[nonterminals] = True
        for slot in range(nonterminals + 1):
            if not wanted[slot]:
                continue
            symbol, blocks[position, slot] = slot if slot < nonterminals else word, used
            for edge in range(bounds[symbol], bounds[symbol + 1]):
                for part in range(width):
                    waiting[used + part] = origins[sources[edge], part]
                used += width
            if slot < nonterminals:
                for entry in range(corner_bounds[slot], corner_bounds[slot + 1]):
                    predicted[corners[entry], position // 64] |= here

        # Read the word, and complete every symbol that ends with it.
        origins[:], spanned[:], wanted[:] = 0, 0, False
        fresh[nonterminals, position // 64], queue[0], first, last = here, nonterminals, 0, 1
        complete = False
        while first < last or not complete:
            if first == last:
                # Every span is known, so the edges that end no rule need to be followed only once.
                complete, fresh[:nonterminals] = True, spanned
                fresh[nonterminals, position // 64], first, last = here, 0, 0
                for slot in range(nonterminals + 1):
                    for part in range(width):
                        if fresh[slot, part] and not queued[slot]:
                            queue[last], queued[slot], last = slot, True, last + 1
            slot, first = queue[first % len(queue)], first + 1
            symbol, queued[slot] = slot if slot < nonterminals else word, False
            for part in range(width):
                spans[part], fresh[slot, part] = fresh[slot, part], 0
            count = bounds[symbol + 1] - bounds[symbol] if complete else finishing[symbol]
            opened = opening_bounds[symbol]
            advanced[: count * width] = 0
            for origin in range(position + 1):
                if spans[origin // 64] >> origin % 64 & 1 and blocks[origin, slot] >= 0:
                    # With unsigned indices, which cannot wrap around, this loop is vectorised.
                    block = np.uint64(blocks[origin, slot])
                    for cell in range(np.uint64(count * width)):
                        advanced[cell] |= waiting[block + cell]
            # The symbol advances the items that wait for it, and then opens the rules it begins.
            for place in range(count + opening_bounds[symbol + 1] - opened):
                waited = place < count
                state = (
                    targets[bounds[symbol] + place]
                    if waited
                    else opened_states[opened + place - count]
                )
                left = owner[state]
                for part in range(width):
                    reached = (
                        advanced[place * width + part]
                        if waited
                        else spans[part] & predicted[left, part]
                    )
                    origins[state, part] |= reached
                    new = reached & ~spanned[left, part]
                    if new and finish[state]:
                        spanned[left, part] |= new
                        fresh[left, part] |= new
                        if not queued[left]:
                            queue[last % len(queue)], queued[left], last = left, True, last + 1

        # Find what the items wait for, and also skip that symbol if it is nullable.
        alive = False
        for state in range(len(owner)):
            for part in range(width):
                reached = origins[state, part]
                if not reached:
                    continue
                alive = True
                for edge in range(edge_bounds[state], edge_bounds[state + 1]):
                    symbol = edge_symbols[edge]
                    wanted[min(symbol, nonterminals)] = True
                    if empty[symbol]:
                        origins[edge_targets[edge], part] |= reached
        if not alive:
            return False, False
    return True, spanned[0, 0] % 2 == 1
