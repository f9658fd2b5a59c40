"""The one analysis callback: it takes snapshots, and shares each metric's work among the ranks."""

import copy
from collections.abc import Mapping
from typing import Any, cast

from lightning import Callback, LightningModule, Trainer

from emergence.callbacks.context import RunContext, ends_step
from emergence.callbacks.measuring.measurement import Measurement, prepare_metrics
from emergence.callbacks.measuring.metric import Metric
from emergence.core import signals
from emergence.datamodules.stream import Stream
from emergence.lightning_modules.loading import save_snapshot
from emergence.lightning_modules.model import Model
from emergence.lightning_modules.zero import Zero
from emergence.onsets import Mechanism, Stages


class Analysis(Callback):
    """Measures a plain replica of the weights, so that it cannot change what is trained.

    Args:
        context: The run.
        metrics: By the names under which they log.
        stream: The data.
        network: The model, before any strategy has wrapped or sharded it.
    """

    def __init__(
        self, context: RunContext, metrics: Mapping[str, Metric], stream: Stream, network: Model
    ) -> None:
        self.context = context
        self._places = {step: place for place, step in enumerate(context.steps)}
        self._replica = copy.deepcopy(network).eval().requires_grad_(False) if metrics else network
        self._measurements = prepare_metrics(metrics, stream, self._replica)

    def due(self, step: int) -> list[str]:
        """The metrics that are measured at this step."""
        if step not in self._places:
            return []
        last, place = step == self.context.steps[-1], self._places[step]
        measurements = self._measurements.items()
        return [name for name, each in measurements if last or place % each.metric.stride == 0]

    def onset_rules(self) -> list[Mechanism | Stages]:
        """What the metrics want timed, under the names that they log."""
        measurements = self._measurements.items()
        return [rule.within(name) for name, each in measurements for rule in each.metric.onsets()]

    def setup(self, trainer: Trainer, module: LightningModule, stage: str) -> None:
        self.context.ranks.connect()

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        self._analyse(trainer, cast(Model, module.network))

    def on_train_batch_end(
        self, trainer: Trainer, module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        if ends_step(trainer, batch_idx) and not (self.context.stop or self.context.diverged):
            self._analyse(trainer, cast(Model, module.network))

    def _analyse(self, trainer: Trainer, network: Model) -> None:
        context, step = self.context, trainer.global_step
        if step not in self._places:
            return
        strategy, last = trainer.strategy, step == context.steps[-1]
        weights = (
            strategy.full_weights(network) if isinstance(strategy, Zero) else network.state_dict()
        )
        if context.recorder:
            save_snapshot(context.folder.snapshot(step), network, weights)
        if self._measurements:
            self._replica.to(strategy.root_device).load_state_dict(weights)
        for name in self.due(step):
            if not context.stop:
                self._measure(trainer, name, self._measurements[name])
        context.ranks.wait()
        context.finished = last and not context.stop
        trainer.should_stop |= last or bool(context.stop)

    def _measure(self, trainer: Trainer, name: str, measurement: Measurement) -> None:
        """A signal ends this early: the checkpoint is already there, and a resume starts here."""
        context = self.context
        summary = measurement.share(self._replica, context.ranks)
        context.stop = context.ranks.highest(signals.received())
        if summary and context.recorder:
            if not context.figures:
                summary.figures = {}
            context.recorder.summary(trainer.global_step, name, summary)
            for logger in trainer.loggers:
                scalars = {f"{name}/{key}": value for key, value in summary.scalars.items()}
                logger.log_metrics(scalars, trainer.global_step)
