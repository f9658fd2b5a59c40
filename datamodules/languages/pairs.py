"""Input-output pairs from the user's files, as windows for a prefix language model."""

from array import array
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any, Self

import numpy as np

from emergence.datamodules.counter_rng import make_key
from emergence.datamodules.examples import IGNORED, Windows
from emergence.datamodules.files.pairs import numbered_pairs
from emergence.datamodules.language import Language
from emergence.datamodules.sentences import Sentence
from emergence.datamodules.stream import TRAIN
from emergence.errors import require

START, SEPARATOR, END = range(3)
SPECIAL = ("<bos>", "<sep>", "<eos>")
VALIDATION = "validation"
MAX_WORDS = 1_000_000


@dataclass
class Pairs(Language):
    """Windows `<bos> input <sep> output`, padded with `<eos>`.

    The tokens up to `<sep>` see each other in both directions, and the loss is on the output and
    the `<eos>` after it. Each pass over a split takes every pair once, in a new order.

    Args:
        path: The training pairs: a `.tsv` file, or a `.src` file with a `.tgt` file beside it.
        splits: Further files by name, such as validation or generalisation.
        held_out: Unless `splits` has one named validation, this share of the distinct inputs in
            `path` becomes that split, whatever the seed.
        context: The number of tokens in a window. A pair takes two more tokens than it has words.
    """

    path: str
    splits: dict[str, str] = field(default_factory=dict)
    held_out: float = 0.1
    context: int = 128

    input_files = ("path", "splits")

    def __post_init__(self) -> None:
        require(0 < self.held_out < 1, f"held_out is {self.held_out}; it must be between 0 and 1")
        require(TRAIN not in self.splits, "the training file goes in path, not in splits")
        self._split = TRAIN

    def build(self) -> dict[str, np.ndarray]:
        """`tokens` holds all windows end to end; `pairs` is [pair, (first, prefix, length)]."""
        files = {TRAIN: self.path, **self.splits}
        ids: dict[str, int] = {}
        tokens, pairs, split_of = array("i"), array("q"), []
        for split, path in enumerate(files.values()):
            longest = (0, 0)
            for line, sides in numbered_pairs(path):
                source, target = (
                    [ids.setdefault(word, len(SPECIAL) + len(ids)) for word in side]
                    for side in sides
                )
                window = [START, *source, SEPARATOR, *target]
                pairs.extend([len(tokens), len(source) + 2, len(window)])
                tokens.extend(window)
                split_of.append(split)
                longest = max(longest, (len(window), line))
                require(len(ids) <= MAX_WORDS, f"{path}:{line}: over {MAX_WORDS:,} distinct words")
            require(
                longest[0] <= self.context,
                f"{path}:{longest[1]}: this pair, the longest, takes {longest[0]} tokens; raise "
                f"data.language.context from {self.context}, or remove the long pairs",
            )
        tables = {
            "words": np.frombuffer("\n".join(ids).encode(), np.uint8),
            "tokens": np.array(tokens),
            "pairs": np.array(pairs).reshape(-1, 3),
            "split": np.array(split_of),
            "split_names": np.array(list(files)),
        }
        return tables if VALIDATION in files else self._hold_out(tables)

    def _hold_out(self, tables: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Split off validation pairs by their input, so that no held-out input is trained on."""
        trained = np.flatnonzero(tables["split"] == 0)
        names, tokens = _vocabulary(tables), tables["tokens"]
        keys = [
            make_key(*(names[token] for token in tokens[first : first + prefix].tolist()))
            for first, prefix, _ in tables["pairs"][trained]
        ]
        distinct, ranks = np.unique(keys, return_inverse=True)
        require(len(distinct) > 1, f"{self.path} has one distinct input; holding out needs two")
        count = np.clip(round(self.held_out * len(distinct)), 1, len(distinct) - 1)
        tables["split"][trained[ranks < count]] = len(tables["split_names"])
        return {**tables, "split_names": np.append(tables["split_names"], VALIDATION)}

    @cached_property
    def vocabulary(self) -> list[str]:
        return _vocabulary(self.tables)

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
            "name its file under data.language.splits",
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

    def list_sentences(self, split: str) -> Sequence[Sentence]:
        """The inputs, each between `<bos>` and `<sep>`."""
        return _Inputs(self, self.members(split))


@dataclass
class _Inputs(Sequence[Sentence]):
    """Builds each sentence on demand, since a metric uses only a few from a large file."""

    language: Pairs
    members: np.ndarray

    def __len__(self) -> int:
        return len(self.members)

    def __getitem__(self, index: Any) -> Any:
        first, prefix, _ = self.language.tables["pairs"][self.members[index]]
        tokens, places = self.language.tables["tokens"][first : first + prefix], np.arange(prefix)
        words = [self.language.vocabulary[token] for token in tokens[1:-1]]
        return Sentence(tokens, np.column_stack([places[1:-1], places[2:]]), words, prefix=prefix)


def _vocabulary(tables: dict[str, np.ndarray]) -> list[str]:
    return [*SPECIAL, *tables["words"].tobytes().decode().split("\n")]


@lru_cache(maxsize=2)
def _order(key: int, number: int, size: int) -> np.ndarray:
    return np.random.default_rng([key, number]).permutation(size)
