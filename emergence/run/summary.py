"""The results of one measurement, as a metric returns them and a run folder stores them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from emergence.onsets import ERROR, NULL

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass
class Summary:
    """One measurement's results. Each name is logged after the metric's own: `induction/NAME`.

    Attributes:
        scalars: Values for `metrics.csv` and TensorBoard. Leave out a value that is undefined.
        nulls: What the scalar of the same name would be without the mechanism. It is logged as
            `NAME/null`.
        arrays: Arrays to store in `metrics/`.
        figures: Functions that draw figures for TensorBoard. They are called only when needed.
        texts: Texts that TensorBoard shows verbatim.
        errors: The standard error of the scalar of the same name, logged as `NAME/standard_error`.
            For a score that is timed against its null, it is the error of the score less the null.
            A scalar that has a null and no error here gets one by resampling the examples.
        refits: For a metric that fits something, the scalars and nulls of the same examples under
            fits to resampled data. Their variance is added to that from resampling the examples.
        coverage: The share of all possible examples that were scored. Sampling them adds that much
            less to the variance of a refitted scalar.
        heads: The heads behind the scalar of the same name, each as (layer, head). The table of
            onsets names them.
    """

    scalars: dict[str, float] = field(default_factory=dict)
    nulls: dict[str, float] = field(default_factory=dict)
    arrays: dict[str, np.ndarray] = field(default_factory=dict)
    figures: dict[str, Callable[[], "Figure"]] = field(default_factory=dict)
    texts: dict[str, str] = field(default_factory=dict)
    errors: dict[str, float] = field(default_factory=dict)
    refits: list["Summary"] = field(default_factory=list)
    coverage: float = 0.0
    heads: dict[str, list[tuple[int, int]]] = field(default_factory=dict)

    def logged(self, metric: str) -> dict[str, float]:
        """The scalars, nulls and errors under the names that they are logged by."""
        parts = {"": self.scalars, NULL: self.nulls, ERROR: self.errors}
        return {
            f"{metric}/{name}{suffix}": float(value)
            for suffix, values in parts.items()
            for name, value in values.items()
        }
