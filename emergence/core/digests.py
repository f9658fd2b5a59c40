"""Short digests of text, arrays and files."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

import numpy as np

LENGTH = 16


def digest(*parts: str | bytes) -> str:
    """A digest that changes with any of the parts."""
    state = hashlib.sha256()
    for part in parts:
        state.update(hashlib.sha256(part.encode() if isinstance(part, str) else part).digest())
    return state.hexdigest()[:LENGTH]


def array_digest(arrays: Iterable[np.ndarray]) -> str:
    """A digest of the values. Floats are rounded to float32, since their last bits can vary."""
    parts: list[str | bytes] = []
    for array in arrays:
        kind = {"f": np.float32, "i": np.int64}.get(array.dtype.kind, array.dtype)
        parts += [str(array.shape), digest(np.asarray(array, kind).tobytes())]
    return digest(*parts)


def file_digest(path: Path) -> str:
    """The SHA-256 of a file, in full."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _files(path: Path) -> list[Path]:
    return sorted(each for each in path.rglob("*") if each.is_file()) if path.is_dir() else [path]


def content_digest(path: Path) -> str:
    """A digest of a file, or of all the files in a folder, that does not depend on where it is."""
    return digest(*map(file_digest, _files(path)))


def stamp(paths: Iterable[str]) -> str:
    """A digest of the files' paths, sizes and modification times. It reads no file's content."""
    files = [file for path in paths for file in _files(Path(path)) if file.exists()]
    return digest(*(f"{file} {file.stat().st_size} {file.stat().st_mtime_ns}" for file in files))
