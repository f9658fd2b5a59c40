"""The report's tables."""

import csv
import io
import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from operator import attrgetter
from typing import Any

from emergence.reporting.estimates import Emergence
from emergence.reporting.means import LastScore
from emergence.reporting.ratios import comparable, onset_ratio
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
        columns["censored"] = len(each.sound) - len(each.found)
        columns |= {f"step{end}": step for end, step in steps.items()}
        columns |= {f"tokens{end}": step and step * rate for end, step in steps.items()}
        columns |= {"knot": each.knot, "emerged": len(each.found)}
        columns |= zip(("share", "share_low", "share_high"), each.share, strict=True)
        columns |= {**each.counts, "split": bool(each.split), "note": each.note}
        rows.append(keyed(each.condition, **columns))
    caption = (
        "The median onset over seeds, and the share of runs that emerged, with 95% intervals. A "
        "run with no confirmed onset is censored, and one with a fault is left out. A bound beyond "
        "the evaluated steps is not given, nor is a median where the seeds split into two groups."
    )
    return Sheet("onsets", "Onsets", caption, rows)


def joined_notes(*notes: tuple[str, str]) -> str:
    """Join the notes on the sides of a comparison, each after its side's name."""
    return ". ".join(f"{side}: {note}" for side, note in notes if note)


def order(found: Found) -> Sheet:
    """Compare each mechanism's onset with that of the mechanism that emerged before it."""
    rows = []
    for condition, mechanisms in found.items():
        emerged = [each for each in mechanisms.values() if each.step and each.mostly]
        for first, then in pairwise(sorted(emerged, key=attrgetter("step"))):
            later = onset_ratio(then, first)
            columns: Row = {"first": first.name, "then": then.name, "ratio": later.value}
            columns |= {"low": later.low, "high": later.high}
            columns["verdict"] = later.verdict(1, "in this order", "in the other order")
            columns["note"] = joined_notes(("first", first.note), ("then", then.note))
            rows.append(keyed(condition, **columns))
    caption = (
        "The ratio of the later onset to the earlier one, in steps, with its 95% interval. A "
        "mechanism is ordered only if it emerged in most runs, and has a median onset."
    )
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


def _onset_difference(ours: Emergence, theirs: Emergence) -> Row:
    later = onset_ratio(ours, theirs)
    note = joined_notes(("condition", ours.note), ("against", theirs.note))
    rules = [set(each.condition.rules_of(each.name)) for each in (ours, theirs)]
    compared = comparable(ours, theirs)
    if compared and rules[0] != rules[1]:
        note = ". ".join(filter(None, ["the two are timed by different rules", note]))
    return {
        "quantity": f"onset ratio: {ours.name}",
        "value": later.value,
        "low": later.low,
        "high": later.high,
        "verdict": later.verdict(1, "later", "earlier") if compared else "not compared",
        "note": note,
        "paired": later.paired,
    }


def _score_difference(ours: LastScore, theirs: LastScore) -> Row:
    gap = ours.difference(theirs)
    return {
        "quantity": f"last score, difference: {ours.name}",
        "value": gap.value,
        "low": gap.low,
        "high": gap.high,
        "verdict": gap.verdict(0, "higher", "lower"),
        "note": joined_notes(("condition", ours.note), ("against", theirs.note)),
        "paired": gap.paired,
    }


def differences(found: Found, scores: list[str]) -> Sheet:
    """Compare onsets and last scores between conditions."""
    rows: list[Row] = []
    last = {each: {name: LastScore(name, each) for name in scores} for each in found}
    for one, other in _contrasts(list(found)):
        pair = {"condition": one.label, "against": other.label}
        for name in found[one].keys() & found[other].keys():
            sides = found[one][name], found[other][name]
            if any(each.found or each.counts["faults"] for each in sides):
                rows.append(pair | _onset_difference(*sides))
        for name in scores:
            if len(last[one][name].values) and len(last[other][name].values):
                rows.append(pair | _score_difference(last[one][name], last[other][name]))
    rows.sort(key=lambda row: (not row["quantity"].startswith("onset"), row["quantity"]))
    caption = (
        "Onsets are compared in steps, and conditions with the same seeds are paired seed by seed. "
        "The 95% intervals are not corrected for multiple "
        "comparisons, so about one row in twenty finds a difference where there is none."
    )
    return Sheet("differences", "Do the conditions differ?", caption, rows)


def last_scores(conditions: list[Condition], scores: list[str]) -> Sheet:
    """Tabulate each score at the end of the finished runs."""
    rows = []
    for name in scores:
        for condition in conditions:
            last = LastScore(name, condition)
            columns: Row = {"score": name, "runs": len(last.values)}
            columns |= dict.fromkeys(("mean", "low", "high"))
            if len(last.values):
                columns["mean"] = last.mean.value
                columns["low"], columns["high"] = last.mean.interval()
            if len(last.values) or last.note:
                rows.append(keyed(condition, **columns, null=last.null, note=last.note))
    caption = (
        "The mean over finished runs at their last step, with a 95% interval that stays within the "
        "score's range."
    )
    return Sheet("scores", "Last scores", caption, rows)


def each_run(conditions: list[Condition]) -> Sheet:
    """List each run's onsets, from which the other tables are made."""

    def rows(condition: Condition, run: Run) -> Iterator[Row]:
        own = {"run": run.name, "status": run.status, "last_step": run.last_step}
        for name, onset in run.onsets.items():
            columns: Row = {"mechanism": name, "step": onset.step, "knot": onset.knot}
            columns |= {"published": onset.published, "onset_status": onset.status}
            yield keyed(condition, **own, **columns, caveat=onset.caveat)
        if not run.onsets:
            yield keyed(condition, **own)

    listed = [row for each in conditions for run in each.runs for row in rows(each, run)]
    caption = (
        "Each run's own onsets. Read a step with its onset_status, since one that has a fault is "
        "listed too. Published is the crossing of the level that the score's paper uses."
    )
    return Sheet("runs", "Runs", caption, listed)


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
