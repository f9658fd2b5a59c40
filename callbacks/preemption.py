"""Keeps a run alive: it saves only at optimiser steps, and stops only once it has saved."""

import shutil
import time
from dataclasses import dataclass
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer

from emergence.callbacks.context import RunContext, ends_step
from emergence.core import signals
from emergence.errors import UserError, require, require_at_least


@dataclass
class Checkpointing:
    """When to save the full state, besides before each analysis and on a signal.

    Args:
        minutes: Save once this long has passed since the last save.
        every: Also save every this many steps.
        keep: How many checkpoints to keep.
    """

    minutes: float = 10.0
    every: int | None = None
    keep: int = 2

    def __post_init__(self) -> None:
        require_at_least(1, every=self.every, keep=self.keep)
        require(self.minutes > 0, f"checkpoint.minutes is {self.minutes}; it must be above 0")


class Preemption(Callback):
    """Saves on schedule, by the clock and on a signal, and never saves weights that have diverged.

    Args:
        context: The run.
        settings: When to save.
        zero_stage: The ZeRO stage in use, or 0.
    """

    def __init__(self, context: RunContext, settings: Checkpointing, zero_stage: int) -> None:
        self.context, self.settings, self.zero_stage = context, settings, zero_stage
        self._scheduled = set(context.steps)

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        self.saved_step, self._saved_at = trainer.global_step, time.monotonic()
        # Summed on the device, so that an ordinary step does not wait to look at its loss.
        self._losses = torch.zeros((), device=module.device)

    def on_train_batch_end(
        self, trainer: Trainer, module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        self._losses += outputs["total"]
        if not ends_step(trainer, batch_idx):
            return
        context, step, every = self.context, trainer.global_step, self.settings.every
        late = time.monotonic() - self._saved_at > 60 * self.settings.minutes
        # Signals and clocks differ among ranks, so the ranks agree on both, in one number.
        context.stop, overdue = divmod(context.ranks.highest(2 * signals.received() + late), 2)
        if context.stop or overdue or step in self._scheduled or (every and step % every == 0):
            self._save(trainer, module)
        elif step % trainer.log_every_n_steps == 0:  # type: ignore[attr-defined]
            context.diverged = bool(context.ranks.highest(int(self._losses.isnan())))
        trainer.should_stop |= bool(context.stop) or context.diverged

    def on_train_end(self, trainer: Trainer, module: LightningModule) -> None:
        """Save where another callback, such as `trainer.max_time`, ended training."""
        if trainer.global_step > self.saved_step and not self.context.diverged:
            self._save(trainer, module)

    def _save(self, trainer: Trainer, module: LightningModule) -> None:
        context, step = self.context, trainer.global_step
        # Under ZeRO-3 a parameter is an empty stand-in for this rank's shard.
        shards = [getattr(weight, "ds_tensor", weight) for weight in module.parameters()]
        broken = self._losses.isnan() or not all(shard.isfinite().all() for shard in shards)
        context.diverged = bool(context.ranks.highest(int(broken)))
        if context.diverged:
            return
        checkpoints = context.folder.checkpoints
        try:
            trainer.save_checkpoint(checkpoints.staging(step), weights_only=False)
            context.ranks.wait()
            if context.recorder:
                context.recorder.flush()
                checkpoints.commit(step, self.zero_stage, trainer.world_size, self.settings.keep)
        except OSError as error:
            shutil.rmtree(checkpoints.staging(step).parent, ignore_errors=True)
            raise UserError(
                f"step {step} could not be saved in {checkpoints.path} ({error.strerror}); "
                f"once that is mended, the same command resumes from step {self.saved_step}"
            ) from None
        context.ranks.wait()
        self.saved_step, self._saved_at = step, time.monotonic()
