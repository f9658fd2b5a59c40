"""Eisner's `.gr` files, `weight<TAB>left<TAB>right side`, with White and Cotterell's switches."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from emergence.datamodules.files.formats import ARROW
from emergence.datamodules.files.lines import (
    MAX_GRAMMAR_BYTES,
    fault,
    quoted,
    read_lines,
    require_text,
)
from emergence.datamodules.files.listing import Listing, Word, show_some
from emergence.errors import require

STARTS = ("ROOT", "START", "TOP", "S")
"""The start symbol is the first of these that has rules."""

_SWITCH = re.compile(r"[0-9]{1,3}")
_WORD_LIST = re.compile(r"\{\S[^|]*\|.*\}")


class _Row(NamedTuple):
    """A rule as it stands in the file. Its switch is 0 if it has none."""

    line: int
    weight: float
    left: str
    right: list[str]
    switch: int


def read_eisner(paths: list[Path], listing: Listing, switches: str | None = None) -> None:
    """Read the files' rules. A symbol with no rules is a word.

    Args:
        paths: The files.
        listing: Where to put the rules.
        switches: A bit for each switch, switch 1 leftmost. A 1 reverses the rules marked with it.
    """
    turned_on = {number for number, bit in enumerate(switches or "", 1) if bit == "1"}
    # A symbol is known to be a word only once every file is read, so a first pass lists every
    # symbol as a nonterminal.
    untyped, last_switch = Listing(listing.source), 0
    for path in paths:
        for line, weight, left, symbols, switch in _without_arrows(path, list(_rows(path))):
            ordered = reversed(symbols) if switch in turned_on else symbols
            untyped.add(left, tuple(ordered), weight, (path, line))
            last_switch = max(last_switch, switch)
    require(
        switches is None or re.fullmatch(f"[01]{{{last_switch}}}", switches),
        f"{listing.source}: switches is {switches!r}, but the file has {last_switch} switches; "
        "give one 0 or 1 for each, or leave the setting out",
    )
    listing.start = next((name for name in STARTS if name in untyped.weights), STARTS[0])
    words_in_long_rules = set()
    for (left, names), place in untyped.places.items():
        right = tuple(name if name in untyped.weights else Word(str(name)) for name in names)
        listing.add(left, right, untyped.weights[left][names], place)
        if len(right) > 1:
            words_in_long_rules |= {item.text for item in right if isinstance(item, Word)}
    if words_in_long_rules:
        words = show_some(map(quoted, sorted(words_in_long_rules)))
        listing.notes.append(
            f"these symbols in longer rules have no rules, so were read as words: {words}"
        )
    if any(map(_SWITCH.fullmatch, words_in_long_rules)):
        listing.notes.append("a number was read as a word; if it is a switch, put a tab before it")


def _without_arrows(path: Path, rows: list[_Row]) -> Iterator[_Row]:
    """Remove the arrow after each left side, if every rule has one."""
    arrows = [bool(row.right and re.fullmatch(ARROW, row.right[0])) for row in rows]
    every = all(arrows)
    # One rule among many may well have an arrow as its word.
    if not every and 2 * sum(arrows) > len(rows):
        message = "most rules have an arrow after the left side, and this one has none; add it"
        raise fault(path, rows[arrows.index(False)].line, message)
    for row in rows:
        right = row.right[every:]
        if _WORD_LIST.fullmatch(" ".join(right)) or (every and len(right) > 2 and "|" in right):
            message = "this rule lists alternatives; give each a line and a weight of its own"
            raise fault(path, row.line, message)
        yield row._replace(right=right)


def _rows(path: Path) -> Iterator[_Row]:
    for line, text in read_lines(path, MAX_GRAMMAR_BYTES):
        rule, comment, _ = text.partition("#")
        if not (fields := require_text(path, line, rule).split(None, 2)):
            continue
        if comment and not rule[-1].isspace():
            message = (
                "a # touches a symbol; put a space before it if it begins a comment, or write the "
                "grammar in NLTK's format, where a quoted word may hold one"
            )
            raise fault(path, line, message)
        try:
            weight, left = float(fields[0]), fields[1]
        except (ValueError, IndexError):
            message = f"cannot read {quoted(text)}; write a number, a symbol and its right side"
            raise fault(path, line, message) from None
        right = "".join(fields[2:])
        before, _, after = right.partition("\t")
        if _SWITCH.fullmatch(after.strip()) and not re.fullmatch(ARROW, before.strip()):
            yield _Row(line, weight, left, before.split(), int(after.strip()))
        else:
            yield _Row(line, weight, left, right.split(), 0)
