"""The values that each score can take, so that no interval leaves them."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from fnmatch import fnmatchcase

from emergence.reporting.runs import Run
from emergence.run.glossary import kind_of

SHARE, SIGNED_SHARE, POSITIVE = (0.0, 1.0), (-1.0, 1.0), (0.0, math.inf)
UNBOUNDED = (-math.inf, math.inf)

RANGES = {
    "Acceptance": {"accepted": SHARE},
    "AncestorProbe": {"height*": SHARE},
    "AttentionHeight": {"height*": SHARE},
    "Circuit": {"behaviour": SHARE, "necessity": SIGNED_SHARE, "effect/*": SIGNED_SHARE},
    "ContextPatching": {"score": SIGNED_SHARE},
    "ExactMatch": {"accuracy": SHARE},
    "FunctionVector": {"score": SIGNED_SHARE, "*_shot_accuracy": SHARE},
    "Hydra": {"repair": UNBOUNDED, "slope": UNBOUNDED},
    "Induction": {"*prefix_matching*": SHARE, "*_token": SHARE, "*recall_accuracy": SHARE},
    "InductionOrder": {"accuracy/k*": SHARE, "attention/k*": SHARE, "duplicate_token/k*": SHARE},
    "MinimalPairs": {"accuracy/*": SHARE, "difference/*": UNBOUNDED},
    "Oracle": {
        "kl/*": POSITIVE,
        "*/kl/*": POSITIVE,
        "*loss": POSITIVE,
        "*accuracy": SHARE,
        "*shortfall": SIGNED_SHARE,
    },
    "StatisticalInduction": {"prefix_matching": SHARE, "previous_token": SHARE},
    "StructuralProbe": {"*long_edges": SHARE, "*uuas": SHARE, "*spearman": SIGNED_SHARE},
    "TreeProjection": {"*rank_gap": SIGNED_SHARE, "*f1": SHARE, "score": UNBOUNDED},
    "ValidMass": {"mass": SHARE},
    "Validation": {"loss": POSITIVE, "accuracy": SHARE, "context_gain": UNBOUNDED},
}
"""The range of a built-in metric's scores, by the metric's class and a pattern for their names."""

Bounds = tuple[float | None, float | None]
"""The ends of an interval. An end that the data does not give is None."""

ROUNDING = 1e-6
"""How far a logged value may lie outside its range through rounding."""


@dataclass(frozen=True)
class Range:
    """The least and the most that a score can be.

    Attributes:
        declared: Whether `RANGES` has it. Otherwise it is a guess, which may withhold a bound of an
            interval but must never move one.
    """

    least: float = -math.inf
    most: float = math.inf
    declared: bool = True

    def less(self, other: "Range") -> "Range":
        """The range of a value in this range minus one in the other."""
        declared = self.declared and other.declared
        return Range(self.least - other.most, self.most - other.least, declared)

    def bounds(self, low: float, high: float) -> Bounds:
        """Withhold a bound outside a guessed range. Only rounding can pass a declared one."""
        if self.declared:
            return max(low, self.least), min(high, self.most)
        return low if low >= self.least else None, high if high <= self.most else None


def score_range(runs: Collection[Run], score: str) -> Range:
    """Look up a score's range, or guess it as those of -1, 0 and 1 that no logged value passed."""
    values = [
        value
        for run in runs
        for value in run.curves.get(score, {}).values()
        if math.isfinite(value)
    ]
    lowest, highest = min(values, default=0) + ROUNDING, max(values, default=0) - ROUNDING
    declared = {_declared(run, score) for run in runs if score in run.curves}
    if len(declared) == 1 and (ends := declared.pop()) and ends[0] <= lowest and highest <= ends[1]:
        return Range(*ends)
    return Range(
        max(end for end in (-math.inf, -1.0, 0.0) if end <= lowest),
        min(end for end in (0.0, 1.0, math.inf) if end >= highest),
        declared=False,
    )


def _declared(run: Run, score: str) -> tuple[float, float] | None:
    metric, _, name = score.partition("/")
    patterns = RANGES.get(kind_of(run.definitions, metric), {})
    return next((ends for pattern, ends in patterns.items() if fnmatchcase(name, pattern)), None)
