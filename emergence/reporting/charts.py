"""The layout, colours and axes that the report's figures share."""

import textwrap
from dataclasses import dataclass

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogLocator, NullFormatter

from emergence.reporting.sheets import Sheet

STYLE = {
    "text.parse_math": False,  # a user's names stay text
    "pdf.fonttype": 42,
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}

MOST_PANELS = 12
MOST_LABELS = 20


@dataclass(frozen=True)
class Chart:
    """A figure, and a sheet of all its numbers."""

    figure: Figure
    sheet: Sheet


def panels(titles: list[str], shared: bool = True) -> tuple[Figure, list[Axes]]:
    """Create a figure with titled axes, up to three in a row."""
    columns = 2 if len(titles) == 4 else min(len(titles), 3)
    rows = -(-len(titles) // columns)
    size = (5.2, 3.6) if len(titles) == 1 else (3.5 * columns, 2.8 * rows)
    figure = Figure(figsize=size, dpi=130, layout="constrained")
    grid = figure.subplots(rows, columns, sharey=shared, squeeze=False).ravel()
    for axes, title in zip(grid, titles, strict=False):
        axes.set_title(wrapped(title))
    for axes in grid[len(titles) :]:
        axes.remove()
    return figure, list(grid[: len(titles)])


def wrapped(text: str, width: int = 46) -> str:
    """Wrap the text onto at most three lines."""
    return textwrap.fill(text, width, max_lines=3, placeholder="…")


def colours(count: int) -> np.ndarray:
    """Choose RGBA colours [count, 4] that are as distinct as their number allows."""
    if count <= MOST_LABELS:
        return colormaps["tab20"]((2 * np.arange(count)) % 20 + np.arange(count) // 10)
    return colormaps["viridis"](np.linspace(0, 1, count))


def legend(figure: Figure, handles: dict) -> None:
    """Add a legend to the right of the axes, and enlarge the figure to fit it."""
    if 0 < len(handles) <= MOST_LABELS:
        labels = [wrapped(label) for label in handles]
        lines = [line for label in labels for line in label.splitlines()]
        figure.set_figwidth(figure.get_figwidth() + 0.6 + 0.065 * max(map(len, lines)))
        figure.set_figheight(max(figure.get_figheight(), 0.2 * len(lines) + 0.4))
        figure.legend(handles.values(), labels, loc="outside right upper")


def plain_log(axis: Axis) -> None:
    """Label a log axis as 100, 1k, 10k, with ticks in between if its range is short."""
    low, high = sorted(axis.get_view_interval())
    between = (1,) if high > 100 * low else (1, 2, 5) if high > 5 * low else (1, 1.5, 2, 3, 5, 7)
    axis.set_major_locator(LogLocator(subs=between))
    axis.set_major_formatter(EngFormatter(sep="") if low >= 0.5 else "{x:g}")
    axis.set_minor_formatter(NullFormatter())


def cut_short(count: int, most: int = MOST_PANELS) -> str:
    """The sentence to end a caption with if the figure cannot show everything, or else nothing."""
    return f" The first {most} of {count:,} are drawn; the CSV has all." if count > most else ""
