"""Hand results to a Trainer's loggers, and to the callbacks that monitor them."""

import math
from collections.abc import Callable, Collection, Mapping
from typing import TYPE_CHECKING

import numpy as np
import torch
from lightning import Callback, Trainer
from lightning.pytorch.callbacks import Checkpoint, EarlyStopping
from lightning.pytorch.loggers import TensorBoardLogger

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def callbacks_of(trainer: Trainer) -> list[Callback]:
    """Return `trainer.callbacks`, which Lightning's type hints do not declare."""
    return trainer.callbacks  # type: ignore[attr-defined]


def _monitored_group(watcher: object) -> str:
    return str(getattr(watcher, "monitor", None) or "").partition("/")[0]


def monitored_groups(trainer: Trainer) -> set[str]:
    """The first part of each name that a callback or scheduler acts on, such as `induction`."""
    return set(map(_monitored_group, [*callbacks_of(trainer), *trainer.lr_scheduler_configs]))


def never_checks(trainer: Trainer) -> bool:
    """Whether Lightning would let monitors check only when training ends.

    It runs their checks after an epoch or a validation loop. An endless stream has no epochs, and
    has no validation loop unless `val_check_interval` is set.
    """
    return trainer.num_training_batches == trainer.val_check_batch == math.inf


def wake_monitors(trainer: Trainer, stale_groups: Collection[str]) -> None:
    """Let monitors check now if Lightning never would, except those of groups that are stale."""
    for each in callbacks_of(trainer) if never_checks(trainer) else ():
        watching = isinstance(each, EarlyStopping | Checkpoint) and _monitored_group(each)
        if watching and watching not in stale_groups:
            each.on_train_epoch_end(trainer, trainer.lightning_module)


def show_to_monitors(trainer: Trainer, values: Mapping[str, float]) -> None:
    """Put values in `trainer.callback_metrics`. Every rank must give the same ones."""
    trainer.callback_metrics.update({name: torch.tensor(value) for name, value in values.items()})


def log_values(trainer: Trainer, step: int, values: Mapping[str, float]) -> None:
    """Log values at an optimiser step. `LightningModule.log` would put them one step earlier."""
    show_to_monitors(trainer, values)
    for logger in trainer.loggers if trainer.is_global_zero and values else ():
        logger.log_metrics(dict(values), step)


def log_figures(trainer: Trainer, step: int, figures: Mapping[str, Callable[[], "Figure"]]) -> None:
    """Draw figures for the trainer's TensorBoard loggers, if it has any."""
    for logger in trainer.loggers:
        if isinstance(logger, TensorBoardLogger):
            for name, draw in figures.items():
                logger.experiment.add_image(name, pixels(draw), step, dataformats="HWC")


def pixels(draw: Callable[[], "Figure"]) -> np.ndarray:
    """The image [height, width, RGB] of a figure, by its function's own `pixels` if it has one."""
    if hasattr(draw, "pixels"):
        return draw.pixels()
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    canvas = FigureCanvasAgg(draw())
    canvas.draw()
    return np.asarray(canvas.buffer_rgba())[..., :3]
