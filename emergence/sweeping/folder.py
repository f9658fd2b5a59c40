"""A sweep's folder: a run folder for each cell, their logs, and what state each is in."""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

from emergence.core.atomic import write_text
from emergence.core.digests import stamp
from emergence.core.locks import is_locked, locked
from emergence.errors import DamagedError, UserError, require
from emergence.run.folder import RunFolder
from emergence.run.reading import read_run
from emergence.run.resuming import is_finished
from emergence.run.study import Study
from emergence.sweeping.cells import Cell

State = Literal["done", "running", "queued", "stopped", "failed", "damaged", "changed", "missing"]


@dataclass
class Entry:
    """A cell that has passed its checks.

    Attributes:
        folder: The name of its run folder. This is the cell's name, unless the cell was first run
            under another name.
        fingerprint: The cell's fingerprint when it was checked.
        end: The settings that say where its run ends.
        task: The array task that it was last given to.
        inputs: The files that it reads, including its plug-ins' source files; None in format 1.
        stamp: The `stamp` of those files when the cell was checked.
    """

    folder: str
    fingerprint: str
    end: dict[str, Any]
    task: str | None = None
    inputs: list[str] | None = None
    stamp: str | None = None

    def is_current(self, cell: Cell) -> bool:
        """Whether no setting or file of the cell has been edited since it was checked."""
        unedited = self.inputs is None or stamp(self.inputs) == self.stamp
        return unedited and self.fingerprint == cell.fingerprint


@dataclass
class Manifest:
    """`sweep.json`: the cells by name, and what the report is to draw and decide."""

    cells: dict[str, Entry] = field(default_factory=dict)
    scores: list[str] = field(default_factory=list)
    study: Study = field(default_factory=Study)

    def folders(self) -> dict[str, str]:
        """The name of each cell's run folder."""
        return {name: entry.folder for name, entry in self.cells.items()}


class SweepFolder:
    """The files of one sweep."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self.logs, self.work = self.path / "logs", self.path / ".sweep"

    def check(self) -> None:
        """Refuse a place that cannot hold a sweep."""
        require(not self.path.is_file(), f"{self.path} is a file; choose another --run_dir")
        require(
            not RunFolder(self.path).exists(),
            f"{self.path} holds a single run; choose another --run_dir",
        )

    def manifest(self) -> Manifest:
        """Read the manifest, as the last command that started or submitted runs here left it."""
        path = self.path / "sweep.json"
        if not path.exists():
            return Manifest()
        try:
            content = json.loads(path.read_bytes())
            cells = {name: Entry(**entry) for name, entry in content["cells"].items()}
            return Manifest(cells, content["scores"], Study.from_dict(content.get("study", {})))
        except (ValueError, TypeError, KeyError, AttributeError):
            raise UserError(f"{path} is damaged; delete it, and no result is lost") from None

    @contextmanager
    def editing(self) -> Iterator[Manifest]:
        """Change the manifest while other commands wait."""
        self.logs.mkdir(parents=True, exist_ok=True)
        self.work.mkdir(exist_ok=True)
        with locked(self.work / "manifest.lock"):
            manifest = self.manifest()
            yield manifest
            write_text(self.path / "sweep.json", json.dumps(asdict(manifest), indent=2) + "\n")

    def run(self, name: str) -> RunFolder:
        """The run folder of this name."""
        return RunFolder(self.path / name)

    def log(self, name: str) -> Path:
        """The path of the log that holds this run's output, over all its starts."""
        return self.logs / f"{name}.log"

    def write_output_to_log(self, name: str) -> None:
        """Send all that this process prints from now on to a run's log."""
        for stream in (sys.stdout, sys.stderr):
            stream.flush()
        with self.log(name).open("ab") as log:
            for descriptor in (1, 2):
                os.dup2(log.fileno(), descriptor)

    def claim(self, name: str) -> AbstractContextManager[int]:
        """Lock this run against other sweeps. It raises `LockedError` if one holds the lock."""
        return locked(self.work / f"{name}.lock", patience=0)

    def damage(self, name: str) -> str | None:
        """What is wrong with a finished or unreadable run, if anything is."""
        run = self.run(name)
        try:
            if run.exists() and run.record()["status"] == "finished":
                read_run(run, name, ())
        except DamagedError as error:
            return str(error)
        return None

    def state(self, cell: Cell, entry: Entry | None, queue: set[str]) -> State:
        """Find a cell's state. A run that is marked as running but holds no lock was killed.

        Args:
            cell: The cell, as the sweep file now gives it.
            entry: Its entry from when it was last checked, if any.
            queue: The array tasks that are still queued or running.
        """
        name = entry.folder if entry else cell.name
        run = self.run(name)
        if is_locked(self.work / f"{name}.lock") or is_locked(run.path / ".lock"):
            return "running"
        if self.damage(name):
            return "damaged"
        record = run.record() if run.exists() else {}
        if record.get("status") == "finished":
            if not entry or not entry.is_current(cell):
                return "changed"
            if is_finished(run, entry.end):
                return "done"
        if entry and entry.task in queue:
            return "queued"
        if record.get("status") in ("finished", "stopped"):
            return "stopped"
        return "failed" if record or self.log(name).exists() else "missing"
