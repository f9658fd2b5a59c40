"""NLTK's `.cfg` and `.pcfg` files: `NP -> Det N [0.7] | 'kim' [0.3]`.

NLTK's own reader keeps no line numbers for later checks, rejects `[1e-3]` and trailing comments,
and gives weight 0 to an alternative whose weight was forgotten.
"""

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
from emergence.datamodules.files.listing import Listing, Right, Word, show_some

FEATURES = (
    "this is a feature grammar, whose rules are not plain context-free rules; "
    "write a symbol for each value, such as NP_sg and NP_pl, in a .cfg or .pcfg file"
)
_TOLERANCE = 0.01
_NAME = rf"""(?:(?!{ARROW})[^\s'"‘’“”\[\]|#\\%])++"""
_TOKEN = re.compile(
    rf"""(?P<arrow>{ARROW})
      | (?P<name>{_NAME})
      | (?P<word>'[^']*'|"[^"]*")
      | (?P<weight>\[[^\]]*\])
      | (?P<bar>\|)
      | (?P<comment>\#.*)
      | (?P<continued>\\(?=\s*(?:\#|$)))
      | (?P<directive>%)
      | (?P<other>\S)""",
    re.VERBOSE,
)
_CHUNK = re.compile(r"\S+")
_LEFT_SIDE = re.compile(r"(?:(#)\s+->\s+'#'(?=\s*(?:[\[|]|$))|([^\s#\[]+)\s+->\s)")
_PRINTED_TITLE = re.compile(r"Grammar with \d+ productions \(start state = (\S+)\)")
_CURLY_CLOSE = re.compile(r"^(?>.*?[’”]\s).*[‘“]|[’”]\s*[|\[]")
"""Inside a word, this shows that a curly quote was meant to end it."""


class _Token(NamedTuple):
    kind: str
    text: str
    line: int


def read_nltk(paths: list[Path], listing: Listing) -> None:
    """Read the files' rules. The start symbol is the first left side, unless `%start` names one."""
    files = {path: list(read_lines(path, MAX_GRAMMAR_BYTES)) for path in paths}
    # A grammar induced from a treebank has symbols such as `''`, `#` and `ADVP|PRT`.
    lefts = (_LEFT_SIDE.match(text) for lines in files.values() for _, text in lines)
    defined = {match[1] or match[2] for match in lefts if match}
    weighted: dict[str, bool] = {}
    for path, lines in files.items():
        for first, *rest in _statements(path, lines, defined):
            if first.kind == "directive":
                if [token.kind for token in rest] != ["name", "name"] or rest[0].text != "start":
                    message = "the only directive is `%start SYMBOL`; write that"
                    raise fault(path, first.line, message)
                listing.start = rest[1].text
                continue
            if first.kind != "name" or not rest or rest[0].kind != "arrow":
                message = (
                    "expected `SYMBOL -> ...`; to continue a rule, end the line before with \\"
                )
                raise fault(path, first.line, message)
            left = first.text
            listing.start = listing.start or left
            for right, weight, line in _alternatives(path, rest):
                if weighted.setdefault(left, weight is not None) != (weight is not None):
                    problem = f"only some alternatives of {left} have a weight"
                    raise fault(path, line, f"{problem}; give one to all or to none")
                listing.add(left, right, 1.0 if weight is None else weight, (path, line))
    if plain := [left for left, given in weighted.items() if not given]:
        listing.notes.append(f"no weights, so alternatives are equally likely: {show_some(plain)}")
    totals = {left: sum(listing.weights[left].values()) for left in weighted if weighted[left]}
    if off := [f"{left} ({sum_:g})" for left, sum_ in totals.items() if abs(sum_ - 1) > _TOLERANCE]:
        listing.notes.append(f"weights that do not sum to 1 were scaled: {show_some(off)}")


def _statements(
    path: Path, lines: list[tuple[int, str]], defined: set[str]
) -> Iterator[list[_Token]]:
    """The tokens of each rule or directive, with continued lines joined."""
    tokens: list[_Token] = []
    printed = False
    for line, text in lines:
        if title := _PRINTED_TITLE.fullmatch(text):
            printed, text = True, f"%start {title[1]}"
        if text.startswith("#") and not _LEFT_SIDE.match(text):
            text = ""
        # NLTK prints a word as Python does, with each backslash doubled.
        found = list(_tokens(path, line, text.replace("\\\\", "\\") if printed else text, defined))
        tokens += [token for token in found if token.kind != "continued"]
        if tokens and not (found and found[-1].kind == "continued"):
            yield tokens
            tokens = []
    if tokens:
        yield tokens


def _tokens(path: Path, line: int, text: str, defined: set[str]) -> Iterator[_Token]:
    """The tokens of a line, up to any comment."""
    position = 0
    while match := _TOKEN.search(text, position):
        kind, piece = str(match.lastgroup), match[0]
        if text[match.start() - 1 : match.start()] in ("", " ", "\t"):
            chunk = _CHUNK.match(text, match.start())
            if chunk and chunk[0] in defined:
                kind, piece = "name", chunk[0]
        if kind == "comment":
            return
        require_text(path, line, piece)
        variable = kind == "name" and piece not in defined and re.search(r"\?\w", piece)
        if variable or (kind == "weight" and _is_feature(piece)):
            raise fault(path, line, FEATURES)
        if kind == "other" or (kind == "word" and _CURLY_CLOSE.search(piece)):
            unclosed = piece in "'\"[" and not re.search("[‘’“”]", text)
            remedy = "close it" if unclosed else "put words in straight quotes"
            raise fault(path, line, f"cannot read {quoted(text[match.start() :])}; {remedy}")
        yield _Token(kind, piece, line)
        position = match.start() + len(piece)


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
            if kind != "word":
                right.append(text)
            elif text[1:-1]:  # An empty word stands for the empty string.
                right.append(Word(text[1:-1]))
    yield tuple(right), weight, began
