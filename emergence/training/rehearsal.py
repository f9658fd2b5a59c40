"""Find what a run will cost, by taking a few of its steps and measuring the model."""

import math
import resource
import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer

from emergence.callbacks.measuring.recording import Recording
from emergence.core import signals
from emergence.core.digests import digest
from emergence.core.disk import existing_parent, show_bytes
from emergence.core.monitoring import callbacks_of
from emergence.errors import require
from emergence.run.folder import RunFolder
from emergence.training.run import PreparedRun

WARM_STEPS = 3
FEWEST_STEPS, MOST_STEPS = 2, 500
SECONDS = 3.0
"""Steps are timed for this long."""

SAFETY, SPARE_SECONDS = 1.3, 300
"""What to ask SLURM for, on top of the estimate. The spare time covers the warning signal."""

LOG_BYTES = 450
"""What a logged training step adds to `metrics.csv` and TensorBoard."""

_SNAPSHOT, _CHECKPOINT = "a snapshot", "a checkpoint"


@dataclass(frozen=True)
class Cost:
    """What remains of a run.

    Attributes:
        steps: The optimiser steps left.
        evaluations: The evaluations left.
        starting: The seconds before the first step.
        training: The seconds in steps.
        evaluating: The seconds in evaluations, with their snapshots and checkpoints.
        host_memory: Rank 0's peak, in bytes.
        gpu_memory: The peak on rank 0's GPU, or 0.
        disk: The bytes that the run will leave.
        accumulation: The accumulated batches in a step.
    """

    steps: int
    evaluations: int
    starting: float
    training: float
    evaluating: float
    host_memory: int
    gpu_memory: int
    disk: float
    accumulation: int

    @property
    def seconds(self) -> float:
        """The whole time."""
        return self.starting + self.training + self.evaluating

    def __str__(self) -> str:
        gpu = f"{show_bytes(self.gpu_memory)} on each GPU, and " if self.gpu_memory else ""
        return "\n".join(
            [
                f"time    {clock(self.seconds)}: {clock(self.starting)} to start, "
                f"{clock(self.training)} for {self.steps:,} steps, and {clock(self.evaluating)} "
                f"for {self.evaluations:,} evaluations",
                f"memory  {gpu}{show_bytes(self.host_memory)} on the host for each rank, with "
                f"accumulate_grad_batches {self.accumulation}",
                f"disk    {show_bytes(self.disk)}",
                f"ask for sbatch {time_option(self.seconds)}",
            ]
        )


def clock(seconds: float) -> str:
    """Format a time as SLURM does: `[DAYS-]HOURS:MINUTES:SECONDS`."""
    days, rest = divmod(round(seconds), 86_400)
    return f"{f'{days}-' if days else ''}{time.strftime('%H:%M:%S', time.gmtime(rest))}"


def time_option(seconds: float) -> str:
    """The option that asks SLURM for enough time."""
    return f"--time={clock(60 * math.ceil((SAFETY * seconds + SPARE_SECONDS) / 60))}"


def rehearse(run: PreparedRun, first: bool, began: float, from_step: int | None = None) -> Cost:
    """Try a run in a scratch folder on its own disk, which is removed afterwards.

    Args:
        run: The run, which cannot be trained after this.
        first: Whether this is rank 0.
        began: When work on the run began, by `time.time`.
        from_step: The step that it will start from, if not the one that it is at.
    """
    step = run.step if from_step is None else from_step
    schedule, last = run.analysis.schedule, run.last_step
    place = run.folder.path.absolute()
    scratch = RunFolder(existing_parent(place.parent) / f".dry-run-{digest(str(place))}")
    rehearsal = _Rehearsal(run)
    run.redirect(scratch)
    run.analysis.schedule = replace(schedule, per_decade=0, every=None, snapshots=1)
    run.analysis.last_step = run.trainer.fit_loop.epoch_loop.max_steps = max(last, 2 * MOST_STEPS)
    callbacks_of(run.trainer).append(rehearsal)
    try:
        with Recording(scratch) as recording, signals.catching():
            if first:
                shutil.rmtree(scratch.path, ignore_errors=True)  # A killed dry run has left it.
                run.claim(recording)
            outcome = run.train()
    finally:
        if first:
            shutil.rmtree(scratch.path, ignore_errors=True)
    require(not outcome.diverged, "the loss or a weight was no longer a number after a few steps")
    require(rehearsal.parts, "the dry run was stopped before it had timed the run")

    def times(stride: int) -> int:
        return schedule.count(last, stride) - schedule.count(step, stride) + 1

    counts = {name: times(each.stride) for name, each in run.analysis.metrics.items()}
    counts |= {_SNAPSHOT: times(schedule.snapshots), _CHECKPOINT: times(1)}
    parts = rehearsal.parts
    evaluating = sum(counts[name] * seconds for name, (seconds, _) in parts.items())
    counts[_CHECKPOINT] = min(times(1), run.checkpointing.keep + len(run.checkpointing.at))
    # Step 0 has been measured and written while starting.
    written = sum(
        (counts[name] - (name != _CHECKPOINT)) * size for name, (_, size) in parts.items()
    )
    log_rows = (last - step) // run.trainer.log_every_n_steps  # type: ignore[attr-defined]
    on_gpu = run.allocation.accelerator == "cuda"
    return Cost(
        steps=last - step,
        evaluations=times(1),
        starting=rehearsal.warm_at - began - sum(seconds for seconds, _ in parts.values()),
        training=(last - step) * rehearsal.step_seconds,
        evaluating=evaluating,
        host_memory=resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10,
        gpu_memory=torch.cuda.max_memory_reserved(run.allocation.device) if on_gpu else 0,
        disk=rehearsal.first_bytes + written + LOG_BYTES * log_rows,
        accumulation=run.trainer.accumulate_grad_batches,
    )


class _Rehearsal(Callback):
    """Times steps once they are warm, then each part of an evaluation, and then stops training.

    Attributes:
        parts: The seconds and the bytes of each metric, of a snapshot and of a checkpoint.
    """

    def __init__(self, run: PreparedRun) -> None:
        self._run, self._step = run, 0
        self.parts: dict[str, tuple[float, int]] = {}

    def on_train_batch_end(self, trainer: Trainer, module: LightningModule, *_: Any) -> None:
        if trainer.global_step == self._step:
            return
        self._step, analysis = trainer.global_step, self._run.analysis
        if self._step == WARM_STEPS:
            self.warm_at, self.first_bytes = _now(module), self._bytes()
        timed = self._step - WARM_STEPS
        if timed < FEWEST_STEPS or trainer.should_stop:
            return
        if not any(analysis.ranks.any(time.time() - self.warm_at > SECONDS, timed == MOST_STEPS)):
            return
        self.step_seconds = (_now(module) - self.warm_at) / timed

        def cost(work: Callable[..., object], *arguments: Any) -> tuple[float, int]:
            size, began = self._bytes(), _now(module)
            work(trainer, *arguments)
            return _now(module) - began, self._bytes() - size

        self.parts[_CHECKPOINT] = cost(self._run.checkpointing.save, module)
        self.parts[_SNAPSHOT] = cost(analysis.evaluate, [])
        for name in analysis.measured_names:
            self.parts[name] = cost(analysis.measure, name, self._step)
        trainer.should_stop = analysis.outcome.finished = True

    def _bytes(self) -> int:
        if recording := self._run.analysis.recording:
            recording.logger.flush()
            paths = recording.folder.path.rglob("*")
            return sum(path.stat().st_size for path in paths if path.is_file())
        return 0


def _now(module: LightningModule) -> float:
    """The time, once the device has done all that it was given."""
    if module.device.type == "cuda":
        torch.cuda.synchronize(module.device)
    return time.time()
