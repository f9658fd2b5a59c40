"""The rules that a reader found in a file, by name, before the grammar is checked as a whole."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from emergence.datamodules.files.lines import fault, quoted

MAX_RULES = 500_000
MAX_RULE_LENGTH = 1_000
MAX_SYMBOLS = 2_000_000
MAX_NONTERMINALS = 4_000


class Word(NamedTuple):
    """A terminal. A bare string is a nonterminal, so the tag `,` is not the word `,`."""

    text: str


Right = tuple[str | Word, ...]


@dataclass
class Listing:
    """Weighted rules. The weights of a rule that is listed several times are summed.

    Attributes:
        source: The file, for messages.
        start: The start symbol.
        weights: The weight of each right side of each left side.
        lines: The line on which each rule first appears; 0 if the format has no lines.
        notes: Assumptions that the reader made, to be shown to the user.
        headed: Whether each phrase has exactly one part of speech among its children, its head.
    """

    source: str
    start: str = ""
    weights: dict[str, dict[Right, float]] = field(default_factory=dict)
    lines: dict[tuple[str, Right], int] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    headed: bool = False
    _symbols: int = 0

    def add(self, left: str, right: Right, weight: float, line: int) -> None:
        """Add to a rule's weight."""
        if not 0 <= weight < math.inf:
            raise fault(self.source, line, f"the weight is {weight}; use a finite one, 0 or more")
        rules = self.weights.setdefault(left, {})
        if right not in rules:
            self.lines[left, right] = line
            self._symbols += len(right)
            for count, most, what in (
                (len(right), MAX_RULE_LENGTH, "symbols in a rule; split the rule"),
                (len(self.lines), MAX_RULES, "rules; drop the rarest"),
                (self._symbols, MAX_SYMBOLS, "symbols in all right sides; drop the rarest rules"),
                (len(self.weights), MAX_NONTERMINALS, "nonterminals; merge or drop some"),
            ):
                if count > most:
                    raise fault(self.source, line, f"over the limit of {most:,} {what}")
        rules[right] = rules.get(right, 0.0) + weight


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
