"""The contract that every metric keeps."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
from torch import Tensor

from emergence.datamodules.stream import Stream
from emergence.lightning_modules.model import Model
from emergence.onsets import Mechanism, Stages

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Rows = dict[str, Tensor]
"""Named tensors whose first axis is the example."""


@dataclass
class Summary:
    """One measurement's results. Each name is logged after the metric's own: `induction/NAME`.

    Attributes:
        scalars: For `metrics.csv` and TensorBoard. Leave out a value that is undefined.
        nulls: What the scalar of the same name would be without the mechanism; `NAME/null`.
        arrays: For `metrics/`.
        figures: For TensorBoard, drawn only when called.
        texts: For TensorBoard, shown as they are.
    """

    scalars: dict[str, float] = field(default_factory=dict)
    nulls: dict[str, float] = field(default_factory=dict)
    arrays: dict[str, np.ndarray] = field(default_factory=dict)
    figures: dict[str, Callable[[], "Figure"]] = field(default_factory=dict)
    texts: dict[str, str] = field(default_factory=dict)


class Metric(ABC):
    """A measurement of a model. Subclasses are dataclasses of their settings.

    `check` and `prepare` run once. At each measured step, `fit` runs on every rank, `measure` on
    the chunks of examples that a rank was given, and `summarize` on one rank. The model is a
    float32 copy in eval mode; gradients are off, and torch's generator has a fixed seed.

    Attributes:
        chunk: Examples in a call of `measure`, which bounds its memory.
        stride: Measure at every `stride`-th scheduled step, and at the first and last.
    """

    chunk: int = 32
    stride: int = 1

    def check(self, stream: Stream, model: Model) -> None:  # noqa: B027
        """Raise a `UserError` if the metric cannot apply. Nothing has been written yet."""

    @abstractmethod
    def prepare(self, stream: Stream, model: Model) -> Mapping[str, np.ndarray | Tensor]:
        """Build the fixed held-out inputs, one row an example.

        The model's weights are those of no step in particular: for a null, use `model.untrained()`.
        """

    def fit(self, model: Model) -> None:  # noqa: B027
        """Learn what `measure` needs from this step's model, such as a probe.

        The result must not depend on earlier calls: a resumed run does not repeat them.
        """

    @abstractmethod
    def measure(self, model: Model, inputs: Rows) -> Rows:
        """Score a chunk of the inputs, one row an example."""

    @abstractmethod
    def summarize(self, rows: Rows) -> Summary:
        """Turn the rows of all examples, on the CPU and in order, into results."""

    def onsets(self) -> list[Mechanism | Stages]:
        """The scalars whose onsets a run reports. Called after `prepare`."""
        return []
