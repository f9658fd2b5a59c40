"""`checkpoints/`: a folder for each save, which counts only once it is whole."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path

from emergence.core.atomic import PARTIAL, sync, write_text
from emergence.errors import require

STATE = "state.ckpt"
MANIFEST = "manifest.json"


@dataclass(frozen=True)
class Checkpoint:
    """A whole save.

    Attributes:
        path: What Lightning resumes from.
        step: Optimiser steps taken.
        zero_stage: The ZeRO stage that sharded it, or 0 for a plain file.
        ranks: How many processes wrote it.
    """

    path: Path
    step: int
    zero_stage: int
    ranks: int


class Checkpoints:
    """Writing goes to `staging`; `commit` renames it, and only then drops older saves."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def _folder(self, step: int) -> Path:
        return self.path / f"step-{step:08d}"

    def _folders(self) -> list[Path]:
        return sorted(self.path.glob("step-*[0-9]"), key=lambda folder: int(folder.name[5:]))

    def staging(self, step: int) -> Path:
        """Where the state of this step is to be written."""
        return self._folder(step).with_suffix(PARTIAL) / STATE

    def commit(self, step: int, zero_stage: int, ranks: int, keep: int) -> None:
        """Make what every rank has staged the newest checkpoint."""
        staged = self.staging(step).parent
        files = [path for path in staged.rglob("*") if path.is_file()]
        for path in files:
            sync(path)
        sizes = {str(path.relative_to(staged)): path.stat().st_size for path in files}
        manifest = {"step": step, "zero_stage": zero_stage, "ranks": ranks, "sizes": sizes}
        write_text(staged / MANIFEST, json.dumps(manifest, indent=2))
        staged.rename(self._folder(step))
        sync(self.path)
        for old in self._folders()[:-keep]:
            # Renamed first, so that a kill cannot leave what looks like a damaged checkpoint.
            shutil.rmtree(old.rename(old.with_suffix(PARTIAL)))

    def latest(self) -> Checkpoint | None:
        """The newest whole checkpoint, or None if none was ever committed."""
        folders = self._folders()
        for folder in reversed(folders):
            try:
                manifest = json.loads((folder / MANIFEST).read_bytes())
                sizes = manifest.pop("sizes").items()
                if all((folder / name).stat().st_size == size for name, size in sizes):
                    return Checkpoint(folder / STATE, **manifest)
            except (FileNotFoundError, json.JSONDecodeError):
                continue
        require(
            not folders,
            f"every checkpoint in {self.path} is damaged; restore one from a backup, "
            "or choose another --run_dir",
        )
        return None

    def discard_after(self, step: int) -> None:
        """Remove unfinished saves, and damaged ones that are newer than the step resumed from."""
        newer = [folder for folder in self._folders() if int(folder.name[5:]) > step]
        for folder in [*self.path.glob(f"*{PARTIAL}"), *newer]:
            shutil.rmtree(folder)
