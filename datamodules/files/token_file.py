"""Tokenise text files into one array of ids on disk, once and in a fixed amount of memory."""

import hashlib
import re
from functools import lru_cache
from itertools import chain
from pathlib import Path

import numpy as np
from tqdm import tqdm

from emergence.core.atomic import PARTIAL, sync, write_text
from emergence.core.cache import cache_folder, entry
from emergence.core.digests import file_digest, stamp
from emergence.datamodules.files.encoder import Encoder
from emergence.datamodules.files.lines import note
from emergence.datamodules.files.tally import Tally
from emergence.datamodules.files.text_files import TextFiles
from emergence.errors import DamagedError

VERSION = 2


def tokenise(documents: TextFiles, encoder: Encoder) -> str:
    """Put the documents' ids in the cache, unless they are there, and return their digest."""

    def read(path: Path) -> str:
        pointer = path.with_suffix(".txt")
        kept = pointer.read_text("utf-8", "replace") if pointer.exists() else ""
        digest, _, summary = kept.partition("\n")
        if not (re.fullmatch("[0-9a-f]{32}", digest) and is_intact(digest)):
            raise DamagedError(f"the tokens that {pointer} stands for are missing or damaged")
        note(documents.name, summary)
        return digest

    def write(path: Path) -> None:
        # The temporary name is fixed, so that killed attempts do not pile up copies. The lock makes
        # that safe.
        partial, tally = path.with_suffix(PARTIAL), documents.tally()
        try:
            digest = _write(partial, documents, encoder, tally)
            summary = tally.summary()
            sync(partial)
            partial.replace(token_path(digest))
        finally:
            partial.unlink(missing_ok=True)
        write_text(path.with_suffix(".txt"), f"{digest}\n{summary}")

    return entry("text", f"{VERSION} {documents.key}".encode() + encoder.dumps(), read, write)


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


def _write(target: Path, documents: TextFiles, encoder: Encoder, tally: Tally) -> str:
    digest, end = hashlib.sha256(), encoder.end
    size = documents.size
    bar = tqdm(desc="tokenising", total=size, unit="B", unit_scale=True, delay=2, mininterval=2)
    with target.open("wb") as output, bar:
        for path, pieces in documents.batches(tally):
            texts = [text for text, _ in pieces]
            ids = chain.from_iterable(
                encoding.ids + (end if ends else [])
                for encoding, (_, ends) in zip(encoder.encode(texts, path), pieces, strict=True)
            )
            block = np.fromiter(ids, _dtype(len(encoder.names))).tobytes()
            output.write(block)
            digest.update(block)
            bar.update(sum(len(text.encode()) for text in texts))
    return digest.hexdigest()[:32]
