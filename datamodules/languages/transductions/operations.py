"""Nested operations on strings, after the PCFG SET task of Hupkes et al. (arXiv 1908.08351)."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from random import Random
from typing import Any, NamedTuple

import numpy as np

from emergence.datamodules.languages.transductions.generated import GeneratedPairs, Pair
from emergence.errors import require, require_at_least

String = list[str]

OPERATIONS: dict[str, tuple[int, Callable[..., String]]] = {
    "reverse": (1, lambda one: one[::-1]),
    "shift": (1, lambda one: one[1:] + one[:1]),
    "append": (2, lambda one, other: one + other),
    "prepend": (2, lambda one, other: other + one),
    "first": (2, lambda one, other: one),
    "second": (2, lambda one, other: other),
}
"""Each operation's number of arguments, and its result."""

LONGER = 2
"""The inputs of the split `length` have up to this many more operations than any in training."""

MAX_SIZE = 100


class Expression(NamedTuple):
    """A symbol, or an operation with its arguments."""

    word: str
    arguments: tuple["Expression", ...] = ()

    def words(self) -> String:
        """The expression in prefix notation."""
        return [self.word, *(word for each in self.arguments for word in each.words())]

    def value(self) -> String:
        """The string that it evaluates to."""
        if not self.arguments:
            return [self.word]
        return OPERATIONS[self.word][1](*(each.value() for each in self.arguments))

    def depth(self) -> int:
        """The most operations that enclose a symbol."""
        return 1 + max(each.depth() for each in self.arguments) if self.arguments else 0

    def combinations(self) -> Iterator[str]:
        """Yield each operation with each word that it is directly applied to, as in `shift 3`."""
        for each in self.arguments:
            yield f"{self.word} {each.word}"
            yield from each.combinations()


@dataclass
class Operations(GeneratedPairs):
    """The task of evaluating nested string operations, written in prefix notation.

    For example, `append 1 reverse prepend 2 3` gives `1 2 3`. The number of operations is uniform,
    and they are divided uniformly between an operation's arguments. Three splits each exceed the
    training data in one respect alone: `depth`, `length` and `combinations`.

    Args:
        operations: Any of reverse, shift, append, prepend, first and second.
        size: The most operations in a training input. The split `length` has one or two more.
        depth: How deeply they nest at most in training. The split `depth` nests one deeper.
        held_out: Combinations that training never has, each as an operation and one that it is
            directly applied to. Each input of the split `combinations` has one.
    """

    operations: list[str] = field(default_factory=lambda: ["append", "prepend", "first", "second"])
    size: int = 4
    depth: int = 3
    held_out: list[str] = field(default_factory=lambda: ["first prepend", "append second"])

    def __post_init__(self) -> None:
        require(
            0 < len(self.operations) == len(OPERATIONS.keys() & set(self.operations)),
            f"operations is {self.operations}; give distinct ones of {', '.join(OPERATIONS)}",
        )
        require_at_least(2, depth=self.depth)
        require(
            self.depth < self.size <= MAX_SIZE,
            f"size is {self.size}; it must be at most {MAX_SIZE}, and above depth, so that an "
            "input can be deeper than those of training without being longer",
        )
        branches = max(OPERATIONS[name][0] for name in self.operations)
        most = sum(branches**level for level in range(self.depth))
        require(
            self.size < most,
            f"size is {self.size}, but depth {self.depth} holds only {most} operations, so no "
            "input could be longer without being deeper; raise depth, or lower size",
        )
        for each in self.held_out:
            require(
                len(each.split()) == 2 and set(each.split()) <= set(self.operations),
                f"held_out has {each!r}; give two of the operations, with a space between them",
            )
        super().__post_init__()

    @property
    def longest_pair(self) -> int:
        operations = self.size + LONGER
        return operations + 2 * (operations + 1)

    @property
    def test_splits(self) -> list[str]:
        return ["depth", "length", *(["combinations"] if self.held_out else [])]

    @property
    def words(self) -> list[str]:
        return [*super().words, *self.operations]

    def _expression(self, rng: Random, size: int) -> Expression:
        if not size:
            return Expression(str(rng.randrange(self.symbols)))
        name = rng.choice(self.operations)
        if OPERATIONS[name][0] == 1:
            return Expression(name, (self._expression(rng, size - 1),))
        left = rng.randrange(size)
        return Expression(
            name, (self._expression(rng, left), self._expression(rng, size - 1 - left))
        )

    def draw_pair(self, rng: Random, split: str) -> Pair | None:
        size = (
            self.size + rng.randint(1, LONGER) if split == "length" else rng.randint(1, self.size)
        )
        expression = self._expression(rng, size)
        depth, held_out = expression.depth(), {" ".join(each.split()) for each in self.held_out}
        fits = depth == self.depth + 1 if split == "depth" else depth <= self.depth
        has_held_out = not held_out.isdisjoint(expression.combinations())
        if not fits or has_held_out != (split == "combinations"):
            return None
        return expression.words(), expression.value()

    def gold_trees(self, words: list[str]) -> dict[str, Any]:
        """An operation heads its arguments, and forms a constituent with them."""
        heads, leaf_depth, join_depth = [], [], []
        waiting = [(-1, 0)]  # the head and the depth of each argument that is still to come
        for place, word in enumerate(words):
            head, depth = waiting.pop()
            arguments = OPERATIONS[word][0] if word in self.operations else 0
            heads.append(head)
            leaf_depth.append(depth + bool(arguments))
            join_depth.append(depth - 1)
            waiting += [(place, depth + 1)] * arguments
        trees = {"heads": heads, "leaf_depth": leaf_depth, "join_depth": join_depth[1:]}
        classes = [1 + self.operations.index(w) if w in self.operations else 0 for w in words]
        return {name: np.array(values) for name, values in (trees | {"classes": classes}).items()}
