"""Save a run at optimiser steps, and stop it on a signal only once it has been saved."""

import shutil
import time
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer

from emergence.callbacks.analysis import Analysis
from emergence.errors import require, require_at_least
from emergence.lightning_modules.zero import local_shards, zero_stage
from emergence.run.checkpoints import Checkpoints


class Checkpointing(Callback):
    """Saves the full state before each analysis and on a signal, but never diverged weights.

    Args:
        analysis: The run's analysis, which must come after this callback.
        checkpoints: Where to save.
        seconds: Save and stop after training for this long in this process.
        minutes: Save once this long has passed since the last save.
        every: Also save every this many steps.
        keep: How many checkpoints to keep.
        at: Also save at these steps, and keep those for good, so that a fork there replays nothing.

    Attributes:
        saved_step: The step from which the run would resume.
    """

    def __init__(
        self,
        analysis: Analysis,
        checkpoints: Checkpoints,
        seconds: float | None = None,
        minutes: float = 10.0,
        every: int | None = None,
        keep: int = 2,
        at: list[int] | None = None,
    ) -> None:
        self.at = set(at or ())
        require(min(self.at, default=1) > 0, f"checkpoint.at is {at}; its steps must be above 0")
        require_at_least(1, every=every, keep=keep)
        require(minutes > 0, f"checkpoint.minutes is {minutes}; it must be above 0")
        self.analysis, self.checkpoints, self.seconds = analysis, checkpoints, seconds
        self.minutes, self.every, self.keep = minutes, every, keep

    def is_due(self, step: int, last: int) -> bool:
        """Whether a run of `last` steps is always saved at this step."""
        regular = step in self.at or (self.every is not None and step % self.every == 0)
        return regular or self.analysis.schedule.is_due(step, last)

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        self._step = self.saved_step = trainer.global_step
        self._began = self._saved_at = time.monotonic()
        # The losses are summed on the device, so that an ordinary step needs no synchronisation.
        self._losses = torch.zeros((), device=module.device)

    def on_train_batch_end(
        self, trainer: Trainer, module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        self._losses += outputs["total"]
        if trainer.global_step == self._step:
            return
        step = self._step = trainer.global_step
        outcome, ranks, now = self.analysis.outcome, self.analysis.ranks, time.monotonic()
        # Signals and clocks differ among ranks, so the ranks must agree on them.
        outcome.signal, (overdue, outcome.out_of_time) = ranks.agree_on_signal(
            now - self._saved_at > 60 * self.minutes,
            self.seconds is not None and now - self._began > self.seconds,
        )
        ending = outcome.signal is not None or outcome.out_of_time
        if ending or overdue or self.is_due(step, trainer.max_steps):
            self.save(trainer, module)
        elif step % trainer.log_every_n_steps == 0:  # type: ignore[attr-defined]
            (outcome.diverged,) = ranks.any(self._losses.isnan())
        trainer.should_stop |= ending or outcome.diverged

    def on_train_end(self, trainer: Trainer, module: LightningModule) -> None:
        """Save if another callback has ended training."""
        if trainer.global_step > self.saved_step and not self.analysis.outcome.diverged:
            self.save(trainer, module)

    def save(self, trainer: Trainer, module: LightningModule) -> None:
        """Save this step's checkpoint, unless the run has diverged. Every rank must call this."""
        outcome, ranks, step = self.analysis.outcome, self.analysis.ranks, trainer.global_step
        finite = all(shard.isfinite().all() for shard in local_shards(module))
        (outcome.diverged,) = ranks.any(self._losses.isnan() or not finite)
        if outcome.diverged:
            return
        staging = self.checkpoints.staging(step)
        try:
            trainer.save_checkpoint(staging, weights_only=False)
            ranks.wait()
            if recording := self.analysis.recording:
                recording.logger.flush()
                stage = zero_stage(trainer.strategy)
                self.checkpoints.commit(step, stage, trainer.world_size, self.keep, step in self.at)
        except (OSError, RuntimeError):
            shutil.rmtree(staging.parent, ignore_errors=True)  # It may have filled the disk.
            raise
        ranks.wait()
        self.saved_step, self._saved_at = step, time.monotonic()
