"""Figures of results against the swept settings."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm, Normalize

from emergence.onsets import Onset
from emergence.reporting import charts
from emergence.reporting.censoring import censored_at
from emergence.reporting.charts import MOST_PANELS, PALETTE, Chart
from emergence.reporting.estimates import Emergence
from emergence.reporting.law_fits import SweptLaw
from emergence.reporting.means import LastScore
from emergence.reporting.runs import Condition, describe, first_step, in_order, shown
from emergence.reporting.sheets import Sheet, keyed

FRONTIER = ("frequency", "reliability")
MOST_ROWS = 40
MOST_NUMBERED = 64
MOST_TICKS = 12
Cell = tuple[Any, Any]

BLUE, VERMILION, ORANGE = PALETTE[0], PALETTE[1], PALETTE[4]

MARKS: dict[str, dict[str, Any]] = {
    "emerged": {"marker": ".", "color": "0.45"},
    "emerged, and faded": {"marker": "v", "color": ORANGE, "markersize": 4},
    "too late to confirm": {"marker": ">", "color": ORANGE},
    "not by this step": {"marker": ">", "color": VERMILION, "markerfacecolor": "none"},
    "has a fault, and is left out": {"marker": "x", "color": "k"},
}
"""How each kind of run is drawn in the chart of onsets."""


def _mark(onset: Onset) -> tuple[str, float]:
    """Choose a run's key in `MARKS`, and the step at which to draw it."""
    step = censored_at(onset) if onset.step is None else onset.step
    if onset.fault:
        return "has a fault, and is left out", onset.step or 0
    if onset.step is None:
        return "too late to confirm" if onset.unconfirmed else "not by this step", step
    return "emerged" if onset.faded is None else "emerged, and faded", step


def _tally(each: Emergence) -> str:
    """Say in how many runs a mechanism emerged, with a line for each kind of doubt."""
    lines = [f"{len(each.found)} of {len(each.sound)}"] if each.sound else []
    names = {"faded": "faded", "unconfirmed": "too late", "faults": "faulty"}
    lines += [f"{count} {names[kind]}" for kind, count in each.counts.items() if count]
    return "\n".join(lines)


def onset_chart(found: list[Emergence], mechanism: str | None = None) -> Iterator[Chart]:
    """Plot one mechanism's onset in every run, and its estimate for each condition."""
    if not any(onset.step for each in found for onset in each.onsets.values()):
        return
    drawn, name = found[:MOST_ROWS], found[0].name
    figure, (axes,) = charts.panels([mechanism or name])
    labels = [
        charts.wrapped(each.condition.title + (" (seeds split)" if each.split else ""), 50)
        for each in drawn
    ]
    figure.set_size_inches(
        charts.PAGE_INCHES if max(map(len, labels)) > 18 else charts.COLUMN_INCHES,
        0.9 + 0.32 * len(drawn),
    )
    points: dict[str, list[Cell]] = {mark: [] for mark in MARKS}
    for row, each in enumerate(drawn):
        for mark, step in map(_mark, each.onsets.values()):
            points[mark] += [(step, row - 0.18)] if step else []
        _draw_estimate(axes, each, row + 0.1)
    handles = {
        mark: axes.plot(*zip(*own, strict=True), linestyle="", **MARKS[mark])[0]
        for mark, own in points.items()
        if own
    }
    axes.set(xscale="log", xlabel="onset (step)", ylim=(len(drawn) - 0.5, -0.5))
    low, high = axes.get_xlim()
    axes.set_xlim(max(low / 1.5, 0.7), high * 1.5)
    axes.set_yticks(range(len(drawn)), labels)
    charts.plain_log(axes.xaxis)
    charts.legend(figure, handles)
    caption = (
        "The upper marks are single runs. Blue is the median over seeds, with its 95% interval, "
        "which is dotted where the evaluated steps give it no bound."
        + charts.cut_short(len(found), MOST_ROWS)
    )
    rows = [
        keyed(each.condition, run=run, step=onset.step, last_step=onset.last_step)
        | dict(zip(("median", "low", "high"), (each.step, *each.interval), strict=True))
        | {"onset_status": onset.status}
        for each in found
        for run, onset in each.onsets.items()
    ]
    yield Chart(
        figure, Sheet(f"onset-{name}", f"Each run's onset: {mechanism or name}", caption, rows)
    )


def _draw_estimate(axes: Axes, each: Emergence, height: float) -> None:
    """Draw a median and its interval. A side with no bound is dotted as far as the runs reach."""
    low, high = each.interval
    middle = each.step or low or high
    if each.step:
        axes.plot(each.step, height, "o", color=BLUE)
    if middle and each.posterior:
        for bound, end in ((low, first_step(each.condition.runs)), (high, each.last_step)):
            axes.plot([middle, bound or end], [height] * 2, "-" if bound else ":", color=BLUE)
            axes.plot([bound or np.nan], [height], "|", color=BLUE)


def pareto_frontier(emerged: Mapping[Cell, bool]) -> set[Cell]:
    """Find the cells where a mechanism emerged while no other such cell is as low on both axes."""
    cells = {cell for cell, yes in emerged.items() if yes}
    return {(x, y) for x, y in cells if not any(a <= x and b <= y for a, b in cells - {(x, y)})}


def _axes_of(conditions: list[Condition]) -> tuple[str, str] | None:
    """Choose the two settings to use as a map's axes; None if fewer than two are swept.

    They are frequency and reliability if both are swept, and otherwise the two settings with the
    most values.
    """
    counts = {name: len({c.values[name] for c in conditions}) for name in conditions[0].values}
    swept = sorted((name for name in counts if counts[name] > 1), key=lambda name: -counts[name])
    if all(each.values.get(name) is not None for name in FRONTIER for each in conditions):
        swept = [*FRONTIER] if set(FRONTIER) <= set(swept) else swept
    return (swept[0], swept[1]) if len(swept) > 1 else None


def onset_map(found: list[Emergence]) -> Iterator[Chart]:
    """Map one mechanism's onset over two settings."""
    pair = _axes_of([each.condition for each in found])
    if pair is None or not any(each.found for each in found):
        return
    cells = {
        each.condition: (
            # A log scale has no 0, so an onset at the start takes the colour of step 1.
            np.nan if each.step is None else max(each.step, 1),
            f"{_median_in_words(each)}\n{_tally(each)}",
        )
        for each in found
    }
    frontier: set[Condition] = set()
    judged: set[Condition] = set()
    if pair == FRONTIER:
        mostly = {each.condition: each.mostly for each in found if each.sound}
        for facet in _facets(list(cells), pair).values():
            if not all(each in mostly for each in facet.values()):
                continue  # A cell that has only faults might be on the frontier.
            judged |= set(facet.values())
            corners = pareto_frontier({cell: mostly[each] for cell, each in facet.items()})
            frontier |= {facet[cell] for cell in corners}
    rows = [
        keyed(each.condition, step=each.step, emerged=len(each.found), runs=len(each.onsets))
        | ({"frontier": each.condition in frontier} if each.condition in judged else {})
        | {"note": each.note}
        for each in found
    ]
    caption = (
        "Each cell gives the median onset, and how many runs had an onset. "
        "Grey: the runs give no median."
    )
    if frontier:
        caption += " The line is the Pareto frontier of the cells in which most runs had an onset."
    sheet = Sheet(f"map-{found[0].name}", f"Onset of {found[0].name}", caption, rows)
    yield _map(cells, pair, LogNorm(), "onset (step)", sheet, frontier)


def _median_in_words(each: Emergence) -> str:
    if each.split:
        return "seeds split"
    return "–" if each.step is None else f"{each.step:,.0f}"


def score_map(conditions: list[Condition], score: str, label: str) -> Iterator[Chart]:
    """Plot one score's last value, as a map over two settings or as a line along one."""
    scores = {each: last for each in conditions if len((last := LastScore(score, each)).values)}
    if len(scores) < 2:
        return
    rows = [
        keyed(each, mean=last.mean.value, least=last.values.min(), most=last.values.max())
        | {"null": last.null, "note": last.note}
        for each, last in scores.items()
    ]
    name, title = f"last-{score}", f"Last value of {score}"
    if pair := _axes_of(list(scores)):
        cells = {each: (last.mean.value, _cell_text(last)) for each, last in scores.items()}
        caption = "Each cell gives the mean over finished runs, with the null in brackets."
        sheet = Sheet(name, title, caption, rows)
        yield _map(cells, pair, Normalize(), charts.wrapped(label), sheet, set())
        return
    figure, (axes,) = charts.panels([""])
    for place, last in enumerate(scores.values()):
        axes.plot([place] * len(last.values), last.values, ".", color="0.45")
    means = [np.nan if last.split else last.mean.value for last in scores.values()]
    axes.plot(means, "o-", color=BLUE)
    axes.plot(np.array([last.null for last in scores.values()], float), "--", color=BLUE, lw=0.8)
    swept = next(n for n in conditions[0].values if len({c.values[n] for c in scores}) > 1)
    _tick(axes.xaxis, [each.values[swept] for each in scores])
    axes.set(xlabel=_setting_in_words(swept), ylabel=charts.wrapped(label))
    caption = (
        "Dots are finished runs, the solid line is their mean unless the seeds split, and the "
        "dashed line is the null."
    )
    yield Chart(figure, Sheet(name, title, caption, rows))


def _cell_text(last: LastScore) -> str:
    null = "" if last.null is None else f"\n({last.null:.3f})"
    return f"{last.mean.value:.3f}{null}" + ("\nseeds split" if last.split else "")


def _setting_in_words(name: str) -> str:
    return shown(name).replace("_", " ")


def _tick(axis: Any, values: list[Any]) -> None:
    every = math.ceil(len(values) / MOST_TICKS)
    labels = [charts.wrapped(shown(value), 16) for value in values[::every]]
    axis.set_ticks(range(0, len(values), every), labels)


def _facets(conditions: list[Condition], pair: Cell) -> dict[str, dict[Cell, Condition]]:
    facets: dict[str, dict[Cell, Condition]] = defaultdict(dict)
    for each in conditions:
        rest = describe(_off_axes(each, pair))
        facets[rest][each.values[pair[0]], each.values[pair[1]]] = each
    return facets


def _off_axes(condition: Condition, pair: Cell) -> dict[str, Any]:
    return {name: value for name, value in condition.values.items() if name not in pair}


def _panel_title(label: str, facet: dict[Cell, Condition], pair: Cell) -> str:
    """Put the settings that a panel's cells share in words."""
    if not label:
        return ""
    titles = {replace(each, values=_off_axes(each, pair)).title for each in facet.values()}
    # A title gives a change in full, so the titles differ if part of the change is on an axis.
    return titles.pop() if len(titles) == 1 else label


def _map(
    cells: dict[Condition, tuple[float, str]],
    pair: Cell,
    norm: Normalize,
    label: str,
    sheet: Sheet,
    frontier: set[Condition],
) -> Chart:
    """Draw each condition as a cell with a value and a text.

    There is a panel for each combination of the settings that are not on the axes.
    """
    facets = _facets(list(cells), pair)
    finite = [value for value, _ in cells.values() if np.isfinite(value)]
    norm.autoscale(finite or [1, 10])
    titles = [_panel_title(rest, facet, pair) for rest, facet in facets.items()]
    figure, grid = charts.panels(titles[:MOST_PANELS], shared=False)
    for facet, axes in zip(facets.values(), grid, strict=False):
        xs, ys = (sorted(set(side), key=in_order) for side in zip(*facet, strict=True))
        places = {each: (xs.index(x), ys.index(y)) for (x, y), each in facet.items()}
        values, present = np.full((2, len(ys), len(xs)), np.nan)
        for each, (x, y) in places.items():
            values[y, x], text = cells[each]
            present[y, x] = 0.15  # a light grey, which shows where the value is NaN
            if values.size <= MOST_NUMBERED:
                dark = np.isfinite(values[y, x]) and norm(values[y, x]) < 0.6
                axes.text(x, y, text, ha="center", va="center", size=7, color="w" if dark else "k")
        axes.imshow(present, "Greys", vmin=0, vmax=1, origin="lower", aspect="auto")
        image = axes.imshow(values, norm=norm, origin="lower", aspect="auto")
        _draw_frontier(axes, sorted(places[each] for each in places if each in frontier), values)
        _tick(axes.xaxis, xs)
        _tick(axes.yaxis, ys)
        axes.set(xlabel=_setting_in_words(pair[0]), ylabel=_setting_in_words(pair[1]))
    if finite:
        bar = figure.colorbar(image, ax=grid, label=label)
        if isinstance(norm, LogNorm):
            charts.plain_log(bar.ax.yaxis)
    caption = sheet.caption + charts.cut_short(len(facets))
    return Chart(figure, replace(sheet, caption=caption))


def _draw_frontier(axes: Axes, corners: list[Cell], values: np.ndarray) -> None:
    if corners:
        path = np.array([(corners[0][0], len(values)), *corners, (values.shape[1], corners[-1][1])])
        axes.step(*(path - 0.5).T, where="post", color=VERMILION, lw=2.5, clip_on=False)


def law_chart(laws: list[SweptLaw]) -> Iterator[Chart]:
    """Plot each run's knot against the prediction of a law fitted without the run's cell."""
    laws = [law for law in laws if np.isfinite(law.held_out).any()]
    if not laws:
        return
    figure, grid = charts.panels([law.title for law in laws[:MOST_PANELS]], shared=False)
    for law, axes in zip(laws, grid, strict=False):
        axes.plot(law.held_out[~law.censored], law.steps[~law.censored], ".", color=BLUE)
        axes.plot(
            law.held_out[law.censored], law.steps[law.censored], "^", color=VERMILION, mfc="none"
        )
        faded = [onset.faded is not None for onset in law.onsets]
        axes.plot(
            law.held_out[faded], law.steps[faded], linestyle="", **MARKS["emerged, and faded"]
        )
        axes.plot(*[[np.nanmin(law.held_out), np.nanmax(law.held_out)]] * 2, color="0.6", lw=0.8)
        axes.set(xscale="log", yscale="log", xlabel="predicted (step)", ylabel="knot (step)")
        charts.plain_log(axes.xaxis)
        charts.plain_log(axes.yaxis)
    rows = [
        {
            "condition": law.label,
            "batch_size": law.batch_sizes[run].item(),
            "context": law.contexts[run].item(),
            "step": law.steps[run].item(),
            "censored": law.censored[run].item(),
            "predicted": law.held_out[run].item(),
            "onset_status": onset.status,
        }
        for law in laws
        for run, onset in enumerate(law.onsets)
    ]
    caption = "Hollow triangles are censored runs, whose knot lies higher. Filled ones faded."
    caption += charts.cut_short(len(laws))
    yield Chart(figure, Sheet("law-held-out", "The law on held-out cells", caption, rows))
