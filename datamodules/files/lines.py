"""Read a user's file as numbered lines, and build errors and notes that point to a line."""

import gzip
import logging
import re
import unicodedata
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from emergence.errors import UserError, require

MAX_GRAMMAR_BYTES = 32 << 20
MAX_DATA_BYTES = 256 << 20

logger = logging.getLogger(__name__)

_NOT_TEXT = re.compile("[\0\udc80-\udcff]")


def fault(source: Path | str, line: int, message: str) -> UserError:
    """An error that starts with `FILE:LINE:`, or with `FILE:` if the line is 0."""
    place = f"{source}:{line}" if line else source
    return UserError(printable(f"{place}: {message}"))


def note(source: Path | str, message: str) -> None:
    """Tell the user how a file was read."""
    logger.warning("%s", printable(f"{source}: note: {message}"))


def printable(text: str) -> str:
    """Escape the text's control characters, which a terminal would otherwise act on."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def quoted(text: object) -> str:
    """Quote a piece of a file so that it is short and safe to print."""
    shown = repr(text)
    return shown if len(shown) <= 60 else f"{shown[:57]}..."


@contextmanager
def open_text(path: Path) -> Iterator[IO[str]]:
    """Open UTF-8 text, which is gzipped if the name ends in `.gz`.

    A byte that is not UTF-8 is kept as a lone surrogate, since it does no harm in a comment. Pass
    everything else through `require_text`.
    """
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig", errors="surrogateescape") as file:
            yield file
    except FileNotFoundError:
        raise fault(path, 0, "no such file; check the path") from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise fault(path, 0, f"cannot be unpacked ({error}); fetch the file again") from None
    except (PermissionError, IsADirectoryError) as error:
        raise fault(path, 0, f"cannot be read: {error.strerror}") from None


def require_text(path: Path, line: int, text: str) -> str:
    """Refuse a piece of a file that is not UTF-8 text, or else return it. It begins at `line`."""
    if ("\0" in text or not text.isascii()) and (stray := _NOT_TEXT.search(text)):
        message = "the text is not UTF-8; save it as UTF-8, uncompressed or as a .gz file"
        raise fault(path, line and line + text.count("\n", 0, stray.start()), message)
    return text


def read_text(path: Path, most_bytes: int) -> str:
    """The file's text in NFC, without a byte-order mark and with `\\n` ending each line."""
    with open_text(path) as file:
        text = file.read(most_bytes + 1)
    require(
        len(text) <= most_bytes,
        f"{path}: the file is over the limit of {most_bytes >> 20} MiB; use a part of it",
    )
    if "\0" in text:  # as in UTF-16, where not even the comments can be found
        require_text(path, 1, text)
    return unicodedata.normalize("NFC", text)


def number_lines(text: str) -> Iterator[tuple[int, str]]:
    """Each line's number and its text."""
    # `splitlines` would also break at characters that can occur inside a word.
    return enumerate(text.split("\n"), 1)


def read_lines(path: Path, most_bytes: int) -> Iterator[tuple[int, str]]:
    """Each line's number and its text, stripped."""
    return ((line, text.strip()) for line, text in number_lines(read_text(path, most_bytes)))
