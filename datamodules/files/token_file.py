"""Tokenise text files into one array of ids on disk, once and in a fixed amount of memory."""

import hashlib
import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import chain
from pathlib import Path

import numpy as np
from tqdm import tqdm

from emergence.core.atomic import PARTIAL, sync, write_text
from emergence.core.cache import cache_folder, entry
from emergence.core.digests import file_digest, stamp
from emergence.datamodules.files.encoder import Encoder
from emergence.errors import DamagedError, UserError, require

VERSION = 1
BLOCK = 1 << 16
"""The number of characters that are read at once."""

SEPARATORS = {"file": None, "paragraph": "\n\n", "line": "\n"}
_LAST_GAP = re.compile(r".*\S(?= \S)", re.DOTALL)


def find_files(names: list[str]) -> list[Path]:
    """List the named files, and each named folder's `.txt` files in order of name."""
    files = []
    for path in (Path(name).expanduser() for name in names):
        found = sorted(path.rglob("*.txt")) if path.is_dir() else [path]
        require(found, f"{path} holds no .txt file; name the files themselves")
        require(found[0].is_file(), f"{found[0]}: no such file; check the path")
        files += found
    return files


def tokenise(files: list[Path], documents: str, encoder: Encoder) -> str:
    """Put the files' ids in the cache, unless they are there, and return their digest."""

    def read(path: Path) -> str:
        pointer = path.with_suffix(".txt")
        digest = pointer.read_text(errors="replace") if pointer.exists() else ""
        if not (re.fullmatch("[0-9a-f]{32}", digest) and is_intact(digest)):
            raise DamagedError(f"the tokens that {pointer} stands for are missing or damaged")
        return digest

    def write(path: Path) -> None:
        # The temporary name is fixed, so that killed attempts do not pile up copies. The lock makes
        # that safe.
        partial = path.with_suffix(PARTIAL)
        try:
            digest = _write(partial, files, SEPARATORS[documents], encoder)
            sync(partial)
            partial.replace(token_path(digest))
        finally:
            partial.unlink(missing_ok=True)
        write_text(path.with_suffix(".txt"), digest)

    stats = [(str(path.resolve()), path.stat().st_size, path.stat().st_mtime_ns) for path in files]
    return entry("text", repr((VERSION, stats, documents)).encode() + encoder.dumps(), read, write)


def is_intact(digest: str) -> bool:
    """Whether the cache holds the ids with this digest, undamaged."""
    path = token_path(digest)
    return path.exists() and _digest(path, stamp([str(path)])) == digest


@lru_cache(maxsize=8)
def _digest(path: Path, stamp: str) -> str:
    """Compute a file's digest. A process reads the file only once, unless its stamp changes."""
    mapped.cache_clear()
    return file_digest(path)[:32]


def token_path(digest: str) -> Path:
    """Where the ids with this digest are kept."""
    return cache_folder("text") / f"{digest}.ids"


@lru_cache(maxsize=8)
def mapped(path: Path, words: int) -> np.ndarray:
    """Memory-map the ids. The map is cached here, so that copying a language does not read it."""
    return np.memmap(path, _dtype(words), mode="r")


def _dtype(words: int) -> str:
    return "<u2" if words <= 1 << 16 else "<u4"


def _write(target: Path, files: list[Path], separator: str | None, encoder: Encoder) -> str:
    digest, end = hashlib.sha256(), encoder.end
    size = sum(path.stat().st_size for path in files)
    bar = tqdm(desc="tokenising", total=size, unit="B", unit_scale=True, delay=2, mininterval=2)
    with target.open("wb") as output, bar:
        for path in files:
            before = output.tell()
            for pieces in _pieces(path, separator):
                texts = [text for text, _ in pieces]
                ids = chain.from_iterable(
                    encoding.ids + (end if ends else [])
                    for encoding, (_, ends) in zip(encoder.encode(texts, path), pieces, strict=True)
                )
                block = np.fromiter(ids, _dtype(len(encoder.names))).tobytes()
                output.write(block)
                digest.update(block)
                bar.update(sum(len(text.encode()) for text in texts))
            require(output.tell() > before, f"{path} holds no text; leave it out")
    return digest.hexdigest()[:32]


def _pieces(path: Path, separator: str | None) -> Iterator[list[tuple[str, bool]]]:
    """Yield batches of pieces of text. Each piece has a flag for whether it ends a document.

    A long document is cut before a space between two words, where no token is split.
    """
    rest, begun = "", False
    for block in chain(_blocks(path), [None]):
        *lines, unfinished = (rest + (block or "")).split("\n")
        text = "\n".join([*(line.rstrip(" \t") for line in lines), unfinished])
        parts = text.split(separator) if separator else [text]
        rest = "" if block is None else parts.pop()
        pieces = []
        for part in parts:
            if (part := part.rstrip() if begun else part.strip()) or begun:
                pieces.append((part, True))
            begun = False
        rest = rest if begun else rest.lstrip()
        if len(rest) > BLOCK:
            cut = gap.end() if (gap := _LAST_GAP.match(rest)) else len(rest) - 1
            pieces.append((rest[:cut], False))
            rest, begun = rest[cut:], True
        yield pieces


def _blocks(path: Path) -> Iterator[str]:
    problem = f"{path} is not UTF-8 text; save it as UTF-8, uncompressed"
    try:
        with path.open(encoding="utf-8-sig") as file:
            while block := file.read(BLOCK):
                require("\0" not in block, problem)
                yield block
    except UnicodeDecodeError:
        raise UserError(problem) from None
