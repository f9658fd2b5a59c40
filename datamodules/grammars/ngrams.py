"""The exact unigram and bigram statistics of an endless stream of a grammar's sentences.

Two words are adjacent when one ends a child of some node and the other begins that node's next
non-empty child. Expected bigram counts are therefore products of sparse matrices (after Stolcke and
Segal 1994).
"""

import numpy as np
from scipy import sparse

from emergence.datamodules.grammars.reweighting import empty_chances
from emergence.datamodules.grammars.rules import Rules
from emergence.datamodules.grammars.series import Series


def unigram(rules: Rules) -> np.ndarray:
    """Each token's frequency, [vocabulary], the end token last."""
    counts = np.append((rules.uses @ rules.counts)[len(rules.nonterminals) :], 1.0)
    return counts / counts.sum()


class Bigram:
    """The distribution of a token given the one before it."""

    def __init__(self, rules: Rules) -> None:
        self._nonterminals = count = len(rules.nonterminals)
        end = count + len(rules.terminals)
        empty = np.append(empty_chances(rules), np.zeros(end + 1 - count))
        # Each rule is padded with a boundary mark on both sides, so that its first and last symbols
        # are those next to a mark. An extra rule, END START END, is used once per sentence.
        lengths = np.append(np.diff(rules.bounds), 3)
        rule = np.repeat(np.arange(len(lengths)), lengths + 2)
        mark, stops = end + 1, np.cumsum(lengths + 2)
        symbols, inner = np.full(len(rule), mark), np.ones(len(rule), bool)
        inner[stops - 1] = inner[stops - lengths - 2] = False
        symbols[inner] = np.append(rules.right, [end, 0, end])
        empty = np.append(empty, 0.0)
        left, uses = np.append(rules.left, 0), np.append(rules.uses, 1.0)
        probability = np.append(rules.probability, 0.0)

        firsts, lasts = (sparse.csr_array((count, mark)) for _ in range(2))
        self._neighbours = sparse.csr_array((mark, mark))
        before = np.setdiff1d(np.arange(len(rule)), stops - 1)
        after, gap = before + 1, np.ones(len(before))
        while len(before):
            one, other, owner = symbols[before], symbols[after], rule[before]
            opens, closes = one == mark, other == mark
            chance = gap * probability[owner]
            firsts += _summed(chance, left[owner], other, opens & ~closes, firsts.shape)
            lasts += _summed(chance, left[owner], one, closes & ~opens, lasts.shape)
            self._neighbours += _summed(
                gap * uses[owner], one, other, ~(opens | closes), (mark, mark)
            )
            onward = empty[other] > 0
            before, after, gap = before[onward], after[onward] + 1, (gap * empty[other])[onward]
        self._first_words, self._first_chains = firsts[:, count:], Series(firsts[:, :count])
        self._last_words, self._last_chains = lasts[:, count:], Series(lasts[:, :count])

    def after(self, tokens: np.ndarray) -> np.ndarray:
        """The next-token distribution [..., vocabulary] after each of the tokens [...].

        It is all 0 after a word that never occurs.
        """
        count = self._nonterminals
        distinct, places = np.unique(tokens, return_inverse=True)
        endings = self._last_chains.times(self._last_words[:, distinct].toarray())
        following = endings.T @ self._neighbours[:count] + self._neighbours[count + distinct]
        corners = self._first_chains.times(following[:, :count].T, transposed=True)
        counts = corners.T @ self._first_words + following[:, count:]
        totals = counts.sum(1, keepdims=True)
        return (counts / np.where(totals > 0, totals, 1))[places.reshape(np.shape(tokens))]


def _summed(
    values: np.ndarray, rows: np.ndarray, columns: np.ndarray, kept: np.ndarray, shape: tuple
) -> sparse.csr_array:
    return sparse.csr_array((values[kept], (rows[kept], columns[kept])), shape)
