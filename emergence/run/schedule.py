"""The steps at which a run is analysed."""

from dataclasses import dataclass
from itertools import count, takewhile

from emergence.errors import require, require_at_least

MAX_EVALUATIONS = 100_000


@dataclass
class Schedule:
    """When to take a snapshot and measure. The first and last steps are always included.

    Args:
        per_decade: Log-spaced steps for each factor of ten; 0 for none.
        every: Also every this many steps.
        live: Measure during training. False saves the snapshots only, for `emergence analyze`,
            and keeps no second copy of the model on the device.
        figures: Draw the metrics' pictures for TensorBoard, which is much of a small run's time.
    """

    per_decade: int = 8
    every: int | None = None
    live: bool = True
    figures: bool = True

    def __post_init__(self) -> None:
        require(0 <= self.per_decade <= 1000, "analysis.per_decade must be from 0 to 1000")
        require_at_least(1, every=self.every)

    def steps(self, last: int) -> list[int]:
        """The steps in order. Those before `last` do not depend on it, so a run can be extended."""
        steps = {0, last}
        if self.per_decade:
            spaced = (round(10 ** (index / self.per_decade)) for index in count())
            steps.update(takewhile(lambda step: step < last, spaced))
        if self.every:
            require(
                last // self.every <= MAX_EVALUATIONS,
                f"analysis.every asks for over {MAX_EVALUATIONS:,} evaluations; raise it",
            )
            steps.update(range(0, last, self.every))
        return sorted(steps)
