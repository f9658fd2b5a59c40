"""A progress bar in a terminal, and plain lines in a log."""

import sys
import time
from datetime import timedelta
from typing import Any

from lightning import Callback, LightningModule, Trainer
from tqdm import tqdm

from emergence.callbacks.throughput import SPEED

LINE_SECONDS = 15.0


class Progress(Callback):
    """Counts optimiser steps, with the latest loss, speed and one headline score.

    Args:
        last_step: The step at which the run ends.
        headline: The name of the score to show, if any.
    """

    def __init__(self, last_step: int, headline: str | None) -> None:
        self.last_step, self._bar = last_step, None
        self._formats = {"train/loss": "loss {:.3f}", SPEED: "{:,.0f} tokens/s"}
        if headline:
            self._formats[headline] = headline + " {:.3f}"

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        self._first, self._began = trainer.global_step, time.monotonic()
        self._step, self._printed = self._first, self._began
        self._loss_step = self._first
        if trainer.is_global_zero and sys.stdout.isatty():
            total = self.last_step
            self._bar = tqdm(
                total=total, initial=self._first, unit="step", file=sys.stdout, dynamic_ncols=True
            )

    def on_train_batch_end(
        self, trainer: Trainer, module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        if not trainer.is_global_zero or trainer.global_step == self._step:
            return
        self._step = trainer.global_step
        now = time.monotonic()
        step, last = trainer.global_step, self.last_step
        if module.step_log or step == last:
            self._loss_step = step
        if self._bar is not None:
            self._bar.set_postfix_str(", ".join(self._shown(trainer)), refresh=False)
            self._bar.update()
        elif now - self._printed > LINE_SECONDS or step in (self._first + 1, last):
            left = timedelta(
                seconds=round((now - self._began) / (step - self._first) * (last - step))
            )
            estimate = [f"{left} left"] if self._first + 1 < step < last else []
            print(
                ", ".join([f"step {step:,} of {last:,}", *self._shown(trainer), *estimate]),
                flush=True,
            )
            self._printed = now

    def _shown(self, trainer: Trainer) -> list[str]:
        latest = trainer.callback_metrics
        shown = {
            name: form.format(latest[name])
            for name, form in self._formats.items()
            if name in latest
        }
        if self._bar is None and self._loss_step < self._step and "train/loss" in shown:
            shown["train/loss"] += f" at step {self._loss_step:,}"
        return list(shown.values())

    def on_train_end(self, trainer: Trainer, module: LightningModule) -> None:
        if self._bar is not None:
            self._bar.close()
