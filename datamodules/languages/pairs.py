"""Input-output pairs from the user's files, as windows for a prefix language model."""

from dataclasses import dataclass, field

import numpy as np

from emergence.datamodules.counter_rng import make_key
from emergence.datamodules.files.formats import PairFormat
from emergence.datamodules.files.lines import fault
from emergence.datamodules.files.pairs import read_pairs
from emergence.datamodules.files.tables import Layout
from emergence.datamodules.pair_table import VALIDATION, PairCollector, PairTable, vocabulary_of
from emergence.datamodules.stream import TRAIN
from emergence.errors import require

MAX_WORDS = 1_000_000


@dataclass
class Pairs(PairTable):
    """Windows `<bos> input <sep> output`, padded with `<eos>`.

    The tokens up to `<sep>` see each other in both directions, and the loss is on the output and
    the `<eos>` after it. Each pass over a split takes every pair once, in a new order.

    Args:
        path: The training pairs, as a file or a folder: a table, JSON, SCAN's `IN: ... OUT: ...`,
            or a `.src` file with a `.tgt` file beside it.
        splits: Further files by name, such as validation or generalisation.
        held_out: Unless `splits` has one named validation, this share of the distinct inputs in
            `path` becomes that split, whatever the seed.
        context: The number of tokens in a window. A pair takes two more tokens than it has words.
        format: The files' format; null settles it by their extension and content.
        columns: The input's column and the output's, by title or by number from 1; null takes
            those with known titles, or else the first two.
        header: Whether a table's first row holds titles; null assumes so if they are known ones.
    """

    path: str
    splits: dict[str, str] = field(default_factory=dict)
    held_out: float = 0.1
    context: int = 128
    format: PairFormat | None = None
    columns: list[int | str] | None = None
    header: bool | None = None

    input_files = ("path", "splits")
    missing_split_remedy = "name its file under data.language.splits"

    def __post_init__(self) -> None:
        require(0 < self.held_out < 1, f"held_out is {self.held_out}; it must be between 0 and 1")
        require(TRAIN not in self.splits, "the training file goes in path, not in splits")

    def build(self) -> dict[str, np.ndarray]:
        files = {TRAIN: self.path, **self.splits}
        pairs = PairCollector(files)
        for split, path in files.items():
            longest = (0, "")
            for pair in read_pairs(path, Layout(self.format, self.columns, self.header)):
                size = pairs.add(split, pair.first.split(), pair.second.split())
                if size > longest[0]:
                    longest = size, f"{pair.source}:{pair.line}"
                if len(pairs.ids) > MAX_WORDS:
                    raise fault(pair.source, pair.line, f"over {MAX_WORDS:,} distinct words")
            require(
                longest[0] <= self.context,
                f"{longest[1]}: this pair, the longest, takes {longest[0]} tokens; raise "
                f"data.language.context from {self.context}, or remove the long pairs",
            )
        tables = pairs.tables()
        return tables if VALIDATION in files else self._hold_out(tables)

    def _hold_out(self, tables: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Split off validation pairs by their input, so that no held-out input is trained on."""
        trained = np.flatnonzero(tables["split"] == 0)
        names, tokens = vocabulary_of(tables), tables["tokens"]
        keys = [
            make_key(*(names[token] for token in tokens[first : first + prefix].tolist()))
            for first, prefix, _ in tables["pairs"][trained]
        ]
        distinct, ranks = np.unique(keys, return_inverse=True)
        require(len(distinct) > 1, f"{self.path} has one distinct input; holding out needs two")
        count = np.clip(round(self.held_out * len(distinct)), 1, len(distinct) - 1)
        tables["split"][trained[ranks < count]] = len(tables["split_names"])
        return {**tables, "split_names": np.append(tables["split_names"], VALIDATION)}
