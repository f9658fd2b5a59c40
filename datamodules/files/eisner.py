"""Eisner's `.gr` files, `weight<TAB>left<TAB>right side`, with White and Cotterell's switches."""

import re
from collections.abc import Iterator
from pathlib import Path

from emergence.datamodules.files.lines import MAX_GRAMMAR_BYTES, fault, quoted, read_lines
from emergence.datamodules.files.listing import Listing, Word, show_some
from emergence.errors import require

_SWITCH = re.compile(r"[0-9]{1,3}")


def read_eisner(path: Path, switches: str | None = None) -> Listing:
    """Read the file's rules. The start symbol is `ROOT`, and a symbol with no rules is a word.

    Args:
        path: The file.
        switches: A bit for each switch, switch 1 leftmost. A 1 reverses the rules marked with it.
    """
    turned_on = {number for number, bit in enumerate(switches or "", 1) if bit == "1"}
    # A symbol is known to be a word only once the whole file is read, so a first pass lists every
    # symbol as a nonterminal.
    untyped, last_switch = Listing(str(path)), 0
    for line, weight, left, symbols, switch in _rows(path):
        ordered = reversed(symbols) if switch in turned_on else symbols
        untyped.add(left, tuple(ordered), weight, line)
        last_switch = max(last_switch, switch)
    require(
        switches is None or re.fullmatch(f"[01]{{{last_switch}}}", switches),
        f"{path}: switches is {switches!r}, but the file has {last_switch} switches; "
        "give one 0 or 1 for each, or leave the setting out",
    )
    listing, words_in_long_rules = Listing(str(path), "ROOT"), set()
    for (left, names), line in untyped.lines.items():
        right = tuple(name if name in untyped.weights else Word(str(name)) for name in names)
        listing.add(left, right, untyped.weights[left][names], line)
        if len(right) > 1:
            words_in_long_rules |= {item.text for item in right if isinstance(item, Word)}
    if words_in_long_rules:
        words = show_some(map(quoted, sorted(words_in_long_rules)))
        listing.notes.append(
            f"these symbols in longer rules have no rules, so were read as words: {words}"
        )
    if any(map(_SWITCH.fullmatch, words_in_long_rules)):
        listing.notes.append("a number was read as a word; if it is a switch, put a tab before it")
    return listing


def _rows(path: Path) -> Iterator[tuple[int, float, str, list[str], int]]:
    """Each rule's line, weight, left side, right side and switch (0 for none)."""
    for line, text in read_lines(path, MAX_GRAMMAR_BYTES):
        if not (fields := text.partition("#")[0].split(None, 2)):
            continue
        try:
            weight, left = float(fields[0]), fields[1]
        except (ValueError, IndexError):
            message = f"cannot read {quoted(text)}; write a number, a symbol and its right side"
            raise fault(path, line, message) from None
        right = "".join(fields[2:])
        before, _, after = right.partition("\t")
        if _SWITCH.fullmatch(after.strip()):
            yield line, weight, left, before.split(), int(after.strip())
        else:
            yield line, weight, left, right.split(), 0
