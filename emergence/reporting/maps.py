"""Figures of results against the swept settings."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm, Normalize

from emergence.reporting import charts
from emergence.reporting.charts import MOST_PANELS, Chart
from emergence.reporting.estimates import Emergence, last_values
from emergence.reporting.law_fits import SweptLaw
from emergence.reporting.runs import Condition, describe, in_order, shown
from emergence.reporting.sheets import Row, Sheet, keyed

FRONTIER = ("frequency", "reliability")
MOST_ROWS = 40
MOST_NUMBERED = 64
Cell = tuple[Any, Any]


def onset_chart(found: list[Emergence]) -> Iterator[Chart]:
    """Plot one mechanism's onset in every run, and its estimate for each condition."""
    if not any(onset.step for each in found for onset in each.found):
        return
    drawn, name = found[:MOST_ROWS], found[0].name
    figure, (axes,) = charts.panels([name])
    labels = [charts.wrapped(each.condition.label, 70) for each in drawn]
    figure.set_size_inches(4.6 + 0.06 * min(70, max(map(len, labels))), 1.2 + 0.32 * len(drawn))
    for row, each in enumerate(drawn):
        steps = [onset.step for onset in each.found if onset.step]
        ends = [o.last_step for o in each.onsets.values() if o.step is None and o.last_step]
        axes.plot(steps, [row - 0.18] * len(steps), ".", color="0.45")
        axes.plot(ends, [row - 0.18] * len(ends), ">", color="C3", markerfacecolor="none")
        if each.step:
            axes.plot(each.step, row + 0.1, "o", color="C0")
    axes.set(xscale="log", xlabel="onset (step)", ylim=(len(drawn) - 0.5, -0.5))
    low, high = axes.get_xlim()
    axes.set_xlim(low / 1.5, high * 1.5)
    for row, each in enumerate(drawn):
        axes.plot(np.array(each.interval, float), [row + 0.1] * 2, color="C0")
    axes.set_yticks(range(len(drawn)), labels)
    charts.plain_log(axes.xaxis)
    caption = (
        "Grey dots are the onsets of single runs, and red arrows mark the last step of censored "
        "runs. Blue is the median over seeds, with its 95% interval."
        + charts.cut_short(len(found), MOST_ROWS)
    )
    rows = [
        keyed(each.condition, run=run, step=onset.step, last_step=onset.last_step)
        | dict(zip(("median", "low", "high"), (each.step, *each.interval), strict=True))
        for each in found
        for run, onset in each.onsets.items()
    ]
    yield Chart(figure, Sheet(f"onset-{name}", f"Onset of {name}", caption, rows))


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
    if pair is None or not any(each.step for each in found):
        return
    cells = {
        each.condition: (
            # A log scale has no 0, so an onset at the start takes the colour of step 1.
            np.nan if each.step is None else max(each.step, 1),
            f"{'–' if each.step is None else f'{each.step:,.0f}'}\n"
            f"{len(each.found)} of {len(each.onsets)}",
        )
        for each in found
    }
    frontier = set()
    if pair == FRONTIER:
        mostly = {each.condition: each.mostly for each in found}
        for facet in _facets(list(cells), pair).values():
            corners = pareto_frontier({cell: mostly[each] for cell, each in facet.items()})
            frontier |= {facet[cell] for cell in corners}
    rows = [
        keyed(each.condition, step=each.step, emerged=len(each.found), runs=len(each.onsets))
        | ({"frontier": each.condition in frontier} if pair == FRONTIER else {})
        for each in found
    ]
    caption = (
        "Each cell gives the median onset, and how many runs had an onset. "
        "Grey: the runs ended too soon to estimate the median."
    )
    if pair == FRONTIER:
        caption += " Red is the Pareto frontier of the cells in which most runs had an onset."
    sheet = Sheet(f"map-{found[0].name}", f"Onset of {found[0].name}", caption, rows)
    yield _map(cells, pair, LogNorm(), "onset (step)", sheet, frontier)


def score_map(conditions: list[Condition], score: str) -> Iterator[Chart]:
    """Plot one score's last value, as a map over two settings or as a line along one."""
    values = {each: last for each in conditions if len(last := last_values(each, score))}
    if len(values) < 2:
        return
    means = {each: float(last.mean()) for each, last in values.items()}
    nulls = {each: last_values(each, f"{score}/null") for each in values}
    rows = [
        keyed(each, mean=means[each], least=last.min(), most=last.max())
        | {"null": nulls[each].mean() if len(nulls[each]) else None}
        for each, last in values.items()
    ]
    name, title = f"last-{score}", f"Last value of {score}"
    if pair := _axes_of(list(values)):
        cells = {
            each: (means[each], f"{means[each]:.3f}" + _null_line(row))
            for each, row in zip(values, rows, strict=True)
        }
        caption = "Each cell gives the mean over finished runs, with the null in brackets."
        sheet = Sheet(name, title, caption, rows)
        yield _map(cells, pair, Normalize(), charts.wrapped(score), sheet, set())
        return
    figure, (axes,) = charts.panels([""])
    for place, last in enumerate(values.values()):
        axes.plot([place] * len(last), last, ".", color="0.45")
    axes.plot(list(means.values()), "o-", color="C0")
    axes.plot(np.array([row["null"] for row in rows], float), "--", color="C0", lw=0.8)
    swept = next(n for n in conditions[0].values if len({c.values[n] for c in values}) > 1)
    _tick(axes.xaxis, [each.values[swept] for each in values])
    axes.set(xlabel=shown(swept), ylabel=charts.wrapped(score))
    caption = (
        "Dots are finished runs, the solid line is their mean, and the dashed line is the null."
    )
    yield Chart(figure, Sheet(name, title, caption, rows))


def _null_line(row: Row) -> str:
    return "" if row["null"] is None else f"\n({row['null']:.3f})"


def _tick(axis: Any, values: list[Any]) -> None:
    every = -(-len(values) // 12)
    labels = [charts.wrapped(shown(value), 16) for value in values[::every]]
    axis.set_ticks(range(0, len(values), every), labels)


def _facets(conditions: list[Condition], pair: Cell) -> dict[str, dict[Cell, Condition]]:
    facets: dict[str, dict[Cell, Condition]] = defaultdict(dict)
    for each in conditions:
        rest = describe({name: value for name, value in each.values.items() if name not in pair})
        facets[rest][each.values[pair[0]], each.values[pair[1]]] = each
    return facets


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
    norm.autoscale(np.ma.masked_invalid([value for value, _ in cells.values()]))
    figure, grid = charts.panels(list(facets)[:MOST_PANELS], shared=False)
    for facet, axes in zip(facets.values(), grid, strict=False):
        xs, ys = (sorted(set(side), key=in_order) for side in zip(*facet, strict=True))
        places = {each: (xs.index(x), ys.index(y)) for (x, y), each in facet.items()}
        values, present = np.full((2, len(ys), len(xs)), np.nan)
        for each, (x, y) in places.items():
            (values[y, x], text), present[y, x] = cells[each], 0.15
            if values.size <= MOST_NUMBERED:
                dark = np.isfinite(values[y, x]) and norm(values[y, x]) < 0.6
                axes.text(x, y, text, ha="center", va="center", size=8, color="w" if dark else "k")
        axes.imshow(present, "Greys", vmin=0, vmax=1, origin="lower", aspect="auto")
        image = axes.imshow(values, norm=norm, origin="lower", aspect="auto")
        _draw_frontier(axes, sorted(places[each] for each in places if each in frontier), values)
        _tick(axes.xaxis, xs)
        _tick(axes.yaxis, ys)
        axes.set(xlabel=shown(pair[0]), ylabel=shown(pair[1]))
    bar = figure.colorbar(image, ax=grid, label=label)
    if isinstance(norm, LogNorm):
        charts.plain_log(bar.ax.yaxis)
    caption = sheet.caption + charts.cut_short(len(facets))
    return Chart(figure, replace(sheet, caption=caption))


def _draw_frontier(axes: Axes, corners: list[Cell], values: np.ndarray) -> None:
    if corners:
        path = np.array([(corners[0][0], len(values)), *corners, (values.shape[1], corners[-1][1])])
        axes.step(*(path - 0.5).T, where="post", color="C3", lw=2.5, clip_on=False)


def law_chart(laws: list[SweptLaw]) -> Iterator[Chart]:
    """Plot each run's knot against the prediction of a law fitted without the run's cell."""
    laws = [law for law in laws if np.isfinite(law.held_out).any()]
    if not laws:
        return
    figure, grid = charts.panels([law.label for law in laws[:MOST_PANELS]], shared=False)
    for law, axes in zip(laws, grid, strict=False):
        axes.plot(law.held_out[~law.censored], law.steps[~law.censored], ".")
        axes.plot(law.held_out[law.censored], law.steps[law.censored], "^", color="C3", mfc="none")
        axes.plot(*[[np.nanmin(law.held_out), np.nanmax(law.held_out)]] * 2, color="0.6", lw=0.8)
        axes.set(xscale="log", yscale="log", xlabel="predicted (step)", ylabel="knot (step)")
        charts.plain_log(axes.xaxis)
        charts.plain_log(axes.yaxis)
    names = ("batch_size", "context", "step", "censored", "predicted")
    rows = [
        {"condition": law.label, **dict(zip(names, line, strict=True))}
        for law in laws
        for columns in [(law.batch_sizes, law.contexts, law.steps, law.censored, law.held_out)]
        for line in zip(*(column.tolist() for column in columns), strict=True)
    ]
    caption = "Red arrows are censored runs, whose knot lies higher." + charts.cut_short(len(laws))
    yield Chart(figure, Sheet("law-held-out", "The law on held-out cells", caption, rows))
