"""Figures of scores against training steps."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from emergence.core.changes import marked_steps
from emergence.onsets import NULL, Mechanism, Stages
from emergence.reporting import charts
from emergence.reporting.charts import MOST_PANELS, Chart
from emergence.reporting.means import LastScore
from emergence.reporting.runs import Condition, folder_of
from emergence.reporting.sheets import Found, Row, Sheet, keyed
from emergence.run.glossary import Meaning

MOST_BANDS = 60
MOST_MARKS = 10
MOST_IN_A_COLUMN = 4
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


def _label_axes(axes: Axes, label: str, bands: Iterable[Band] = ()) -> None:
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


def _mark_onsets(
    axes: Axes, found: Found, bands: list[Band], colours: Mapping[Condition, Any]
) -> None:
    """Mark each condition's median onset and its interval, in a strip above the curves."""
    estimates = (found[band.condition].get(band.score) for band in bands)
    timed = [each for each in estimates if each and each.step]
    if not 0 < len(timed) <= MOST_MARKS:
        return
    low, high = axes.get_ylim()
    for place, each in enumerate(timed):
        height, colour = high + (high - low) * 0.045 * (place + 0.5), colours[each.condition]
        ends = each.interval if len(each.sound) > 1 else each.found[0].between or (None, None)
        assert each.step is not None
        axes.plot(each.step, height, "v", color=colour, ms=3.5)
        for end in filter(None, ends):
            axes.plot([each.step, end], [height] * 2, "-|", color=colour, lw=1, ms=4, markevery=[1])


def _colours(found: Found) -> dict[Condition, Any]:
    """Each condition's colour, which is the same in every figure."""
    return dict(zip(found, charts.colours(len(found)), strict=True))


def _draw_score(axes: Axes, found: Found, bands: list[Band], quantity: str) -> dict[str, Line2D]:
    """Draw one score's bands with their nulls, onsets and changes; return the legend's entries."""
    colours, handles = _colours(found), {}
    for band in bands:
        label = band.condition.title + (f" ({band.note})" if band.note else "")
        handles[label] = band.draw(axes, colours[band.condition], null=True)
    _mark_onsets(axes, found, bands, colours)
    _mark_changes(axes, bands, colours)
    _label_axes(axes, charts.wrapped(quantity, 36), bands)
    return handles


def _null_entry(bands: list[Band]) -> dict[str, Line2D]:
    has_null = any(np.isfinite(band.table[:, -1]).any() for band in bands)
    return {"null": Line2D([], [], color="0.4", ls="--", lw=0.8)} if has_null else {}


def _caption(bands: list[Band], onsets: bool = True) -> str:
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


def _mark_changes(axes: Axes, bands: Iterable[Band], colours: Mapping[Condition, Any]) -> None:
    """Draw an upright line wherever a condition changes its data, rate or interventions."""
    for condition in dict.fromkeys(band.condition for band in bands):
        for step in marked_steps(condition.runs[0].identity.config):
            axes.axvline(step, color=colours.get(condition, "k"), ls="-.", lw=0.7)


def _rows(bands: list[Band]) -> list[Row]:
    return [row for band in bands for row in band.rows()]


def _bands(found: Found, score: str) -> list[Band]:
    return [band for each in found if (band := Band.of(found, each, score)).table[:, 0].any()]


def score_chart(found: Found, score: str, meaning: Meaning) -> Iterator[Chart]:
    """Plot one score in every condition, with its null and its onsets."""
    if not (bands := _bands(found, score)):
        return
    figure, (axes,) = charts.panels([""])
    if len(bands) > MOST_IN_A_COLUMN:
        figure.set_figwidth(charts.PAGE_INCHES)
    handles = _draw_score(axes, found, bands[:MOST_BANDS], meaning.quantity)
    if len(found) == 1 and not bands[0].note:
        handles = dict.fromkeys(["model"], *handles.values())
    charts.legend(figure, handles | _null_entry(bands))
    marked = any(line.get_marker() == "v" for line in axes.lines)
    caption = _caption(bands, marked) + charts.cut_short(len(bands), MOST_BANDS)
    yield Chart(figure, Sheet(f"curve-{score}", meaning.mechanism, caption, _rows(bands)))


def fork_chart(found: Found, home: Path, score: str, meaning: Meaning) -> Iterator[Chart]:
    """Plot a score in each condition of forks, beside the condition that it was forked from."""
    bands = {band.condition: band for band in _bands(found, score)}
    # The folder may have moved since, so a parent is known by its name, among the fork's siblings.
    places = {folder_of(run, home).path: each for each in bands for run in each.runs}
    pairs = {
        each: places[parent]
        for each in bands
        for run in each.runs
        if run.parent
        and (parent := folder_of(run, home).path.with_name(Path(run.parent).name)) in places
    }
    if not (drawn := [each for each in pairs if pairs[each] is not each][:MOST_PANELS]):
        return
    figure, grid = charts.panels([each.title for each in drawn])
    shown = [bands[each] for each in dict.fromkeys([*(pairs[each] for each in drawn), *drawn])]
    handles: dict[str, Line2D] = {}
    for each, axes in zip(drawn, grid, strict=True):
        own = [bands[pairs[each]], bands[each]]
        handles |= _draw_score(axes, found, own, meaning.quantity)
        first = axes.get_subplotspec().is_first_col()  # type: ignore[union-attr]
        _label_axes(axes, meaning.quantity * first, shown)
    parents = {
        f"parent: {pairs[each].title}": next(
            h for t, h in handles.items() if t.startswith(pairs[each].title)
        )
        for each in drawn
    }
    charts.legend(figure, parents | _null_entry(shown))
    caption = (
        f"Each panel is a fork, beside its parent. {_caption(shown)}{charts.cut_short(len(pairs))}"
    )
    rows = _rows([bands[each] for each in dict.fromkeys([*pairs.values(), *pairs])])
    yield Chart(figure, Sheet("forks", f"{meaning.mechanism}, in the forks", caption, rows))


def headline_charts(
    found: Found, scores: Mapping[str, str], words: Mapping[str, Meaning]
) -> Iterator[Chart]:
    """Plot these scores, by their titles: once with a panel for each, and once on one axis."""
    by_title = {
        title: bands[:MOST_BANDS]
        for title, score in scores.items()
        if (bands := _bands(found, score))
    }
    if not by_title:
        return
    titles, every = (
        list(by_title)[:MOST_PANELS],
        [band for own in by_title.values() for band in own],
    )
    figure, grid = charts.panels(
        [words[t].mechanism if t in words else t for t in titles], shared=False
    )
    for title, axes in zip(titles, grid, strict=True):
        _draw_score(axes, found, by_title[title], words[scores[title]].quantity)
    colours = _colours(found)
    handles = {
        band.condition.title: Line2D([], [], color=colours[band.condition]) for band in every
    }
    charts.legend(figure, handles | _null_entry(every))
    caption = _caption(every) + charts.cut_short(len(by_title))
    yield Chart(figure, Sheet("headline", "The headline scores", caption, _rows(every)))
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


def mechanisms_chart(found: Found, leading: Mapping[str, Meaning]) -> Iterator[Chart]:
    """Plot these mechanisms on one axis, each with its margin, in a panel for each condition."""
    if len(leading) < 2:
        return
    bands: dict[Condition, list[Band]] = defaultdict(list)
    levels: dict[Condition, set[float]] = defaultdict(set)
    for each in found:
        for score in filter(each.rules_of, leading):
            rules = each.rules_of(score)
            band = Band.of(found, each, score, any(rule.threshold is None for rule in rules))
            if band.table[:, 0].any():
                marks = ", ".join(dict.fromkeys(map(_level_in_words, rules)))
                bands[each].append(replace(band, label=f"{leading[score].mechanism} ({marks})"))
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
                bands[rule.distance][each] = [
                    replace(Band.of(found, each, score), label=name)
                    for name, score in zip(rule.names, rule.scalars, strict=True)
                ]
    for distance, own in bands.items():
        caption = "Each line is the distance from an exact predictor. The lowest is the stage."
        for chart in _panels(
            own,
            f"stages-{distance}",
            f"Stages: {distance}",
            "KL from the oracle (nats)" if distance.endswith("/kl") else distance,
            caption,
        ):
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
    figure, grid = charts.panels([each.title * (len(bands) > 1) for each in drawn])
    for each, axes in zip(drawn, grid, strict=True):
        handles |= {band.label: band.draw(axes, colours[band.label]) for band in bands[each]}
        _mark_changes(axes, bands[each], {})
        _label_axes(axes, label if axes.get_subplotspec().is_first_col() else "")  # type: ignore[union-attr]
    charts.legend(figure, handles)
    every = [band for own in bands.values() for band in own]
    caption = f"{caption} {_caption(every, onsets=False)}{charts.cut_short(len(bands))}"
    yield Chart(figure, Sheet(name, title, caption, _rows(every)))
