"""Check that a fork's replay of its parent gives the parent's weights."""

from typing import Any

from lightning import Callback, LightningModule, Trainer

from emergence.callbacks.analysis import Analysis
from emergence.errors import require
from emergence.run.forking import Origin


class ReplayCheck(Callback):
    """Ends a fork with an error at the first snapshot that is not the same as its parent's.

    Args:
        analysis: The run's analysis, which must come before this callback.
        origin: Where the run was forked from.
    """

    def __init__(self, analysis: Analysis, origin: Origin) -> None:
        self.analysis, self.origin = analysis, origin

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        self._check(trainer.global_step)

    def on_train_batch_end(self, trainer: Trainer, module: LightningModule, *_: Any) -> None:
        self._check(trainer.global_step)

    def _check(self, step: int) -> None:
        analysis, recording = self.analysis, self.analysis.recording
        has_snapshot = step == analysis.evaluated_step and not analysis.outcome.diverged
        if has_snapshot and step <= self.origin.step:
            fault = analysis.ranks.broadcast(
                recording and self.origin.mismatch(recording.folder, step)
            )
            require(not fault, fault)
