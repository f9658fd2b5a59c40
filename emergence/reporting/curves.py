"""Figures of scores against training steps."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from statistics import median
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from emergence.core.changes import marked_steps
from emergence.onsets import NULL, Mechanism, Stages, timed_scores
from emergence.reporting import charts
from emergence.reporting.charts import MOST_PANELS, Chart
from emergence.reporting.means import LastScore
from emergence.reporting.runs import Condition
from emergence.reporting.sheets import Found, Row, Sheet, keyed

MOST_BANDS = 60
BAND_CAPTION = (
    "Lines are medians over seeds, and bands show their range. "
    "Dotted: runs that continued after the others stopped. Thin lines are single runs, drawn "
    "where there are only two, the seeds split or the score is often undefined. An upright line "
    "marks a change or an intervention."
)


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

    def draw(self, axes: Axes, colour: np.ndarray, null: bool = False) -> Line2D:
        """Draw the band and return a line for the legend. A log axis has no step 0 to show."""
        steps, runs, middle, least, most, level = self.table[self.table[:, 0] > 0].T
        if null and not self.condition.withdrew(self.score):
            axes.plot(steps, level, "--", color=colour, lw=0.8)
        complete = runs == runs.max(initial=0)
        shared = complete[steps <= steps[complete].max(initial=0)]
        # A band over the few steps that all runs share would bridge those that some lack.
        patchy = 4 * shared.sum() < 3 * len(shared)
        if self.split or patchy or runs.max(initial=0) == 2:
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


def _label_axes(axes: Axes, label: str) -> None:
    axes.set(xscale="log", xlabel="step", ylabel=label)
    charts.plain_log(axes.xaxis)


def _mark_changes(axes: Axes, bands: Iterable[Band], colours: Mapping[Condition, Any]) -> None:
    """Draw an upright line wherever a condition changes its data, rate or interventions."""
    for condition in dict.fromkeys(band.condition for band in bands):
        for step in marked_steps(condition.runs[0].identity.config):
            axes.axvline(step, color=colours.get(condition, "k"), ls="-.", lw=0.7)


def _rows(bands: list[Band]) -> list[Row]:
    return [row for band in bands for row in band.rows()]


def score_chart(found: Found, score: str) -> Iterator[Chart]:
    """Plot one score in every condition, with its null."""
    bands = [band for each in found if (band := Band.of(found, each, score)).table[:, 0].any()]
    if not bands:
        return
    figure, (axes,) = charts.panels([""])
    drawn = list(zip(bands[:MOST_BANDS], charts.colours(len(bands[:MOST_BANDS])), strict=True))
    handles = {}
    for band, colour in drawn:
        label = band.condition.label + (f" ({band.note})" if band.note else "")
        handles[label] = band.draw(axes, colour, null=True)
    _mark_changes(axes, bands[:MOST_BANDS], {band.condition: colour for band, colour in drawn})
    _label_axes(axes, charts.wrapped(score))
    charts.legend(figure, handles)
    caption = f"{BAND_CAPTION} Dashed lines are the nulls."
    caption += charts.cut_short(len(bands), MOST_BANDS)
    yield Chart(figure, Sheet(f"curve-{score}", score, caption, _rows(bands)))


def headline_charts(found: Found, scores: Mapping[str, str]) -> Iterator[Chart]:
    """Plot these scores, by their titles: once with a panel for each, and once on one axis."""
    conditions = list(found)[:MOST_BANDS]
    by_title = {
        title: bands
        for title, score in scores.items()
        if (bands := [b for c in conditions if (b := Band.of(found, c, score)).table[:, 0].any()])
    }
    if not by_title:
        return
    colours = dict(zip(conditions, charts.colours(len(conditions)), strict=True))
    titles = list(by_title)[:MOST_PANELS]
    figure, grid = charts.panels(titles, shared=False)
    handles = {}
    for title, axes in zip(titles, grid, strict=True):
        for band in by_title[title]:
            handles[band.condition.label] = band.draw(axes, colours[band.condition], null=True)
        _mark_changes(axes, by_title[title], colours)
        _label_axes(axes, charts.wrapped(scores[title], 36))
    charts.legend(figure, handles)
    caption = f"{BAND_CAPTION} Dashed lines are the nulls.{charts.cut_short(len(by_title))}"
    rows = _rows([band for bands in by_title.values() for band in bands])
    yield Chart(figure, Sheet("headline", "The headline scores", caption, rows))
    leads = {
        each: [
            replace(band, label=title)
            for title, score in scores.items()
            if (band := Band.of(found, each, score, subtract_null=True)).table[:, 0].any()
        ]
        for each in found
    }
    title, caption = "The headline scores on one axis", "A score with no null is left out."
    for chart in _panels(leads, "headline-one-axis", title, "score minus its null", caption):
        yield _fitted_to(chart, 1.0)


def mechanisms_chart(found: Found) -> Iterator[Chart]:
    """Plot all mechanisms on one axis, each with its margin, in a panel for each condition."""
    bands: dict[Condition, list[Band]] = defaultdict(list)
    levels: dict[Condition, set[float]] = defaultdict(set)
    for each in found:
        for score in dict.fromkeys(timed_scores(each.rules)):
            rules = each.rules_of(score)
            band = Band.of(found, each, score, any(rule.threshold is None for rule in rules))
            if band.table[:, 0].any():
                marks = ", ".join(dict.fromkeys(map(_level_in_words, rules)))
                bands[each].append(replace(band, label=f"{score} ({marks})"))
                levels[each] |= {_level(rule) for rule in rules if not rule.withdrawn}
    caption = (
        "Grey lines are the margins, and the legend gives each mechanism's. An onset must also "
        "clear its standard errors. A score with a threshold is drawn without subtracting a null."
    )
    for chart in _panels(bands, "mechanisms", "All mechanisms", "score minus its null", caption):
        for each, axes in zip(bands, chart.figure.axes, strict=False):
            for level in levels[each]:
                axes.axhline(level, color="0.6", lw=0.8, zorder=0)
        linear = max([1.0, *(abs(level) for own in levels.values() for level in own)])
        chart = _fitted_to(chart, linear)
        rows = [
            row | {"margin": None, "threshold": None} | _level_column(each.rules_of(band.score))
            for each, own in bands.items()
            for band in own
            for row in band.rows()
        ]
        yield replace(chart, sheet=replace(chart.sheet, rows=rows))


def _fitted_to(chart: Chart, linear: float) -> Chart:
    """Keep a score that goes far beyond ±`linear` from flattening the others."""
    if max(map(abs, chart.figure.axes[0].get_ylim())) <= 2 * linear:
        return chart
    _compress_beyond(chart.figure.axes[0], linear)
    caption = f"{chart.sheet.caption} The scale is logarithmic beyond ±{linear:g}."
    return replace(chart, sheet=replace(chart.sheet, caption=caption))


def _compress_beyond(axes: Axes, linear: float) -> None:
    """Make the vertical axis, which all panels share, logarithmic outside of ±`linear`."""
    axes.set_yscale("symlog", linthresh=linear, linscale=3)
    axes.autoscale(axis="y")
    low, high = axes.get_ylim()
    ticks = {*axes.get_yticks(), *np.linspace(-linear, linear, 5)}
    axes.set_yticks(sorted(tick for tick in ticks if low <= tick <= high))
    axes.yaxis.set_major_formatter("{x:g}")


def _level(rule: Mechanism) -> float:
    return rule.margin if rule.threshold is None else rule.threshold


def _level_name(rule: Mechanism) -> str:
    return "margin" if rule.threshold is None else "threshold"


def _level_in_words(rule: Mechanism) -> str:
    return "withdrawn null" if rule.withdrawn else f"{_level_name(rule)} {_level(rule):g}"


def _level_column(rules: list[Mechanism]) -> Row:
    return {_level_name(rule): _level(rule) for rule in rules if not rule.withdrawn}


def stage_charts(found: Found) -> Iterator[Chart]:
    """Plot the distance to each oracle, with a panel for each condition."""
    bands: dict[str, dict[Condition, list[Band]]] = defaultdict(dict)
    for each in found:
        for rule in each.rules:
            if isinstance(rule, Stages):
                bands[rule.distance][each] = [Band.of(found, each, name) for name in rule.scalars]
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
    labels = dict.fromkeys(band.label for each in drawn for band in bands[each])
    colours = dict(zip(labels, charts.colours(len(labels)), strict=True))
    handles: dict[str, Line2D] = {}
    figure, grid = charts.panels([each.label for each in drawn])
    for each, axes in zip(drawn, grid, strict=True):
        handles |= {band.label: band.draw(axes, colours[band.label]) for band in bands[each]}
        _mark_changes(axes, bands[each], {})
        _label_axes(axes, label if axes.get_subplotspec().is_first_col() else "")  # type: ignore[union-attr]
    charts.legend(figure, handles)
    caption = f"{BAND_CAPTION} {caption}{charts.cut_short(len(bands))}"
    rows = _rows([band for own in bands.values() for band in own])
    yield Chart(figure, Sheet(name, title, caption, rows))
