"""`checkpoints/` has a folder for each checkpoint, which counts only once it is complete."""

import json
import shutil
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from emergence.core.atomic import PARTIAL, sync, write_text
from emergence.errors import require
from emergence.run.step_files import saved_steps, step_path

STATE = "state.ckpt"
MANIFEST = "manifest.json"
KEPT = "kept"
"""A checkpoint whose folder has a file of this name is never deleted in favour of a newer one."""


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

    def fits(self, zero_stage: int, ranks: int) -> bool:
        """Whether a run with this strategy can read it. ZeRO's shards fit one layout only."""
        return zero_stage == self.zero_stage and (not zero_stage or ranks == self.ranks)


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

    def commit(
        self, step: int, zero_stage: int, ranks: int, keep: int, lasting: bool = False
    ) -> None:
        """Turn the files that the ranks have staged into the newest checkpoint."""
        staged = self.staging(step).parent
        files = [path for path in staged.rglob("*") if path.is_file()]
        for path in files:
            sync(path)
        sizes = {str(path.relative_to(staged)): path.stat().st_size for path in files}
        manifest = {"step": step, "zero_stage": zero_stage, "ranks": ranks, "sizes": sizes}
        write_text(staged / MANIFEST, json.dumps(manifest, indent=2))
        if lasting:
            (staged / KEPT).touch()
        staged.rename(self._folder(step))
        sync(self.path)
        for old in map(self._folder, self.steps()[:-keep]):
            if (old / KEPT).exists():
                continue
            # Renamed first, so that a kill cannot leave what looks like a damaged checkpoint.
            shutil.rmtree(old.rename(old.with_suffix(PARTIAL)))

    def adopt(self, checkpoint: Checkpoint) -> Checkpoint:
        """Copy in another run's checkpoint, and return the copy."""
        staged = self.staging(checkpoint.step).parent
        shutil.rmtree(staged, ignore_errors=True)
        # The parent may be read-only, so its permissions are not copied.
        for source in checkpoint.path.parent.rglob("*"):
            if source.is_file() and source.name not in (MANIFEST, KEPT):
                target = staged / source.relative_to(checkpoint.path.parent)
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(source, target)
        self.commit(checkpoint.step, checkpoint.zero_stage, checkpoint.ranks, keep=1)
        return replace(checkpoint, path=self._folder(checkpoint.step) / STATE)

    def intact(self) -> Iterator[Checkpoint]:
        """Yield the undamaged checkpoints, from the newest back."""
        return filter(None, map(self._verified, reversed(self.steps())))

    def latest(self) -> Checkpoint | None:
        """The newest undamaged checkpoint, or None if none was ever committed."""
        steps, checkpoint = self.steps(), next(self.intact(), None)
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
