"""Statistics of any language's windows: repetition, word frequencies and sentence lengths."""

import numpy as np

from emergence.datamodules.examples import Windows
from emergence.datamodules.stream import TRAIN, Stream

TOKENS = 1 << 17
"""The default size of a sample, in tokens."""

LEAST_COUNT = 5
"""Rarer words are left out of the Zipf fit, since their ranks are mostly noise."""


def sample_windows(stream: Stream, tokens: int = TOKENS) -> Windows:
    """The first training windows: about `tokens` tokens, or all of a smaller training set."""
    windows = -(-tokens // stream.language.context)
    return stream.windows(TRAIN, np.arange(min(windows, stream.train_size or windows)))


def measure_language(stream: Stream, tokens: int = TOKENS) -> dict[str, float]:
    """Statistics of about `tokens` training tokens, as runs log them."""
    return measure_windows(stream, sample_windows(stream, tokens))


def measure_windows(stream: Stream, windows: Windows) -> dict[str, float]:
    """Compute statistics of some of a stream's windows, leaving out any that is undefined.

    Special ids are not counted as words. A null is the same statistic after shuffling the words of
    the whole sample, which keeps the unigram distribution and nothing else.
    """
    words = ~np.isin(windows.tokens, stream.language.special)
    shuffled = windows.tokens.copy()
    shuffled[words] = stream.rng("statistics").permutation(shuffled[words])
    nulls = measure_repeats(shuffled, words)
    found = {}
    for name, value in measure_repeats(windows.tokens, words).items():
        found[name] = value
        if name in nulls:
            found[f"{name}/null"] = nulls[name]
    found |= measure_marginal(windows.tokens[words])
    if len(lengths := sentence_lengths(windows)):
        found["sentence_length"] = float(lengths.mean())
    return found


def measure_repeats(tokens: np.ndarray, counted: np.ndarray | bool = True) -> dict[str, float]:
    """Frequency and reliability over the second half of windows [batch, context].

    A position is a repeat if its token came earlier in the window. `frequency` is the share of
    positions that are repeats, and `reliability` the share of repeats whose next token also
    followed an earlier occurrence. Only `counted` positions enter either share.
    """
    context = tokens.shape[1]
    counted = np.broadcast_to(counted, tokens.shape) & (np.arange(context) >= context // 2)
    repeat = _came_earlier(tokens) & counted
    # Give each distinct bigram one id, so that bigrams can be sorted like tokens.
    pairs = tokens[:, :-1].astype(np.int64) * (int(tokens.max()) + 1) + tokens[:, 1:]
    shares = {"frequency": repeat[counted], "reliability": _came_earlier(pairs)[repeat[:, :-1]]}
    return {name: float(hits.mean()) for name, hits in shares.items() if hits.size}


def _came_earlier(values: np.ndarray) -> np.ndarray:
    order = np.argsort(values, axis=1, kind="stable")
    ranked = np.take_along_axis(values, order, axis=1)
    earlier = np.zeros(values.shape, bool)
    np.put_along_axis(earlier, order[:, 1:], ranked[:, 1:] == ranked[:, :-1], axis=1)
    return earlier


def measure_marginal(words: np.ndarray) -> dict[str, float]:
    """Describe the unigram distribution of a sample of words.

    `unigram_entropy` is its entropy in nats, and `top_share` is the most frequent word's share.
    `zipf_exponent` is minus the least-squares slope of log count on log rank, with each decade of
    ranks given the same weight.
    """
    counts = np.sort(np.unique(words, return_counts=True)[1])[::-1]
    if not len(counts):
        return {}
    shares = counts / counts.sum()
    found = {
        "unigram_entropy": float(shares @ np.log(1 / shares)),
        "words_seen": float(len(counts)),
        "top_share": float(shares[0]),
    }
    common = counts[counts >= LEAST_COUNT]
    if len(common) > 1:
        ranks = np.arange(1, len(common) + 1)
        slope = np.polyfit(np.log(ranks), np.log(common), 1, w=ranks**-0.5)[0]
        found["zipf_exponent"] = float(-slope)
    return found


def sentence_lengths(windows: Windows) -> np.ndarray:
    """The length in words of each complete sentence; empty if the windows have no sentences."""
    if "sentence" not in windows.latents:
        return np.zeros(0, np.int64)
    sentence = windows.latents["sentence"]
    # Offset each window's sentence numbers, so that they are unique across the batch.
    numbers = sentence + np.arange(len(sentence))[:, None] * (int(sentence.max()) + 1)
    return np.unique(numbers[sentence >= 0], return_counts=True)[1]
