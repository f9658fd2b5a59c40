"""Figures of several scores on one axis, with a panel for each condition."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from emergence.onsets import Mechanism, Stages
from emergence.reporting import charts
from emergence.reporting.bands import Band, caption_of, label_axes, mark_changes, rows_of
from emergence.reporting.charts import MOST_PANELS, Chart
from emergence.reporting.runs import Condition
from emergence.reporting.sheets import Found, Row, Sheet
from emergence.run.glossary import Meaning


def one_axis_chart(found: Found, scores: Mapping[str, str]) -> Iterator[Chart]:
    """Plot these scores, by their titles, each less its null."""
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
        mark_changes(axes, bands[each], {})
        label_axes(axes, label if axes.get_subplotspec().is_first_col() else "")  # type: ignore[union-attr]
    charts.legend(figure, handles)
    every = [band for own in bands.values() for band in own]
    caption = f"{caption} {caption_of(every, onsets=False)}{charts.cut_short(len(bands))}"
    yield Chart(figure, Sheet(name, title, caption, rows_of(every)))
