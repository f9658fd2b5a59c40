"""Costly arrays, computed once for all the ranks and jobs that ask for them."""

import hashlib
import os
from collections.abc import Callable
from pathlib import Path

import numpy as np
from filelock import FileLock

from emergence.core.arrays import load_arrays, save_arrays


def cache_folder(kind: str) -> Path:
    """Where results of this kind are kept: under `$EMERGENCE_CACHE`, or the user's cache."""
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = Path(os.environ.get("EMERGENCE_CACHE") or home / "emergence") / kind
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def cached(
    kind: str, identity: str, compute: Callable[[], dict[str, np.ndarray]]
) -> dict[str, np.ndarray]:
    """Load the arrays, or compute and store them while other processes wait.

    Args:
        kind: A name for the folder.
        identity: All that the result depends on, the version of the method included.
        compute: Makes the arrays.
    """
    path = cache_folder(kind) / f"{hashlib.sha256(identity.encode()).hexdigest()[:32]}.npz"
    with FileLock(path.with_suffix(".lock")):
        if not path.exists():
            save_arrays(path, compute())
    return load_arrays(path)
