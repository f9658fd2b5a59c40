"""Exact next-token distributions, by a compiled Earley parser after Stolcke (1995).

An Earley item is a state that has read at least one word, from its origin to the current position.
Each word's inside weight is 1 / p(word | prefix), which makes every weight conditional on the
prefix. The distribution then sums to one without being normalised, and a long prefix does not
underflow.
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numba import njit

from emergence.datamodules.grammars.automaton import Automaton, Matrix, lay_out
from emergence.datamodules.grammars.recogniser import readers_of, recognise
from emergence.datamodules.grammars.rules import Rules
from emergence.errors import require

MAX_CELLS = 1 << 28
"""The limit on a sentence's length times the automaton's states. Each cell takes 8 bytes."""

MAX_ITEMS = 1 << 25
"""The limit on the items in a sentence's chart. Each item takes 20 bytes."""

THREADED_STATES = 2000
"""With fewer states than this, a sentence is parsed too quickly for threads to help."""

MOST_THREADS = 8


class PrefixParser:
    """Computes the next-token distribution after every prefix of a sentence."""

    def __init__(self, rules: Rules) -> None:
        self._automaton = lay_out(rules)
        self._readers = readers_of(self._automaton)
        self._end = len(rules.terminals)

    def sentence(self, words: np.ndarray) -> np.ndarray:
        """Next-token distributions [length + 1, vocabulary].

        Row t is conditioned on the first t words, and is all 0 if no sentence begins with them.
        """
        distributions = np.zeros((len(words) + 1, self._end + 1))
        self._fill(words, distributions)
        return distributions

    def windows(self, tokens: np.ndarray) -> np.ndarray:
        """Next-token distributions [batch, position, vocabulary] for windows of sentences.

        Row t is conditioned on tokens 0..t.
        """
        distributions = np.zeros((len(tokens), tokens.shape[1] + 1, self._end + 1))

        def parse(row: int) -> None:
            window, first = tokens[row], 0
            for last in [*np.flatnonzero(window == self._end), len(window)]:
                self._fill(window[first:last], distributions[row, first : last + 1])
                first = last + 1

        self._for_each_row(parse, len(tokens))
        return distributions[:, 1:]

    def log_probability(self, tokens: np.ndarray) -> float:
        """The log probability of a sentence with its end token, or of a prefix without one."""
        distributions = self.sentence(tokens[tokens != self._end])
        with np.errstate(divide="ignore"):
            return float(np.log(distributions[np.arange(len(tokens)), tokens]).sum())

    def allows(self, tokens: np.ndarray) -> np.ndarray:
        """Whether each row of [batch, position] has a probability above 0, found much more quickly.

        A row is a sentence with its end token, or a prefix without one, and is padded with -1.
        """
        require(np.all(tokens <= self._end), "a token is not a word of the grammar")
        found = np.zeros(len(tokens), bool)

        def decide(place: int) -> None:
            row = np.asarray(tokens[place], np.int64)
            words = row[(row >= 0) & (row != self._end)]
            begins, whole = recognise(self._automaton, self._readers, words)
            found[place] = whole if self._end in row else begins

        self._for_each_row(decide, len(tokens))
        return found

    def _for_each_row(self, work: Callable[[int], None], rows: int) -> None:
        """For a large grammar, share the rows among the threads that this process may use."""
        if len(self._automaton.owner) < THREADED_STATES:
            for row in range(rows):
                work(row)
            return
        allowed = os.environ.get("OMP_NUM_THREADS", "")
        threads = int(allowed) if allowed.isdecimal() else len(os.sched_getaffinity(0))
        with ThreadPoolExecutor(min(max(threads, 1), MOST_THREADS)) as pool:
            list(pool.map(work, range(rows)))

    def _fill(self, words: np.ndarray, distributions: np.ndarray) -> None:
        words = np.array(words, np.int64)
        require(((words >= 0) & (words < self._end)).all(), "a token is not a word of the grammar")
        require(
            len(words) * len(self._automaton.owner) <= MAX_CELLS
            and _parse(self._automaton, words, distributions, MAX_ITEMS),
            f"the chart of a sentence of {len(words):,} words is over the parser's memory limit; "
            "use a shorter context, or a grammar with fewer rules",
        )
        require(
            np.isfinite(distributions.sum()),
            "the probabilities of a sentence's parses differ by more than float64 can represent; "
            "raise the grammar's smallest weights",
        )


@njit(cache=True, inline="always")
def _add_row(matrix: Matrix, row: int, scale: float, total: np.ndarray) -> None:
    for entry in range(matrix.bounds[row], matrix.bounds[row + 1]):
        total[matrix.columns[entry]] += scale * matrix.values[entry]


@njit(cache=True)
def _add_product(vector: np.ndarray, matrix: Matrix, total: np.ndarray) -> None:
    for row in range(len(vector)):
        if vector[row]:
            _add_row(matrix, row, vector[row], total)


@njit(cache=True, nogil=True)
def _parse(
    automaton: Automaton, words: np.ndarray, distributions: np.ndarray, most_items: int
) -> bool:
    """Add each prefix's next-token distribution to `distributions`.

    Returns False if the chart outgrew `most_items`.
    """
    owner, finish, empty = automaton.owner, automaton.finish, automaton.empty
    edges, edge_symbols, openings = automaton.edges, automaton.edge_symbols, automaton.openings
    length, states, end = len(words), len(owner), distributions.shape[1] - 1
    nonterminals = len(empty) - end
    # The probability that each nonterminal begins at each position, given the prefix.
    predicted = np.zeros((length + 1, nonterminals))
    # `inside` holds the inside weights of the items that end here, as [origin, state] flattened.
    # `live` marks the origins that have such an item.
    inside, live = np.zeros(length * states), np.zeros(length + 1, np.bool_)
    # The items that wait at a position form one linked list for each nonterminal, and a last list
    # for the position's word. An item's row of `links` holds its index in `inside` once the symbol
    # is read, the next item in its list, and its origin.
    waiting = np.full((length + 1, nonterminals + 1), -1, np.int32)
    links, weights, items = np.empty((1024, 3), np.int32), np.empty(1024), 0
    wanted, useful = np.zeros(nonterminals), np.zeros(nonterminals)
    finished, spans = np.zeros(nonterminals), np.zeros(nonterminals + 1)

    wanted[0], distributions[0, end] = 1.0, empty[0]
    for position in range(length + 1):
        distribution = distributions[position]
        # Only items that the next word can advance are kept.
        coming = nonterminals + words[position] if position < length else -1
        useful[:] = 0
        if position < length:
            users = automaton.first_users
            for entry in range(users.bounds[words[position]], users.bounds[words[position] + 1]):
                _add_row(automaton.ancestors, users.columns[entry], 1.0, useful)
        for origin in range(position - 1, -1, -1):
            if not live[origin]:
                continue
            live[origin], base = False, origin * states
            # Complete the symbols that span from this origin to here.
            finished[:] = 0
            spans[:] = 0
            word = words[origin]
            if origin == position - 1:
                spans[nonterminals] = 1 / distributions[origin, word]
                _add_row(automaton.lexicon, word, spans[nonterminals], finished)
            for state in range(states):
                finished[owner[state]] += inside[base + state] * finish[state]
            _add_product(finished, automaton.unary_chains, spans)
            if origin == 0:
                distribution[end] = spans[0]
            # Advance the items that wait for them, and open the rules that they begin.
            for slot in range(nonterminals + 1):
                span = spans[slot]
                if not span:
                    continue
                item = waiting[origin, slot]
                while item >= 0:
                    inside[links[item, 0]] += weights[item] * span
                    live[links[item, 2]] = True
                    item = links[item, 1]
                symbol = slot if slot < nonterminals else slot + word
                for entry in range(openings.bounds[symbol], openings.bounds[symbol + 1]):
                    if predicted[origin, owner[openings.columns[entry]]]:
                        inside[base + openings.columns[entry]] += openings.values[entry] * span
            # Queue each item to wait for its next symbol, and also skip that symbol if it is
            # nullable.
            while items + len(edge_symbols) > len(weights):
                if len(weights) >= most_items:
                    return False
                links, weights = np.concatenate((links, links)), np.concatenate((weights, weights))
            for state in range(states):
                reached = inside[base + state]
                if not reached:
                    continue
                inside[base + state] = 0
                forward = predicted[origin, owner[state]]
                for edge in range(edges.bounds[state], edges.bounds[state + 1]):
                    symbol, weight = edge_symbols[edge], reached * edges.values[edge]
                    if symbol < nonterminals:
                        wanted[symbol] += forward * weight
                        if empty[symbol]:
                            inside[base + edges.columns[edge]] += weight * empty[symbol]
                        keep = useful[symbol] > 0
                    else:
                        distribution[symbol - nonterminals] += forward * weight
                        keep = symbol == coming
                    if keep:
                        slot = min(symbol, nonterminals)
                        links[items, 0], links[items, 2] = base + edges.columns[edge], origin
                        links[items, 1], weights[items] = waiting[position, slot], weight
                        waiting[position, slot] = items
                        items += 1
        _add_product(wanted, automaton.corners, predicted[position])
        _add_product(predicted[position], automaton.first_words, distribution)
        wanted[:] = 0
        if position == length or not distribution[words[position]]:
            break
        live[position] = True
    return True
