"""Figures that several metrics use. They need no pyplot state, and are cheap to draw."""

import textwrap
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from PIL import Image

from emergence.core.monitoring import pixels

CARD_INCHES, DOTS_PER_INCH = (5.2, 2.2), 90
"""The room on a TensorBoard card. A larger picture is shrunk until its labels cannot be read."""

MOST_COLUMNS = 4


def heat_maps(
    panels: Mapping[str, np.ndarray],
    x: str,
    y: str,
    limits: tuple[float, float] | None = (0.0, 1.0),
    colours: str = "viridis",
) -> Figure:
    """Draw matrices [y, x] in a grid, each under its title, on one colour scale."""
    if limits is None:
        values = np.concatenate([np.ravel(panel) for panel in panels.values()])
        limits = float(np.nanmin(values)), float(np.nanmax(values))
    columns = min(len(panels), MOST_COLUMNS)
    rows, pitch = -(-len(panels) // columns), min(2.3, (CARD_INCHES[0] - 1.05) / columns)
    width, height = pitch * columns + 1.05, CARD_INCHES[1] * rows
    figure = Figure(figsize=(width, height), dpi=DOTS_PER_INCH)
    for index, (title, panel) in enumerate(panels.items()):
        row, column = divmod(index, columns)
        corner = (0.55 + pitch * column) / width, 1 - (CARD_INCHES[1] * (row + 1) - 0.45) / height
        axes = figure.add_axes((*corner, (pitch - 0.12) / width, (CARD_INCHES[1] - 0.85) / height))
        image = axes.imshow(panel, colours, aspect="auto", vmin=limits[0], vmax=limits[1])
        # With an explicit `y`, matplotlib does not measure every label to place the title.
        axes.set_title(textwrap.fill(title, int(13 * pitch)), fontsize=9, y=1.0, parse_math=False)
        axes.set(xlabel=x, ylabel="" if column else y)
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(4, integer=True, min_n_ticks=1))
        if column:
            axes.set_yticks([])
    bar = figure.add_axes((1 - 0.55 / width, 0.45 / height, 0.08 / width, 1 - 0.85 / height))
    figure.colorbar(image, cax=bar, ticks=MaxNLocator(2))
    return figure


@dataclass(frozen=True)
class HeatMaps:
    """A call draws `heat_maps` on the scale from 0 to 1. `pixels` is a quicker way to its image."""

    panels: Mapping[str, np.ndarray]
    x: str
    y: str

    def __call__(self) -> Figure:
        return heat_maps(self.panels, self.x, self.y)

    def pixels(self) -> np.ndarray:
        """Paint the matrices into a frame that was drawn once. Its labels take most of the time."""
        shapes = tuple((title, np.shape(panel)) for title, panel in self.panels.items())
        frame, boxes = _frame(shapes, self.x, self.y)
        image = Image.fromarray(frame)
        for panel, (left, top, right, bottom) in zip(self.panels.values(), boxes, strict=True):
            cells = Image.fromarray(colormaps["viridis"](np.asarray(panel, float), bytes=True))
            cells = cells.resize((right - left, bottom - top), Image.Resampling.BOX)
            image.paste(cells, (left, top), cells)
        return np.asarray(image)


@lru_cache(64)
def _frame(
    shapes: tuple[tuple[str, tuple[int, ...]], ...], x: str, y: str
) -> tuple[np.ndarray, list[tuple[int, ...]]]:
    """The image of empty heat maps, and the box within each panel's border."""
    figure = heat_maps({title: np.full(shape, np.nan) for title, shape in shapes}, x, y)
    frame = pixels(lambda: figure)
    boxes = []
    for axes in figure.axes[: len(shapes)]:
        left, bottom, right, top = axes.get_window_extent().extents
        inside = left + 1, len(frame) - top + 1, right, len(frame) - bottom
        boxes.append(tuple(int(edge + 0.5) for edge in inside))
    return frame, boxes


def lines(curves: Mapping[str, np.ndarray], x: str, y: str) -> Figure:
    """Plot each curve against its index, with a legend."""
    figure = Figure(figsize=CARD_INCHES, dpi=DOTS_PER_INCH)
    axes = figure.add_axes((0.13, 0.21, 0.84, 0.75))
    for label, values in curves.items():
        axes.plot(values, label=label)
    axes.set(xlabel=x, ylabel=y)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    axes.legend(loc="upper right", frameon=False)
    return figure
