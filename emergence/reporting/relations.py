"""The table and the figure that relate one score to another."""

from collections.abc import Iterator, Mapping

import numpy as np
from matplotlib.colors import LogNorm

from emergence.reporting import charts
from emergence.reporting.charts import MOST_PANELS, Chart
from emergence.reporting.correlations import FEWEST_RUNS, Relation
from emergence.reporting.runs import Condition
from emergence.reporting.sheets import Row, Sheet, keyed

Related = list[tuple[Condition, Relation]]


def relations(conditions: list[Condition], pairs: list[list[str]]) -> Related:
    """Relate each pair of scores in each condition that logged both at the same steps."""
    found = ((each, Relation(x, y, each.runs)) for each in conditions for x, y in pairs)
    return [(condition, relation) for condition, relation in found if relation.points]


def relation_sheet(related: Related) -> Sheet:
    """Tabulate the two correlations of each pair."""
    rows = []
    for condition, each in related:
        columns: Row = {"first": each.first, "second": each.second, "runs": len(each.points)}
        both = {"across_seeds": each.across_seeds(), "over_training": each.over_training()}
        for name, found in both.items():
            columns |= {name: found.value, f"{name}_low": found.low, f"{name}_high": found.high}
        rows.append(keyed(condition, **columns))
    caption = (
        "Spearman's correlations, with 95% intervals over runs. Across seeds compares the runs at "
        f"equal steps; its null is 0, and its interval needs {FEWEST_RUNS} runs. Over training "
        "follows each run through its steps, and is high for any two scores that both rise."
    )
    return Sheet("correlations", "How the scores relate", caption, rows)


def relation_chart(related: Related, labels: Mapping[str, str]) -> Iterator[Chart]:
    """Plot one score against the other, with a point for each run and step."""
    if not related:
        return
    drawn, rows = related[:MOST_PANELS], []
    several = len({condition for condition, _ in related}) > 1
    titles = [condition.title if several else "" for condition, _ in drawn]
    figure, grid = charts.panels(titles, shared=False)
    steps = [step for _, each in drawn for run in each.points.values() for step in run]
    norm = LogNorm(min(steps), max(*steps, 2 * min(steps)))
    for (_, each), axes in zip(drawn, grid, strict=True):
        table = np.array([(at, *xy) for run in each.points.values() for at, xy in run.items()])
        dots = axes.scatter(table[:, 1], table[:, 2], 8, table[:, 0], norm=norm, linewidths=0)
        first, second = (charts.wrapped(labels[name], 28) for name in (each.first, each.second))
        axes.set(xlabel=first, ylabel=second)
    bar = figure.colorbar(dots, ax=grid, label="training step", shrink=2 / figure.get_figheight())
    charts.plain_log(bar.ax.yaxis)
    for condition, each in related:
        for run, pairs in each.points.items():
            named = keyed(condition, first=each.first, second=each.second, run=run)
            rows += [named | {"step": step, "x": x, "y": y} for step, (x, y) in pairs.items()]
    caption = "Each point is one run at one step." + charts.cut_short(len(related))
    yield Chart(figure, Sheet("relations", "One score against another", caption, rows))
