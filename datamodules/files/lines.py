"""Read a user's file as numbered lines, and build errors that point to a line."""

import unicodedata
from collections.abc import Iterator
from pathlib import Path

from emergence.errors import UserError, require

MAX_GRAMMAR_BYTES = 32 << 20
MAX_TREEBANK_BYTES = 256 << 20


def fault(source: Path | str, line: int, message: str) -> UserError:
    """An error that starts with `FILE:LINE:`, or with `FILE:` if the line is 0."""
    place = f"{source}:{line}" if line else source
    return UserError(printable(f"{place}: {message}"))


def printable(text: str) -> str:
    """Escape the text's control characters, which a terminal would otherwise act on."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def quoted(text: object) -> str:
    """Quote a piece of a file so that it is short and safe to print."""
    shown = repr(text)
    return shown if len(shown) <= 60 else f"{shown[:57]}..."


def read_text(path: Path, most_bytes: int) -> str:
    """The file's UTF-8 text in NFC, without a byte-order mark and with `\\n` ending each line."""
    try:
        require(path.is_file(), f"{path}: no such file; check the path")
        require(
            path.stat().st_size <= most_bytes,
            f"{path}: the file is over the limit of {most_bytes >> 20} MB; use a part of it",
        )
        return unicodedata.normalize("NFC", path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise fault(path, line, "the text is not UTF-8; save the file as UTF-8") from None
    except OSError as error:
        raise fault(path, 0, f"cannot be read: {error.strerror}") from None


def read_lines(path: Path, most_bytes: int) -> Iterator[tuple[int, str]]:
    """Each line's number and its text, stripped."""
    # `splitlines` would also break at characters that can occur inside a word.
    return enumerate(map(str.strip, read_text(path, most_bytes).split("\n")), 1)
