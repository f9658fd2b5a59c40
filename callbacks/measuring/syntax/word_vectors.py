"""What a structural probe reads: a model's vectors, or the one-hot vectors of a control."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from emergence.callbacks.measuring.syntax.batch import SentenceBatch
from emergence.datamodules.sentences import Sentence
from emergence.lightning_modules.model import Model

MAX_FEATURES = 1024
"""The most columns in a one-hot control. The rarest values beyond it get the zero vector."""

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
    """Build the controls' readers: one-hot position, and one-hot position × word class.

    Only the values that occur in `fitted` get a column.
    """
    counts = Counter(word for sentence in fitted for word in sentence.words)
    frequent = {word for word, _ in counts.most_common(FREQUENT_WORDS)}

    def position_and_class(sentence: Sentence) -> list[Hashable]:
        if sentence.classes is not None:
            return list(enumerate(sentence.classes.tolist()))
        return list(enumerate(word if word in frequent else None for word in sentence.words))

    values: dict[str, Callable[[Sentence], Sequence[Hashable]]] = {
        "position": lambda sentence: range(len(sentence)),
        "position_class": position_and_class,
    }
    readers: dict[str, Reader] = {}
    for name, values_of in values.items():
        seen = Counter(value for sentence in fitted for value in values_of(sentence))
        columns = {
            value: column for column, (value, _) in enumerate(seen.most_common(MAX_FEATURES))
        }
        readers[name] = partial(_one_hot, values_of, columns, device)
    return readers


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
