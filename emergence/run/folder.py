"""A run's folder: what is where, and who may write to it."""

import errno
import fcntl
import json
import os
import socket
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from emergence.core.arrays import load_arrays, save_arrays
from emergence.core.atomic import PARTIAL, write_text
from emergence.core.yaml_files import read_config
from emergence.errors import UserError, require
from emergence.onsets import Mechanism, Stages
from emergence.run.checkpoints import Checkpoints
from emergence.run.provenance import provenance
from emergence.run.table import Table

FORMAT = 1
LOCK_WAIT_SECONDS = 3.0
"""Long enough for a killed predecessor to be gone."""


class RunFolder:
    """The files of one run. Reading needs no lock; every writer holds `locked`."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self.table = Table(self.path / "metrics.csv")
        self.checkpoints = Checkpoints(self.path / "checkpoints")
        self.tensorboard = self.path / "tensorboard"

    def exists(self) -> bool:
        """Whether a run has been started here."""
        return (self.path / "run.json").exists()

    def record(self) -> dict[str, Any]:
        """`run.json`."""
        require(self.exists(), f"{self.path} is not a run folder: it has no run.json")
        try:
            record = json.loads((self.path / "run.json").read_bytes())
        except ValueError as error:
            raise UserError(f"{self.path / 'run.json'} is damaged: {error}") from None
        require(
            isinstance(record, dict) and record.get("format") == FORMAT,
            f"{self.path} is not in run format {FORMAT}; upgrade emergence-suite to open it",
        )
        return record

    def update(self, **fields: Any) -> None:
        """Change fields of `run.json`."""
        record = self.record() if self.exists() else {"format": FORMAT, **provenance()}
        write_text(self.path / "run.json", json.dumps(record | fields, indent=2) + "\n")

    def config(self) -> dict[str, Any]:
        """`config.yaml`."""
        return read_config(self.path / "config.yaml")

    def write_config(self, config: dict[str, Any]) -> None:
        """Replace `config.yaml`."""
        write_text(self.path / "config.yaml", yaml.safe_dump(config, sort_keys=False))

    def language(self) -> dict[str, np.ndarray]:
        """The grammar, for `Language.restore`."""
        return load_arrays(self.path / "language.npz")

    def create(self, config: dict[str, Any], language: Mapping[str, np.ndarray]) -> None:
        """Begin a run. `run.json` comes last, so a run that exists is complete."""
        save_arrays(self.path / "language.npz", language)
        self.write_config(config)
        self.update(status="running", step=0)

    def check_free(self) -> None:
        """Refuse a folder in which a new run would overwrite somebody's files."""
        require(not self.path.is_file(), f"{self.path} is a file; choose another --run_dir")
        ours = ("config.yaml", "language.npz")
        results = ("metrics.csv", "metrics", "checkpoints", "snapshots", "tensorboard")
        begun = (self.path / ".lock").exists()
        for name in results if begun else ours + results:
            require(
                not (self.path / name).exists(),
                f"{self.path} holds {name} but no run.json; choose another --run_dir",
            )

    def onset_rules(self) -> list[Mechanism | Stages]:
        """The onsets that the run's metrics asked for."""
        return [
            Mechanism(**rule) if "score" in rule else Stages(rule["distance"], tuple(rule["names"]))
            for rule in self.record().get("onsets", [])
        ]

    def add_onset_rules(self, rules: list[Mechanism | Stages]) -> None:
        """Keep the rules, so that onsets can be found from this folder alone."""
        self.update(onsets=[asdict(rule) for rule in dict.fromkeys(self.onset_rules() + rules)])

    def snapshot(self, step: int) -> Path:
        """Where the weights of this step are."""
        return self.path / "snapshots" / f"step-{step:08d}.safetensors"

    def snapshot_steps(self) -> list[int]:
        """The steps that have a snapshot, in order."""
        return sorted(int(path.stem[5:]) for path in self.path.glob("snapshots/step-*.safetensors"))

    def arrays(self, metric: str, step: int) -> Path:
        """Where a metric's arrays are. It is written last, so it marks a measurement as done."""
        return self.path / "metrics" / metric / f"step-{step:08d}.npz"

    def rewind(self, step: int, metrics: list[str]) -> None:
        """Forget all that came after the checkpoint at `step`, which training will make again.

        A checkpoint precedes its step's analysis, so these metrics lose that step too.
        """
        self.checkpoints.discard_after(step)
        again = {*metrics, "language"}
        self.table.keep(
            lambda row: (
                row.step < step or (row.step == step and row.name.split("/")[0] not in again)
            )
        )
        for path in [*self.path.glob("snapshots/step-*"), *self.path.glob("metrics/*/step-*")]:
            saved = int(path.stem[5:])
            if saved > step or (saved == step and path.parent.name in metrics):
                path.unlink()
        for pattern in ("", "snapshots/", "metrics/*/"):
            for path in self.path.glob(f"{pattern}.*{PARTIAL}"):
                path.unlink()

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Be the folder's only writer.

        The system drops a POSIX lock when its holder dies, honours it over NFS, and does not hand
        it to forked loader workers.
        """
        self.path.mkdir(parents=True, exist_ok=True)
        with (self.path / ".lock").open("a+", encoding="utf-8") as file:
            deadline = time.monotonic() + LOCK_WAIT_SECONDS
            while not self._try_lock(file.fileno()):
                file.seek(0)
                require(
                    time.monotonic() < deadline,
                    f"{self.path} is being written by {file.read() or 'another process'}; "
                    "stop it, or choose another --run_dir",
                )
                time.sleep(0.1)
            job = os.environ.get("SLURM_JOB_ID")
            file.truncate(0)
            file.write(f"process {os.getpid()} on {socket.gethostname()}")
            file.write(f" (job {job})" if job else "")
            file.flush()
            yield

    def _try_lock(self, descriptor: int) -> bool:
        try:
            fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            require(
                error.errno in (errno.EACCES, errno.EAGAIN),
                f"{self.path} cannot be locked ({error.strerror}); "
                "put --run_dir on a file system that has locks",
            )
            return False
        return True
