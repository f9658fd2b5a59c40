"""What a structural probe reads: a model's vectors, or the one-hot vectors of a control."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from emergence.callbacks.measuring.syntax.batch import SentenceBatch
from emergence.datamodules.sentences import Sentence
from emergence.lightning_modules.model import Model

MAX_FEATURES = 1024
"""The most columns in a one-hot control. The rarest values beyond it get the zero vector."""

COUNTED_CLASSES = 64

FREQUENT_WORDS = 16
"""Without parts of speech, this many frequent words each form a class, and the rest share one."""

Reader = Callable[[Sequence[Sentence]], Tensor]
"""Gives padded word vectors [probe, sentence, word, width]."""


def layer_vectors(model: Model, layers: Sequence[int], sentences: Sequence[Sentence]) -> Tensor:
    """Read each word's vector after each layer, as the mean over the word's tokens."""
    batch = SentenceBatch.of(sentences, model.device)
    pooling = functional.normalize(batch.members().float(), p=1, dim=-1)
    return pooling @ batch.read(model, "resid_post", layers).float().transpose(0, 1)


def control_readers(fitted: Sequence[Sentence], device: torch.device) -> dict[str, Reader]:
    """Build the controls' readers. Only the values that occur in `fitted` get a column.

    `position`, `position_class` and `position_bigram` are one-hot; the last also tells the previous
    word's class. `counter` adds to `position_class` how many words of each class have come so far,
    from which the depth of nested brackets can be read.
    """
    counts = Counter(word for sentence in fitted for word in sentence.words)
    frequent = {word for word, _ in counts.most_common(FREQUENT_WORDS)}

    def classes(sentence: Sentence) -> list[Hashable]:
        if sentence.classes is not None:
            return sentence.classes.tolist()
        return [word if word in frequent else None for word in sentence.words]

    def one_hot(values_of: Callable[[Sentence], Sequence[Hashable]], most: int) -> Reader:
        seen = Counter(value for sentence in fitted for value in values_of(sentence))
        columns = {value: column for column, (value, _) in enumerate(seen.most_common(most))}
        return partial(_one_hot, values_of, columns, device)

    def position_and_bigram(sentence: Sentence) -> list[Hashable]:
        return list(enumerate(pairwise([-1, *classes(sentence)])))

    by_class = one_hot(classes, COUNTED_CLASSES)
    by_both = one_hot(lambda each: list(enumerate(classes(each))), MAX_FEATURES - COUNTED_CLASSES)
    return {
        "position": one_hot(lambda each: range(len(each)), MAX_FEATURES),
        "position_class": by_both,
        "position_bigram": one_hot(position_and_bigram, MAX_FEATURES),
        "counter": lambda part: torch.cat([by_both(part), by_class(part).cumsum(2)], -1),
    }


def _one_hot(
    values: Callable[[Sentence], Sequence[Hashable]],
    columns: dict[Hashable, int],
    device: torch.device,
    sentences: Sequence[Sentence],
) -> Tensor:
    ids = np.full((len(sentences), max(map(len, sentences))), -1)
    for row, sentence in enumerate(sentences):
        ids[row, : len(sentence)] = [columns.get(value, -1) for value in values(sentence)]
    return torch.as_tensor(ids[None, ..., None] == np.arange(len(columns)), device=device).float()
