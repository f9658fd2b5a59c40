"""Find and run the measurements that a run is missing."""

from collections import defaultdict
from collections.abc import Callable, Collection
from contextlib import ExitStack, closing

import torch
from tqdm import tqdm

from emergence.analyzing.requests import Request
from emergence.analyzing.subjects import Subject
from emergence.callbacks.measuring.measurement import Measurement, onset_rules, prepare_metrics
from emergence.core.waiting import announcing
from emergence.errors import UserError, require, require_at_least
from emergence.onsets import timed_scores
from emergence.run import measurements
from emergence.run.logger import RunLogger
from emergence.run.summary import Summary

SHOWN = 3
"""The number of scores that are printed for each measurement."""


class Backlog:
    """The measurements that a request still needs, by step.

    Nothing is written until a model has loaded and every metric has passed its check.

    Args:
        subject: The models to measure.
        request: The metrics and their data.
        steps: The steps that the user picked, if any.

    Attributes:
        pending: The metrics that each step lacks.
        failures: For each step whose model could not be loaded, the reason.
    """

    def __init__(self, subject: Subject, request: Request, steps: Collection[int] | None) -> None:
        self.subject, self.request, self.folder = subject, request, subject.folder
        absent = sorted(set(steps or ()) - set(subject.steps))
        require(not absent, f"there is no snapshot at {absent}; the steps are {subject.steps}")
        self._definitions = request.definitions
        if self.folder.exists():
            measurements.check_names(self.folder, self._definitions)
        done = measurements.done_steps(self.folder, self._definitions)
        self.pending: dict[int, list[str]] = defaultdict(list)
        for name, metric in request.metrics.items():
            require_at_least(1, stride=metric.stride)
            for step in set(steps or subject.due(metric.stride)) - done[name]:
                self.pending[step].append(name)
        self.failures: dict[int, str] = {}
        self._measurements: dict[str, Measurement] = {}

    def work(self, device: torch.device, lock: Callable[[], None]) -> None:
        """Go through the steps in order, with one model in memory at a time.

        Args:
            device: Where the models run.
            lock: Takes the folder's lock, unless it is already held. It is called before the first
                write.
        """
        self._done, self._total = 0, sum(map(len, self.pending.values()))
        bar = tqdm(total=self._total, unit="measurement", leave=False, disable=None)
        with ExitStack() as self._open_files, bar:
            for step in sorted(self.pending):
                self._measure_step(step, device, lock, bar)
                self.subject.release(step)

    def _measure_step(
        self, step: int, device: torch.device, lock: Callable[[], None], bar: tqdm
    ) -> None:
        bar.set_description(f"step {step:,}: loading")
        try:
            with announcing(f"loading the model of step {step:,}"):
                model = self.subject.load(step, self.request).requires_grad_(False).to(device)
        except (UserError, FileNotFoundError) as error:  # A live run may have been rewound.
            self.failures[step] = str(error)
            self._advance(bar, step, len(self.pending[step]), "cannot be loaded")
            return
        first = not self._measurements
        if first:
            bar.set_description("preparing the metrics")
            needed = set().union(*self.pending.values())
            metrics = {n: metric for n, metric in self.request.metrics.items() if n in needed}
            self._measurements = prepare_metrics(metrics, self.request.stream, model)
            lock()
        self.subject.open(step, self.request)
        if first:
            self._open_logger()
        for name in self.pending[step]:
            bar.set_description(f"step {step:,}: {name}")
            with announcing(f"measuring {name} at step {step:,}"):
                summary = self._measurements[name](model)
            self._logger.measurement(step, name, summary)
            self._advance(bar, step, 1, self._scores(name, summary))

    def _advance(self, bar: tqdm, step: int, count: int, outcome: str) -> None:
        """Advance the progress bar. Also print a line, because a job's log shows no bar."""
        self._done += count
        bar.update(count)
        where = f"step {step:,}: " if self.subject.has_steps else ""
        with bar.external_write_mode():
            print(f"[{self._done}/{self._total}] {where}{outcome}", flush=True)

    def _open_logger(self) -> None:
        folder = self.folder
        rules = onset_rules(self._measurements)
        definitions = {name: self._definitions[name] for name in self._measurements}
        measurements.define(folder, definitions, rules if self.subject.has_steps else [])
        # A killed process or a truncated file may have left some rows of a pending measurement.
        folder.table.keep(lambda row: row.metric not in self.pending.get(row.step, ()))
        logger = RunLogger(folder, self.subject.tokens_per_step, purge_step=None)
        self._logger = self._open_files.enter_context(closing(logger))
        if self.subject.has_steps:
            logger.overview(folder.onset_rules())

    def _scores(self, name: str, summary: Summary) -> str:
        timed = timed_scores(self.request.metrics[name].onsets())
        shown = [score for score in timed if score in summary.scalars] or list(summary.scalars)
        cells = [
            f"{name}/{score} {summary.scalars[score]:.3f}"
            + (f" (null {summary.nulls[score]:.3f})" if score in summary.nulls else "")
            for score in shown[:SHOWN]
        ]
        return ", ".join(cells)
