"""The layout, colours and axes that the report's figures share."""

import textwrap
from dataclasses import dataclass

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogLocator, NullFormatter

from emergence.reporting.sheets import Sheet

STYLE = {
    "text.parse_math": False,  # a user's names stay text
    "pdf.fonttype": 42,
    "font.size": 8,
    "axes.titlesize": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}

COLUMN_INCHES, PAGE_INCHES = 3.4, 7.0
"""The width of a column and of the text in a two-column paper."""

PALETTE = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
"""Okabe and Ito's colours, which colour-blind readers can tell apart, without their yellow."""

MOST_PANELS = 12
MOST_LABELS = 20


@dataclass(frozen=True)
class Chart:
    """A figure, and a sheet of all its numbers."""

    figure: Figure
    sheet: Sheet


def panels(
    titles: list[str], shared: bool = True, columns: int | None = None
) -> tuple[Figure, list[Axes]]:
    """Create a figure with titled axes. One panel is a column wide, and several a page."""
    columns = columns or (2 if len(titles) == 4 else min(len(titles), 3))
    rows = -(-len(titles) // columns)
    size = (COLUMN_INCHES, 2.5) if len(titles) == 1 else (PAGE_INCHES, 2.2 * rows)
    figure = Figure(figsize=size, dpi=220, layout="constrained")
    grid = figure.subplots(rows, columns, sharey=shared, squeeze=False).ravel()
    for axes, title in zip(grid, titles, strict=False):
        axes.set_title(
            "\n".join(wrapped(line, min(48, 100 // columns)) for line in title.split("\n"))
        )
    for axes in grid[len(titles) :]:
        axes.remove()
    return figure, list(grid[: len(titles)])


def wrapped(text: str, width: int = 46) -> str:
    """Wrap the text onto at most three lines."""
    return textwrap.fill(text, width, max_lines=3, placeholder="…")


def colours(count: int) -> np.ndarray:
    """Choose RGBA colours [count, 4] that are as distinct as their number allows."""
    if count <= len(PALETTE):
        return to_rgba_array(PALETTE)[:count]
    return colormaps["viridis"](np.linspace(0, 0.95, count))


def legend(figure: Figure, handles: dict) -> None:
    """Add a legend below the axes, and make the figure taller to fit it."""
    if 0 < len(handles) <= MOST_LABELS:
        labels = [wrapped(label, 44) for label in handles]
        letters = max(len(line) for label in labels for line in label.split("\n"))
        inches = 0.55 + 0.065 * letters
        columns = max(1, min(len(labels), int(figure.get_figwidth() / inches)))
        lines = -(-len(labels) // columns) * max(label.count("\n") + 1 for label in labels)
        figure.set_figheight(figure.get_figheight() + 0.16 * lines + 0.1)
        figure.legend(
            handles.values(), labels, loc="outside lower center", ncols=columns, columnspacing=1
        )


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
