"""Input-output pairs in named splits, as windows for a prefix language model."""

from array import array
from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, Self

import numpy as np

from emergence.datamodules.examples import IGNORED, Windows
from emergence.datamodules.language import Language
from emergence.datamodules.sentences import Sentence
from emergence.datamodules.stream import TRAIN
from emergence.errors import require

START, SEPARATOR, END = range(3)
SPECIAL = ("<bos>", "<sep>", "<eos>")
VALIDATION = "validation"


class PairCollector:
    """Gathers pairs into the tables of a `PairTable`.

    Args:
        splits: The splits' names. The training split comes first.
        words: Words to number before those of the pairs.
    """

    def __init__(self, splits: Iterable[str], words: Iterable[str] = ()) -> None:
        self._splits = {name: number for number, name in enumerate(splits)}
        self.ids = {word: len(SPECIAL) + number for number, word in enumerate(words)}
        self._tokens, self._pairs, self._split_of = array("i"), array("q"), array("q")

    def add(self, split: str, source: Iterable[str], target: Iterable[str]) -> int:
        """Add a pair, and return how many tokens it takes."""
        inputs, outputs = (
            [self.ids.setdefault(word, len(SPECIAL) + len(self.ids)) for word in side]
            for side in (source, target)
        )
        window = [START, *inputs, SEPARATOR, *outputs]
        self._pairs.extend([len(self._tokens), len(inputs) + 2, len(window)])
        self._tokens.extend(window)
        self._split_of.append(self._splits[split])
        return len(window)

    def tables(self) -> dict[str, np.ndarray]:
        """`tokens` holds all windows end to end; `pairs` is [pair, (first, prefix, length)]."""
        return {
            "words": np.frombuffer("\n".join(self.ids).encode(), np.uint8),
            "tokens": np.array(self._tokens),
            "pairs": np.array(self._pairs).reshape(-1, 3),
            "split": np.array(self._split_of),
            "split_names": np.array(list(self._splits)),
        }


class PairTable(Language):
    """Windows `<bos> input <sep> output`, padded with `<eos>`. `build` uses a `PairCollector`.

    The tokens up to `<sep>` see each other in both directions, and the loss is on the output and
    the `<eos>` after it. Each pass over a split takes every pair once, in a new order.
    """

    _split = TRAIN
    missing_split_remedy = "choose one of those"

    @cached_property
    def vocabulary(self) -> list[str]:
        return vocabulary_of(self.tables)

    @property
    def special(self) -> tuple[int, ...]:
        return START, SEPARATOR, END

    @cached_property
    def _members(self) -> dict[str, np.ndarray]:
        names = self.tables["split_names"].tolist()
        return {name: np.flatnonzero(self.tables["split"] == at) for at, name in enumerate(names)}

    def members(self, split: str) -> np.ndarray:
        """The indices of a split's pairs, in the file's order."""
        require(
            split in self._members,
            f"there is no split named {split!r}, only {', '.join(self._members)}; "
            f"{self.missing_split_remedy}",
        )
        return self._members[split]

    def for_split(self, split: str) -> Self:
        self.members(split)
        view = copy(self)
        view._split = split
        return view

    def draw(self, key: int, indices: np.ndarray) -> Windows:
        members = self.members(self._split)
        passes, places = np.divmod(indices, len(members))
        for number in np.unique(passes):
            here = passes == number
            places[here] = _order(key, int(number), len(members))[places[here]]
        return self.windows(members[places])

    def windows(self, pairs: np.ndarray) -> Windows:
        """The windows of the pairs with these indices."""
        first, prefix, length = self.tables["pairs"][pairs].T[..., None]
        places = np.arange(self.context + 1)
        text = self.tables["tokens"].take(first + places, mode="clip")
        tokens = np.where(places < length, text, END).astype(np.int64)
        places = places[:-1]
        latents = {
            "targets": np.where((places >= prefix - 1) & (places < length), tokens[:, 1:], IGNORED),
            "prefix": prefix[:, 0],
            "maskable": tokens[:, :-1] >= len(SPECIAL),
            "sentence": np.where((places > 0) & (places < prefix - 1), 0, -1),
        }
        return Windows(np.ascontiguousarray(tokens[:, :-1]), latents)

    def output(self, pair: int) -> np.ndarray:
        """The ids of a pair's output."""
        first, prefix, length = self.tables["pairs"][pair]
        return self.tables["tokens"][first + prefix : first + length]

    def minimal_pairs(self) -> Iterable[tuple[str, str, str]]:
        """The language's own test, if it has one: each pair's condition, good text and bad text."""
        return ()

    def gold_trees(self, words: list[str]) -> dict[str, Any]:
        """The trees of an input, as fields of a `Sentence`, if the language knows them."""
        return {}

    def list_sentences(self, split: str) -> Sequence[Sentence]:
        """The inputs, each between `<bos>` and `<sep>`."""
        return _Inputs(self, self.members(split))


@dataclass
class _Inputs(Sequence[Sentence]):
    """Builds each sentence on demand, since a metric uses only a few from a large file."""

    language: PairTable
    members: np.ndarray

    def __len__(self) -> int:
        return len(self.members)

    def __getitem__(self, index: Any) -> Any:
        first, prefix, _ = self.language.tables["pairs"][self.members[index]]
        tokens, places = self.language.tables["tokens"][first : first + prefix], np.arange(prefix)
        words = [self.language.vocabulary[token] for token in tokens[1:-1]]
        bounds = np.column_stack([places[1:-1], places[2:]])
        return Sentence(tokens, bounds, words, prefix=prefix, **self.language.gold_trees(words))


def vocabulary_of(tables: dict[str, np.ndarray]) -> list[str]:
    return [*SPECIAL, *tables["words"].tobytes().decode().split("\n")]


@lru_cache(maxsize=2)
def _order(key: int, number: int, size: int) -> np.ndarray:
    return np.random.default_rng([key, number]).permutation(size)
