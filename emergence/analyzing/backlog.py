"""The measurements that a run still lacks, and the making of them."""

from contextlib import ExitStack, closing

import torch
from tqdm import tqdm

from emergence.analyzing import definitions
from emergence.analyzing.subjects import Subject
from emergence.callbacks.measuring.measurement import Measurement, prepare_metrics
from emergence.callbacks.measuring.metric import Summary
from emergence.errors import UserError, require, require_at_least
from emergence.lightning_modules.model import Model
from emergence.onsets import Mechanism
from emergence.run.logger import Recorder
from emergence.run.table import Row

SHOWN = 3
"""Scores printed for each measurement."""


class Backlog:
    """Nothing is written until a model has loaded and every metric has passed its check.

    Args:
        subject: What is measured. If its folder exists, the caller holds the lock.
        steps: Those that the user picked, if any.

    Attributes:
        pending: Each step's metrics.
        failures: Why each step that could not be loaded was not.
    """

    def __init__(self, subject: Subject, steps: list[int] | None) -> None:
        self.subject, self.folder, metrics = subject, subject.folder, subject.settings.metrics
        require(metrics, "there is nothing to measure; add a metric with --metrics.NAME CLASS")
        absent = sorted(set(steps or ()) - set(subject.steps))
        require(not absent, f"there is no snapshot at {absent}; the steps are {subject.steps}")
        self._definitions = definitions.wanted(subject.settings)
        self._existed = self.folder.exists()
        if self._existed:
            definitions.check_same(self.folder, self._definitions)
        self.pending: dict[int, list[str]] = {}
        for name, metric in metrics.items():
            require_at_least(1, stride=metric.stride)
            for step in set(steps or subject.due(metric.stride)):
                if not self.folder.arrays(name, step).exists():
                    self.pending.setdefault(step, []).append(name)
        self.failures: dict[int, str] = {}
        self._measurements: dict[str, Measurement] = {}

    def work(self, device: torch.device) -> None:
        """Go through the steps in order, with one model in memory at a time."""
        self._done, self._total = 0, sum(map(len, self.pending.values()))
        bar = tqdm(total=self._total, unit="measurement", leave=False, disable=None)
        with ExitStack() as self._held, bar:
            for step in sorted(self.pending):
                self._visit(step, device, bar)

    def _visit(self, step: int, device: torch.device, bar: tqdm) -> None:
        bar.set_description(f"step {step:,}: loading")
        try:
            model = self.subject.load(step).requires_grad_(False).to(device)
        except UserError as error:
            self.failures[step] = str(error)
            self._advance(bar, step, len(self.pending[step]), "cannot be loaded")
            return
        if not self._measurements:
            self._prepare(model, bar)
            self._open(step)
        self.subject.note(step)
        for name in self.pending[step]:
            bar.set_description(f"step {step:,}: {name}")
            summary = self._measurements[name](model)
            definitions.keep(self.folder, name, self._definitions[name])
            self._recorder.summary(step, name, summary)
            # TensorBoard drops a curve's later points when it is told of an earlier one.
            self._recorder.draw(row for row in self._earlier_rows[name] if row.step > step)
            self._advance(bar, step, 1, self._scores(name, summary))

    def _advance(self, bar: tqdm, step: int, count: int, outcome: str) -> None:
        """A line that stays, since a job's log shows no bar."""
        self._done += count
        bar.update(count)
        where = f"step {step:,}: " * self.subject.has_steps
        with bar.external_write_mode():
            print(f"[{self._done}/{self._total}] {where}{outcome}", flush=True)

    def _prepare(self, model: Model, bar: tqdm) -> None:
        stream, needed = self.subject.settings.stream, set().union(*self.pending.values())
        metrics = {n: metric for n, metric in self.subject.settings.metrics.items() if n in needed}
        self._measurements = prepare_metrics(metrics, stream, model)

    def _open(self, step: int) -> None:
        folder = self.folder
        if not self._existed:
            self._held.enter_context(folder.locked())
            require(not folder.exists(), f"another job has just begun a run in {folder.path}")
        self.subject.note(step)
        # A kill may have left rows of a measurement that was never marked as done.
        folder.table.keep(lambda row: _metric(row) not in self.pending.get(row.step, ()))
        self._earlier_rows: dict[str, list[Row]] = {name: [] for name in self._measurements}
        for row in sorted(row for row in folder.table.rows() if _metric(row) in self._measurements):
            self._earlier_rows[_metric(row)].append(row)
        recorder = Recorder(folder, self.subject.tokens_per_step, purge_step=None)
        self._recorder = self._held.enter_context(closing(recorder))
        if self.subject.has_steps:
            each = self._measurements.items()
            folder.add_onset_rules([r.within(name) for name, m in each for r in m.metric.onsets()])
            recorder.overview(folder.onset_rules())

    def _scores(self, name: str, summary: Summary) -> str:
        rules = self._measurements[name].metric.onsets()
        timed = [rule.score for rule in rules if isinstance(rule, Mechanism)]
        shown = [score for score in timed if score in summary.scalars] or list(summary.scalars)
        cells = [
            f"{name}/{score} {summary.scalars[score]:.3f}"
            + (f" (null {summary.nulls[score]:.3f})" if score in summary.nulls else "")
            for score in shown[:SHOWN]
        ]
        return ", ".join(cells)


def _metric(row: Row) -> str:
    return row.name.partition("/")[0]


def choose_device(name: str | None) -> torch.device:
    """The named device, or else a GPU if there is one."""
    try:
        return torch.empty(
            0, device=name or ("cuda" if torch.cuda.is_available() else "cpu")
        ).device
    except (RuntimeError, AssertionError) as error:
        raise UserError(f"--device {name}: {str(error).splitlines()[0]}") from None
