"""`checkpoints/` has a folder for each checkpoint, which counts only once it is complete."""

import json
import shutil
import zipfile
from dataclasses import dataclass
from pathlib import Path

from emergence.core.atomic import PARTIAL, sync, write_text
from emergence.errors import require
from emergence.run.step_files import saved_steps, step_path

STATE = "state.ckpt"
MANIFEST = "manifest.json"


@dataclass(frozen=True)
class Checkpoint:
    """A complete checkpoint.

    Attributes:
        path: The path that Lightning resumes from.
        step: The number of optimiser steps taken.
        zero_stage: The ZeRO stage that sharded it, or 0 for a plain file.
        ranks: How many processes wrote it.
    """

    path: Path
    step: int
    zero_stage: int
    ranks: int


class Checkpoints:
    """A run's checkpoints.

    A new one is written to `staging`. `commit` renames it, and only then deletes older ones.
    """

    def __init__(self, path: Path) -> None:
        self.path = path

    def _folder(self, step: int) -> Path:
        return step_path(self.path, step)

    def steps(self) -> list[int]:
        """The steps of the committed checkpoints, in order, including any damaged ones."""
        return saved_steps(self.path)

    def staging(self, step: int) -> Path:
        """Where the state of this step is to be written."""
        return self._folder(step).with_suffix(PARTIAL) / STATE

    def commit(self, step: int, zero_stage: int, ranks: int, keep: int) -> None:
        """Turn the files that the ranks have staged into the newest checkpoint."""
        staged = self.staging(step).parent
        files = [path for path in staged.rglob("*") if path.is_file()]
        for path in files:
            sync(path)
        sizes = {str(path.relative_to(staged)): path.stat().st_size for path in files}
        manifest = {"step": step, "zero_stage": zero_stage, "ranks": ranks, "sizes": sizes}
        write_text(staged / MANIFEST, json.dumps(manifest, indent=2))
        staged.rename(self._folder(step))
        sync(self.path)
        for old in map(self._folder, self.steps()[:-keep]):
            # Renamed first, so that a kill cannot leave what looks like a damaged checkpoint.
            shutil.rmtree(old.rename(old.with_suffix(PARTIAL)))

    def latest(self) -> Checkpoint | None:
        """The newest undamaged checkpoint, or None if none was ever committed."""
        steps = self.steps()
        checkpoint = next(filter(None, map(self._verified, reversed(steps))), None)
        require(
            checkpoint or not steps,
            f"every checkpoint in {self.path} is damaged; restore one from a backup, "
            "or choose another --run_dir",
        )
        return checkpoint

    def _verified(self, step: int) -> Checkpoint | None:
        """The checkpoint of a step, or None if a file has the wrong size or checksum."""
        folder = self._folder(step)
        try:
            manifest = json.loads((folder / MANIFEST).read_bytes())
            for name, size in manifest.pop("sizes").items():
                if (folder / name).stat().st_size != size:
                    return None
                # torch.save writes zip files, and torch.load does not test their checksums.
                if name.endswith((".ckpt", ".pt")):
                    with zipfile.ZipFile(folder / name) as archive:
                        if archive.testzip():
                            return None
            checkpoint = Checkpoint(folder / STATE, **manifest)
        except PermissionError:
            raise
        except Exception:  # Damage to a manifest or a zip header can raise almost anything.
            return None
        return checkpoint if checkpoint.step == step else None

    def discard_after(self, step: int) -> None:
        """Remove unfinished saves, and damaged ones that are newer than the step resumed from."""
        newer = [self._folder(saved) for saved in self.steps() if saved > step]
        for folder in [*self.path.glob(f"step-*{PARTIAL}/"), *newer]:
            shutil.rmtree(folder)
