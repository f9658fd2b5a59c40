"""The layout of a run's folder, and the lock that allows it one writer at a time."""

import errno
import json
import os
import re
import socket
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from emergence.core.arrays import load_arrays, save_arrays
from emergence.core.atomic import write_text
from emergence.core.locks import LockedError, locked
from emergence.core.yaml_files import read_config
from emergence.errors import DamagedError, UserError, require
from emergence.onsets import Mechanism, Stages
from emergence.run import format1
from emergence.run.checkpoints import Checkpoints
from emergence.run.definition import Definition
from emergence.run.identity import Identity
from emergence.run.provenance import provenance
from emergence.run.step_files import saved_steps, step_path
from emergence.run.table import Table

FORMAT = 2
LOCK_WAIT_SECONDS = 3.0
"""How long to wait for the lock. It is enough for a killed holder to exit."""

RESULTS = ("metrics.csv", "metrics", "tensorboard", "earlier_ends")
WEIGHTS = ("checkpoints", "snapshots")

WEIGHT_DIGESTS = "weight_digests"
"""In the record of a published model, the digest of each step's weights."""


class RunFolder:
    """The files of one run. Reading needs no lock; every writer holds `locked`."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self.table = Table(self.path / "metrics.csv")
        self.checkpoints = Checkpoints(self.path / "checkpoints")
        self.tensorboard = self.path / "tensorboard"

    @property
    def earlier_ends(self) -> "RunFolder":
        """The folder for steps that were measured only because the run once ended there."""
        return RunFolder(self.path / "earlier_ends")

    def exists(self) -> bool:
        """Whether a run has been started here."""
        return (self.path / "run.json").exists()

    @contextmanager
    def _reading_record(self) -> Iterator[None]:
        try:
            yield
        except UserError:
            raise
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            path = self.path / "run.json"
            raise DamagedError(f"{path} is damaged ({error!r}); restore it from a backup") from None

    def record(self) -> dict[str, Any]:
        """Read `run.json`, in whichever format it has."""
        require(self.exists(), f"{self.path} is not a run folder: it has no run.json")
        with self._reading_record():
            record = json.loads((self.path / "run.json").read_bytes())
            require(
                record["format"] in (1, FORMAT),
                f"{self.path} is in run format {record['format']}, which is newer than this "
                "version knows; upgrade emergence-suite to open it",
            )
            return record | {"status": str(record["status"]), "step": int(record["step"])}

    def update(self, **fields: Any) -> None:
        """Change fields of `run.json`, and bring it to the current format."""
        record = self.record() if self.exists() else {"format": FORMAT, **provenance()}
        if record["format"] == 1:
            metrics = {name: each.to_record() for name, each in self.definitions().items()}
            record |= {"format": FORMAT, "identity": asdict(self.identity()), "metrics": metrics}
            record["onsets"] = [asdict(rule) for rule in self.onset_rules()]
            record.pop("analyzed", None)
        write_text(self.path / "run.json", json.dumps(record | fields, indent=2) + "\n")

    def identity(self) -> Identity:
        """The identity of the experiment that the folder holds."""
        record = self.record()
        if record["format"] == 1:
            return format1.read_identity(self.path, "published" in record, cache(self.language))
        with self._reading_record():
            identity = Identity(**record["identity"])
            if "data.language" not in identity.settings:
                raise KeyError("data.language")
            return identity

    def config(self) -> dict[str, Any]:
        """The run's resolved config. `config.yaml` is the user's copy, which they may edit."""
        return self.identity().config

    def definitions(self) -> dict[str, Definition]:
        """The definition of each metric, by its name."""
        record = self.record()
        with self._reading_record():
            if record["format"] == 1:
                return format1.read_definitions(self.identity(), record, cache(self.language))
            kept = record.get("metrics", {})
            return {name: Definition.from_record(each) for name, each in kept.items()}

    def repeated_weights(self) -> list[str]:
        """Name each group of a published model's revisions whose weights are identical."""
        record, groups = self.record(), defaultdict(list)
        for step, digest in record.get(WEIGHT_DIGESTS, {}).items():
            groups[digest].append((int(step), record["published"]["revisions"][step]))
        return [
            f"the revisions {' and '.join(name for _, name in sorted(group))} have identical "
            "weights, so they cannot all be from the steps that they name"
            for group in groups.values()
            if len(group) > 1
        ]

    def config_copy_problem(self) -> str | None:
        """Say what is wrong with `config.yaml`, or return None if it holds the run's config."""
        path = self.path / "config.yaml"
        try:
            problem = None if read_config(path) == self.config() else "has been edited"
        except (UserError, OSError):
            problem = "is damaged or missing"
        return problem and f"{path} {problem}; the settings in run.json are used"

    def set_identity(self, identity: Identity, **fields: Any) -> None:
        """Record the experiment of a run that exists, and bring `config.yaml` up to date."""
        self.update(identity=asdict(identity), **fields)
        if self.config_copy_problem():
            self._copy_config(identity)

    def _copy_config(self, identity: Identity) -> None:
        write_text(self.path / "config.yaml", yaml.safe_dump(identity.config, sort_keys=False))

    def language(self) -> dict[str, np.ndarray]:
        """Load the stored grammar, for `Language.restore`."""
        return load_arrays(self.path / "language.npz")

    def create(self, identity: Identity, language: Mapping[str, np.ndarray], **fields: Any) -> None:
        """Begin a run. `run.json` is written last, so if it exists, the other files do too."""
        require(not self.exists(), f"another job has just begun a run in {self.path}")
        save_arrays(self.path / "language.npz", language)
        self._copy_config(identity)
        self.update(identity=asdict(identity), **{"status": "running", "step": 0, **fields})

    def check_free(self) -> None:
        """Refuse a folder in which a new run would overwrite somebody's files."""
        require(not self.path.is_file(), f"{self.path} is a file; choose another --run_dir")
        # A start that was killed before it wrote run.json leaves its lock and these two files.
        first_files = () if (self.path / ".lock").exists() else ("config.yaml", "language.npz")
        for name in (*first_files, *RESULTS, *WEIGHTS):
            require(
                not (self.path / name).exists(),
                f"{self.path} holds {name} but no run.json; choose another --run_dir",
            )

    def onset_rules(self) -> list[Mechanism | Stages]:
        """The onset rules of the run's metrics."""
        record = self.record()
        with self._reading_record():
            rules = record.get("onsets", [])
            if record["format"] == 1:
                rules = format1.read_rules(rules, self.definitions())
            return [
                Mechanism(**rule)
                if "score" in rule
                else Stages(rule["distance"], tuple(rule["names"]))
                for rule in rules
            ]

    def weights_folder(self) -> "RunFolder":
        """The folder that holds the snapshots: this one, or the run that was analysed into it."""
        source = self.record().get("source")
        if source is None:
            return self
        run = RunFolder(source)
        require(run.exists(), f"{self.path} is an analysis of {source}, which is no longer there")
        return run

    def snapshot(self, step: int) -> Path:
        """The path of this step's snapshot."""
        return step_path(self.path / "snapshots", step, ".safetensors")

    def snapshot_steps(self) -> list[int]:
        """The steps that have a snapshot, in order."""
        return saved_steps(self.path / "snapshots", ".safetensors")

    def snapshots(self) -> dict[int, Path]:
        """Every snapshot by its step, in order, including those at earlier ends."""
        folders = (self.earlier_ends, self)
        found = {step: each.snapshot(step) for each in folders for step in each.snapshot_steps()}
        return dict(sorted(found.items()))

    def arrays(self, metric: str, step: int) -> Path:
        """The path of a metric's arrays. This file is written last, and marks the step as done."""
        return step_path(self.path / "metrics" / metric, step, ".npz")

    def measured_steps(self, metrics: Iterable[str] | None = None) -> dict[str, list[int]]:
        """The steps at which each of the run's metrics is marked as done."""
        # Only names that the run defines count, and none that could lead out of the folder.
        names = self.definitions() if metrics is None else metrics
        safe = (name for name in names if re.fullmatch(r"\w+(@\d+)?", name))
        return {name: saved_steps(self.path / "metrics" / name, ".npz") for name in safe}

    @contextmanager
    def locked(self, training: bool = True) -> Iterator[None]:
        """Hold the lock as the folder's only writer. Only a `training` one may write weights."""
        self._check_no_links((".lock", *RESULTS, *(WEIGHTS if training else ())))
        lock = self.path / ".lock"
        with ExitStack() as held:
            try:
                self.path.mkdir(parents=True, exist_ok=True)
                descriptor = held.enter_context(locked(lock, LOCK_WAIT_SECONDS))
            except LockedError as error:
                holder = "".join(filter(str.isprintable, str(error))) or "another process"
                raise UserError(
                    f"{self.path} is being written by {holder}; wait for it, or choose another "
                    "--run_dir"
                ) from None
            except OSError as error:
                if error.errno not in (errno.EACCES, errno.EPERM, errno.EROFS):
                    raise
                raise UserError(f"{self.path} is read-only; choose another --run_dir") from None
            holder = f"process {os.getpid()} on {socket.gethostname()}"
            if job := os.environ.get("SLURM_JOB_ID"):
                holder += f" (job {job})"
            os.ftruncate(descriptor, 0)
            os.pwrite(descriptor, holder.encode(), 0)
            yield

    def _check_no_links(self, names: tuple[str, ...]) -> None:
        """Refuse a folder from which a write could follow a symbolic link to somewhere else."""
        for top in (self.path / name for name in names):
            for path in chain([top], top.rglob("*")):
                require(
                    not path.is_symlink(),
                    f"{path} is a symbolic link, and nothing is written through one; replace it "
                    "by a copy, or choose another --run_dir",
                )
