"""The rules that a reader found in a file, by name, before the grammar is checked as a whole."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from emergence.datamodules.files.lines import fault, quoted

MAX_RULES = 500_000
MAX_RULE_LENGTH = 1_000
MAX_SYMBOLS = 2_000_000
MAX_NONTERMINALS = 10_000


class Word(NamedTuple):
    """A terminal. A bare string is a nonterminal, so the tag `,` is not the word `,`."""

    text: str


Right = tuple[str | Word, ...]

Place = tuple[Path | str, int]
"""A file and a line. The line is 0 if the format has none."""


@dataclass
class Listing:
    """Weighted rules. The weights of a rule that is listed several times are summed.

    Attributes:
        source: The file or files, for messages.
        start: The start symbol.
        weights: The weight of each right side of each left side.
        places: Where each rule first appears.
        notes: Assumptions that the reader made, to be shown to the user.
        headed: Whether each phrase has exactly one part of speech among its children, its head.
    """

    source: str
    start: str = ""
    weights: dict[str, dict[Right, float]] = field(default_factory=dict)
    places: dict[tuple[str, Right], Place] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    headed: bool = False
    _symbols: int = 0

    def add(self, left: str, right: Right, weight: float, place: Place) -> None:
        """Add to a rule's weight."""
        if not 0 <= weight < math.inf:
            raise fault(*place, f"the weight is {weight}; use a finite one, 0 or more")
        rules = self.weights.setdefault(left, {})
        if right not in rules:
            self.places[left, right] = place
            self._symbols += len(right)
            for count, most, what in (
                (len(right), MAX_RULE_LENGTH, "symbols in a rule; split the rule"),
                (len(self.places), MAX_RULES, "rules; drop the rarest"),
                (self._symbols, MAX_SYMBOLS, "symbols in all right sides; drop the rarest rules"),
                (len(self.weights), MAX_NONTERMINALS, "nonterminals; merge or drop some"),
            ):
                if count > most:
                    raise fault(*place, f"over the limit of {most:,} {what}")
        rules[right] = rules.get(right, 0.0) + weight

    def drop_undefined(self) -> None:
        """Drop each rule that uses a nonterminal with no rules, until none is left that does."""
        users = defaultdict(list)
        for left, right in self.places:
            for symbol in right:
                users[symbol].append((left, right))
        undefined = [each for each in users if isinstance(each, str) and each not in self.weights]
        before, pending = len(self.places), list(undefined)
        for symbol in pending:
            for left, right in users[symbol]:
                if self.places.pop((left, right), None):
                    del self.weights[left][right]
                    if not self.weights[left]:
                        del self.weights[left]
                        pending.append(left)
        if undefined:
            self.notes.append(
                f"rules left out: {before - len(self.places):,}, since they need symbols that have "
                f"no rules: {show_some(undefined)}"
            )


def show_rule(left: str, right: Right) -> str:
    """Format a rule as NLTK writes it, truncated if it is long."""
    names = [quoted(item.text) if isinstance(item, Word) else item for item in right[:12]]
    if len(right) > 12:
        names.append("...")
    return " ".join([left, "->", *names])


def show_some(names: Iterable[str]) -> str:
    """Join the first few names, and say how many more there are."""
    names = list(names)
    return ", ".join(names[:8]) + (f" and {len(names) - 8:,} more" if len(names) > 8 else "")
