"""Two tasks that need no tree: copying a string, and counting on in equal steps."""

from abc import abstractmethod
from dataclasses import dataclass
from random import Random

from emergence.datamodules.languages.transductions.generated import GeneratedPairs, Pair
from emergence.datamodules.stream import TRAIN
from emergence.errors import require_at_least

LONGER = 2
"""The inputs of the split `length` are up to this many symbols longer than any in training."""


@dataclass
class FlatPairs(GeneratedPairs):
    """A task whose inputs are strings of symbols, with no structure above them.

    Args:
        shortest: The fewest symbols in a training input.
        longest: The most symbols in a training input. The split `length` has one or two more.
    """

    shortest: int = 3
    longest: int = 9

    def __post_init__(self) -> None:
        require_at_least(2, shortest=self.shortest)
        require_at_least(self.shortest, longest=self.longest)
        super().__post_init__()

    @abstractmethod
    def draw_numbers(self, rng: Random, length: int) -> tuple[list[int], list[int]]:
        """Draw an input of this length, and its output."""

    def draw_pair(self, rng: Random, split: str) -> Pair:
        trained = split == TRAIN
        least = self.shortest if trained else self.longest + 1
        most = self.longest if trained else self.longest + LONGER
        source, target = self.draw_numbers(rng, rng.randint(least, most))
        return list(map(str, source)), list(map(str, target))


@dataclass
class Copying(FlatPairs):
    """The task of copying a string of uniformly drawn symbols."""

    @property
    def longest_pair(self) -> int:
        return 2 * (self.longest + LONGER)

    def draw_numbers(self, rng: Random, length: int) -> tuple[list[int], list[int]]:
        string = [rng.randrange(self.symbols) for _ in range(length)]
        return string, string


@dataclass
class SkipCounting(FlatPairs):
    """The task of continuing a count in equal steps modulo `symbols`, such as `1 3 5`.

    Args:
        answers: How many further numbers the output has.
    """

    answers: int = 2

    def __post_init__(self) -> None:
        require_at_least(1, answers=self.answers)
        super().__post_init__()

    @property
    def longest_pair(self) -> int:
        return self.longest + LONGER + self.answers

    def draw_numbers(self, rng: Random, length: int) -> tuple[list[int], list[int]]:
        first, step = rng.randrange(self.symbols), rng.randrange(1, self.symbols)
        numbers = [(first + step * n) % self.symbols for n in range(length + self.answers)]
        return numbers[:length], numbers[length:]
