"""Frame sentences as a language's windows hold them, and find their log probability in a model."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from emergence.callbacks.measuring.prompts import Prompts
from emergence.datamodules.examples import END
from emergence.datamodules.files.lines import fault
from emergence.datamodules.files.pairs import Pair
from emergence.datamodules.languages.text import Text
from emergence.datamodules.pair_table import SEPARATOR, START, PairTable
from emergence.datamodules.stream import Stream
from emergence.errors import UserError
from emergence.lightning_modules.inputs import Inputs
from emergence.lightning_modules.model import Model

MASKED_TOKENS_AT_ONCE = 1 << 13


class Framed(NamedTuple):
    """A sentence's ids with what stands around them. Those from `first` to `end` are scored."""

    tokens: list[int]
    first: int
    end: int


class Framing:
    """Turns the texts of a pair into what a model that was trained on the stream expects.

    Attributes:
        prefixed: Whether the tokens before the first scored one attend to each other.
        filled: Whether the model must read a whole window, as a masked one did in training.
        lead: The token that n-gram predictors take to come before a sentence.
    """

    def __init__(self, stream: Stream) -> None:
        language, self._causal = stream.language, stream.objective == "next_token"
        self._language = language
        self._ids = {str(word): at for at, word in enumerate(language.vocabulary)}
        text = language if isinstance(language, Text) else None
        self._encoder = text.encoder if text is not None and text.tokenizer else None
        self._end = [self._ids[END]] if END in self._ids else []
        self.prefixed = isinstance(language, PairTable)
        self.filled = not (self._causal or self._encoder)
        self.lead = (self._encoder.opening if self._encoder else self._end)[-1:]

    def __call__(self, pair: Pair) -> list[Framed]:
        """Frame both sentences, or raise an error that names a word which the model lacks."""
        try:
            good, bad = map(self._encode, pair[:2])
        except UserError as error:
            raise fault(pair.source, pair.line, str(error)) from None
        if self._encoder:
            before, after = (self._encoder.opening, []) if self._causal else self._encoder.frame
            framed = [
                Framed(before + ids + after, len(before), len(before + ids)) for ids in (good, bad)
            ]
        elif self.prefixed:
            if SEPARATOR not in good or SEPARATOR not in bad:
                raise fault(pair.source, pair.line, "write each sentence as INPUT <sep> OUTPUT")
            framed = [
                Framed([START, *ids], ids.index(SEPARATOR) + 2, len(ids) + 1) for ids in (good, bad)
            ]
        else:
            # A window begins with a sentence's first word, so that word is given unless it differs.
            before = self._end if self._causal and good[0] != bad[0] else []
            whole = [
                before + ids + (self._end if ids[-1:] != self._end else []) for ids in (good, bad)
            ]
            framed = [Framed(ids, 0, len(ids)) for ids in whole]
        if not self._causal:
            return framed
        if not framed[0].first and framed[0].tokens[0] != framed[1].tokens[0]:
            problem = "the first words differ, and the language has no token to put before them"
            raise fault(pair.source, pair.line, f"{problem}; begin both with the same word")
        return [each._replace(first=max(each.first, 1)) for each in framed]

    def _encode(self, text: str) -> list[int]:
        if not self._encoder:
            ids = [self._ids.get(word, -1) for word in text.split()]
            return self._language.encode(text) if -1 in ids else ids
        (encoding,) = self._encoder.encode([text], "the sentence")
        # GPT-2's unknown token is its end token, which no word is turned into.
        unknown = self._ids.get(self._encoder.roles.get("unk_token", ""))
        if unknown in encoding.ids:
            word = text[slice(*encoding.offsets[encoding.ids.index(unknown)])]
            raise UserError(f"the tokenizer has no token for {word!r}; remove the pair")
        return encoding.ids


def log_probs(model: Model, tokens: Tensor, spans: Tensor, prefixed: bool) -> Tensor:
    """The log probability of each sentence under a causal model, [batch].

    Args:
        model: The model.
        tokens: [batch, position], padded on the right.
        spans: [batch, 3]: the first position scored, the one after the last, and the length.
        prefixed: Whether the tokens before the first scored one attend to each other.
    """
    tokens = tokens[:, : int(spans[:, 1].max())]
    logits = model(Inputs(tokens[:, :-1], spans[:, 0] if prefixed else None))
    each = logits.gather(-1, tokens[:, 1:, None])[..., 0] - logits.logsumexp(-1)
    return each.double().where(_scored(spans, tokens.shape[1])[:, 1:], 0).sum(1)


def pseudo_log_probs(model: Model, tokens: Tensor, spans: Tensor, mask_id: int) -> Tensor:
    """The sum over a sentence's tokens of each one's log probability when it alone is masked.

    This is the pseudo-log-likelihood of Salazar et al. (2020). The arguments are as in `log_probs`.
    """
    scored = _scored(spans, tokens.shape[1])
    each = torch.zeros(scored.shape, dtype=torch.float64, device=tokens.device)
    # Sentences of one length go together, since a masked model would see any padding.
    for length in spans[:, 2].unique().tolist():
        places = (scored & (spans[:, 2:] == length)).nonzero()
        for part in places.split(max(1, MASKED_TOKENS_AT_ONCE // length)):
            rows, positions = part.unbind(1)
            hidden = tokens[rows, :length].scatter(1, positions[:, None], mask_id)
            logits, _ = Prompts(hidden, positions).run(model)
            truth = tokens[rows, positions, None]
            each[rows, positions] = logits.double().log_softmax(-1).gather(1, truth)[:, 0]
    return each.sum(1)


def _scored(spans: Tensor, length: int) -> Tensor:
    positions = torch.arange(length, device=spans.device)
    return (positions >= spans[:, :1]) & (positions < spans[:, 1:2])


def as_arrays(sentences: list[list[Framed]], following: np.ndarray | None) -> dict[str, np.ndarray]:
    """Lay out pairs as `tokens` [pair, 2, position] and `spans` [pair, 2, 3].

    Args:
        sentences: The framed sentences of each pair.
        following: Windows [pair, position] whose first tokens fill each sentence up to a window.
    """
    longest = max(len(each.tokens) for pair in sentences for each in pair)
    width = longest if following is None else following.shape[1]
    tokens = np.zeros((len(sentences), 2, width), int)
    spans = np.zeros((len(sentences), 2, 3), int)
    for number, pair in enumerate(sentences):
        for side, (ids, first, end) in enumerate(pair):
            if following is not None:
                ids = [*ids, *following[number]][: following.shape[1]]
            tokens[number, side, : len(ids)], spans[number, side] = ids, (first, end, len(ids))
    return {"tokens": tokens, "spans": spans}
