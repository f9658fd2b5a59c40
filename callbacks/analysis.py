"""The callback that measures a model as it trains, in any Trainer."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import Timer
from lightning.pytorch.strategies import DeepSpeedStrategy
from torch import Tensor

from emergence.callbacks.measuring.measurement import Measurement, onset_rules, prepare_metrics
from emergence.callbacks.measuring.metric import Metric, live_metrics
from emergence.callbacks.measuring.recording import Recording
from emergence.callbacks.measuring.replica import find_data, find_network, gives_nan, replicate
from emergence.core.lightning_internals import may_save_at
from emergence.core.monitoring import (
    callbacks_of,
    log_figures,
    log_values,
    monitored_groups,
    show_to_monitors,
    wake_monitors,
)
from emergence.core.ranks import Ranks
from emergence.core.waiting import announcing
from emergence.datamodules.stream import Stream
from emergence.errors import DamagedError, require
from emergence.lightning_modules.adapters.adapter import Adapter
from emergence.lightning_modules.language_model import LanguageModel
from emergence.lightning_modules.loading import load_interventions, load_weights, save_snapshot
from emergence.lightning_modules.model import Model
from emergence.lightning_modules.zero import full_weights
from emergence.onsets import Mechanism, Stages, find_onsets
from emergence.run.folder import RunFolder
from emergence.run.outcome import Outcome
from emergence.run.schedule import Schedule as Schedule

if TYPE_CHECKING:
    import pandas as pd


class Analysis(Callback):
    """Measures metrics on a schedule, on a copy of the weights, with the ranks sharing the work.

    Scores, nulls and standard errors go to every logger and to `trainer.callback_metrics`.

    Args:
        metrics: The metrics, by the names under which they log.
        data: The data to measure on; by default, the trainer's `Corpus`.
        model: The model to measure; by default, the `Model` that the LightningModule holds.
        schedule: When to measure.
        run_dir: Also keep a run folder here, with snapshots, for `analyze` and `report`.

    Attributes:
        curves: Each logged name's value at each scheduled step so far, on every rank.
        rules: The metrics' onset rules, once the metrics have been prepared.
        outcome: What has ended training. Other callbacks may set it.
        ranks: The ranks, for other callbacks that must agree on something.
        recording: The open run folder, on rank 0. Whoever sets it before training also closes it.
        last_step: The step at which all metrics are measured, if not `trainer.max_steps`.
        evaluated_step: The step of the latest evaluation.
    """

    def __init__(
        self,
        metrics: Mapping[str, Metric],
        data: Stream | None = None,
        model: Model | None = None,
        schedule: Schedule | None = None,
        run_dir: str | Path | None = None,
    ) -> None:
        require(
            isinstance(metrics, Mapping) and all(isinstance(m, Metric) for m in metrics.values()),
            'give the metrics by name, such as Analysis({"induction": Induction()})',
        )
        self.metrics, self.data, self.model = dict(metrics), data, model
        self.schedule, self.run_dir = schedule or Schedule(), run_dir
        self.curves: dict[str, dict[int, float]] = defaultdict(dict)
        self.rules: list[Mechanism | Stages] = []
        self.outcome, self.ranks = Outcome(), Ranks()
        self.recording: Recording | None = None
        self.last_step: int | None = None
        self.evaluated_step: int | None = None
        self._measurements: dict[str, Measurement] = {}
        self._prepared_for: tuple[int, int] | None = None
        self._tokens_per_step = 0
        self._has_snapshot = True

    @property
    def measured_names(self) -> list[str]:
        """The metrics that are measured during training."""
        return list(self._measurements)

    def onsets(self) -> "pd.DataFrame":
        """Each mechanism's onset so far: the columns `mechanism`, `step` and `status`."""
        from emergence.run.results import onsets_table

        return onsets_table(find_onsets(self.rules, self._measured_curves()))

    def values(self) -> "pd.DataFrame":
        """All scheduled measurements so far, with the columns of `read_metrics` from `step` on."""
        from emergence.run.results import metrics_table

        return metrics_table(self._measured_curves(), self._tokens_per_step)

    def _measured_curves(self) -> dict[str, dict[int, float]]:
        require(
            self._prepared_for,
            "this Analysis has measured nothing in this process; train with it first, or, if the "
            "strategy spawns its processes, give it a run_dir and use read_onsets or read_metrics",
        )
        return self.curves

    def prepare(self, stream: Stream, network: Model, device: torch.device | None = None) -> None:
        """Check the metrics and build their inputs. `setup` calls this if nobody has yet.

        Args:
            stream: The data.
            network: The model, before any strategy has wrapped or sharded it.
            device: Where the metrics will be measured, and so where their nulls are computed.
        """
        if self._prepared_for == (id(stream), id(network)):
            return
        live = live_metrics(self.metrics, self.schedule)
        self._stream, self._network = stream, network
        self._replica = replicate(network).to(device) if live else network
        self._measurements = prepare_metrics(live, stream, self._replica)
        self.rules = onset_rules(self._measurements)
        self._prepared_for = id(stream), id(network)

    def setup(self, trainer: Trainer, module: LightningModule, stage: str) -> None:
        if stage in ("fit", "validate"):
            data, network = find_data(trainer, self.data), find_network(trainer, module, self.model)
            self.prepare(data, network, trainer.strategy.root_device)
            self.ranks.connect()

    @property
    def state_key(self) -> str:
        return f"Analysis{sorted(self.metrics)}"

    def state_dict(self) -> dict[str, Any]:
        """Store the curves in the checkpoint, unless a run folder stores them."""
        return {} if self.recording or self.run_dir else {"curves": dict(self.curves)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.curves = defaultdict(dict, state_dict["curves"])

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        step = self._step = trainer.global_step
        self._last = self.last_step or trainer.max_steps
        self.schedule.check_length(self._last)
        # Under manual optimisation, a batch may take any number of steps.
        corpus = trainer.datamodule if module.automatic_optimization else None  # type: ignore[attr-defined]
        self._tokens_per_step = getattr(corpus, "tokens_per_step", 0)
        self._measured_at: dict[str, int] = {}
        self._recorded_at: dict[str, int] = {}
        self.outcome, self.evaluated_step = Outcome(), None
        if self.run_dir is not None:
            self._open_folder(trainer, self.run_dir)
        curves, missing = self.curves, {}
        if self.recording:
            missing = self.recording.begin(step, self._tokens_per_step, self.rules)
            curves = self.recording.folder.table.curves()
        # Drop this step's values. If the step is due, it is measured again. If not, it was measured
        # only because the run once ended here.
        earlier = {
            name: {at: value for at, value in curve.items() if at < step}
            for name, curve in curves.items()
            if name.partition("/")[0] in self._measurements
        }
        earlier, missing = self.ranks.broadcast((earlier, missing))
        self.curves = defaultdict(dict, earlier)
        self._catch_up(trainer, missing)
        self._analyse(trainer, since=step - 1)

    def on_before_backward(self, trainer: Trainer, module: LightningModule, loss: Tensor) -> None:
        # Log in this early hook, so that a step's training rows are written before its checkpoint.
        if self.recording and isinstance(module, LanguageModel) and module.step_log:
            self.recording.logger.scalars(trainer.global_step + 1, module.step_log)

    def on_train_batch_end(self, trainer: Trainer, module: LightningModule, *_: Any) -> None:
        since, self._step = self._step, trainer.global_step
        if self._step == since or self.outcome.interrupted:
            return
        measured = self._analyse(trainer, since)
        if any(may_save_at(each, self._step) for each in callbacks_of(trainer)):
            self._refresh_monitors(trainer)
        if self.evaluated_step == self._step and not self.outcome.signal:
            analyses = (each for each in callbacks_of(trainer) if isinstance(each, Analysis))
            wake_monitors(
                trainer, {name for each in analyses for name in each.metrics} - {*measured}
            )

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        self._refresh_monitors(trainer)

    def on_validation_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        if trainer.state.fn == "validate":
            self._load(trainer, full_weights(trainer.strategy, self._network))
            for name in self._measurements:
                module.log_dict(self.measure(trainer, name, None), sync_dist=True)
        elif not trainer.sanity_checking:
            self._refresh_monitors(trainer)

    def on_train_end(self, trainer: Trainer, module: LightningModule) -> None:
        timers = (each for each in callbacks_of(trainer) if isinstance(each, Timer))
        outcome = self.outcome
        late = outcome.out_of_time or any((each.time_remaining() or 0) < 0 for each in timers)
        (outcome.out_of_time,) = self.ranks.any(late)
        if not (outcome.interrupted or outcome.out_of_time or outcome.finished):
            self.evaluate(trainer, self._measurements)
        elif outcome.finished and not self._has_snapshot:
            self.evaluate(trainer, [])
        ended_early = outcome.diverged or outcome.out_of_time
        self._close_folder(outcome.status if ended_early else "finished")

    def teardown(self, trainer: Trainer, module: LightningModule, stage: str) -> None:
        self.ranks.disconnect()

    def on_exception(self, trainer: Trainer, module: LightningModule, error: BaseException) -> None:
        self._close_folder("failed" if isinstance(error, Exception) else "stopped")

    def _analyse(self, trainer: Trainer, since: int) -> list[str]:
        """Measure the metrics that are due after step `since`, and return their names."""
        step, is_due = trainer.global_step, self.schedule.is_due
        if not is_due(step, self._last, since=since) or self.outcome.interrupted:
            return []
        due = [
            n for n in self._measurements if is_due(step, self._last, self.metrics[n].stride, since)
        ]
        self.evaluate(trainer, due, is_due(step, self._last, self.schedule.snapshots, since))
        self.outcome.finished = step == self._last and not self.outcome.interrupted
        return due

    def evaluate(self, trainer: Trainer, names: Iterable[str], snapshot: bool = True) -> None:
        """Take this step's snapshot, and record those of the metrics that are not recorded yet."""
        step, weights = trainer.global_step, full_weights(trainer.strategy, self._network)
        self.evaluated_step = step
        self._load(trainer, weights)
        (self.outcome.diverged,) = self.ranks.any(
            self._measurements and gives_nan(self._replica, self._stream)
        )
        if self.outcome.diverged:
            # Such a model has no scores. A monitor is told, so that it can stop the trainer.
            return show_to_monitors(trainer, dict.fromkeys(self.curves, math.nan))
        self._has_snapshot = snapshot
        if self.recording and snapshot:
            save_snapshot(self.recording.folder.snapshot(step), self._network, weights)
        for name in names:
            if self._recorded_at.get(name) != step and not self.outcome.interrupted:
                log_values(trainer, step, self.measure(trainer, name, step))
                self._measured_at[name] = self._recorded_at[name] = step
        self.ranks.wait()

    def _catch_up(self, trainer: Trainer, missing: Mapping[int, list[str]]) -> None:
        """Measure earlier snapshots for the metrics that the run folder lacks there."""
        folder = self.ranks.broadcast(self.recording and self.recording.folder)
        for step, names in missing.items():
            with suppress(DamagedError):
                self._load(trainer, load_weights(folder.snapshot(step)))
                self._replica.interventions = load_interventions(folder.snapshot(step))
                for name in names:
                    if not self.outcome.interrupted:
                        self.measure(trainer, name, step)
        if self.recording and not self.outcome.interrupted:
            self.recording.write_off_lost()

    def _load(self, trainer: Trainer, weights: Mapping[str, Tensor]) -> None:
        if not self._measurements:
            return
        # A user's module may change more than its weights, such as a temperature that it anneals.
        if isinstance(self._network, Adapter) and not isinstance(
            trainer.strategy, DeepSpeedStrategy
        ):
            del self._replica
            self._replica = replicate(self._network)
        self._replica.to(trainer.strategy.root_device).load_state_dict(weights)
        self._replica.interventions = self._network.interventions

    def measure(self, trainer: Trainer, name: str, step: int | None) -> dict[str, float]:
        """Measure the replica, and record the result at `step` unless that is None.

        A signal ends this early, with no values. The checkpoint has already been saved, and a
        resumed run starts with this step's analysis.
        """
        with announcing(
            f"measuring {name} at step {trainer.global_step if step is None else step:,}"
        ):
            summary = self._measurements[name].share(self._replica, self.ranks)
        self.outcome.signal, _ = self.ranks.agree_on_signal()
        if self.outcome.signal:
            return {}
        if summary and step is not None:
            if self.recording:
                self.recording.logger.measurement(step, name, summary, self.schedule.figures)
            elif self.schedule.figures:
                log_figures(trainer, step, {f"{name}/{n}": f for n, f in summary.figures.items()})
        values = self.ranks.broadcast(summary and summary.logged(name))
        if step is not None:
            for logged, value in values.items():
                self.curves[logged][step] = value
        return values

    def _refresh_monitors(self, trainer: Trainer) -> None:
        """Measure what a callback monitors, so that it never judges weights by an older score."""
        step, monitored = trainer.global_step, monitored_groups(trainer)
        stale = [
            n for n in self._measurements if n in monitored and self._measured_at.get(n) != step
        ]
        if stale and not self.outcome.interrupted:
            self._load(trainer, full_weights(trainer.strategy, self._network))
            for name in stale:
                show_to_monitors(trainer, self.measure(trainer, name, None))
                self._measured_at[name] = step

    def _open_folder(self, trainer: Trainer, run_dir: str | Path) -> None:
        weights = full_weights(trainer.strategy, self._network)
        if trainer.is_global_zero:
            recording = Recording(RunFolder(run_dir))
            with ExitStack() as on_refusal:
                on_refusal.push(recording)
                recording.claim_for(
                    trainer, self._network, weights, self._stream, self.schedule, self.metrics
                )
                on_refusal.pop_all()
            self.recording = recording

    def _close_folder(self, status: str) -> None:
        if self.run_dir is not None and self.recording:
            recording, self.recording = self.recording, None
            with recording:
                recording.folder.update(status=status, step=self._step)
