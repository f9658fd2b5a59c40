"""Files and folders that are named after an optimiser step."""

import re
from pathlib import Path


def step_path(folder: Path, step: int, suffix: str = "") -> Path:
    """The path of a step's file."""
    return folder / f"step-{step:08d}{suffix}"


def saved_steps(folder: Path, suffix: str = "") -> list[int]:
    """The steps that have a file, in order. Copies such as `step-00000020 (1)` are ignored."""
    names = (path.name for path in folder.iterdir()) if folder.is_dir() else ()
    pattern = re.compile(r"step-([0-9]{8}|[1-9][0-9]{8,})" + re.escape(suffix))
    return sorted(int(found[1]) for found in map(pattern.fullmatch, names) if found)
