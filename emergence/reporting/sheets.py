"""The report's tables."""

import csv
import io
import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise, product
from operator import attrgetter
from typing import Any

from emergence.reporting.estimates import Emergence, Mean, last_values, onset_ratio
from emergence.reporting.runs import Condition, Run, in_order, shown

Row = dict[str, Any]
Found = dict[Condition, dict[str, Emergence]]


@dataclass(frozen=True)
class Sheet:
    """A table of the report. `name` is the stem of its file name."""

    name: str
    title: str
    caption: str
    rows: list[Row]

    @property
    def columns(self) -> list[str]:
        """The columns that appear in any row, in order of first appearance."""
        return list(dict.fromkeys(column for row in self.rows for column in row))

    def as_csv(self) -> str:
        """Render the table as CSV, leaving unknown values empty."""
        text, columns = io.StringIO(), self.columns
        lines: list[list] = [
            columns,
            *([row.get(column) for column in columns] for row in self.rows),
        ]
        csv.writer(text).writerows(map(_cell, line) for line in lines)
        return text.getvalue()


def known(value: Any) -> bool:
    """Whether a value is neither None nor NaN."""
    return value is not None and not (isinstance(value, float) and math.isnan(value))


def _cell(value: Any) -> str:
    if not known(value):
        return ""
    if isinstance(value, float):
        return f"{value:.10g}"
    text = shown(value)
    # A spreadsheet would run such text as a formula.
    formula = isinstance(value, str) and text.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{text}" if formula else text


def keyed(condition: Condition, **columns: Any) -> Row:
    """Build a row that begins with its condition's settings."""
    names = (f"{name} (setting)" if name in columns else name for name in condition.values)
    return {**dict(zip(names, condition.values.values(), strict=True)), **columns}


def onsets(found: Found) -> Sheet:
    """Tabulate each mechanism's onset in each condition."""
    rows = []
    for each in (each for mechanisms in found.values() for each in mechanisms.values()):
        steps = dict(zip(("", "_low", "_high"), (each.step, *each.interval), strict=True))
        rate = each.condition.tokens_per_step or math.nan
        columns = {"mechanism": each.name, "runs": len(each.onsets)}
        columns["censored"] = len(each.onsets) - len(each.found)
        columns |= {f"step{end}": step for end, step in steps.items()}
        columns |= {f"tokens{end}": step and step * rate for end, step in steps.items()}
        rows.append(keyed(each.condition, **columns, knot=each.knot, note=each.note))
    caption = (
        "The median onset over seeds, with its 95% interval. A run in which a mechanism never "
        "emerged is censored: its onset counts as later than its last step."
    )
    return Sheet("onsets", "Onsets", caption, rows)


def order(found: Found) -> Sheet:
    """Compare each mechanism's onset with that of the mechanism that emerged before it."""
    rows = []
    for condition, mechanisms in found.items():
        emerged = sorted((e for e in mechanisms.values() if e.step), key=attrgetter("step"))
        without_onset = [each for each in mechanisms.values() if each.step is None]
        for first, then in [*pairwise(emerged), *product(emerged[-1:], without_onset)]:
            later = onset_ratio(then, first)
            verdict = later.verdict("in this order", "in the other order")
            names = {"first": first.name, "then": then.name}
            rows.append(keyed(condition, **names, **vars(later), verdict=verdict))
    caption = "The ratio of the later onset to the earlier one, in steps, with its 95% interval."
    return Sheet("order", "Which came first", caption, rows)


def _contrasts(conditions: list[Condition]) -> Iterator[tuple[Condition, Condition]]:
    """Yield the pairs of conditions to compare.

    A condition is compared with those that differ from it in one setting only, and have that
    setting's first or previous value. A condition with no such neighbour, such as another language,
    is compared with the first condition.
    """
    compared = set(conditions[:1])
    for name in conditions[0].values:
        lines: dict[tuple, list[Condition]] = {}
        for each in sorted(conditions, key=lambda each: in_order(each.values[name])):
            rest = tuple(value for other, value in each.values.items() if other != name)
            before = lines.setdefault(rest, [])
            for other in dict.fromkeys(before[:1] + before[-1:]):
                compared.add(each)
                yield each, other
            before.append(each)
    yield from ((each, conditions[0]) for each in conditions if each not in compared)


def differences(found: Found, scores: list[str]) -> Sheet:
    """Compare onsets and last scores between conditions."""
    rows: list[Row] = []
    for one, other in _contrasts(list(found)):
        pair = {"condition": one.label, "against": other.label}
        for name in found[one].keys() & found[other].keys():
            ours, theirs = found[one][name], found[other][name]
            if ours.step or theirs.step:
                later = onset_ratio(ours, theirs)
                row = {"quantity": f"onset ratio: {name}", "value": later.ratio}
                row |= {"low": later.low, "high": later.high}
                rows.append(pair | row | {"verdict": later.verdict("later", "earlier")})
        for name in scores:
            values = [last_values(each, name) for each in (one, other)]
            if all(map(len, values)):
                gap = Mean.of(values[0]) - Mean.of(values[1])
                low, high = gap.interval()
                verdict = "higher" if low > 0 else "lower" if high < 0 else "undecided"
                row = {"quantity": f"last score, difference: {name}", "value": gap.value}
                rows.append(pair | row | {"low": low, "high": high, "verdict": verdict})
    rows.sort(key=lambda row: (not row["quantity"].startswith("onset"), row["quantity"]))
    caption = (
        "Onsets are compared in steps. The 95% intervals are not corrected for multiple "
        "comparisons, so about one row in twenty finds a difference where there is none."
    )
    return Sheet("differences", "Do the conditions differ?", caption, rows)


def last_scores(conditions: list[Condition], scores: list[str]) -> Sheet:
    """Tabulate each score at the end of the finished runs."""
    rows = []
    for name in scores:
        for condition in conditions:
            if len(values := last_values(condition, name)):
                mean, nulls = Mean.of(values), last_values(condition, f"{name}/null")
                columns: Row = {"score": name, "runs": len(values), "mean": mean.value}
                columns |= zip(("low", "high"), mean.interval(), strict=True)
                columns["null"] = float(nulls.mean()) if len(nulls) else None
                rows.append(keyed(condition, **columns))
    caption = "The mean over finished runs at their last step, with its 95% t interval."
    return Sheet("scores", "Last scores", caption, rows)


def each_run(conditions: list[Condition]) -> Sheet:
    """List each run's onsets, from which the other tables are made."""

    def rows(condition: Condition, run: Run) -> Iterator[Row]:
        own = {"run": run.name, "status": run.status, "last_step": run.last_step}
        for name, onset in run.onsets.items():
            yield keyed(condition, **own, mechanism=name, step=onset.step, knot=onset.knot)
        if not run.onsets:
            yield keyed(condition, **own)

    listed = [row for each in conditions for run in each.runs for row in rows(each, run)]
    return Sheet("runs", "Runs", "An empty step means that the onset is censored.", listed)


def settings(conditions: list[Condition]) -> Sheet:
    """Tabulate every setting that differs, including those left out of labels as redundant."""
    full = [each.runs[0].settings for each in conditions]
    names = dict.fromkeys(name for each in full for name in each)
    varied = [name for name in names if len({each.get(name) for each in full}) > 1]
    rows = [
        {"condition": each.label, "runs": len(each.runs), **{n: own.get(n) for n in varied}}
        for each, own in zip(conditions, full, strict=True)
    ]
    return Sheet("conditions", "Conditions", "The settings that differ between conditions.", rows)
