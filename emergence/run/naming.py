"""Choose the folder of a run that was given none."""

import os
import time
from contextlib import suppress
from glob import escape
from itertools import chain, count
from pathlib import Path

from emergence.errors import UserError
from emergence.run.folder import RunFolder
from emergence.run.identity import Identity

HOME = Path("runs")


def slurm_restarts() -> int:
    """How often this SLURM job has been requeued."""
    return int(os.environ.get("SLURM_RESTART_COUNT", 0))


def slurm_launch() -> dict[str, str | int] | None:
    """What tells this start from the others of its SLURM job. All its ranks have the same."""
    if "SLURM_JOB_ID" not in os.environ:
        return None
    return {"restarts": slurm_restarts(), "step": os.environ.get("SLURM_STEP_ID", "")}


def default_folder(config: str, identity: Identity, several_tasks: bool) -> Path:
    """A new folder in `runs/`, or the one that this run had before its job was requeued.

    Args:
        config: The name of the run's config.
        identity: The run's identity.
        several_tasks: Whether `srun` started several ranks, each of which must find the same one.
    """
    launch = slurm_launch()
    if launch is None:
        name = f"{config}-{time.strftime('%Y%m%d-%H%M%S')}"
        return next(path for path in _numbered(name) if not path.exists())
    name = f"{config}-{os.environ['SLURM_JOB_ID']}"
    for folder in map(RunFolder, sorted([HOME / name, *HOME.glob(f"{escape(name)}[-.]*")])):
        with suppress(UserError):  # A folder that holds no readable run is not this run's.
            earlier = folder.record().get("launch") or {"restarts": -1}
            requeued = earlier["restarts"] < launch["restarts"]
            if (several_tasks and earlier == launch) or (
                requeued and "parent" not in folder.record() and folder.identity().same_as(identity)
            ):
                return folder.path
    # Steps of one job may start at the same moment, so they must not try the same names.
    if launch["step"] not in ("", "0"):
        name += f".{launch['step']}"
    return next(path for path in _numbered(name) if not RunFolder(path).exists())


def _numbered(name: str) -> chain[Path]:
    return chain([HOME / name], (HOME / f"{name}-{number}" for number in count(2)))
