"""Figures that several metrics use. They need no pyplot state, and are cheap to draw."""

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
    """Draw matrices [y, x] side by side, each under its title, on one colour scale."""
    if limits is None:
        values = np.concatenate([np.ravel(panel) for panel in panels.values()])
        limits = float(np.nanmin(values)), float(np.nanmax(values))
    width = 2.7 * len(panels) + 1.3
    figure = Figure(figsize=(width, 3.1), dpi=90)
    for index, (title, panel) in enumerate(panels.items()):
        axes = figure.add_axes(((0.65 + 2.7 * index) / width, 0.16, 2.3 / width, 0.73))
        image = axes.imshow(panel, colours, aspect="auto", vmin=limits[0], vmax=limits[1])
        # With an explicit `y`, matplotlib does not measure every label to place the title.
        axes.set_title(title, fontsize=10, y=1.0, parse_math=False)
        axes.set(xlabel=x, ylabel=y if index == 0 else "")
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(4, integer=True, min_n_ticks=1))
    bar = figure.add_axes((1 - 0.85 / width, 0.16, 0.13 / width, 0.73))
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
