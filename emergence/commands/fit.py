"""Train a model and measure it as it learns, or resume a run."""

import os
import signal
import sys
import time
from contextlib import ExitStack, suppress
from itertools import count
from pathlib import Path

from emergence.config.cli import FitCLI
from emergence.core import signals
from emergence.errors import UserError, require
from emergence.run.folder import RunFolder
from emergence.run.onset_table import onset_table
from emergence.run.resuming import check_can_load, check_same_config, count_start, is_finished
from emergence.training.allocation import Allocation, allocate, first_process
from emergence.training.training import Training

HANDED_DOWN = "EMERGENCE_RANK_RUN_DIR"
"""Tells the ranks that Lightning starts on this machine which default folder was chosen."""

REQUEUE_MARKER = "EMERGENCE_REQUEUE_MARKER"
"""A file to create when the run has saved and wants requeueing; `train.sh` names it."""


def main(arguments: list[str]) -> None:
    """Nothing is written until every setting has been checked."""
    cli, first = FitCLI(arguments), first_process()
    allocation = allocate(cli.settings["trainer"])
    folder = RunFolder(cli.config.run_dir or _default_folder(cli.name, first))
    os.environ[HANDED_DOWN] = str(folder.path)
    with ExitStack() as held:
        existed = folder.exists()
        if existed:
            if first:
                held.enter_context(folder.locked())
            check_same_config(folder, cli.settings)
        elif first:
            folder.check_free()
        record = folder.record() if existed else {"status": None, "step": 0}
        if is_finished(folder, cli.settings):
            if first:
                print(f"{folder.path} is already finished.", onset_table(folder), sep="\n")
            return
        training = _prepare(cli, allocation, folder, record)
        if not first:
            return training.run(cli.settings, first)
        if not existed:
            tables = training.data.language.tables
            held.enter_context(folder.locked())
            require(not folder.exists(), f"another job has just begun a run in {folder.path}")
            folder.create(cli.settings, tables)
        _lead(cli, allocation, training)


def _default_folder(config: str, first: bool) -> Path:
    if not first and HANDED_DOWN in os.environ:
        return Path(os.environ[HANDED_DOWN])
    if job := os.environ.get("SLURM_JOB_ID"):
        return Path("runs", f"{config}-{job}")
    name = f"{config}-{time.strftime('%Y%m%d-%H%M%S')}"
    paths = (Path("runs", f"{name}-{n}" if n > 1 else name) for n in count(1))
    return next(path for path in paths if not path.exists())


def _prepare(cli: FitCLI, allocation: Allocation, folder: RunFolder, record: dict) -> Training:
    checkpoint = folder.checkpoints.latest()
    if checkpoint:
        check_can_load(folder, checkpoint, allocation.zero_stage, allocation.ranks)
    require(
        checkpoint or not record["step"],
        f"{folder.path} reached step {record['step']}, but its checkpoints are gone, and starting "
        "again would erase its results; choose another --run_dir",
    )
    built = cli.build(folder.language() if record["status"] else None, bool(checkpoint))
    return Training(built, allocation, folder, checkpoint)


def _lead(cli: FitCLI, allocation: Allocation, training: Training) -> None:
    """Rank 0's part: it keeps `run.json` true, and tells the user how the run ended."""
    context, folder = training.context, training.context.folder
    count_start(folder, training.step)
    folder.update(status="running", step=training.step)
    folder.write_config(cli.settings)
    print(
        f"{'Resuming' if training.step else 'Starting'} {folder.path} at step {training.step:,}: "
        f"{training.weights:,} weights, {allocation.ranks} rank(s) on {allocation.accelerator}",
        flush=True,
    )
    status = "failed"
    try:
        training.run(cli.settings, first=True)
        status = "diverged" if context.diverged else "finished" if context.finished else "stopped"
    finally:
        step = saved.step if (saved := folder.checkpoints.latest()) else 0
        # On a full disk this fails too, and must not hide the error that ended the run.
        with suppress(*[OSError] * (status == "failed")):
            folder.update(status=status, step=step)
    if context.diverged:
        kept = f"the checkpoint at step {step} is kept" if step else "nothing had been saved yet"
        raise UserError(
            f"the loss or a weight was no longer a number by step {training.trainer.global_step}, "
            f"and {kept}; lower the learning rate, or set trainer.gradient_clip_val"
        )
    if context.finished:
        print(onset_table(folder), flush=True)
        return
    print(f"Saved at step {step:,}. To resume, add: --run_dir {folder.path}", flush=True)
    if context.stop:
        received = signals.STOPPING[context.stop - 1]
        if received == signal.SIGUSR1 and REQUEUE_MARKER in os.environ:
            Path(os.environ[REQUEUE_MARKER]).touch()
        else:
            sys.exit(128 + received)
