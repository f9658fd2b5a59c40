"""The contract that every metric keeps."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from torch import Tensor

from emergence.datamodules.stream import Stream
from emergence.lightning_modules.inputs import Inputs
from emergence.lightning_modules.model import Model
from emergence.onsets import Mechanism, Stages
from emergence.run.schedule import Schedule
from emergence.run.summary import Summary as Summary

Rows = dict[str, Tensor]
"""Named tensors whose first axis is the example."""

Chunk = dict[str, Any]
"""Some examples of what `prepare` returned: each array as a tensor, and `Inputs` as `Inputs`."""


class Metric(ABC):
    """A measurement of a model. Subclasses are dataclasses of their settings.

    `check` and `prepare` run once. At each measured step, `fit` runs on every rank, `measure` on
    the chunks of examples that a rank was given, and `summarize` on one rank. The model is a
    float32 copy in eval mode; gradients are off, and torch's generator has a fixed seed.

    Attributes:
        chunk: The number of examples in a call of `measure`, which bounds its memory.
        stride: Measure at every `stride`-th scheduled step, and at the first and last.
        version: Raise it when a change to the code gives other values for the same settings. A run
            never mixes the values of two versions.
        resamples: How many resamples of the examples give the standard errors; 0 for none.
    """

    chunk: int = 32
    stride: int = 1
    version: ClassVar[int] = 1
    resamples: ClassVar[int] = 100

    def check(self, stream: Stream, model: Model) -> None:  # noqa: B027
        """Raise a `UserError` if the metric cannot apply. Nothing has been written yet."""

    @abstractmethod
    def prepare(self, stream: Stream, model: Model) -> Mapping[str, np.ndarray | Tensor | Inputs]:
        """Build the fixed held-out inputs, with one row for each example.

        The model's weights may be from any step. For a null, use `model.untrained()`.
        """

    def fit(self, model: Model) -> Any:  # noqa: B027
        """Learn from this step's model, such as by fitting a probe, and return the result.

        Unless the result is None, `measure` and both `summarize` methods may take it as a last
        argument. Keep nothing on `self`: one metric may serve several models, and a resumed run
        does not repeat the earlier calls.
        """

    @abstractmethod
    def measure(self, model: Model, inputs: Chunk, *fitted: Any, **unused: Any) -> Rows:
        """Score a chunk of the inputs, with one row for each example."""

    @abstractmethod
    def summarize(self, rows: Rows, *fitted: Any, **unused: Any) -> Summary:
        """Turn the rows of all examples, on the CPU and in order, into results."""

    def summarize_scalars(self, rows: Mapping[str, Tensor], *fitted: Any, **unused: Any) -> Summary:
        """Give the scalars and nulls of a resample of the rows. Override it if `summarize` is slow.

        A null that was measured on the same examples should be computed from these rows too.
        """
        try:
            return self.summarize(dict(rows), *fitted)
        except Exception:  # A resample may lack what the whole sample has, such as both classes.
            return Summary()

    def onsets(self) -> list[Mechanism | Stages]:
        """The rules for the onsets that a run reports. This is called after `prepare`."""
        return []


def live_metrics(metrics: Mapping[str, Metric], schedule: Schedule) -> Mapping[str, Metric]:
    """The metrics that are measured, and so defined in the run folder, during training."""
    return metrics if schedule.live else {}
