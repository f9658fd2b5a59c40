"""The steps at which a run is analysed."""

from bisect import bisect_right
from dataclasses import dataclass
from functools import cached_property

from emergence.errors import require, require_at_least

MAX_EVALUATIONS = 100_000
DECADES = 12

DEFAULT_PER_DECADE = (2, 8, *[20] * (DECADES - 2))
"""The default number of evaluations from step 1 to 10, from 10 to 100, and in each later decade."""


@dataclass
class Schedule:
    """When to take a snapshot and measure. The first and last steps are always included.

    Args:
        per_decade: The number of log-spaced steps for each factor of ten; 0 for none. Null gives 2
            up to step 10, 8 up to step 100, and 20 from then on.
        every: Also measure every this many steps.
        live: Measure during training. False saves the snapshots only, for `emergence analyze`,
            and keeps no second copy of the model on the device.
        figures: Draw the metrics' pictures for TensorBoard.
        snapshots: Keep the weights of every this many evaluations, and of the first and last.
    """

    per_decade: int | None = None
    every: int | None = None
    live: bool = True
    figures: bool = True
    snapshots: int = 1

    def __post_init__(self) -> None:
        require(0 <= (self.per_decade or 0) <= 1000, "analysis.per_decade must be from 0 to 1000")
        require_at_least(1, every=self.every, snapshots=self.snapshots)

    def check_length(self, last: int) -> None:
        """Refuse a schedule that is too dense for a run of this many steps."""
        require(
            self._place(last) <= MAX_EVALUATIONS,
            f"analysis.every asks for over {MAX_EVALUATIONS:,} evaluations; raise it",
        )

    @cached_property
    def _log_spaced(self) -> list[int]:
        """The log-spaced steps, without those that `every` gives."""
        counts = DEFAULT_PER_DECADE if self.per_decade is None else [self.per_decade] * DECADES
        steps = {
            round(10 ** (decade + n / count))
            for decade, count in enumerate(counts)
            for n in range(count)
        }
        return sorted(step for step in steps if not (self.every and step % self.every == 0))

    def _place(self, step: int) -> int:
        """The index of the last scheduled step up to this one. Step 0 has index 0."""
        if step < 0:
            return -1
        return bisect_right(self._log_spaced, step) + (step // self.every if self.every else 0)

    def count(self, last: int, stride: int = 1) -> int:
        """How often a metric is measured in a run of this many steps, with its first and last."""
        return 1 if last < 1 else self._place(last - 1) // stride + 2

    def is_due(self, step: int, last: int, stride: int = 1, since: int | None = None) -> bool:
        """Whether a metric is measured at a step.

        Only the last step depends on the run's length, so that a run can be extended.

        Args:
            step: The number of optimiser steps taken.
            last: The run's last step, or -1 if that is not known.
            stride: The metric is measured at every `stride`-th scheduled step.
            since: The previous step, if a module with several optimisers skips some steps.
        """
        before = step - 1 if since is None else since
        return step == last or self._place(step) // stride > self._place(before) // stride
