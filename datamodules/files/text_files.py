"""Read the documents of plain text, of tables and of treebanks, in a fixed amount of memory."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

from emergence.core.digests import stamp
from emergence.datamodules.files.dependencies import read_sentences
from emergence.datamodules.files.formats import TABLES, TEXTS, Paths, Source, find_sources, listed
from emergence.datamodules.files.lines import open_text, require_text
from emergence.datamodules.files.tables import Layout, Role, read_table
from emergence.datamodules.files.tally import Tally
from emergence.datamodules.files.treebank import plain_word, read_trees
from emergence.errors import require

BLOCK = 1 << 16
"""The number of characters that are read at once."""

SEPARATORS = {"file": None, "paragraph": "\n\n", "line": "\n"}
TEXT_ROLES = (Role("text", ("content", "document", "body", "story", "article", "sentence")),)

_LAST_GAP = re.compile(r".*\S(?= \S)", re.DOTALL)

Piece = tuple[str, bool]
"""A piece of text, and whether it ends a document."""


class TextFiles:
    """The files that hold a corpus.

    Args:
        paths: The files and folders.
        unit: What a document is, of `SEPARATORS`. A table's row and a treebank's sentence each
            count as a file.
        layout: How to read a table.

    Attributes:
        name: The paths, for messages.
        key: All that decides what is read, found without reading the files.
        size: The bytes of text, if they are known without reading it.
    """

    def __init__(self, paths: Paths, unit: str = "file", layout: Layout | None = None) -> None:
        self._unit, self._layout = unit, layout or Layout()
        self._sources = find_sources(paths, TEXTS, self._layout.format)
        self.name = ", ".join(listed(paths))
        files = [str(path.resolve()) for path, _ in self._sources]
        self.key = f"{stamp(files)} {unit} {self._layout}"
        plain = all(kind == "text" and path.suffix != ".gz" for path, kind in self._sources)
        self.size = sum(path.stat().st_size for path, _ in self._sources) if plain else None

    def tally(self) -> Tally:
        """A new tally for a pass over the files."""
        return Tally(self.name, "documents")

    def batches(self, tally: Tally) -> Iterator[tuple[Path, list[Piece]]]:
        """Yield batches of pieces of text, each with its file."""
        for source in self._sources:
            before, opening = tally.kept, ""
            batch, size = list[Piece](), 0
            texts = _texts(source, self._layout, tally)
            for text, ends in chain.from_iterable(
                _pieces(t, SEPARATORS[self._unit]) for t in texts
            ):
                batch.append((text, ends))
                opening, size = opening or text, size + len(text)
                if ends:
                    tally.keep(opening)
                    opening = ""
                if size >= BLOCK:
                    yield source.path, batch
                    batch, size = [], 0
            yield source.path, batch
            if source.format == "text":
                require(tally.kept > before, f"{source.path} holds no text; leave it out")

    def words(self, tally: Tally) -> Iterator[str]:
        """Yield the words, split at white space and in Unicode's composed form."""
        for _, pieces in self.batches(tally):
            for text, _ in pieces:
                yield from unicodedata.normalize("NFC", text).split()


def _texts(source: Source, layout: Layout, tally: Tally) -> Iterator[Iterable[str]]:
    """Yield each of a file's texts, in blocks."""
    path, kind = source
    if kind == "text":
        yield _blocks(path)
    elif kind in TABLES:
        for _, (text,) in read_table(source, TEXT_ROLES, layout, tally):
            yield (text[first : first + BLOCK] for first in range(0, len(text), BLOCK))
    elif kind == "conll":
        yield from ([" ".join(map(plain_word, each.words))] for each in read_sentences(path, tally))
    else:
        yield from (
            [" ".join(map(plain_word, each.leaves()[0]))] for each in read_trees(path, tally)
        )


def _blocks(path: Path) -> Iterator[str]:
    with open_text(path) as file:
        line = 1
        while block := file.read(BLOCK):
            yield require_text(path, line, block)
            line += block.count("\n")


def _pieces(blocks: Iterable[str], separator: str | None) -> Iterator[Piece]:
    """Split a text into documents. A long one is cut before a space, where no token is split."""
    rest, begun = "", False
    for block in chain(blocks, [None]):
        *lines, unfinished = (rest + (block or "")).split("\n")
        text = "\n".join([*(line.rstrip(" \t") for line in lines), unfinished])
        parts = text.split(separator) if separator else [text]
        rest = "" if block is None else parts.pop()
        for part in parts:
            if (part := part.rstrip() if begun else part.strip()) or begun:
                yield part, True
            begun = False
        rest = rest if begun else rest.lstrip()
        if len(rest) > BLOCK:
            cut = gap.end() if (gap := _LAST_GAP.match(rest)) else len(rest) - 1
            yield rest[:cut], False
            rest, begun = rest[cut:], True
