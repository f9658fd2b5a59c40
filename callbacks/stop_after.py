"""End training once chosen mechanisms have emerged and levelled off."""

from typing import Any

from lightning import Callback, LightningModule, Trainer

from emergence.callbacks.analysis import Analysis
from emergence.core.monitoring import callbacks_of
from emergence.errors import require
from emergence.onsets import Onset, find_onsets


class StopAfter(Callback):
    """Ends a run before `trainer.max_steps`. A resumed run ends at the same step.

    Args:
        analysis: The run's analysis, which must come before this callback.
        after: Scores or stages, such as induction/prefix_matching or oracle/kl/bigram. The run ends
            once each has emerged and is no longer rising.
    """

    def __init__(self, analysis: Analysis, after: list[str] | str | None = None) -> None:
        self.analysis, self.names = analysis, [after] if isinstance(after, str) else after or []

    def check(self) -> None:
        """Refuse a name that has no onset. The analysis must have been prepared."""
        timed = [name for rule in self.analysis.rules for name in rule.scalars]
        for name in self.names:
            metric = name.partition("/")[0]
            instead = [each for each in timed if each.startswith(f"{metric}/")]
            require(
                name in timed or not instead,
                f"stop.after: {name} has no onset of its own; use {' or '.join(instead)} instead",
            )
            require(
                name in timed,
                f"stop.after: this run does not time {name}; it times "
                f"{', '.join(timed) or 'nothing while it trains'}",
            )

    def setup(self, trainer: Trainer, module: LightningModule, stage: str) -> None:
        callbacks = callbacks_of(trainer)
        require(
            self.analysis in callbacks[: callbacks.index(self)],
            "put the Analysis before StopAfter in the trainer's callbacks",
        )
        if stage == "fit":
            self.check()

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        self._decide(trainer)

    def on_train_batch_end(self, trainer: Trainer, module: LightningModule, *_: Any) -> None:
        self._decide(trainer)

    def _decide(self, trainer: Trainer) -> None:
        outcome = self.analysis.outcome
        evaluated = self.analysis.evaluated_step == trainer.global_step
        if self.names and evaluated and not outcome.interrupted:
            outcome.finished |= all(_has_settled(self._onset(name)) for name in self.names)
        trainer.should_stop |= outcome.finished or outcome.interrupted

    def _onset(self, name: str) -> Onset | None:
        rule = next(rule for rule in self.analysis.rules if name in rule.scalars)
        onsets = find_onsets([rule], self.analysis.curves)
        return onsets[rule.scalars.index(name)] if onsets else None


def _has_settled(onset: Onset | None) -> bool:
    return onset is not None and onset.step is not None and not onset.rising
