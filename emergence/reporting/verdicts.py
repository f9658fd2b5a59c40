"""Judge a sweep's comparisons, by a rule that stays valid when seeds are added to decide them.

A comparison is judged only at its looks, which are numbers of seeds that were fixed beforehand. The
5% chance of error is divided equally among them (Bonferroni), so the interval at whichever look
ends it covers the truth with a chance of 95% or more.
"""

import math
from collections.abc import Mapping
from dataclasses import astuple, dataclass

from emergence.reporting.confidence import Estimate
from emergence.reporting.correlations import Relation
from emergence.reporting.estimates import Emergence, emergences, share_interval
from emergence.reporting.law_fits import swept_laws
from emergence.reporting.means import LastScore
from emergence.reporting.ratios import onset_ratio
from emergence.reporting.runs import Condition, Run, group, shown
from emergence.reporting.sheets import Row, Sheet, joined_notes
from emergence.run.pooling import pool
from emergence.run.study import Comparison, cell_name

UNDECIDED, EQUIVALENT = "undecided", "within the margin"

QUANTITIES = {
    "onset": ("", "ratio of onsets"),
    "share": ("share of runs with an onset", "difference in the share of runs with an onset"),
    "score": ("last score", "difference in the last score"),
    "lead": ("last score less its null", "difference in the last score less its null"),
    "exponent": ("exponent of the law", ""),
    "correlation": ("correlation across seeds", ""),
}
"""What each kind of comparison estimates, without and with a condition to compare against."""


@dataclass(frozen=True)
class Verdict:
    """Where a comparison stands.

    Attributes:
        seeds: The number of seeds at the last look that was taken; 0 before the first.
        note: What a reader should know of the runs behind the estimate.
    """

    name: str
    comparison: Comparison
    seeds: int = 0
    estimate: Estimate = Estimate()  # noqa: RUF009
    note: str = ""

    @property
    def limits(self) -> tuple[float, float]:
        """The values that an effect must lie beyond."""
        expected, margin = self.comparison.expected, self.comparison.margin
        if margin is None:
            return expected, expected
        if self.comparison.kind == "onset":
            return expected / margin, expected * margin
        return expected - margin, expected + margin

    @property
    def outcome(self) -> str:
        """Whether the interval lies above the limits, below them or between them."""
        (least, most), onset = self.limits, self.comparison.kind == "onset"
        if self.estimate.is_above(most):
            return "later" if onset else "higher"
        if self.estimate.is_below(least):
            return "earlier" if onset else "lower"
        inside = self.estimate.is_above(least) and self.estimate.is_below(most)
        return EQUIVALENT if inside else UNDECIDED

    @property
    def next_look(self) -> int | None:
        """How many seeds the next look needs; None if it is decided or has reached its limit."""
        later = (look for look in self.comparison.looks if look > self.seeds)
        return next(later, None) if self.outcome == UNDECIDED else None

    @property
    def needed_cells(self) -> list[str]:
        """The runs of the looks that were taken, and of the next one if there is one."""
        return self.comparison.cells(self.next_look or self.seeds)

    @property
    def seeds_to_decide(self) -> int | None:
        """Roughly how many seeds would decide it, if the estimate stayed where it is."""
        value, low, high, _ = astuple(self.estimate)
        if self.outcome != UNDECIDED or None in (value, low, high):
            return None
        scale = math.log if self.comparison.kind == "onset" else float
        factors = [
            (scale(high if limit > value else low) - scale(value)) / (scale(limit) - scale(value))
            for limit in self.limits
            if limit != value
        ]
        least, most = self.limits
        # Between the limits the interval must clear both, and beyond them only the nearer.
        return math.ceil(self.seeds * max(factors) ** 2) if value not in (least, most) else None

    @property
    def quantity(self) -> str:
        """What is estimated, in words."""
        own = self.comparison
        return f"{QUANTITIES[own.kind][bool(own.against)]}: {' and '.join(own.subjects)}"

    @property
    def status(self) -> str:
        """The outcome, and whether more seeds are to come."""
        if self.next_look:
            return f"waiting for {self.next_look} seeds"
        return "undecided at the limit" if self.outcome == UNDECIDED else self.outcome

    def __str__(self) -> str:
        numbers = ["?" if end is None else f"{end:.3g}" for end in astuple(self.estimate)[:3]]
        found = "; {} [{}, {}] with {} seeds".format(*numbers, self.seeds) if self.seeds else ""
        return shown(f"{self.name}: {self.status}{found}" + (f"; {self.note}" if self.note else ""))


def judge(name: str, comparison: Comparison, runs: Mapping[str, Run]) -> Verdict:
    """Take each look whose runs have all finished, and stop at the first that decides.

    Args:
        name: The comparison's name.
        comparison: The comparison.
        runs: The sweep's runs, by the names of their cells.
    """
    verdict = Verdict(name, comparison)
    while look := verdict.next_look:
        if not all(n in runs and runs[n].status == "finished" for n in comparison.cells(look)):
            break
        of, against = (
            [runs[cell_name(each, seed)] for each in side for seed in comparison.seeds[:look]]
            for side in (comparison.of, comparison.against)
        )
        verdict = Verdict(name, comparison, look, *_estimate(comparison, of, against))
    return verdict


def _estimate(comparison: Comparison, of: list[Run], against: list[Run]) -> tuple[Estimate, str]:
    kind, score, confidence = comparison.kind, comparison.subjects[0], comparison.confidence
    if kind == "exponent":
        return _exponent(score, of, confidence)
    if kind == "correlation":
        relation = Relation(score, comparison.subjects[1], of)
        return relation.across_seeds(confidence), "" if relation.points else "no step has both"
    pools = [pool(side) for side in (of, against) if side]
    if any(len(each) > 1 for each in pools):
        return Estimate(), "the runs of one side are not one experiment"
    sides = [Condition({}, runs) for (runs,) in pools]
    if kind in ("score", "lead"):
        return _last_score([LastScore(score, side, kind == "lead") for side in sides], confidence)
    found = [emergences(side).get(score) or Emergence(score, side, {}) for side in sides]
    note = _note_on_sides([each.note if each.onsets else "not timed" for each in found])
    if kind == "onset":
        return onset_ratio(found[0], found[1], confidence), note
    return _share(found, confidence), note


def _note_on_sides(notes: list[str]) -> str:
    return joined_notes(*zip(("of", "against"), notes, strict=True)) if notes[1:] else notes[0]


def _exponent(setting: str, runs: list[Run], confidence: float) -> tuple[Estimate, str]:
    laws, notes = swept_laws(group(runs)[0])
    if len(laws) != 1:
        return Estimate(), " ".join(notes) or "the runs must vary batch size and context alone"
    place, fit = 1 if setting == "batch_size" else 2, laws[0].fit
    low, high = fit.intervals(confidence)[place].tolist()
    return Estimate(astuple(fit.law)[place], low, high), " ".join(notes)


def _last_score(sides: list[LastScore], confidence: float) -> tuple[Estimate, str]:
    note = _note_on_sides([each.note or "not logged" * (not len(each.values)) for each in sides])
    if not all(len(each.values) for each in sides):
        return Estimate(), note
    if any(each.less_null and each.condition.withdrew(each.name) for each in sides):
        return Estimate(), note
    if len(sides) == 2:
        return sides[0].difference(sides[1], confidence), note
    return Estimate(sides[0].mean.value, *sides[0].mean.interval(confidence)), note


def _share(sides: list[Emergence], confidence: float) -> Estimate:
    """A share with its exact interval, or a difference of two by Newcombe's square-and-add rule."""
    if not all(each.sound for each in sides):
        return Estimate()
    counts = [(len(each.found), len(each.sound)) for each in sides]
    (value, low, high), *others = ((n / of, *share_interval(n, of, confidence)) for n, of in counts)
    if not others:
        return Estimate(value, low, high)
    other, other_low, other_high = others[0]
    below = math.hypot(value - low, other_high - other)
    above = math.hypot(high - value, other - other_low)
    return Estimate(value - other, value - other - below, value - other + above)


def verdict_sheet(verdicts: list[Verdict]) -> Sheet:
    """Tabulate the comparisons."""
    rows: list[Row] = []
    for each in verdicts:
        own = each.comparison
        late = (
            "" if own.planned else "it was written or changed after some of its runs had finished"
        )
        row: Row = {"comparison": each.name, "verdict": each.status, **vars(each.estimate)}
        row |= {"seeds": each.seeds, "limit": own.looks[-1], "quantity": each.quantity}
        row |= {"of": "; ".join(own.of), "against": "; ".join(own.against)}
        row |= {"expected": own.expected, "margin": own.margin, "confidence": own.confidence}
        note = ". ".join(filter(None, [late, each.note]))
        rows.append(row | {"seeds_to_decide": each.seeds_to_decide, "note": note})
    caption = (
        "Each comparison is judged at numbers of seeds that were fixed beforehand, until its "
        "interval lies beyond the margin around the expected value, or within it. The intervals "
        "are widened for those repeated looks, and hold at 95% or more. An estimate that ended a "
        "comparison early tends to overstate the effect."
    )
    return Sheet("comparisons", "The planned comparisons", caption, rows)
