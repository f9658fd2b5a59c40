"""Draw minimal pairs from a grammar, by swapping one word for its partner in another class."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import numpy as np

from emergence.datamodules.counter_rng import make_key
from emergence.datamodules.files.listing import show_some
from emergence.datamodules.grammars.prefix_parser import PrefixParser
from emergence.datamodules.grammars.rules import Rules
from emergence.datamodules.grammars.sampler import Sampler
from emergence.errors import require

PATIENCE = 20
"""How many sentences to try for each pair that is wanted."""

Candidate = tuple[list[int], int]
"""A sentence's ids, and the position of the word to swap, or -1 if it has none."""


@dataclass
class Swaps:
    """Draws pairs whose good sentence the grammar's parser accepts, and whose bad one it rejects.

    Attributes:
        rules: The grammar.
        classes: Pairs of nonterminals that rewrite to single words. A word's partner has the same
            rank in the other class, by probability and then by spelling.
        longest: The most words in a sentence.
        key: Seeds the draws.
    """

    rules: Rules
    classes: Sequence[Sequence[str]]
    longest: int
    key: int

    def __post_init__(self) -> None:
        require(
            all(len(pair) == 2 for pair in self.classes),
            "swap must list pairs of word classes, such as [[V_sg, V_pl]]",
        )
        self._parser, self._sampler = PrefixParser(self.rules), Sampler(self.rules)
        self._end = len(self.rules.terminals)

    def pairs(
        self, conditions: Mapping[str, Sequence[str]], count: int
    ) -> Iterator[tuple[str, str, str]]:
        """Yield each pair's condition, its good sentence and its bad one.

        Args:
            conditions: The templates of each condition, which share its pairs equally. If there are
                none, each pair of classes is a condition, on the grammar's own sentences.
            count: The pairs in each condition.
        """
        for name, templates in conditions.items():
            require(templates, f"the condition {name} has no template")
            for number, template in enumerate(templates):
                share = len(range(number, count, len(templates)))
                drawn, partners = self._filled(template, share)
                for good, bad in self._checked(drawn, partners, share, repr(template)):
                    yield name, good, bad
        for first, second in () if conditions else self.classes:
            partners = self._partners[second] | self._partners[first]
            drawn, what = self._sentences(partners, count), f"swapping {first} and {second}"
            for good, bad in self._checked(drawn, partners, count, what):
                yield f"{first}-{second}", good, bad

    @cached_property
    def _partners(self) -> dict[str, dict[int, int]]:
        """For each class, the partner of each of its words."""
        partners = {}
        for pair in self.classes:
            for own, other in (pair, pair[::-1]):
                words, others = self._ranked(own), self._ranked(other)
                partners[own] = {word: others[at % len(others)] for at, word in enumerate(words)}
        return partners

    def _ranked(self, name: str) -> list[int]:
        """A class's words, the likeliest first."""
        rules, names = self.rules, self.rules.nonterminals
        require(name in names, f"swap: the grammar has no symbol {name}; it has {show_some(names)}")
        own = np.flatnonzero(rules.left == names.index(name))
        require(
            (np.diff(rules.bounds)[own] == 1).all() and rules.words[own].all(),
            f"swap: {name} is not a word class, since not all of its rules give a single word",
        )
        ranked = own[np.argsort(-rules.probability[own], kind="stable")]
        return (rules.right[rules.bounds[ranked]] - len(names)).tolist()

    def _phrases(self, symbol: int, count: int, *purpose: object) -> Iterator[list[int]]:
        """Draw a nonterminal's phrases. One that is too long is cut a word past the limit."""
        key = make_key(self.key, *purpose)
        for first in range(0, PATIENCE * count, max(count, 1)):
            windows = self._sampler.windows(key, first + np.arange(count), self.longest + 1, symbol)
            for row in windows.tokens.tolist():
                yield row[: [*row, self._end].index(self._end)]

    def _sentences(self, partners: dict[int, int], count: int) -> Iterator[Candidate]:
        rng = np.random.default_rng(self.key)
        for words in self._phrases(0, count):
            places = [at for at, word in enumerate(words) if word in partners]
            yield words, int(rng.choice(places or [-1]))

    def _filled(self, template: str, count: int) -> tuple[Iterator[Candidate], dict[int, int]]:
        """Draw from a template such as `the N_sg [V_sg]`, and give its marked class's partners."""
        items, names, words = template.split(), self.rules.nonterminals, self.rules.terminals
        marked = [at for at, item in enumerate(items) if item[0] + item[-1] == "[]"]
        require(
            len(marked) == 1 and items[marked[0]][1:-1] in self._partners,
            f"the template {template!r} must have one class of swap in square brackets",
        )
        items[marked[0]] = items[marked[0]][1:-1]
        for item in items:
            require(
                item in names or item in words,
                f"the template {template!r} has {item}, which is no symbol or word of the grammar",
            )
        columns = [
            self._phrases(names.index(item), count, template, at)
            if item in names
            else [[words.index(item)]] * (PATIENCE * count)
            for at, item in enumerate(items)
        ]
        drawn = (
            ([word for part in parts for word in part], sum(map(len, parts[: marked[0]])))
            for parts in zip(*columns, strict=True)
        )
        return drawn, self._partners[items[marked[0]]]

    def _checked(
        self, drawn: Iterator[Candidate], partners: dict[int, int], count: int, what: str
    ) -> list[tuple[str, str]]:
        """The first candidates that make a minimal pair."""
        reason = "it gives no sentence with such a word that fits the context"

        def minimal() -> Iterator[tuple[str, str]]:
            nonlocal reason
            for good, place in drawn:
                if place < 0 or len(good) > self.longest:
                    continue
                bad = [*good[:place], partners[good[place]], *good[place + 1 :]]
                texts = [" ".join(self.rules.terminals[w] for w in each) for each in (good, bad)]
                allowed = self._parser.allows(np.array([[*good, self._end], [*bad, self._end]]))
                if not allowed[0]:
                    reason = f"the grammar rejects {texts[0]!r}; set grammar to one that has it"
                elif allowed[1]:
                    reason = f"the grammar accepts both {texts[0]!r} and {texts[1]!r}"
                else:
                    yield texts[0], texts[1]

        found = list(islice(minimal(), count))
        require(len(found) == count, f"{what} gives too few minimal pairs: {reason}")
        return found
