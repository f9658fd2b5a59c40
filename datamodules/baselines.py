"""The log probability of whole sentences under a language's unigram and bigram predictors."""

from collections.abc import Sequence

import numpy as np

from emergence.datamodules.grammars.ngrams import unigram
from emergence.datamodules.languages.grammar import Grammar
from emergence.datamodules.languages.text import Text
from emergence.datamodules.stream import TRAIN, Stream

SAMPLE_TOKENS = 1 << 22
FLOOR = 1e-30
"""The probability of what never occurs, so that a sentence with less of that is the likelier."""

_WORDS_AT_ONCE = 256


def ngram_log_probs(stream: Stream, sentences: Sequence[Sequence[int]]) -> dict[str, np.ndarray]:
    """Each predictor's log probability of each sentence, given its first token.

    A grammar's predictors are exact, and any other language's are counted on a sample. A `Text`
    with no files has none.
    """
    language = stream.language
    if isinstance(language, Text) and not language.files:
        return {}
    before = np.concatenate([sentence[:-1] for sentence in sentences])
    after = np.concatenate([sentence[1:] for sentence in sentences])
    if isinstance(language, Grammar):
        single, paired = unigram(language.rules)[after], np.zeros(len(after))
        for first in range(0, len(distinct := np.unique(before)), _WORDS_AT_ONCE):
            words = distinct[first : first + _WORDS_AT_ONCE]
            here = np.isin(before, words)
            rows = language.bigram.after(words)
            paired[here] = rows[words.searchsorted(before[here]), after[here]]
    else:
        single, paired = _counted(stream, before, after)
    owners = np.repeat(np.arange(len(sentences)), [len(sentence) - 1 for sentence in sentences])
    return {
        name: np.bincount(owners, np.log(np.maximum(chances, FLOOR)))
        for name, chances in (("unigram", single), ("bigram", paired))
    }


def _counted(stream: Stream, before: np.ndarray, after: np.ndarray) -> tuple[np.ndarray, ...]:
    """Relative frequencies. The bigrams get one more count, spread as the unigrams are."""
    language, size = stream.language, len(stream.language.vocabulary)
    split = "validation" if isinstance(language, Text) and language.held_out == 1 else TRAIN
    plain = Stream(language, train_size=stream.train_size, seed=stream.seed)
    tokens = plain.windows(split, np.arange(-(-SAMPLE_TOKENS // language.context))).tokens
    single = np.bincount(tokens[:, 1:].ravel(), minlength=size)[after] / tokens[:, 1:].size
    seen, wanted = np.sort(tokens[:, :-1] * size + tokens[:, 1:], axis=None), before * size + after
    together = seen.searchsorted(wanted, "right") - seen.searchsorted(wanted)
    alone = np.bincount(tokens[:, :-1].ravel(), minlength=size)[before]
    return single, (together + single) / (alone + 1)
