"""`fit`, for the command line and for Python."""

import os
import signal
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

from emergence.callbacks.measuring.recording import Recording
from emergence.config.arguments import as_arguments
from emergence.core import signals
from emergence.core.disk import explaining_full_disk
from emergence.errors import DamagedError, UserError
from emergence.run.folder import RunFolder
from emergence.run.onset_table import onset_table
from emergence.run.outcome import Outcome
from emergence.training.experiment import Experiment
from emergence.training.process import is_first_process, keep_freed_memory, quiet_lightning
from emergence.training.run import PreparedRun, prepare_run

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
    first = is_first_process()
    with quiet_lightning():
        experiment = Experiment(arguments, on_top_of=on_top_of)
        folder = RunFolder(experiment.run_dir or _default_folder(experiment.name, first))
        os.environ[CHOSEN_FOLDER] = str(folder.path)
        remedy = f"make room, and run the command again with --run_dir {folder.path} to resume"
        with explaining_full_disk(folder.path, remedy), Recording(folder) as recording:
            if first and folder.exists():
                recording.lock()
            if folder.exists():
                experiment = experiment.continuing(folder.identity())
            run = prepare_run(experiment, folder)
            if run is None:
                if first:
                    print(f"{folder.path} is already finished.", onset_table(folder), sep="\n")
                return folder.path
            if first:
                run.claim(recording)
                _print_start(run)
            keep_freed_memory()
            with signals.catching():
                outcome = run.train()
            if first:
                _report_outcome(run, outcome)
    return folder.path


def _default_folder(config: str, first: bool) -> Path:
    if not first and CHOSEN_FOLDER in os.environ:
        return Path(os.environ[CHOSEN_FOLDER])
    if job := os.environ.get("SLURM_JOB_ID"):
        return Path("runs", f"{config}-{job}")
    name = f"{config}-{time.strftime('%Y%m%d-%H%M%S')}"
    paths = (Path("runs", f"{name}-{n}" if n > 1 else name) for n in count(1))
    return next(path for path in paths if not path.exists())


def _print_start(run: PreparedRun) -> None:
    if any(step > run.step for step in run.folder.checkpoints.steps()):
        print(f"The newest checkpoint is damaged, so the one at step {run.step:,} is used.")
    if run.origin and run.step < run.origin.step:
        print(
            f"Steps {run.step:,} to {run.origin.step:,} replay {run.origin.path}, and are checked."
        )
    print(
        f"{'Resuming' if run.step else 'Starting'} {run.folder.path} at step {run.step:,}: "
        f"{run.weights:,} weights, {run.allocation.ranks} rank(s) on {run.allocation.accelerator}",
        flush=True,
    )


def _report_outcome(run: PreparedRun, outcome: Outcome) -> None:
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
