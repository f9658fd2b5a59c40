"""The contract that every language keeps."""

import difflib
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from emergence.core.waiting import announcing
from emergence.datamodules.examples import Examples, Objective, Windows
from emergence.errors import UserError, require

Predictor = Callable[[Examples], np.ndarray]
"""Exact probabilities, laid out as the model's logits are: [batch, position, output].

For the next token, row t is the distribution of token t + 1 given tokens 0..t, the last row
included. For masked tokens only the masked rows are read. For the root there is one row.
"""


class Language(ABC):
    """A process that generates windows of tokens. Subclasses are dataclasses of their settings.

    Write `vocabulary`, and either `sample` (simple) or `draw` (fast). The rest is optional.

    Attributes:
        context: The number of tokens in a window.
        input_files: The settings that name files which `build` reads. A run's identity then holds
            what was read, in place of the paths.
    """

    context: int
    input_files: ClassVar[tuple[str, ...]] = ()

    _arguments: tuple[tuple, dict[str, Any]]

    def __new__(cls, *positional: Any, **named: Any) -> Self:
        language = super().__new__(cls)
        # A run makes a plug-in again from these, since `__post_init__` may convert its fields.
        language._arguments = positional, named
        return language

    @property
    @abstractmethod
    def vocabulary(self) -> list[str]:
        """The name of each id."""

    @property
    def special(self) -> tuple[int, ...]:
        """Ids that are not words, such as an end token. Probes leave them out."""
        return ()

    @property
    def labels(self) -> int | None:
        """How many values the `root` latent takes, if there is one."""
        return None

    def sample(self, rng: np.random.Generator) -> np.ndarray:
        """Sample one window of `context` ids."""
        raise NotImplementedError(f"{type(self).__name__} must define sample or draw")

    def draw(self, key: int, indices: np.ndarray) -> Windows:
        """Draw the windows with these indices. Each is a pure function of the key and its index.

        A window starts where a document or sentence starts, and is cut at the context with no end
        token added, so that every position's oracle is exact.
        """
        samples = [self.sample(np.random.default_rng([key, index])) for index in indices]
        require(
            all(np.shape(sample) == (self.context,) for sample in samples),
            f"{type(self).__name__}.sample must return context = {self.context} ids",
        )
        return Windows(np.array(samples, dtype=np.int64))

    def for_split(self, split: str) -> "Language":
        """The language that draws a split. Override this if the splits hold different data."""
        return self

    def oracles(self, objective: Objective = "next_token") -> dict[str, Predictor]:
        """Exact predictors that see only what the model sees, from the simplest to the best."""
        return {}

    def informed_oracles(self, objective: Objective = "next_token") -> dict[str, Predictor]:
        """Exact predictors that also see latents. No model can match them, so none is a stage."""
        return {}

    def bayes_optimal(self, objective: Objective = "next_token") -> str | None:
        """The name of the oracle that is the exact posterior predictive, if one is."""
        return None

    def word_classes(self) -> np.ndarray | None:
        """Each id's part of speech, [vocabulary], if words have one."""
        return None

    def grammatical_ids(self, rng: np.random.Generator, most: int) -> np.ndarray | None:
        """Up to `most` distinct ids whose order stays grammatical when they are repeated.

        How many are returned depends on `most` alone. A language that defines this must define
        `word_classes` too.
        """
        return None

    def build(self) -> dict[str, np.ndarray]:
        """Draw or read the grammar. Use the result through `tables`, never in `__post_init__`."""
        return {}

    @cached_property
    def tables(self) -> dict[str, np.ndarray]:
        """The grammar, built on first use. A run keeps it in `language.npz`."""
        with announcing(f"building the language {type(self).__name__}"):
            return self.build()

    def restore(self, tables: dict[str, np.ndarray]) -> None:
        """Use the grammar that a run stored, in place of building it."""
        for name in list(vars(self)):
            if isinstance(getattr(type(self), name, None), cached_property):
                delattr(self, name)  # It may have been worked out from other tables.
        self.tables = tables

    def encode(self, words: str | Iterable[str]) -> list[int]:
        """Convert words to ids. A string is split at white space."""
        names = [str(name) for name in self.vocabulary]
        ids, found = {name: index for index, name in enumerate(names)}, []
        for word in words.split() if isinstance(words, str) else words:
            # Grammar files are read in Unicode's composed form.
            known = word if word in ids else unicodedata.normalize("NFC", word)
            if known not in ids:
                near = ", ".join(difflib.get_close_matches(word, names) or names[:5])
                raise UserError(
                    f"{type(self).__name__} has no word {word!r}; it has words like {near}"
                )
            found.append(ids[known])
        return found

    def show(self, window: np.ndarray) -> str:
        """Decode a window for people to read, without the padding at its end."""
        end = len(window)
        while end > 1 and window[end - 1] == window[end - 2] and window[end - 1] in self.special:
            end -= 1
        return self.decode(window[:end])

    def decode(self, tokens: Iterable[int]) -> str:
        """Convert ids to words, separated by spaces."""
        names, ids = self.vocabulary, [int(token) for token in tokens]
        unknown = [token for token in ids if not 0 <= token < len(names)]
        if unknown:
            raise UserError(f"{unknown[0]} is no word's id; the ids are 0 to {len(names) - 1}")
        return " ".join(names[token] for token in ids)
