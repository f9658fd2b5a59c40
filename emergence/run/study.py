"""What a sweep sets out to decide and to draw. The sweep keeps it, and the report reads it."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

Kind = Literal["onset", "share", "score", "lead", "exponent", "correlation"]


def cell_name(condition: str, seed: int) -> str:
    """The name of a condition's run with this seed."""
    return f"{condition},seed={seed}".lstrip(",")


@dataclass(frozen=True)
class Comparison:
    """A question that a sweep adds seeds to answer.

    Attributes:
        kind: What is estimated.
        subjects: The score that it is estimated for. A correlation has two scores, and an exponent
            has the law's setting instead.
        of: The names of the conditions whose runs are used.
        against: The name of the condition that they are compared with, if there is one.
        expected: The value that means no effect.
        margin: How far from `expected` an effect must be to count. For onsets it is a factor.
        seeds: The seeds, in the order in which they are added.
        looks: The numbers of seeds at which the comparison is judged. The last is the limit.
        planned: Whether it was written down before any of its runs had finished.
    """

    kind: Kind
    subjects: list[str]
    of: list[str]
    against: list[str]
    expected: float
    margin: float | None
    seeds: list[int]
    looks: list[int]
    planned: bool = field(default=True, compare=False)

    @property
    def confidence(self) -> float:
        """The level of each look's interval, so that all cover the truth with a chance of 95%."""
        return 1 - 0.05 / len(self.looks)

    def cells(self, count: int) -> list[str]:
        """The names of the runs that a look at this many seeds uses."""
        return [
            cell_name(each, seed) for seed in self.seeds[:count] for each in self.of + self.against
        ]


@dataclass(frozen=True)
class Study:
    """The part of a sweep file that is about its results.

    Attributes:
        comparisons: The comparisons, by name.
        headline: The scores of the headline figures, by their titles.
        relate: Pairs of scores to correlate.
        figure: The file name, without a suffix, of the figure that the report opens with.
    """

    comparisons: dict[str, Comparison] = field(default_factory=dict)
    headline: dict[str, str] = field(default_factory=dict)
    relate: list[list[str]] = field(default_factory=list)
    figure: str | None = None

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        """Read what `dataclasses.asdict` gave."""
        comparisons = {n: Comparison(**each) for n, each in stored.get("comparisons", {}).items()}
        return replace(cls(**stored), comparisons=comparisons)

    @property
    def scores(self) -> list[str]:
        """The names in `metrics.csv` that it reads."""
        compared = [each.subjects for each in self.comparisons.values() if each.kind != "exponent"]
        groups = [list(self.headline.values()), *self.relate, *compared]
        return list(dict.fromkeys(name for group in groups for name in group))
