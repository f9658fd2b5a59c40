"""Named arrays in npz files, which never hold pickles."""

import zipfile
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from emergence.core.atomic import replacing
from emergence.errors import DamagedError


def save_arrays(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    """Replace an npz file."""
    with replacing(path) as temporary, temporary.open("wb") as file:
        np.savez(file, allow_pickle=False, **arrays)


def load_arrays(path: Path, names: Iterable[str] | None = None) -> dict[str, np.ndarray]:
    """Read an npz file and verify its checksums. With `names`, read only those that it has."""
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
            return {name: arrays[name] for name in names or arrays if name in arrays}
    except FileNotFoundError:
        raise DamagedError(f"{path} is missing; restore it from a backup") from None
    except PermissionError:
        raise
    except (zipfile.BadZipFile, ValueError, EOFError, OSError, RuntimeError) as error:
        raise DamagedError(f"{path} is damaged ({error}); restore it from a backup") from None
