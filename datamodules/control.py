"""A flat control for any language, with only its vocabulary, lengths and n-gram statistics.

The control of a window keeps the window's special tokens in place, and redraws each run of words
between them. Under `bigram`, a run's probability is proportional to a product of weights, one for
each adjacent pair. The weights are fitted until the expected bigram counts match the language's,
which gives the maximum-entropy distribution with those lengths and counts. A plain Markov chain
would not work: it has its own distribution of lengths, and forcing other lengths on it changes its
bigram frequencies.
"""

import hashlib
from collections import Counter
from collections.abc import Iterable
from typing import Literal

import numpy as np
from numba import njit
from scipy import sparse

from emergence.core.cache import cached
from emergence.datamodules.counter_rng import choose, start
from emergence.datamodules.examples import IGNORED, Windows
from emergence.datamodules.language import Language
from emergence.errors import require

Control = Literal["unigram", "bigram"]

SAMPLE_TOKENS = 1 << 22
"""How many tokens of the training split the statistics are counted on."""

TOLERANCE = 0.002
"""The total variation allowed between the control's pair frequencies and the sample's."""

MAX_CELLS = 1 << 27
"""The limit on context × vocabulary × special tokens. Each cell takes 8 bytes."""

_KEPT_LATENTS = ("sentence", "prefix", "maskable")


class FlatControl:
    """Redraws a language's windows.

    Args:
        language: Gives the vocabulary, its special tokens and the context.
        control: Which statistics to match.
        sample: Batches of the language's windows, on which the statistics are counted.
    """

    def __init__(self, language: Language, control: Control, sample: Iterable[Windows]) -> None:
        # An extra id marks the edges of a window.
        self._edge = len(language.vocabulary)
        self._is_word = ~np.isin(np.arange(self._edge + 1), [*language.special, self._edge])
        pairs, runs = self._count(sample)
        self._unigram = np.cumsum(pairs.sum(0) * self._is_word)
        require(
            self._unigram[-1], "data.control needs words, and the language has only special tokens"
        )
        self._column = np.full(self._edge + 1, -1)
        self._weights, self._onward = pairs, np.zeros((0, 0, 0))
        if control == "bigram":
            closers = np.unique(runs[:, 2])
            require(
                (language.context + 2) * len(self._is_word) * len(closers) <= MAX_CELLS,
                f"a bigram control takes up to {MAX_CELLS:,} for context × vocabulary × special "
                "tokens; shorten the context, or set data.control to unigram",
            )
            self._column[closers] = np.arange(len(closers))
            chain = _Chain(pairs, runs, self._is_word)
            self._weights = chain.weights(cached("controls", chain.identity(), chain.fit)["logs"])
            self._onward = chain.backward(self._weights, language.context + 1)[0]

    def _framed(self, windows: Windows) -> np.ndarray:
        """Pad the tokens with the edge id, after appending the last position's target if any."""
        framed = np.pad(windows.tokens, ((0, 0), (1, 2)), constant_values=self._edge)
        if (targets := windows.latents.get("targets")) is not None:
            framed[:, -2] = np.where(targets[:, -1] == IGNORED, self._edge, targets[:, -1])
        return framed.astype(np.int64)

    def _count(self, sample: Iterable[Windows]) -> tuple[sparse.csr_array, np.ndarray]:
        """Count the bigrams that include a word, and the runs of words.

        Each row of the runs is (opening token, number of words, closing token, count).
        """
        shape = (self._edge + 1,) * 2
        pairs = sparse.csr_array(shape)
        runs: Counter[tuple[int, ...]] = Counter()
        for windows in sample:
            tokens = self._framed(windows).ravel()
            words = self._is_word[tokens]
            at = np.flatnonzero(words[:-1] | words[1:])
            pairs += sparse.csr_array((np.ones(len(at)), (tokens[at], tokens[at + 1])), shape)
            at = np.flatnonzero(~words)
            found = np.array([tokens[at[:-1]], np.diff(at) - 1, tokens[at[1:]]])
            runs.update(zip(*found[:, found[1] > 0].tolist(), strict=True))
        return pairs, np.array([(*run, count) for run, count in sorted(runs.items())])

    def redraw(self, windows: Windows, key: int, indices: np.ndarray) -> Windows:
        """Redraw these windows. Each result is a pure function of its window, key and index."""
        framed, weights = self._framed(windows), self._weights
        tables = self._is_word, self._unigram, self._column, self._onward
        _redraw(framed, key, indices, *tables, weights.indptr, weights.indices, weights.data)
        latents = {name: windows.latents[name] for name in _KEPT_LATENTS if name in windows.latents}
        if (targets := windows.latents.get("targets")) is not None:
            latents["targets"] = np.where(targets == IGNORED, IGNORED, framed[:, 2:-1])
        return Windows(framed[:, 1:-2].copy(), latents)


class _Chain:
    """The likelihood of the sample's runs, given their lengths and ends, under pair weights."""

    def __init__(self, pairs: sparse.csr_array, runs: np.ndarray, is_word: np.ndarray) -> None:
        self.pairs, self.runs, self.is_word = pairs, runs, is_word
        self.rows = np.repeat(np.arange(len(is_word)), np.diff(pairs.indptr))
        self.closers, self.columns = np.unique(runs[:, 2], return_inverse=True)

    def identity(self) -> str:
        """The cache key, which covers everything that the fit depends on."""
        parts = self.rows, self.pairs.indices, self.pairs.data, self.runs, self.is_word
        return f"1 {TOLERANCE} {[hashlib.sha256(part.tobytes()).hexdigest() for part in parts]}"

    def weights(self, log_weights: np.ndarray) -> sparse.csr_array:
        """Build the sparse matrix that has a weight for each pair that was seen."""
        pairs = self.pairs
        return sparse.csr_array((np.exp(log_weights), pairs.indices, pairs.indptr), pairs.shape)

    def backward(self, weights: sparse.csr_array, longest: int) -> tuple[np.ndarray, np.ndarray]:
        """Compute the backward weights, [n, token, closer].

        An entry is the total weight of n words that start with the token and are followed by the
        closing token. Each [n, :, closer] is divided by its largest entry, and those scales are
        returned too.
        """
        onward = np.zeros((longest + 1, len(self.is_word), len(self.closers)))
        onward[0, self.closers, np.arange(len(self.closers))] = 1
        scales = np.ones((longest + 1, len(self.closers)))
        for words in range(1, longest + 1):
            reached = weights @ onward[words - 1] * self.is_word[:, None]
            scales[words] = np.where(reached.any(0), reached.max(0), 1)
            onward[words] = reached / scales[words]
        return onward, scales

    def loss(self, log_weights: np.ndarray) -> tuple[float, np.ndarray]:
        """The negative log likelihood, and its gradient: expected minus observed bigram counts."""
        weights, (openers, lengths, _, counts) = self.weights(log_weights), self.runs.T
        onward, scales = self.backward(weights, lengths.max())
        distinct, which = np.unique(openers, return_inverse=True)
        totals = np.einsum("ot,ntc->onc", weights[distinct].toarray(), onward)
        totals = totals[which, lengths, self.columns]
        log_totals = np.log(totals) + np.log(scales).cumsum(0)[lengths, self.columns]
        # The forward weights are the derivatives of the loss with respect to the backward weights.
        forward = np.zeros_like(onward)
        forward[lengths, openers, self.columns] = counts / totals
        for words in range(lengths.max(), 0, -1):
            forward[words - 1] += weights.T @ forward[words] * self.is_word[:, None] / scales[words]
        before, after = (
            part.transpose(1, 0, 2).reshape(len(self.is_word), -1) for part in (forward, onward)
        )
        expected = weights.data * _row_products(before, after, self.rows, weights.indices)
        loss = float(counts @ log_totals - self.pairs.data @ log_weights)
        return loss, expected - self.pairs.data

    def fit(self) -> dict[str, np.ndarray]:
        """Find log weights whose expected counts match the sample's, within `TOLERANCE`."""
        from scipy.optimize import minimize

        counts = self.pairs.data
        # Start from the Markov chain, and rescale so that every pair's curvature is near 1.
        markov, units = np.log(counts / self.pairs.sum(1)[self.rows]), counts**-0.5
        closest = {"logs": markov, "distance": np.array(np.inf)}

        def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
            loss, gradient = self.loss(log_weights := markov + point * units)
            if (distance := np.abs(gradient).sum() / counts.sum() / 2) < closest["distance"]:
                closest.update({"logs": log_weights, "distance": distance})
            return loss, gradient * units

        def stop_when_close(point: np.ndarray) -> None:
            if closest["distance"] <= TOLERANCE:
                raise StopIteration

        options = {"maxiter": 2000, "ftol": 0, "gtol": 0}
        first = np.zeros(len(counts))
        minimize(
            objective, first, jac=True, method="L-BFGS-B", callback=stop_when_close, options=options
        )
        require(
            closest["distance"] <= TOLERANCE,
            f"the bigram control's fit stopped at a total variation of {closest['distance']:.3f} "
            "from the language's bigrams; shorten the context, or set data.control to unigram",
        )
        return closest


@njit(cache=True, fastmath=True)
def _row_products(
    one: np.ndarray, other: np.ndarray, rows: np.ndarray, columns: np.ndarray
) -> np.ndarray:
    """The given entries of `one @ other.T`."""
    products = np.empty(len(rows))
    for entry in range(len(rows)):
        row, column, total = rows[entry], columns[entry], 0.0
        for place in range(one.shape[1]):
            total += one[row, place] * other[column, place]
        products[entry] = total
    return products


@njit(cache=True)
def _redraw(
    framed: np.ndarray,
    key: int,
    indices: np.ndarray,
    is_word: np.ndarray,
    unigram: np.ndarray,
    column: np.ndarray,
    onward: np.ndarray,
    bounds: np.ndarray,
    successors: np.ndarray,
    weights: np.ndarray,
) -> None:
    cumulative = np.empty(len(is_word))
    for row in range(len(framed)):
        state, tokens, closer = start(key, indices[row]), framed[row], 0
        for position in range(1, len(tokens)):
            if not is_word[tokens[position]]:
                continue
            while closer < position or is_word[tokens[closer]]:
                closer += 1
            first, last = bounds[tokens[position - 1]], bounds[tokens[position - 1] + 1]
            total = 0.0
            if column[tokens[closer]] >= 0:
                rest = onward[closer - position, :, column[tokens[closer]]]
                for entry in range(first, last):
                    total += weights[entry] * rest[successors[entry]]
                    cumulative[entry - first] = total
            if total:
                tokens[position] = successors[first + choose(state, cumulative[: last - first])]
            else:
                # This is the unigram control, or a run so rare that the sample's bigrams cannot
                # fill it.
                tokens[position] = choose(state, unigram)
