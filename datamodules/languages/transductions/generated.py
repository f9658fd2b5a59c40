"""What the generated tasks share: a fixed set of pairs, with inputs held out for validation."""

from abc import abstractmethod
from dataclasses import dataclass
from random import Random

import numpy as np

from emergence.datamodules.counter_rng import make_key
from emergence.datamodules.pair_table import VALIDATION, PairCollector, PairTable
from emergence.datamodules.stream import TRAIN
from emergence.errors import UserError, require, require_at_least

Pair = tuple[list[str], list[str]]

MAX_PAIRS = 10_000_000
MAX_SYMBOLS = 10_000

HELD_OUT_EVERY = 10
"""One in this many distinct inputs of the training distribution belongs to validation."""

PATIENCE = 10_000
"""After this many draws in a row that miss a split, the split is taken to be empty."""


@dataclass
class GeneratedPairs(PairTable):
    """Pairs that are drawn once, when the language is built.

    Args:
        context: Tokens in a window. A pair takes two more tokens than it has words.
        symbols: How many symbols there are, which are the numbers from 0.
        pairs: Pairs in the training split. They are drawn independently, so some may repeat.
        test_pairs: Pairs in each other split.
        seed: Seeds the pairs; null follows the run's seed.
    """

    context: int = 24
    symbols: int = 8
    pairs: int = 50_000
    test_pairs: int = 500
    seed: int | None = None

    def __post_init__(self) -> None:
        require_at_least(1, pairs=self.pairs, test_pairs=self.test_pairs)
        require(
            2 <= self.symbols <= MAX_SYMBOLS, f"symbols is {self.symbols}; use 2 to {MAX_SYMBOLS:,}"
        )
        require(
            max(self.pairs, self.test_pairs) <= MAX_PAIRS,
            f"a split holds at most {MAX_PAIRS:,} pairs; lower pairs or test_pairs",
        )
        needed = self.longest_pair + 2
        require(
            needed <= self.context,
            f"the longest pair takes {needed:,} tokens; raise context from {self.context}",
        )

    @property
    @abstractmethod
    def longest_pair(self) -> int:
        """The most words in the input and output of a pair of any split."""

    @property
    def test_splits(self) -> list[str]:
        """The splits that lie outside the training distribution."""
        return ["length"]

    @property
    def words(self) -> list[str]:
        """Every word that a pair can have."""
        return [str(symbol) for symbol in range(self.symbols)]

    @abstractmethod
    def draw_pair(self, rng: Random, split: str) -> Pair | None:
        """Try to draw a pair of the training distribution, or of one of the `test_splits`."""

    def build(self) -> dict[str, np.ndarray]:
        splits = [TRAIN, VALIDATION, *self.test_splits]
        collector = PairCollector(splits, self.words)
        # The small splits come first, so that an empty one is found at once.
        for split in reversed(splits):
            rng = Random(make_key("pairs", self.seed or 0, split))
            for _ in range(self.pairs if split == TRAIN else self.test_pairs):
                collector.add(split, *self._next_pair(rng, split))
        return collector.tables()

    def _next_pair(self, rng: Random, split: str) -> Pair:
        in_distribution = split in (TRAIN, VALIDATION)
        for _ in range(PATIENCE):
            pair = self.draw_pair(rng, TRAIN if in_distribution else split)
            if pair and (not in_distribution or _is_held_out(pair[0]) == (split == VALIDATION)):
                return pair
        raise UserError(
            f"{type(self).__name__} found no pair for the split {split} in {PATIENCE:,} draws; "
            "allow more symbols, or longer inputs"
        )


def _is_held_out(source: list[str]) -> bool:
    return make_key(" ".join(source)) % HELD_OUT_EVERY == 0
