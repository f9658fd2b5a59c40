"""Figures of one score against training steps, in several conditions."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from emergence.reporting import charts
from emergence.reporting.bands import Band, caption_of, label_axes, mark_changes, rows_of
from emergence.reporting.charts import MOST_PANELS, Chart
from emergence.reporting.runs import Condition, folder_of
from emergence.reporting.sheets import Found, Sheet
from emergence.run.glossary import Meaning

MOST_BANDS = 60
MOST_MARKS = 10
MOST_IN_A_COLUMN = 4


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
    mark_changes(axes, bands, colours)
    label_axes(axes, charts.wrapped(quantity, 36), bands)
    return handles


def _null_entry(bands: list[Band]) -> dict[str, Line2D]:
    has_null = any(np.isfinite(band.table[:, -1]).any() for band in bands)
    return {"null": Line2D([], [], color="0.4", ls="--", lw=0.8)} if has_null else {}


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
    caption = caption_of(bands, marked) + charts.cut_short(len(bands), MOST_BANDS)
    yield Chart(figure, Sheet(f"curve-{score}", meaning.mechanism, caption, rows_of(bands)))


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
    figure, grid = charts.panels([each.title if drawn[1:] else "" for each in drawn])
    shown = [bands[each] for each in dict.fromkeys([*(pairs[each] for each in drawn), *drawn])]
    for each, axes in zip(drawn, grid, strict=True):
        own = [bands[pairs[each]], bands[each]]
        _draw_score(axes, found, own, meaning.quantity)
        first = axes.get_subplotspec().is_first_col()  # type: ignore[union-attr]
        label_axes(axes, charts.wrapped(meaning.quantity, 36) if first else "", shown)
    colours = _colours(found)
    labels = {f"parent: {pairs[each].title}": pairs[each] for each in drawn}
    if len(drawn) == 1:
        labels[f"fork: {drawn[0].title}"] = drawn[0]
    handles = {label: Line2D([], [], color=colours[each]) for label, each in labels.items()}
    charts.legend(figure, handles | _null_entry(shown))
    caption = "Each panel is a fork, beside its parent. " if drawn[1:] else ""
    caption += caption_of(shown) + charts.cut_short(len(pairs))
    rows = rows_of([bands[each] for each in dict.fromkeys([*pairs.values(), *pairs])])
    yield Chart(figure, Sheet("forks", f"{meaning.mechanism}, in the forks", caption, rows))


def headline_chart(
    found: Found, scores: Mapping[str, str], words: Mapping[str, Meaning]
) -> Iterator[Chart]:
    """Plot these scores, by their titles, with a panel for each."""
    by_title = {
        title: bands[:MOST_BANDS]
        for title, score in scores.items()
        if (bands := _bands(found, score))
    }
    if not by_title:
        return
    titles = list(by_title)[:MOST_PANELS]
    every = [band for own in by_title.values() for band in own]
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
    caption = caption_of(every) + charts.cut_short(len(by_title))
    yield Chart(figure, Sheet("headline", "The headline scores", caption, rows_of(every)))
