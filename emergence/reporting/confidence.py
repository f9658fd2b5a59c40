"""Confidence levels, and an estimate with its interval."""

from dataclasses import dataclass

from scipy.special import stdtrit

CONFIDENCE = 0.95


def tails(confidence: float) -> tuple[float, float]:
    """The two quantiles that bound a central interval."""
    return (1 - confidence) / 2, (1 + confidence) / 2


def t_factor(degrees_of_freedom: float, confidence: float = CONFIDENCE) -> float:
    """How many standard errors Student's interval reaches to each side."""
    return float(stdtrit(degrees_of_freedom, tails(confidence)[1]))


@dataclass(frozen=True)
class Estimate:
    """A value and its interval. Any of the three numbers may be unknown.

    Attributes:
        paired: Whether two sides were compared seed by seed.
    """

    value: float | None = None
    low: float | None = None
    high: float | None = None
    paired: bool = False

    def is_above(self, level: float) -> bool:
        """Whether the whole interval is above the level."""
        return self.low is not None and self.low > level

    def is_below(self, level: float) -> bool:
        """Whether the whole interval is below the level."""
        return self.high is not None and self.high < level

    def verdict(self, level: float, above: str, below: str) -> str:
        """Return `above` or `below` if the interval excludes the level, and else "undecided"."""
        return above if self.is_above(level) else below if self.is_below(level) else "undecided"
