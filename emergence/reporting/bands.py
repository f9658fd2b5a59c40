"""A score over training in the runs of one condition, and how it is drawn."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from statistics import median
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from emergence.core.changes import marked_steps
from emergence.onsets import NULL
from emergence.reporting import charts
from emergence.reporting.means import LastScore
from emergence.reporting.runs import Condition
from emergence.reporting.sheets import Found, Row, keyed

LEAD_IN = 5
"""A figure of a score begins this factor before its first onset, since it is flat until then."""


@dataclass(frozen=True)
class Band:
    """One score's median and range over the runs of one condition.

    Attributes:
        table: One row per step, with the columns step, runs, median, least, most and null.
        curves: Each run's own curve.
        label: Its name in a legend of several scores.
        note: Why the median or the null should not be taken at face value, if so.
        split: Whether the seeds fall into two groups, by their onsets or their last scores.
    """

    condition: Condition
    score: str
    table: np.ndarray
    curves: list[Mapping[int, float]]
    label: str
    note: str
    split: bool

    @classmethod
    def of(
        cls, found: Found, condition: Condition, score: str, subtract_null: bool = False
    ) -> "Band":
        """Summarise the score at each step, over the runs in which it was defined there."""
        curves = [run.curves.get(score, {}) for run in condition.runs]
        nulls = [run.curves.get(score + NULL, {}) for run in condition.runs]
        if subtract_null:
            curves = [
                {step: value - null.get(step, np.nan) for step, value in curve.items()}
                for curve, null in zip(curves, nulls, strict=True)
            ]
            nulls = [dict.fromkeys(curve, 0.0) for curve in curves]
        curves = [
            {step: value for step, value in curve.items() if not math.isnan(value)}
            for curve in curves
        ]
        table = []
        for step in sorted(set().union(*curves)):
            measured = [run for run, curve in enumerate(curves) if step in curve]
            values = sorted(curves[run][step] for run in measured)
            level = median(nulls[run].get(step, np.nan) for run in measured)
            table.append((step, len(values), median(values), values[0], values[-1], level))
        onsets = found[condition].get(score)
        split = bool((onsets and onsets.split) or LastScore(score, condition).split)
        marks = {"seeds split": split, "withdrawn null": condition.withdrew(score)}
        note = "; ".join(mark for mark, applies in marks.items() if applies)
        return cls(condition, score, np.array(table).reshape(-1, 6), curves, score, note, split)

    def rows(self) -> Iterator[Row]:
        """Yield the table's rows for a CSV file."""
        names = ("step", "runs", "median", "least", "most", "null")
        for line in self.table.tolist():
            columns = dict(zip(names, line, strict=True))
            yield keyed(self.condition, score=self.score, **columns, note=self.note)

    @property
    def _patchy(self) -> bool:
        """Whether a band over the steps that all runs share would bridge many that some lack."""
        steps, runs = self.table[self.table[:, 0] > 0].T[:2]
        complete = runs == runs.max(initial=0)
        shared = complete[steps <= steps[complete].max(initial=0)]
        return bool(4 * shared.sum() < 3 * len(shared))

    @property
    def singly(self) -> bool:
        """Whether each run is drawn in place of their median."""
        return self.split or self._patchy or self.table[:, 1].max(initial=0) == 2

    def draw(self, axes: Axes, colour: np.ndarray, null: bool = False) -> Line2D:
        """Draw the band and return a line for the legend. A log axis has no step 0 to show."""
        steps, runs, middle, least, most, level = self.table[self.table[:, 0] > 0].T
        if null and not self.condition.withdrew(self.score):
            axes.plot(steps, level, "--", color=colour, lw=0.8)
        complete = runs == runs.max(initial=0)
        if self.singly:
            patchy = self._patchy
            for curve in self.curves:
                own = steps if patchy else steps[np.isin(steps, list(curve))]
                values = [curve.get(step, np.nan) for step in own]
                axes.plot(own, values, ".-" if patchy else "-", color=colour, lw=0.7, ms=2)
            return Line2D([], [], color=tuple(colour))
        axes.fill_between(
            steps[complete], least[complete], most[complete], color=colour, alpha=0.2, lw=0
        )
        # The median of the remaining runs would jump whenever one ends, so each is drawn alone.
        for curve in self.curves:
            rest = sorted(step for step in curve if step >= steps[complete].max(initial=1))
            axes.plot(rest, [curve[step] for step in rest], ":", color=colour, lw=1)
        marker = "o" if len(steps) == 1 else ""
        return axes.plot(steps[complete], middle[complete], color=colour, marker=marker)[0]


def label_axes(axes: Axes, label: str, bands: Iterable[Band] = ()) -> None:
    """Label the axes, and begin shortly before the first onset or change among these bands."""
    axes.set(xscale="log", xlabel="training step", ylabel=label)
    runs = [(run, band.score) for band in bands for run in band.condition.runs]
    events = [run.onsets[score].step for run, score in runs if score in run.onsets]
    if steps := [step for step in events if step is not None]:
        changes = [step for run, _ in runs for step in marked_steps(run.identity.config)]
        first = min([min(steps) / LEAD_IN, *(step / 1.5 for step in changes)])
        last = max(run.last_step for run, _ in runs)
        axes.set_xlim(max(axes.get_xlim()[0], first), last * 1.05)
    charts.plain_log(axes.xaxis)


def caption_of(bands: list[Band], onsets: bool = True) -> str:
    """Explain those marks that these bands have."""
    several = [band for band in bands if len(band.curves) > 1]
    ends = (len({max(curve, default=0) for curve in band.curves}) > 1 for band in several)
    interval = (
        "median onsets, with 95% intervals"
        if several
        else "onsets, with the evaluated steps on either side"
    )
    sentences = {
        "Lines are medians over seeds, and bands show their range.": several,
        "Dotted: runs that continued after the others stopped.": any(ends),
        "Thin lines are single runs, where a median of them would mislead.": any(
            band.singly for band in bands
        ),
        f"Triangles mark {interval}.": onsets,
        "An upright line marks a change or an intervention.": any(
            marked_steps(band.condition.runs[0].identity.config) for band in bands
        ),
    }
    return " ".join(sentence for sentence, applies in sentences.items() if applies)


def mark_changes(axes: Axes, bands: Iterable[Band], colours: Mapping[Condition, Any]) -> None:
    """Draw an upright line wherever a condition changes its data, rate or interventions."""
    for condition in dict.fromkeys(band.condition for band in bands):
        for step in marked_steps(condition.runs[0].identity.config):
            axes.axvline(step, color=colours.get(condition, "k"), ls="-.", lw=0.7)


def rows_of(bands: list[Band]) -> list[Row]:
    return [row for band in bands for row in band.rows()]
