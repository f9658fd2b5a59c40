"""Run a metric on a model: in fixed chunks, so that the result does not depend on who ran which."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from emergence.callbacks.measuring.metric import Metric, Rows, Summary
from emergence.datamodules.stream import Stream
from emergence.errors import UserError, require_at_least
from emergence.lightning_modules.model import Model, seeded


@contextmanager
def _isolated(model: Model, *purpose: int) -> Iterator[None]:
    """No gradients, no autocast, and random numbers that leave training's alone."""
    device = model.device
    with torch.no_grad(), torch.autocast(device.type, enabled=False), seeded(sum(purpose), device):
        yield


def check_metric(name: str, metric: Metric, stream: Stream, model: Model) -> None:
    """Refuse a metric that cannot apply, and say how to remove it."""
    try:
        require_at_least(1, chunk=metric.chunk, stride=metric.stride)
        with _isolated(model):
            metric.check(stream, model)
    except UserError as error:
        raise UserError(f"metrics.{name}: {error} (--metrics.{name}=null removes it)") from None


class Measurement:
    """A metric that has passed its check, with its inputs prepared."""

    def __init__(self, metric: Metric, stream: Stream, model: Model) -> None:
        self.metric = metric
        with _isolated(model):
            inputs = metric.prepare(stream, model)
        self.inputs = {name: torch.as_tensor(rows) for name, rows in inputs.items()}
        self.chunks = -(-len(next(iter(self.inputs.values()))) // metric.chunk)

    def fit(self, model: Model) -> None:
        """Let the metric learn from this step's model."""
        with _isolated(model):
            self.metric.fit(model)

    def measure(self, model: Model, chunk: int) -> Rows:
        """One chunk's rows, on the CPU."""
        part = slice(chunk * self.metric.chunk, (chunk + 1) * self.metric.chunk)
        inputs = {name: rows[part].to(model.device) for name, rows in self.inputs.items()}
        with _isolated(model, 1, chunk):
            rows = self.metric.measure(model, inputs)
        # A copy, since a view would keep its whole activation alive.
        return {name: tensor.to("cpu", copy=True) for name, tensor in rows.items()}

    def summarize(self, chunks: list[Rows]) -> Summary:
        """The results, from all chunks in order."""
        rows = {name: torch.cat([chunk[name] for chunk in chunks]) for name in chunks[0]}
        with torch.no_grad(), seeded(0):
            return self.metric.summarize(rows)

    def __call__(self, model: Model) -> Summary:
        """Measure in this process alone."""
        self.fit(model)
        return self.summarize([self.measure(model, chunk) for chunk in range(self.chunks)])


def evaluate(metric: Metric, stream: Stream, model: Model) -> Summary:
    """Measure a model once, as a run would. The model is left in eval mode."""
    with _isolated(model.eval()):
        metric.check(stream, model)
    return Measurement(metric, stream, model)(model)
