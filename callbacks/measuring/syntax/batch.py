"""Sentences of unequal length as one padded input."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from emergence.datamodules.sentences import Sentence
from emergence.lightning_modules.inputs import Inputs
from emergence.lightning_modules.model import Model


@dataclass
class SentenceBatch:
    """A batch of sentences, padded to one length.

    Attributes:
        tokens: [batch, position]: the token ids.
        real: [batch, position]: false at padding.
        word: [batch, position]: the word that a token is part of, or -1.
        prefix: [batch]: how many leading tokens see each other in both directions.
        words: The most words in a sentence.
    """

    tokens: Tensor
    real: Tensor
    word: Tensor
    prefix: Tensor
    words: int

    @classmethod
    def of(cls, sentences: Sequence[Sentence], device: torch.device) -> Self:
        """Batch the sentences, padding on the right so that no token changes position."""
        lengths = np.array([len(sentence.tokens) for sentence in sentences])
        tokens = np.zeros((len(sentences), lengths.max()), np.int64)
        word = np.full_like(tokens, -1)
        for row, sentence in enumerate(sentences):
            tokens[row, : lengths[row]] = sentence.tokens
            for index, (first, end) in enumerate(sentence.bounds):
                word[row, first:end] = index
        real = np.arange(lengths.max()) < lengths[:, None]
        prefix = np.array([sentence.prefix for sentence in sentences])
        arrays = (torch.as_tensor(array, device=device) for array in (tokens, real, word, prefix))
        return cls(*arrays, words=max(map(len, sentences)))  # type: ignore[misc, arg-type]

    def members(self) -> Tensor:
        """[batch, word, position]: true at each word's tokens."""
        return self.word[:, None] == torch.arange(self.words, device=self.word.device)[:, None]

    def read(self, model: Model, site: str, layers: Sequence[int]) -> Tensor:
        """Read a site in an ordinary pass, as [batch, layer, position, width].

        The layers of the result are in ascending order.
        """
        allowed = self.real[:, None].expand(-1, self.real.shape[1], -1)
        # Padding comes last, so it must be masked only for a model that sees later tokens.
        masked = model.takes_mask or not (model.causal or self.real.all())
        trace = model.run(
            Inputs(self.tokens, self.prefix),
            [(site, layer) for layer in layers],
            allowed=allowed if masked else None,
            stop=max(layers) + 1,
            logits=False,
        )
        return trace[site]
