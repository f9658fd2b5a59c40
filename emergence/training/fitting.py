"""`fit`, for the command line and for Python."""

import os
import signal
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psutil

from emergence.callbacks.measuring.recording import Recording
from emergence.config.arguments import as_arguments
from emergence.core import signals
from emergence.core.disk import explaining_full_disk, show_bytes
from emergence.errors import DamagedError, UserError
from emergence.run.folder import RunFolder
from emergence.run.naming import default_folder, slurm_restarts
from emergence.run.onset_table import onset_table
from emergence.run.outcome import Outcome
from emergence.run.resuming import MAX_IDLE_STARTS
from emergence.training.experiment import Experiment
from emergence.training.process import is_first_process, keep_freed_memory, quiet_lightning
from emergence.training.rehearsal import rehearse
from emergence.training.run import PreparedRun, prepare_run

DRY_RUN = "--dry_run"

CHOSEN_FOLDER = "EMERGENCE_RANK_RUN_DIR"
"""Tells the ranks that Lightning starts on this machine which default folder was chosen."""

REQUEUE_MARKER = "EMERGENCE_REQUEUE_MARKER"
"""The variable in which `train.sh` names a file to create once the run is ready to be requeued."""


def fit(
    config: str | Path | Sequence[str | Path] = "quick",
    overrides: Mapping[str, Any] | None = None,
    run_dir: str | Path | None = None,
) -> Path:
    """Train and measure as `emergence fit` does, or resume the run that `run_dir` holds.

    Args:
        config: A config file, the name of a shipped config, or several to stack.
        overrides: Settings by their dotted names, such as `{"trainer.max_steps": 500}`.
        run_dir: Where the run is kept; by default, `runs/CONFIG-TIME`.

    Returns:
        The run's folder.
    """
    configs = [config] if isinstance(config, str | Path) else config
    arguments = [*(f"--config={each}" for each in configs), *as_arguments(overrides or {})]
    if run_dir is not None:
        arguments.append(f"--run_dir={run_dir}")
    with interrupting_the_caller():
        return fit_arguments(arguments)


@contextmanager
def interrupting_the_caller() -> Iterator[None]:
    """Turn the exit that follows Ctrl-C back into a `KeyboardInterrupt`."""
    try:
        yield
    except SystemExit as stop:
        if stop.code == 128 + signal.SIGINT:  # The run is saved, and a notebook must not exit.
            raise KeyboardInterrupt from None
        raise


def fit_arguments(arguments: list[str], on_top_of: dict[str, Any] | None = None) -> Path:
    """Run a command line of `emergence fit`. Nothing is written until all has been checked."""
    first, dry_run = is_first_process(), DRY_RUN in arguments
    with quiet_lightning(), _stopping_unsaved():
        with signals.raising():
            experiment = Experiment(
                [each for each in arguments if each != DRY_RUN], on_top_of=on_top_of
            )
        folder = RunFolder(experiment.run_dir or _default_folder(experiment, first))
        os.environ[CHOSEN_FOLDER] = str(folder.path)
        remedy = f"make room, and run the command again with --run_dir {folder.path} to resume"
        with explaining_full_disk(folder.path, remedy), Recording(folder) as recording:
            if first and folder.exists() and not dry_run:
                recording.lock()
            with signals.raising():
                if folder.exists():
                    experiment = experiment.continuing(folder.identity())
                run = prepare_run(experiment, folder)
            if run is None:
                if first:
                    print(f"{folder.path} is already finished.", onset_table(folder), sep="\n")
                return folder.path
            keep_freed_memory()
            if dry_run:
                cost = rehearse(run, first, psutil.Process().create_time())
                if first:
                    print(f"Every check has passed. {folder.path} would need:", cost, sep="\n")
                return folder.path
            if first:
                run.claim(recording)
                print_start(run)
            with signals.catching():
                outcome = run.train()
            if first:
                report_outcome(run, outcome)
    return folder.path


@contextmanager
def _stopping_unsaved() -> Iterator[None]:
    """Exit at a signal that comes before training, and have the job requeued if time ran out."""
    try:
        yield
    except signals.Stopped:
        received = signals.received() or signal.SIGTERM
        signals.forget()
        print("Stopped before training began.", flush=True)
        if (
            received == signal.SIGUSR1
            and REQUEUE_MARKER in os.environ
            and slurm_restarts() < MAX_IDLE_STARTS
        ):
            Path(os.environ[REQUEUE_MARKER]).touch()
        sys.exit(128 + received)


def _default_folder(experiment: Experiment, first: bool) -> Path:
    if not first and CHOSEN_FOLDER in os.environ:
        return Path(os.environ[CHOSEN_FOLDER])
    launched_together = experiment.allocation.environment.creates_processes_externally
    return default_folder(experiment.name, experiment.identity, launched_together)


def print_start(run: PreparedRun) -> None:
    """Tell the user what is about to train."""
    if any(step > run.step for step in run.folder.checkpoints.steps()):
        print(f"The newest checkpoint is damaged, so the one at step {run.step:,} is used.")
    if run.origin and run.step < run.origin.step:
        print(
            f"Steps {run.step:,} to {run.origin.step:,} replay {run.origin.path}, and are checked."
        )
    parts = run.trainer.accumulate_grad_batches
    accumulated = f"{parts} accumulated batches, " if parts > 1 else ""
    print(
        f"{'Resuming' if run.step else 'Starting'} {run.folder.path} at step {run.step:,}: "
        f"{run.weights:,} weights, {run.allocation.ranks} rank(s) on {run.allocation.accelerator}, "
        f"{accumulated}{show_bytes(run.disk)} of weights to write",
        flush=True,
    )


def report_outcome(run: PreparedRun, outcome: Outcome) -> None:
    """Tell the user how the run ended, and exit if a signal ended it."""
    step = run.saved_step
    if outcome.diverged:
        kept = f"the checkpoint at step {step} is kept" if step else "nothing had been saved yet"
        raise UserError(
            f"the loss or a weight was no longer a number by step {run.trainer.global_step}, "
            f"and {kept}; lower the learning rate, or set trainer.gradient_clip_val"
        )
    if outcome.finished:
        try:
            print(onset_table(run.folder), flush=True)
        except DamagedError as error:  # Training has succeeded all the same.
            print(f"The run is finished, but {error}", flush=True)
        return
    print(f"Saved at step {step:,}. To resume, add: --run_dir {run.folder.path}", flush=True)
    if outcome.signal == signal.SIGUSR1 and REQUEUE_MARKER in os.environ:
        Path(os.environ[REQUEUE_MARKER]).touch()
    elif outcome.signal:
        sys.exit(128 + outcome.signal)
