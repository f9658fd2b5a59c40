"""Log the speed of training."""

import time
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from lightning.fabric.utilities.throughput import get_available_flops

from emergence.callbacks.analysis import Analysis
from emergence.core.monitoring import show_to_monitors

SPEED = "speed/tokens_per_second"
HALF_PRECISIONS = {"bf16": torch.bfloat16, "16": torch.float16}


class Throughput(Callback):
    """Logs tokens and FLOPs per second whenever the module logs its loss.

    The speed counts all the time that passes, analysis included. It depends on where a run was
    interrupted, so it goes to the run's TensorBoard and not to `metrics.csv`. On a GPU whose peak
    Lightning knows, `speed/mfu` is the share of that peak that the model's FLOPs take.
    """

    def __init__(self, analysis: Analysis, flops_per_token: float) -> None:
        self.analysis, self.flops_per_token = analysis, flops_per_token

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        self._since = trainer.global_step, time.monotonic()
        kind = HALF_PRECISIONS.get(trainer.precision.partition("-")[0], torch.float32)
        self._peak = get_available_flops(module.device, kind)

    def on_train_batch_end(self, trainer: Trainer, module: LightningModule, *_: Any) -> None:
        if not (module.step_log and self.analysis.recording):
            return
        logger, step = self.analysis.recording.logger, trainer.global_step
        (earlier, then), self._since = self._since, (step, time.monotonic())
        speed = (step - earlier) * logger.tokens_per_step / (self._since[1] - then)
        flops = speed * self.flops_per_token
        speeds = {SPEED: speed, "speed/model_flops_per_second": flops}
        if self._peak:
            speeds["speed/mfu"] = flops / (self._peak * trainer.world_size)
        logger.draw(step, speeds)
        show_to_monitors(trainer, speeds)
