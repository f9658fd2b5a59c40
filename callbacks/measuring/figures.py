"""Figures that several metrics use. They need no pyplot state, and are cheap to draw."""

import math
from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator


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
    # TensorBoard shrinks a picture to the width of its card, so it is kept near a square.
    columns = min(len(panels), max(2, math.isqrt(len(panels))))
    rows = -(-len(panels) // columns)
    width, height = 2.3 * columns + 0.9, 2.1 * rows + 0.1
    figure = Figure(figsize=(width, height), dpi=90)
    for index, (title, panel) in enumerate(panels.items()):
        row, column = divmod(index, columns)
        corner = (0.6 + 2.3 * column) / width, (0.5 + 2.1 * (rows - 1 - row)) / height
        axes = figure.add_axes((*corner, 1.75 / width, 1.35 / height))
        image = axes.imshow(panel, colours, aspect="auto", vmin=limits[0], vmax=limits[1])
        # With an explicit `y`, matplotlib does not measure every label to place the title.
        axes.set_title(title, fontsize=11, y=1.0, parse_math=False)
        axes.set(xlabel=x if index + columns >= len(panels) else "", ylabel="" if column else y)
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(4, integer=True, min_n_ticks=1))
    bar = figure.add_axes((1 - 0.85 / width, 0.5 / height, 0.13 / width, 1 - 0.85 / height))
    figure.colorbar(image, cax=bar, ticks=MaxNLocator(2))
    return figure


def lines(curves: Mapping[str, np.ndarray], x: str, y: str) -> Figure:
    """Plot each curve against its index, with a legend."""
    figure = Figure(figsize=(4.8, 3.1), dpi=90)
    axes = figure.add_axes((0.14, 0.16, 0.82, 0.8))
    for label, values in curves.items():
        axes.plot(values, label=label)
    axes.set(xlabel=x, ylabel=y)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    axes.legend(loc="upper right", frameon=False)
    return figure
