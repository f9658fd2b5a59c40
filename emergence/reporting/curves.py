"""Figures of scores against training steps."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from statistics import median

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from emergence.onsets import MARGIN, Mechanism, Stages
from emergence.reporting import charts
from emergence.reporting.charts import MOST_PANELS, Chart
from emergence.reporting.runs import Condition
from emergence.reporting.sheets import Row, Sheet, keyed

MOST_BANDS = 60
BAND_CAPTION = (
    "Lines are medians over seeds, and bands show their range. "
    "Dotted: runs that continued after the others stopped."
)


@dataclass(frozen=True)
class Band:
    """One score's median and range over the runs of one condition.

    Attributes:
        table: One row per step, with the columns step, runs, median, least, most and null.
        curves: Each run's own curve.
    """

    condition: Condition
    score: str
    table: np.ndarray
    curves: list[Mapping[int, float]]

    @classmethod
    def of(cls, condition: Condition, score: str, subtract_null: bool = False) -> "Band":
        """Summarise the score at each step, over the runs that measured it there."""
        curves: list[Mapping[int, float]] = [
            {
                step: value
                for step, value in run.curves.get(score, {}).items()
                if not np.isnan(value)
            }
            for run in condition.runs
        ]
        nulls = [run.curves.get(f"{score}/null", {}) for run in condition.runs]
        if subtract_null:
            curves = [
                {step: value - null.get(step, np.nan) for step, value in curve.items()}
                for curve, null in zip(curves, nulls, strict=True)
            ]
            nulls = [dict.fromkeys(curve, 0.0) for curve in curves]
        table = []
        for step in sorted(set().union(*curves)):
            measured = [run for run, curve in enumerate(curves) if step in curve]
            values = sorted(curves[run][step] for run in measured)
            level = median(nulls[run].get(step, np.nan) for run in measured)
            table.append((step, len(values), median(values), values[0], values[-1], level))
        return cls(condition, score, np.array(table).reshape(-1, 6), curves)

    def rows(self) -> Iterator[Row]:
        """Yield the table's rows for a CSV file."""
        names = ("step", "runs", "median", "least", "most", "null")
        for line in self.table.tolist():
            yield keyed(self.condition, score=self.score, **dict(zip(names, line, strict=True)))

    def draw(self, axes: Axes, colour: np.ndarray, null: bool = False) -> Line2D:
        """Draw the band and return its median line. A log axis has no step 0, so it is left out."""
        steps, runs, middle, least, most, level = self.table[self.table[:, 0] > 0].T
        complete = runs == runs.max(initial=0)
        axes.fill_between(
            steps[complete], least[complete], most[complete], color=colour, alpha=0.2, lw=0
        )
        # The median of the remaining runs would jump whenever one ends, so each is drawn alone.
        for curve in self.curves:
            rest = sorted(step for step in curve if step >= steps[complete].max(initial=1))
            axes.plot(rest, [curve[step] for step in rest], ":", color=colour, lw=1)
        if null:
            axes.plot(steps, level, "--", color=colour, lw=0.8)
        marker = "o" if len(steps) == 1 else ""
        return axes.plot(steps[complete], middle[complete], color=colour, marker=marker)[0]


def _label_axes(axes: Axes, label: str) -> None:
    axes.set(xscale="log", xlabel="step", ylabel=label)
    charts.plain_log(axes.xaxis)


def _rows(bands: list[Band]) -> list[Row]:
    return [row for band in bands for row in band.rows()]


def score_chart(conditions: list[Condition], score: str) -> Iterator[Chart]:
    """Plot one score in every condition, with its null."""
    bands = [band for each in conditions if (band := Band.of(each, score)).table[:, 0].any()]
    if not bands:
        return
    figure, (axes,) = charts.panels([""])
    drawn = list(zip(bands[:MOST_BANDS], charts.colours(len(bands[:MOST_BANDS])), strict=True))
    handles = {band.condition.label: band.draw(axes, colour, True) for band, colour in drawn}
    _label_axes(axes, charts.wrapped(score))
    charts.legend(figure, handles)
    caption = f"{BAND_CAPTION} Dashed lines are the nulls."
    caption += charts.cut_short(len(bands), MOST_BANDS)
    yield Chart(figure, Sheet(f"curve-{score}", score, caption, _rows(bands)))


def mechanisms_chart(conditions: list[Condition]) -> Iterator[Chart]:
    """Plot all mechanisms on one axis, with a panel for each condition."""
    bands = {
        each: [Band.of(each, r.score, True) for r in each.rules if isinstance(r, Mechanism)]
        for each in conditions
    }
    caption = f"The grey line is {MARGIN} above the null."
    for chart in _panels(bands, "mechanisms", "All mechanisms", "score minus its null", caption):
        for axes in chart.figure.axes:
            axes.axhline(MARGIN, color="0.6", lw=0.8)
        yield chart


def stage_charts(conditions: list[Condition]) -> Iterator[Chart]:
    """Plot the distance to each oracle, with a panel for each condition."""
    bands: dict[str, dict[Condition, list[Band]]] = defaultdict(dict)
    for each in conditions:
        for rule in each.rules:
            if isinstance(rule, Stages):
                bands[rule.distance][each] = [Band.of(each, name) for name in rule.scalars]
    for distance, own in bands.items():
        caption = "The lowest line is the model's stage."
        for chart in _panels(own, f"stages-{distance}", f"Stages: {distance}", distance, caption):
            for axes in chart.figure.axes:
                axes.set_yscale("log")
                charts.plain_log(axes.yaxis)
            yield chart


def _panels(
    bands: dict[Condition, list[Band]], name: str, title: str, label: str, caption: str
) -> Iterator[Chart]:
    bands = {each: own for each, own in bands.items() if any(b.table[:, 0].any() for b in own)}
    if not bands:
        return
    drawn = list(bands)[:MOST_PANELS]
    scores = dict.fromkeys(band.score for each in drawn for band in bands[each])
    colours = dict(zip(scores, charts.colours(len(scores)), strict=True))
    handles: dict[str, Line2D] = {}
    figure, grid = charts.panels([each.label for each in drawn])
    for each, axes in zip(drawn, grid, strict=True):
        handles |= {band.score: band.draw(axes, colours[band.score]) for band in bands[each]}
        _label_axes(axes, label if axes.get_subplotspec().is_first_col() else "")  # type: ignore[union-attr]
    charts.legend(figure, handles)
    caption = f"{BAND_CAPTION} {caption}{charts.cut_short(len(bands))}"
    rows = _rows([band for own in bands.values() for band in own])
    yield Chart(figure, Sheet(name, title, caption, rows))
