"""A key for the cache that changes with a value's settings, its data and its source code."""

import hashlib
import sys
from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from functools import cache
from pathlib import Path

import numpy as np


def content_key(values: list[object], *packages: str) -> str | None:
    """A digest of the values and of the source of these packages of ours.

    The result is None if a value could change without changing the key, as a function or a
    notebook's class can.
    """
    digest = hashlib.sha256(b"".join(map(_package_source, packages)))
    try:
        for part in _describe(values):
            digest.update(len(part).to_bytes(8) + part)
    except _Uncacheable:
        return None
    return digest.hexdigest()


class _Uncacheable(Exception):
    """A value has no key."""


@cache
def _package_source(name: str) -> bytes:
    folder = Path(str(sys.modules[f"emergence.{name}"].__file__)).parent
    return hashlib.sha256(b"".join(map(Path.read_bytes, sorted(folder.rglob("*.py"))))).digest()


def _describe(value: object) -> Iterator[bytes]:
    """Yield bytes that differ whenever the value does."""
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        yield f"{value.dtype}{value.shape}".encode()
        yield value.tobytes()
    elif value is None or isinstance(value, str | int | float | np.generic | Path):
        yield repr(value).encode()
    elif isinstance(value, Mapping):
        yield from _describe(list(value.items()))
    elif isinstance(value, list | tuple):
        yield f"[{len(value)}".encode()
        for item in value:
            yield from _describe(item)
    elif is_dataclass(value):
        for kind in type(value).__mro__[:-1]:
            source = getattr(sys.modules.get(kind.__module__), "__file__", None)
            if source is None or not Path(source).is_file():
                raise _Uncacheable
            yield kind.__qualname__.encode() + Path(source).read_bytes()
        yield from _describe({item.name: getattr(value, item.name) for item in fields(value)})
        yield from _describe(getattr(value, "tables", None))  # what a language has built or read
    else:
        raise _Uncacheable
