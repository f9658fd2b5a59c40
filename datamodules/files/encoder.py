"""A Hugging Face tokenizer that can be saved in a run folder and used without importing torch."""

import json
import unicodedata
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from emergence.datamodules.examples import END
from emergence.datamodules.files.hub import import_extra, load_tokenizer
from emergence.errors import UserError, require

NO_ROW = "<not in the vocabulary>"
"""The unknown word of a tokenizer of words. It has the last id, and no row in the model."""


@dataclass
class Encoder:
    """Converts text to token ids.

    Attributes:
        definition: The content of a `tokenizer.json`.
        roles: The special tokens, such as `eos_token`.
    """

    definition: str
    roles: dict[str, str]

    @classmethod
    def load(cls, name: str) -> Self:
        """Load a tokenizer from the Hugging Face hub or from a folder."""
        tokenizer = load_tokenizer(name)
        require(tokenizer.is_fast, f"{name} has no tokenizer.json; use a tokenizer that has one")
        backend = tokenizer.backend_tokenizer
        backend.no_truncation()
        backend.no_padding()
        roles = tokenizer.special_tokens_map.items()
        return cls(backend.to_str(), {role: word for role, word in roles if isinstance(word, str)})

    @classmethod
    def of_words(cls, names: list[str], special: list[str]) -> Self:
        """A tokenizer that splits at white space, and gives each of these words its index as id."""
        tokenizers = import_extra("tokenizers")
        ids = {name: index for index, name in enumerate([*names, NO_ROW])}
        backend = tokenizers.Tokenizer(tokenizers.models.WordLevel(ids, unk_token=NO_ROW))
        backend.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
        if all(unicodedata.is_normalized("NFC", name) for name in names):
            backend.normalizer = tokenizers.normalizers.NFC()
        spaced = [name for name in names if name.split() != [name]]
        backend.add_tokens([tokenizers.AddedToken(name, single_word=True) for name in spaced])
        backend.add_special_tokens(special)
        roles = {"unk_token": NO_ROW} | ({"eos_token": END} if END in ids else {})
        return cls(backend.to_str(), roles)

    def dumps(self) -> bytes:
        """Serialise the encoder, so that `loads` can restore it."""
        return json.dumps([self.definition, self.roles], sort_keys=True).encode()

    @classmethod
    def loads(cls, dumped: bytes) -> Self:
        """Restore an encoder from the output of `dumps`."""
        return cls(*json.loads(dumped))

    @cached_property
    def backend(self) -> Any:
        """The `tokenizers.Tokenizer`."""
        return import_extra("tokenizers").Tokenizer.from_str(self.definition)

    @cached_property
    def names(self) -> list[str]:
        """The token of each id."""
        names = {index: name for name, index in self.backend.get_vocab().items() if name != NO_ROW}
        return [names.get(index, f"<unused {index}>") for index in range(max(names) + 1)]

    @cached_property
    def special(self) -> tuple[int, ...]:
        """The ids of the special tokens."""
        added = self.backend.get_added_tokens_decoder()
        ids = {index for index, token in added.items() if token.special}
        ids |= set(map(self.backend.token_to_id, self.roles.values()))
        return tuple(sorted(index for index in ids if index < len(self.names)))

    @property
    def end(self) -> list[int]:
        """The ids that follow a document: the end token, or else BERT's separator, or none."""
        name = self.roles.get("eos_token") or self.roles.get("sep_token")
        return [] if name is None else [self.backend.token_to_id(name)]

    @property
    def opening(self) -> list[int]:
        """The ids that a causal model's prompt begins with: the start token, or else `end`."""
        return self.frame[0] or self.end

    @cached_property
    def frame(self) -> tuple[list[int], list[int]]:
        """The ids that the tokenizer puts before and after any input, such as [CLS] and [SEP]."""
        encoding = self.backend.encode(self.names[-1])
        inside = [place for place, owner in enumerate(encoding.sequence_ids) if owner is not None]
        return encoding.ids[: inside[0]], encoding.ids[inside[-1] + 1 :]

    def encode(self, texts: list[str], source: object) -> list[Any]:
        """Return each text's `tokenizers.Encoding`, without adding special tokens.

        `source` says where the texts came from, for error messages.
        """
        encodings = self.backend.encode_batch(texts, add_special_tokens=False)
        if (unknown := self.backend.token_to_id(NO_ROW)) is not None:
            for text, encoding in zip(texts, encodings, strict=True):
                if unknown in encoding.ids:
                    word = text[slice(*encoding.offsets[encoding.ids.index(unknown)])][:60]
                    raise UserError(f"{source}: the model has no word {word!r}; remove it")
        return encodings
