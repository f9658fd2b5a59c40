"""Draw trees above their words."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

Drawn = tuple[Sequence[str], Mapping[str, np.ndarray]]
"""A sentence's words, and its trees by title, as tables of spans."""


def draw_trees(sentences: Sequence[Drawn]) -> Figure:
    """Draw a grid, with a row for each sentence and a column for each of its trees."""
    columns = max(len(trees) for _, trees in sentences)
    across = max(len(words) for words, _ in sentences) + 1
    figure = Figure(figsize=(columns * min(max(0.3 * across, 3), 8), 2 * len(sentences)), dpi=90)
    axes = figure.add_axes((0.0, 0.0, 1.0, 1.0))
    axes.set(xlim=(-1, columns * across - 1), ylim=(-len(sentences), 0))
    axes.set_axis_off()
    for row, (words, trees) in enumerate(sentences):
        for column, (title, tree) in enumerate(trees.items()):
            left, ground = column * across, -row - 0.7
            edges = _edges(tree) * (1, 0.55) + (left, ground)
            axes.add_collection(LineCollection(list(edges), colors=f"C{column}", linewidths=1))
            axes.text(left, -row - 0.1, title, fontsize=9, color=f"C{column}")
            for place, word in enumerate(words):
                style = {"ha": "center", "va": "top", "rotation": 90 if len(word) > 3 else 0}
                axes.text(left + place, ground - 0.02, word[:9], style, size=7, parse_math=False)
    return figure


def _edges(tree: np.ndarray) -> np.ndarray:
    """The tree's line segments, [edge, end, (x, y)].

    A node is drawn above the middle of its span, and a longer span is drawn higher.
    """
    edges = []
    for first, last in zip(*np.nonzero(np.triu(tree, 1)), strict=True):
        cut = np.flatnonzero(tree[first, :last])[-1]
        edges += [[(first, last), (first, cut)], [(first, last), (cut + 1, last)]]
    spans = np.array(edges)
    return np.stack([spans.mean(-1), (spans[..., 1] - spans[..., 0]) / (len(tree) - 1)], axis=-1)
