"""Figures of each attention head's scores over training."""

from collections.abc import Iterator
from itertools import product
from pathlib import Path

import numpy as np

from emergence.core.arrays import load_arrays
from emergence.errors import DamagedError
from emergence.reporting import charts
from emergence.reporting.charts import Chart
from emergence.reporting.runs import Condition, Run, folder_of
from emergence.reporting.sheets import Sheet
from emergence.run.glossary import kind_of

MOST_RUNS = 3
MOST_LABELS = 16
SCORES = {"previous_token": "attention to the previous token", "prefix_matching": "prefix matching"}


def _history(run: Run, home: Path) -> tuple[list[int], dict[str, np.ndarray]]:
    """The evaluated steps after 0, and each score as [step, layer, head], if the run has any."""
    folder = folder_of(run, home)
    names = [
        n
        for n in run.definitions
        if kind_of(run.definitions, n).endswith("Induction") and "@" not in n
    ]
    for name, steps in folder.measured_steps(names[:1]).items():
        steps = [step for step in steps if step]
        try:
            stored = [load_arrays(folder.arrays(name, step), list(SCORES)) for step in steps]
        except DamagedError:  # The scores themselves are in metrics.csv.
            break
        if len(steps) > 1 and all(each.keys() == SCORES.keys() for each in stored):
            return steps, {score: np.array([each[score] for each in stored]) for score in SCORES}
    return [], {}


def head_chart(conditions: list[Condition], home: Path) -> Iterator[Chart]:
    """Draw every head's two induction scores by step, for the first run of a few conditions."""
    tried = ((each, _history(each.runs[0], home)) for each in conditions[:MOST_RUNS])
    found = {each: history for each, history in tried if history[0]}
    if not found:
        return
    panels = list(product(found, SCORES))
    titles = [SCORES[score] + f"\n{each.title}" * (len(conditions) > 1) for each, score in panels]
    figure, grid = charts.panels(titles, shared=False, columns=len(SCORES))
    rows = []
    for (each, score), axes in zip(panels, grid, strict=True):
        steps, values = found[each][0], found[each][1][score]
        heads = [f"{layer}.{head}" for layer, head in np.ndindex(values.shape[1:])]
        middles = np.sqrt(np.multiply(steps[1:], steps[:-1]))
        edges, flat = [steps[0], *middles, steps[-1]], values.reshape(len(steps), -1)
        image = axes.pcolormesh(
            edges, np.arange(len(heads) + 1) - 0.5, flat.T, vmin=0, vmax=1, cmap="viridis"
        )
        every = -(-len(heads) // MOST_LABELS)
        axes.set_yticks(range(len(heads))[::every], heads[::every])
        axes.set(xscale="log", xlabel="training step", ylabel="layer.head")
        axes.set_xlim(max(steps[0], min(10, steps[-1] / 10)), steps[-1])
        charts.plain_log(axes.xaxis)
        rows += [
            {
                "run": each.runs[0].name,
                "score": score,
                "step": step,
                "head": head,
                "value": float(value),
            }
            for step, own in zip(steps, flat, strict=True)
            for head, value in zip(heads, own, strict=True)
        ]
    figure.colorbar(image, ax=grid, shrink=0.8 / len(found), label="share of attention")
    caption = "Each row is a head, in a condition's first run. Their roles depend on the seed."
    if len(conditions) > MOST_RUNS:
        caption += f" The first {MOST_RUNS} of {len(conditions)} conditions are drawn."
    yield Chart(figure, Sheet("heads", "Each head over training", caption, rows))
