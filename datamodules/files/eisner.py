"""Eisner's `.gr` files, `weight<TAB>left<TAB>right side`, with White and Cotterell's switches."""

import re
from collections.abc import Iterator
from pathlib import Path

from emergence.datamodules.files.lines import MAX_GRAMMAR_BYTES, fault, quoted, read_lines
from emergence.datamodules.files.listing import Listing, Word, show_some
from emergence.errors import require

_SWITCH = re.compile(r"[0-9]{1,3}")


def read_eisner(path: Path, switches: str | None = None) -> Listing:
    """The file's rules. The start symbol is `ROOT`, and a symbol with no rules is a word.

    Args:
        path: The file.
        switches: A bit for each switch, switch 1 leftmost. A 1 reverses the rules marked with it.
    """
    turned_on = {number for number, bit in enumerate(switches or "", 1) if bit == "1"}
    # Words are known only at the end, so a first listing holds every symbol as a nonterminal.
    untyped, last_switch = Listing(str(path)), 0
    for line, weight, left, symbols, switch in _rows(path):
        untyped.add(left, tuple(symbols[:: -1 if switch in turned_on else 1]), weight, line)
        last_switch = max(last_switch, switch)
    require(
        switches is None or re.fullmatch(f"[01]{{{last_switch}}}", switches),
        f"{path}: switches is {switches!r}, but the file has {last_switch} switches; "
        "give one 0 or 1 for each, or leave the setting out",
    )
    listing, among_others = Listing(str(path), "ROOT"), set()
    for (left, names), line in untyped.lines.items():
        right = tuple(name if name in untyped.weights else Word(str(name)) for name in names)
        listing.add(left, right, untyped.weights[left][names], line)
        if len(right) > 1:
            among_others |= {item.text for item in right if isinstance(item, Word)}
    if among_others:
        words = show_some(map(quoted, sorted(among_others)))
        listing.notes.append(f"symbols in longer rules that have no rules, so are words: {words}")
    if any(map(_SWITCH.fullmatch, among_others)):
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
