"""Begin a run from another one, with which it agrees up to a step."""

import hashlib
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from emergence.core.atomic import replacing
from emergence.core.changes import read_changes
from emergence.errors import require
from emergence.run import measurements
from emergence.run.checkpoints import Checkpoint
from emergence.run.definition import Definition
from emergence.run.folder import RunFolder
from emergence.run.identity import LENGTHS, Identity, summarise
from emergence.run.table import RESERVED_NAMES


def _until(identity: Identity, step: int) -> Identity:
    """The identity of a run's first steps, without what only its later steps or metrics decide."""
    config = {name: group for name, group in identity.config.items() if name != "metrics"}
    changes = read_changes(config.get("changes")).items()
    config["changes"] = {at: settings for at, settings in changes if at < step}
    config["interventions"] = {}
    for name, each in (identity.config.get("interventions") or {}).items():
        start, end = (each["init_args"][key] for key in ("start", "end"))
        end = step if end is None else min(end, step)
        if start < end:
            config["interventions"][name] = each | {"init_args": each["init_args"] | {"end": end}}
    contents = {name: v for name, v in identity.contents.items() if not name.startswith("metrics.")}
    return replace(identity, config=config, contents=contents, samples={})


def check_same_beginning(parent: Identity, fork: Identity, step: int, parent_name: str) -> None:
    """Refuse a fork that would not be the same run as its parent up to the step."""
    require(
        step <= fork.config["trainer"]["max_steps"],
        f"trainer.max_steps must be at least {step:,}, the step of the fork",
    )
    ignored = LENGTHS if parent.extensible and fork.extensible else ()
    differences = _until(parent, step).differences(_until(fork, step), ignored)
    require(
        not differences,
        f"the fork would differ from {parent_name} before step {step:,} "
        f"({summarise(differences)}); a fork can change the language's settings, the control and "
        "the learning rate, and start interventions, from that step on",
    )


@dataclass(frozen=True)
class Origin:
    """Where a run was forked from, as its `run.json` holds it under `parent`.

    Attributes:
        path: The parent's folder.
        step: The step up to which the two runs are the same.
        snapshots: The digests of the parent's snapshots up to there, which a replay must match.
    """

    path: str
    step: int
    snapshots: dict[str, str]

    @classmethod
    def of(cls, folder: RunFolder) -> Self | None:
        """Read it from a run's folder. The result is None unless the run is a fork."""
        kept = folder.record().get("parent") if folder.exists() else None
        return cls(**kept) if kept else None

    @classmethod
    def at(cls, parent: RunFolder, step: int, identity: Identity) -> Self:
        """Check that a run of this identity is the same as the parent up to the step."""
        check_can_fork(parent, step)
        check_same_beginning(parent.identity(), identity, step, str(parent.path))
        # An intervention that starts at step 0 is part of that step's snapshot.
        steps = [at for at in parent.snapshot_steps() if 0 < at <= step]
        digests = {str(at): _weights_digest(parent.snapshot(at)) for at in steps}
        return cls(str(parent.path.resolve()), step, digests)

    @property
    def parent(self) -> RunFolder:
        """The parent's folder."""
        return RunFolder(self.path)

    def checkpoint(self, identity: Identity, zero_stage: int, ranks: int) -> Checkpoint | None:
        """The parent's nearest checkpoint that the fork can start from, if it has any."""
        # The parent may have been deleted since, and then the fork replays it from the start.
        if not self.parent.exists() or self.parent.record()["format"] == 1:
            return None
        check_same_beginning(self.parent.identity(), identity, self.step, self.path)
        latest = max(self.snapshots, key=int, default=None)
        require(
            latest is None or not self.mismatch(self.parent, int(latest)),
            f"{self.path} has been trained again since this fork began; choose another --run_dir",
        )
        usable = (each for each in self.parent.checkpoints.intact() if each.step <= self.step)
        return next((each for each in usable if each.fits(zero_stage, ranks)), None)

    def mismatch(self, fork: RunFolder, step: int) -> str | None:
        """Say why the fork is refused, if its snapshot of this step is not the parent's."""
        expected = self.snapshots.get(str(step))
        path = fork.snapshot(step)
        # Either run may have thinned its snapshots.
        if expected is None or not path.exists() or expected == _weights_digest(path):
            return None
        return (
            f"the replay of {self.path} has other weights at step {step:,} than that run had, as "
            "happens on a GPU, after a stack, or with other ranks, threads or library versions; "
            f"fork with the parent's own, or train the parent again with "
            f"--checkpoint.at '[{self.step}]', so that nothing is replayed"
        )


def check_can_fork(parent: RunFolder, step: int) -> None:
    """Refuse a folder that `emergence fit` did not train up to the step."""
    record = parent.record()
    require(
        not {"published", "source"} & record.keys() and "checkpoint" in parent.config(),
        f"{parent.path} was not trained by emergence fit, so it cannot be forked",
    )
    reached = max([record["step"], *parent.snapshot_steps()])
    require(0 <= step <= reached, f"{parent.path} has steps 0 to {reached:,}, and no step {step:,}")


def _weights_digest(snapshot: Path) -> str:
    """A digest of a snapshot's tensors, without its header, which also holds settings."""
    with snapshot.open("rb") as file:
        file.seek(8 + int.from_bytes(file.read(8), "little"))
        return hashlib.file_digest(file, "sha256").hexdigest()


def copy_history(
    parent: RunFolder, fork: RunFolder, step: int, metrics: Mapping[str, Definition]
) -> None:
    """Copy the snapshots and logs up to the step, with the values of the metrics that both have."""
    kept = parent.definitions()
    shared = {
        name: each
        for name, each in metrics.items()
        if name in kept and not kept[name].identity.differences(each.identity)
    }
    done = {
        name: {at for at in steps if at <= step}
        for name, steps in measurements.done_steps(parent, shared).items()
    }
    pairs = [
        (parent.snapshot(at), fork.snapshot(at)) for at in parent.snapshot_steps() if at <= step
    ]
    pairs += [(parent.arrays(n, at), fork.arrays(n, at)) for n, own in done.items() for at in own]
    for source, target in pairs:
        with replacing(target) as temporary:
            shutil.copyfile(source, temporary)
    fork.table.replace(
        row
        for row in parent.table.rows()
        if row.step in done.get(row.metric, ())
        or (row.metric in RESERVED_NAMES and row.step <= step)
    )
