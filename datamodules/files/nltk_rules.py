"""NLTK's `.cfg` and `.pcfg` files: `NP -> Det N [0.7] | 'kim' [0.3]`.

NLTK's own reader keeps no line numbers for later checks, rejects `[1e-3]` and trailing comments,
and gives weight 0 to an alternative whose weight was forgotten.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from emergence.datamodules.files.lines import MAX_GRAMMAR_BYTES, fault, quoted, read_lines
from emergence.datamodules.files.listing import Listing, Right, Word, show_some

FEATURES = (
    "this is a feature grammar, whose rules are not plain context-free rules; "
    "write a symbol for each value, such as NP_sg and NP_pl, in a .cfg or .pcfg file"
)
_TOLERANCE = 0.01
_TOKEN = re.compile(
    r"""(?P<arrow>->)
      | (?P<name>[\w/](?:[\w/^<>]|-(?!>))*+)
      | (?P<word>'[^']*'|"[^"]*")
      | (?P<weight>\[[^\]]*\])
      | (?P<bar>\|)
      | (?P<comment>\#.*)
      | (?P<continued>\\(?=\s*(?:\#|$)))
      | (?P<directive>%)
      | (?P<other>\S)""",
    re.VERBOSE,
)


class _Token(NamedTuple):
    kind: str
    text: str
    line: int


def read_nltk(path: Path) -> Listing:
    """Read the file's rules. The start symbol is the first left side, unless `%start` names one."""
    listing = Listing(str(path))
    weighted: dict[str, bool] = {}
    for first, *rest in _statements(path):
        if first.kind == "directive":
            if [token.kind for token in rest] != ["name", "name"] or rest[0].text != "start":
                raise fault(path, first.line, "the only directive is `%start SYMBOL`; write that")
            listing.start = rest[1].text
            continue
        if first.kind != "name" or not rest or rest[0].kind != "arrow":
            raise fault(
                path,
                first.line,
                "expected `SYMBOL -> ...`; to continue a rule, end the line before with \\",
            )
        left = first.text
        listing.start = listing.start or left
        for right, weight, line in _alternatives(path, rest):
            if weighted.setdefault(left, weight is not None) != (weight is not None):
                raise fault(
                    path,
                    line,
                    f"only some alternatives of {left} have a weight; give one to all or to none",
                )
            listing.add(left, right, 1.0 if weight is None else weight, line)
    if plain := [left for left, given in weighted.items() if not given]:
        listing.notes.append(f"no weights, so alternatives are equally likely: {show_some(plain)}")
    totals = {left: sum(listing.weights[left].values()) for left in weighted if weighted[left]}
    if off := [f"{left} ({sum_:g})" for left, sum_ in totals.items() if abs(sum_ - 1) > _TOLERANCE]:
        listing.notes.append(f"weights that do not sum to 1 were scaled: {show_some(off)}")
    return listing


def _statements(path: Path) -> Iterator[list[_Token]]:
    """The tokens of each rule or directive, with continued lines joined."""
    tokens: list[_Token] = []
    for line, text in read_lines(path, MAX_GRAMMAR_BYTES):
        continued = False
        for match in _TOKEN.finditer(text):
            kind, piece = str(match.lastgroup), match[0]
            if piece == "?" or (kind == "weight" and _is_feature(piece)):
                raise fault(path, line, FEATURES)
            if kind == "other":
                remedy = "close it" if piece in "'\"[" else "put words in straight quotes"
                raise fault(path, line, f"cannot read {quoted(text[match.start() :])}; {remedy}")
            if kind == "continued":
                continued = True
            elif kind != "comment":
                tokens.append(_Token(kind, piece, line))
        if tokens and not continued:
            yield tokens
            tokens = []
    if tokens:
        yield tokens


def _is_feature(brackets: str) -> bool:
    return "=" in brackets or bool(re.match(r"\[\s*[+-](?!inf|nan)[A-Za-z]", brackets))


def _alternatives(path: Path, tokens: list[_Token]) -> Iterator[tuple[Right, float | None, int]]:
    """Yield each alternative's right side, weight and line. `tokens` begins with the arrow."""
    right: list[str | Word] = []
    weight, began = None, tokens[0].line
    for kind, text, line in tokens[1:]:
        if kind == "bar":
            yield tuple(right), weight, began
            right, weight, began = [], None, line
        elif kind in ("arrow", "directive"):
            raise fault(path, line, f"unexpected {text}; put each rule on a line of its own")
        elif weight is not None:
            raise fault(path, line, f"{quoted(text)} follows a weight; put | between alternatives")
        elif kind == "weight":
            try:
                weight = float(text[1:-1])
            except ValueError:
                message = f"{quoted(text)} is not a weight; write a number, such as [0.25]"
                raise fault(path, line, message) from None
        else:
            began = began if right else line
            right.append(Word(text[1:-1]) if kind == "word" else text)
    yield tuple(right), weight, began
