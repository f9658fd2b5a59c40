"""Run a metric on a model in fixed chunks, so that the number of ranks cannot affect the result."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from emergence.callbacks.measuring.metric import Metric, Rows, Summary
from emergence.callbacks.measuring.standard_errors import standard_errors
from emergence.core import signals
from emergence.core.gpus import true_float32
from emergence.core.ranks import Ranks
from emergence.core.waiting import announcing
from emergence.datamodules.stream import Stream
from emergence.errors import UserError, require, require_at_least
from emergence.lightning_modules.inputs import Inputs
from emergence.lightning_modules.model import Model, seeded
from emergence.onsets import Mechanism, Stages
from emergence.run.table import check_name


@contextmanager
def _isolated(model: Model, *purpose: int) -> Iterator[None]:
    """Turn off gradients, autocast and TF32, and keep random numbers separate from training's."""
    device = model.device
    # Lightning validates in inference mode, in which a probe could not be fitted.
    with (
        torch.inference_mode(False),
        torch.no_grad(),
        torch.autocast(device.type, enabled=False),
        true_float32(),
        seeded(sum(purpose), device),
    ):
        yield


@contextmanager
def _naming_errors(name: str) -> Iterator[None]:
    """Say which metric was refused, and how to remove it."""
    try:
        yield
    except UserError as error:
        raise UserError(f"metrics.{name}: {error} (--metrics.{name}=null removes it)") from None
    except MemoryError as error:
        raise UserError(f"metrics.{name}: {error}; measure fewer examples") from None


def prepare_metrics(
    metrics: Mapping[str, Metric], stream: Stream, model: Model
) -> dict[str, "Measurement"]:
    """Check every metric, and only then build their inputs, which can take minutes."""
    for name, metric in metrics.items():
        check_name(name)
        with _naming_errors(name), _isolated(model), announcing(f"checking the metric {name}"):
            require_at_least(1, chunk=metric.chunk, stride=metric.stride)
            metric.check(stream, model)
    measurements = {}
    for name, metric in metrics.items():
        with _naming_errors(name), announcing(f"preparing the metric {name}"):
            measurements[name] = Measurement(metric, stream, model)
    return measurements


def onset_rules(measurements: Mapping[str, "Measurement"]) -> list[Mechanism | Stages]:
    """The prepared metrics' onset rules, under the names that their scores are logged by."""
    return [
        rule.within(name) for name, each in measurements.items() for rule in each.metric.onsets()
    ]


class Measurement:
    """A metric that has passed its check, with its inputs prepared."""

    def __init__(self, metric: Metric, stream: Stream, model: Model) -> None:
        self.metric = metric
        with _isolated(model):
            inputs = metric.prepare(stream, model)
        self._inputs = {
            name: rows if isinstance(rows, Inputs) else torch.as_tensor(rows)
            for name, rows in inputs.items()
        }
        self._chunks = -(-len(next(iter(self._inputs.values()))) // metric.chunk)
        rules = (rule for rule in metric.onsets() if isinstance(rule, Mechanism))
        self._timed = {rule.score for rule in rules if rule.threshold is None}

    def __call__(self, model: Model) -> Summary:
        """Measure in this process alone."""
        fitted = self._fit(model)
        chunks = [self._measure(model, chunk, fitted) for chunk in range(self._chunks)]
        return self._summarize(chunks, fitted)

    def share(self, model: Model, ranks: Ranks) -> Summary | None:
        """Measure with the chunks shared among the ranks, all of which must call this.

        Returns:
            The results on rank 0. Other ranks get None, and so does rank 0 if any rank received a
            signal to stop, which ends the work early.
        """
        fitted, rows = self._fit(model), {}
        for chunk in range(ranks.rank, self._chunks, ranks.count):
            if not signals.received():
                rows[chunk] = self._measure(model, chunk, fitted)
        rows = {chunk: part for share in ranks.gather(rows) for chunk, part in share.items()}
        if len(rows) < self._chunks:
            return None
        return self._summarize([rows[chunk] for chunk in range(self._chunks)], fitted)

    def _fit(self, model: Model) -> tuple[Any, ...]:
        """Call `fit`, and return its result, if any, as extra arguments for the later calls."""
        with _isolated(model):
            fitted = self.metric.fit(model)
        return () if fitted is None else (fitted,)

    def _measure(self, model: Model, chunk: int, fitted: tuple[Any, ...]) -> Rows:
        """Measure one chunk, and return its rows on the CPU."""
        part = slice(chunk * self.metric.chunk, (chunk + 1) * self.metric.chunk)
        with _isolated(model, 1, chunk):
            inputs = {name: rows[part].to(model.device) for name, rows in self._inputs.items()}
            rows = self.metric.measure(model, inputs, *fitted[: _room(self.metric.measure, 2)])
            # A copy, since a view would keep its whole activation alive.
            return {name: tensor.to("cpu", copy=True) for name, tensor in rows.items()}

    def _summarize(self, chunks: list[Rows], fitted: tuple[Any, ...]) -> Summary:
        fitted = fitted[: _room(self.metric.summarize, 1)]

        def score(rows: Mapping[str, Tensor]) -> Summary:
            return self.metric.summarize_scalars(rows, *fitted)

        def all_rows() -> Rows:
            return {name: torch.cat([chunk[name] for chunk in chunks]) for name in chunks[0]}

        with torch.inference_mode(False), torch.no_grad(), seeded(0):
            summary = self.metric.summarize(all_rows(), *fitted)
            for name in self._timed & summary.scalars.keys():
                require(
                    name in summary.nulls,
                    f"{type(self.metric).__name__} times {name}, but gives it no null; add one to "
                    "Summary.nulls, or give its Mechanism a threshold",
                )
            errors = summary.errors | standard_errors(
                summary, score, all_rows(), self._timed, self.metric.resamples
            )
        summary.errors = {name: error for name, error in errors.items() if np.isfinite(error)}
        return summary


def _room(method: Callable, fixed: int) -> int:
    """How many arguments a method takes beyond its fixed ones. It need not take what was fitted."""
    return len(inspect.signature(method).parameters) - fixed


def evaluate(metric: Metric, stream: Stream, model: Model) -> Summary:
    """Measure a model once, as a run would. The model is left in eval mode."""
    with _isolated(model.eval()):
        metric.check(stream, model)
    return Measurement(metric, stream, model)(model)
