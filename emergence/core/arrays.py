"""Named arrays in npz files, which never hold pickles."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from emergence.core.atomic import replacing


def save_arrays(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    """Replace an npz file."""
    with replacing(path) as temporary, temporary.open("wb") as file:
        np.savez(file, allow_pickle=False, **arrays)


def load_arrays(path: Path) -> dict[str, np.ndarray]:
    """Read an npz file whole."""
    with np.load(path, allow_pickle=False) as arrays:
        return dict(arrays)
