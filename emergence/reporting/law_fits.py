"""Fit the emergence law to each set of conditions that differ in batch and context size alone."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import asdict, dataclass

import numpy as np

from emergence.errors import UserError, require
from emergence.onsets import Onset
from emergence.reporting.censoring import trusted_until
from emergence.reporting.runs import Condition, Run, counted, describe, first_step
from emergence.reporting.scaling_law import PUBLISHED, Fit, fit_law, held_out_onsets
from emergence.reporting.sheets import Row, Sheet
from emergence.reporting.splits import onset_split

SCORE = "induction/prefix_matching"
BATCH, CONTEXT = "data.batch_size", "data.language.context"


@dataclass(frozen=True)
class SweptLaw:
    """The scaling law fitted to the knots of `SCORE`. Each array has an entry for each run used.

    Attributes:
        label: The settings of its runs other than batch and context size.
        title: The label in words, for a figure.
        steps: The knot or, for a censored run, a lower bound on it.
        held_out: The knot as predicted by a fit that leaves out the run's whole cell.
        onsets: The onsets of the runs used.
        evaluated: The first step after 0 and the last step that those runs evaluated.
        faults: How many runs were left out because their onset has a fault.
        split_cells: In how many cells the seeds split, although the fit assumes one group.
    """

    label: str
    title: str
    fit: Fit
    batch_sizes: np.ndarray
    contexts: np.ndarray
    steps: np.ndarray
    censored: np.ndarray
    held_out: np.ndarray
    onsets: list[Onset]
    evaluated: tuple[int, int]
    faults: int
    split_cells: int

    @property
    def counts(self) -> dict[str, int]:
        """How many runs were used, and how many runs or cells need a mark."""
        return {
            "runs": len(self.onsets),
            "censored": int(self.censored.sum()),
            "still_rising": sum(onset.rising for onset in self.onsets),
            "faded": sum(onset.faded is not None for onset in self.onsets),
            "unconfirmed": sum(onset.unconfirmed for onset in self.onsets),
            "faults": self.faults,
            "split_cells": self.split_cells,
        }

    def error(self, predicted: np.ndarray) -> float:
        """The root mean square of ln(predicted / knot), over runs that have both."""
        errors = np.log(predicted / self.steps)[~self.censored & np.isfinite(predicted)]
        return float(np.sqrt(np.square(errors).mean())) if len(errors) else np.nan


def swept_laws(conditions: list[Condition]) -> tuple[list[SweptLaw], list[str]]:
    """Fit a law wherever both sizes vary. Also return notes on failed and doubtful fits."""
    families: dict[frozenset, list[Condition]] = defaultdict(list)
    for each in conditions:
        settings = each.runs[0].settings
        if {BATCH, CONTEXT} <= settings.keys():
            rest = {name: value for name, value in settings.items() if name not in (BATCH, CONTEXT)}
            families[frozenset(rest.items())].append(each)
    laws, reasons = [], []
    for family in families.values():
        runs = [run for each in family for run in each.runs if SCORE in run.onsets]
        if all(len({run.settings[name] for run in runs}) > 1 for name in (BATCH, CONTEXT)):
            first = family[0].values
            shared = {n: v for n, v in first.items() if n not in ("batch_size", "context")}
            label = describe(shared)
            named = label or "these runs"
            faults = Counter(run.onsets[SCORE].fault for run in runs if run.onsets[SCORE].fault)
            for fault, count in faults.items():
                reasons.append(f"The law for {named} leaves out {counted(count)}: {SCORE} {fault}.")
            try:
                law = _fit(label or "all runs", Condition(shared, runs).title, runs)
            except UserError as error:
                reasons.append(f"No law for {named}: {error}.")
                continue
            laws.append(law)
            reasons += [f"In the law for {named}, {doubt}." for doubt in _doubts(law)]
    return laws, reasons


def _doubts(law: SweptLaw) -> Iterator[str]:
    if faded := law.counts["faded"]:
        yield f"the score faded in {counted(faded)}"
    if unconfirmed := law.counts["unconfirmed"]:
        yield f"{counted(unconfirmed)} crossed too late to confirm"
    if law.split_cells:
        yield f"the seeds split in {law.split_cells:,} cell(s), where the fit assumes one group"


def _fit(label: str, title: str, measured: list[Run]) -> SweptLaw:
    sound = [run for run in measured if not run.onsets[SCORE].fault]
    require(sound, "every run's onset has a fault")
    # A run that is censored at step 0 says nothing.
    ends = {run.name: end or 0 for run, end in zip(sound, trusted_until(sound, SCORE), strict=True)}
    runs = [run for run in sound if run.onsets[SCORE].step is not None or ends[run.name]]
    onsets = [run.onsets[SCORE] for run in runs]
    for run, onset in zip(runs, onsets, strict=True):
        require(
            onset.step is None or onset.knot,
            f"{run.name} has an onset but no knot, which needs a rise and seven evaluations",
        )
    # A curve that ends while still rising has its knot up to 40% too early, one that fades may have
    # it at the fall, and a censored curve gives only a bound on its crossing. All are converted to
    # knots with the median ratio of knot to crossing in the runs that levelled off.
    own_knots = [None if o.rising or o.faded is not None else o.knot for o in onsets]
    ratios = [knot / o.step for knot, o in zip(own_knots, onsets, strict=True) if knot and o.step]
    require(ratios, "no run has an onset and has levelled off; train for longer")
    ratio = float(np.median(ratios))
    knots = [
        knot or ratio * (onset.step or ends[run.name])
        for knot, onset, run in zip(own_knots, onsets, runs, strict=True)
    ]
    columns = (
        np.array([run.settings[BATCH] for run in runs]),
        np.array([run.settings[CONTEXT] for run in runs]),
        np.array(knots),
        np.array([onset.step is None for onset in onsets]),
    )
    cells = defaultdict(list)
    for run, onset in zip(runs, onsets, strict=True):
        cells[run.settings[BATCH], run.settings[CONTEXT]].append(onset)
    return SweptLaw(
        label,
        title,
        fit_law(*columns),
        *columns,
        held_out_onsets(*columns),
        onsets,
        evaluated=(first_step(runs), max(onset.last_step for onset in onsets)),
        faults=len(measured) - len(sound),
        split_cells=sum(onset_split(cell) is not None for cell in cells.values()),
    )


def law_sheet(laws: list[SweptLaw]) -> Sheet:
    """Tabulate the fitted coefficients beside the published ones."""
    rows: list[Row] = []
    for each in laws:
        ours, theirs = asdict(each.fit.law), asdict(PUBLISHED)
        entries: list[tuple] = [
            (name, ours[name], float(low), float(high), theirs[name])
            for name, (low, high) in zip(ours, each.fit.intervals(), strict=True)
        ]
        published = each.error(PUBLISHED.onset(each.batch_sizes, each.contexts))
        entries.append(("held_out_error", each.error(each.held_out), None, None, published))
        for entry in entries:
            row = zip(("quantity", "fitted", "low", "high", "published"), entry, strict=True)
            rows.append({"condition": each.label, **dict(row), **each.counts})
    caption = (
        "ln(knot) = intercept + batch_exponent ln(batch size) + context_exponent ln(context), with "
        "95% intervals. The held-out error is the root mean square of ln(predicted / knot) when "
        "each cell is left out of the fit in turn. The published law (Aoyama et al.) was fitted "
        "on English, so on other data it is only a reference. Unconfirmed runs are among the "
        "censored, and runs with a fault are left out."
    )
    return Sheet("law", "The emergence law", caption, rows)
