"""Costly results, computed once for all the ranks and jobs that ask for them."""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import numpy as np

from emergence.core.arrays import load_arrays, save_arrays
from emergence.core.locks import locked
from emergence.errors import DamagedError, UserError

Result = TypeVar("Result")


class UnwritableCacheError(UserError):
    """An entry had to be stored, and the cache is read-only or full."""


def cache_folder(kind: str) -> Path:
    """Where results of this kind are kept: under `$EMERGENCE_CACHE`, or the user's cache."""
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("EMERGENCE_CACHE") or home / "emergence") / kind


def entry(
    kind: str, key: bytes, read: Callable[[Path], Result], write: Callable[[Path], None]
) -> Result:
    """Read an entry of the cache. If it is missing or damaged, write it while others wait.

    Args:
        kind: The name of the cache's subfolder.
        key: All that the result depends on, including the version of the method.
        read: Takes the entry's path without a suffix. It raises `DamagedError` if the entry is
            missing or damaged.
        write: Takes the same path, and stores the entry.
    """
    path = cache_folder(kind) / hashlib.sha256(key).hexdigest()[:32]
    # Reading takes no lock, so that a filled cache works read-only.
    with suppress(DamagedError):
        return read(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with locked(path.with_suffix(".lock")):
            with suppress(DamagedError):
                return read(path)
            write(path)
    except OSError as error:
        if error.filename and not Path(error.filename).is_relative_to(path.parent.parent):
            raise
        raise UnwritableCacheError(
            f"the cache in {path.parent.parent} cannot be written ({error.strerror}); "
            "set EMERGENCE_CACHE to another folder"
        ) from None
    return read(path)


def cached(
    kind: str, key: str, compute: Callable[[], dict[str, np.ndarray]]
) -> dict[str, np.ndarray]:
    """Return arrays from the cache, or compute them. See `entry` for `kind` and `key`."""
    try:
        return entry(
            kind,
            key.encode(),
            lambda path: load_arrays(path.with_suffix(".npz")),
            lambda path: save_arrays(path.with_suffix(".npz"), compute()),
        )
    except UnwritableCacheError:
        return compute()
