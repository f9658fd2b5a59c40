"""Estimate each condition's onsets over its seeds, as far as the evaluated steps support them."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import betaincinv

from emergence.onsets import Onset
from emergence.reporting.censoring import censored_at, trusted_until
from emergence.reporting.confidence import CONFIDENCE, tails
from emergence.reporting.ranges import Bounds
from emergence.reporting.runs import Condition, Run, counted, first_step
from emergence.reporting.splits import Split, onset_split
from emergence.reporting.survival import Posterior, posterior


def log_bounds(onsets: list[Onset]) -> tuple[np.ndarray, np.ndarray]:
    """Return the lower and upper bounds on the log of each onset.

    A confirmed onset lies between two evaluations, and any other is censored. Intervals use these
    bounds instead of the interpolated crossings, because all seeds share the interpolation error.
    """
    pairs = [
        onset.between if onset.step is not None else (censored_at(onset), np.inf)
        for onset in onsets
    ]
    steps = np.array(pairs, float).reshape(-1, 2)
    # Step 0 has no logarithm, so 0.5 takes its place.
    lows, highs = np.log(np.maximum(steps, 0.5)).T
    unbounded = (steps[:, 0] == 0) & np.isin(steps[:, 1], [0, np.inf])
    return np.where(unbounded, -np.inf, lows), highs


def share_interval(count: int, total: int, confidence: float = CONFIDENCE) -> tuple[float, float]:
    """The exact interval of a binomial proportion, by Clopper and Pearson."""
    # scipy.stats.binomtest gives the same, but importing it would slow every report.
    lower, upper = tails(confidence)
    low = betaincinv(count, total - count + 1, lower) if count else 0
    high = betaincinv(count + 1, total - count, upper) if count < total else 1
    return float(low), float(high)


def within_steps(low: float, high: float, first: float, last: float) -> Bounds:
    """Weaken an interval until it says nothing of the steps before the first or after the last."""
    return min(low, last) if low >= first else None, max(high, first) if high <= last else None


def in_words(interval: Bounds) -> str:
    """Describe an interval of steps, of which either end may be unknown."""
    low, high = interval
    if low and high:
        return f"from step {low:,.0f} to {high:,.0f}"
    return f"after step {low:,.0f}" if low else f"by step {high:,.0f}" if high else ""


@dataclass(frozen=True)
class Emergence:
    """The onsets of one mechanism in one condition. No estimate uses an onset that has a fault.

    Attributes:
        onsets: The onset in each run that measured the mechanism, by the run's name.
    """

    name: str
    condition: Condition
    onsets: dict[str, Onset]

    @cached_property
    def sound(self) -> dict[str, Onset]:
        """The onsets that have no fault."""
        return {run: onset for run, onset in self.onsets.items() if not onset.fault}

    @cached_property
    def runs(self) -> list[Run]:
        """The runs of the sound onsets."""
        return [run for run in self.condition.runs if run.name in self.sound]

    @cached_property
    def found(self) -> list[Onset]:
        """The sound onsets that were confirmed, including those that faded later."""
        return [onset for onset in self.sound.values() if onset.step is not None]

    @cached_property
    def counts(self) -> dict[str, int]:
        """How many runs need a mark: those that faded, were unconfirmed or have a fault."""
        return {
            "faded": sum(onset.faded is not None for onset in self.found),
            "unconfirmed": sum(onset.unconfirmed for onset in self.sound.values()),
            "faults": len(self.onsets) - len(self.sound),
        }

    @property
    def share(self) -> tuple[float, float, float] | tuple[None, None, None]:
        """The share of sound runs in which the mechanism emerged, and its 95% interval."""
        count, total = len(self.found), len(self.sound)
        return (count / total, *share_interval(count, total)) if total else (None, None, None)

    @cached_property
    def split(self) -> Split | None:
        """The two groups that the seeds fall into, if they do."""
        return onset_split(list(self.sound.values()))

    @cached_property
    def transient(self) -> bool:
        """Whether it faded in most of the runs that had it, and others ended without an onset.

        Those others may have had it too briefly to confirm, so their onsets need not lie later.
        """
        without = len(self.sound) - len(self.found) - self.counts["unconfirmed"]
        return without > 0 and 2 * self.counts["faded"] > len(self.found)

    @cached_property
    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """The bounds on the log of each sound onset from which estimates are made."""
        lows, highs = log_bounds(list(self.sound.values()))
        for place, step in enumerate(trusted_until(self.runs, self.name)):
            if step is not None:
                lows[place] = np.log(step) if step else -np.inf
        return lows, highs

    @cached_property
    def posterior(self) -> Posterior | None:
        """The posterior of the log of the median onset. It assumes one group of seeds."""
        return None if self.split or self.transient else posterior(*self.bounds)

    @cached_property
    def last_step(self) -> int:
        """The last step that any sound run evaluated."""
        return max((onset.last_step for onset in self.sound.values()), default=0)

    @property
    def mostly(self) -> bool:
        """Whether the mechanism emerged in over half of the sound runs."""
        return 2 * len(self.found) > len(self.sound)

    @cached_property
    def step(self) -> float | None:
        """The median onset; None if it is unknown or after the end, or if the seeds split."""
        return self._median([onset.step for onset in self.sound.values()])

    @cached_property
    def knot(self) -> float | None:
        """The median knot; None unless there is a median onset, and every onset has a knot."""
        if self.step is None or any(onset.knot is None for onset in self.found):
            return None
        return self._median([onset.knot for onset in self.sound.values()])

    def _median(self, steps: list[float | None]) -> float | None:
        if self.split or self.transient or not self.found:
            return None
        if 2 * steps.count(0) > len(steps):
            return 0.0
        if all(steps):
            return float(np.exp(np.log(np.array(steps, float)).mean()))
        lows, highs = (side.copy() for side in self.bounds)
        for place, step in enumerate(steps):
            if step:
                lows[place] = highs[place] = np.log(step)
        fitted = posterior(lows, highs)
        inside = fitted is not None and fitted.median <= np.log(self.last_step)
        return float(np.exp(fitted.median)) if fitted and inside else None

    @cached_property
    def interval(self) -> Bounds:
        """The 95% interval of the median onset, without any bound beyond the evaluated steps."""
        if self.posterior is None or self.step == 0:
            return None, None
        low, high = interval_containing(self.step, self.posterior.interval())
        return within_steps(low, high, first_step(self.condition.runs), self.last_step)

    @cached_property
    def note(self) -> str:
        """The caveats to show beside the estimate."""
        sound = self.sound.values()
        counts = {
            "faded": self.counts["faded"],
            "crossed too late to confirm": self.counts["unconfirmed"],
            "already above the threshold when first measured": sum(
                bool(onset.between and onset.between[0] == 0 and onset.between[1] > 1)
                for onset in self.found
            ),
            "still rising": sum(onset.rising for onset in self.found),
            "not finished": sum(run.status != "finished" for run in self.condition.runs),
        }
        faults = Counter(onset.fault for onset in self.onsets.values() if onset.fault)
        caveats = Counter(onset.caveat for onset in sound if onset.caveat)
        notes = [
            self._summary(),
            *(f"{counted(count)} left out: {fault}" for fault, count in faults.items()),
            *(f"{counted(count)} {what}" for what, count in counts.items() if count),
            *(f"{counted(count)}: {caveat}" for caveat, count in caveats.items()),
        ]
        return "; ".join(filter(None, notes))

    def _summary(self) -> str:
        """Say why the median or a part of its interval is missing, if it is."""
        if not self.sound:
            return ""
        if not self.found:
            return f"not by step {min(map(censored_at, self.sound.values())):,}"
        if self.split:
            return str(self.split)
        if self.transient:
            return "no median, since it did not last in most of the runs that had it"
        if self.step == 0:
            return "present from the start"
        if self.posterior is None:
            return "too few onsets for an interval"
        if None not in self.interval:
            return ""
        if words := in_words(self.interval):
            return f"the median is {words}, and the evaluated steps give no other bound"
        return "the evaluated steps do not bound the median"


def emergences(condition: Condition) -> dict[str, Emergence]:
    """Collect the onsets of each mechanism that a run of the condition measured, by name."""
    runs = condition.runs
    return {
        name: Emergence(name, condition, {r.name: r.onsets[name] for r in runs if name in r.onsets})
        for name in dict.fromkeys(name for run in runs for name in run.onsets)
    }


def interval_containing(estimate: float | None, log_interval: np.ndarray) -> tuple[float, float]:
    """Exponentiate an interval, and widen it if necessary so that it contains the estimate."""
    low, high = map(float, np.exp(log_interval))
    return min(low, estimate or low), max(high, estimate or high)
