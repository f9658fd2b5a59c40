"""All the code that uses Lightning's private names, apart from the DeepSpeed strategy."""

from typing import Any

from lightning import Callback, LightningDataModule, LightningModule, Trainer
from lightning.pytorch.plugins.environments import SLURMEnvironment
from torch.optim import Optimizer


class SrunEnvironment(SLURMEnvironment):
    """Turns off Lightning's requeueing, which saves in mid-step. `train.sh` requeues instead."""

    def __init__(self) -> None:
        super().__init__(auto_requeue=False)

    @staticmethod
    def _validate_srun_variables() -> None:
        """Skip Lightning's check, which insists on --ntasks-per-node. Any even layout works."""


def disable_signal_handlers(trainer: Trainer) -> None:
    """Install no handlers. Lightning's SIGTERM one runs a collective mid-step and exits unsaved."""
    trainer._signal_connector.register_signal_handlers = lambda: None  # type: ignore[method-assign]
    # The flag that it would set is broadcast and read before each batch, which waits for the GPU.
    trainer.fit_loop.epoch_loop._broadcast_sigterm_tensor = lambda: None  # type: ignore[method-assign]


def reset_batch_counts(checkpoint: dict[str, Any]) -> None:
    """Make a resumed run count its batches from 0, so that it may use another accumulation."""
    if "loops" in checkpoint:
        batches = checkpoint["loops"]["fit_loop"]["epoch_loop.batch_progress"]
        for counts in (batches["total"], batches["current"]):
            counts.update(dict.fromkeys(counts, 0))


def batches_trained(trainer: Trainer) -> int:
    """The number of batches that this rank has trained on, including those before a checkpoint."""
    return trainer.fit_loop.epoch_loop.batch_progress.total.processed  # type: ignore[attr-defined]


def may_save_at(callback: Callback, step: int) -> bool:
    """Whether this is a `ModelCheckpoint` that may save right after this optimiser step."""
    every = getattr(callback, "_every_n_train_steps", 0)
    return bool((every and step % every == 0) or getattr(callback, "_train_time_interval", None))


def attach_without_fitting(
    trainer: Trainer, module: LightningModule, data: LightningDataModule, optimizer: Optimizer
) -> None:
    """Connect what a trainer needs to save checkpoints, for a caller that takes the steps."""
    trainer.strategy.connect(module)
    trainer.strategy.optimizers = [optimizer]
    module.trainer = trainer
    trainer.datamodule = data  # type: ignore[attr-defined]


def set_global_step(trainer: Trainer, step: int) -> None:
    """Set the count of optimiser steps that `trainer.global_step` and its checkpoints give."""
    steps = trainer.fit_loop.epoch_loop.automatic_optimization.optim_progress.optimizer.step
    for counts in (steps.total, steps.current):
        counts.ready = counts.completed = step
