"""Figures of the circuits that runs have measured."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.patches import Patch

from emergence.core.arrays import load_arrays
from emergence.reporting import charts
from emergence.reporting.charts import MOST_PANELS, Chart
from emergence.reporting.runs import Condition, Run, folder_of
from emergence.reporting.sheets import Sheet
from emergence.run.circuit import COLOURS, ROLES, HeadCircuit
from emergence.run.glossary import kind_of

History = dict[int, HeadCircuit]


def _histories(run: Run, home: Path) -> Iterator[tuple[str, History]]:
    """Yield each `Circuit` metric's name, with its circuit at each step after 0."""
    folder, kinds = folder_of(run, home), {n: kind_of(run.definitions, n) for n in run.definitions}
    for name, steps in folder.measured_steps(n for n in kinds if kinds[n] == "Circuit").items():
        stored = {step: load_arrays(folder.arrays(name, step)) for step in steps if step}
        if history := {at: HeadCircuit.from_arrays(a) for at, a in stored.items() if "edges" in a}:
            yield name, history


def circuit_charts(conditions: list[Condition], home: Path) -> Iterator[Chart]:
    """Draw the last circuit, and each head's role over time, for the first run of each condition.

    Which head takes which role differs from seed to seed, so circuits are not averaged.
    """
    by_metric: dict[str, dict[str, History]] = {}
    for run in (each.runs[0] for each in conditions[:MOST_PANELS]):
        for name, history in _histories(run, home):
            by_metric.setdefault(name, {})[run.name] = history
    ending = " Each panel is the first run of a condition." + charts.cut_short(len(conditions))
    for name, histories in by_metric.items():
        yield _last_circuits(name, histories, ending)
        yield _roles(name, histories, ending)


def _last_circuits(name: str, histories: dict[str, History], ending: str) -> Chart:
    last = {run: (max(history), history[max(history)]) for run, history in histories.items()}
    figure, grid = charts.panels([f"{run}, step {at:,}" for run, (at, _) in last.items()], False)
    for (_, circuit), axes in zip(last.values(), grid, strict=True):
        circuit.draw(axes)
    handles, labels = grid[0].get_legend_handles_labels()
    charts.legend(figure, dict(zip(labels, handles, strict=True)))
    columns = ("source", "target", "input", "strength")
    rows = [
        {"run": run, "step": step, **dict(zip(columns, path, strict=True))}
        for run, (step, circuit) in last.items()
        for path in circuit.paths()
    ]
    caption = (
        "Heads are named layer.head. A wider arrow carries more of the behaviour, and a dotted one "
        "works against it or makes up for a loss." + ending
    )
    return Chart(figure, Sheet(f"circuit-{name}", "The circuit at the last step", caption, rows))


def _roles(name: str, histories: dict[str, History], ending: str) -> Chart:
    figure, grid = charts.panels(list(histories), shared=False)
    rows = []
    for (run, history), axes in zip(histories.items(), grid, strict=True):
        roles = np.array([circuit.roles() for circuit in history.values()])
        needed = np.array([circuit.necessary for circuit in history.values()])
        shown = np.argwhere(roles.any(0) | needed.any(0)).tolist()
        for layer, head in shown:
            for step, role, need in zip(
                history, roles[:, layer, head], needed[:, layer, head], strict=True
            ):
                named = {"run": run, "step": step, "layer": layer, "head": head}
                rows.append(named | {"role": ROLES[role], "necessary": bool(need)})
        if shown:
            table, marks = (each[:, *np.transpose(shown)].T for each in (roles, needed))
            axes.imshow(
                table,
                ListedColormap(COLOURS),
                vmin=0,
                vmax=len(ROLES) - 1,
                aspect="auto",
                origin="lower",
            )
            axes.plot(*np.argwhere(marks).T[::-1], "k.", ms=3)
        every = -(-len(history) // 6)
        axes.set_xticks(range(len(history))[::every], [f"{step:,}" for step in history][::every])
        axes.set_yticks(range(len(shown)), [f"{layer}.{head}" for layer, head in shown])
        axes.set(xlabel="evaluated step", ylabel="head")
    charts.legend(figure, {role: Patch(color=c) for role, c in zip(ROLES, COLOURS, strict=True)})
    caption = "A head's role is its strongest kind of path. Dots mark the necessary set." + ending
    return Chart(figure, Sheet(f"roles-{name}", "Each head's role over training", caption, rows))
