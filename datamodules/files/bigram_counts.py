"""A transition matrix counted from the bigrams of a text."""

from collections import Counter
from itertools import islice
from pathlib import Path

import numpy as np

from emergence.datamodules.files.text_files import TextFiles

UNKNOWN = "<unk>"
CHUNK_WORDS = 1 << 16
"""Words counted at a time, so that memory does not grow with the text."""


def count_bigrams(path: Path, most: int) -> tuple[list[str], np.ndarray]:
    """Count the bigrams of a text, keeping at most `most` distinct words.

    Words are split at white space, and those beyond the limit become `UNKNOWN`. The text wraps
    around from its last word to its first, so every word is left as often as it is entered. The
    chain is then irreducible, and the word frequencies are its stationary distribution.

    Returns:
        The words, most frequent first, and the bigram counts [word, next word].
    """
    text = TextFiles(path)
    seen = Counter(text.words(tally := text.tally()))
    tally.report()
    if len(seen) > most:
        total = seen.total()
        del seen[UNKNOWN]
        seen = Counter(dict(seen.most_common(most - 1)))
        seen[UNKNOWN] = total - seen.total()
    ids = {word: number for number, (word, _) in enumerate(seen.most_common())}
    counts = np.zeros((len(ids), len(ids)), np.int64)
    numbers = (ids[word if word in ids else UNKNOWN] for word in text.words(text.tally()))
    first = last = list(islice(numbers, 1))
    while chunk := list(islice(numbers, CHUNK_WORDS)):
        np.add.at(counts, (last + chunk[:-1], chunk), 1)
        last = chunk[-1:]
    counts[last, first] += 1
    return list(ids), counts
