"""Fit the emergence law to each set of conditions that differ in batch and context size alone."""

from collections import defaultdict
from dataclasses import asdict, dataclass

import numpy as np

from emergence.errors import UserError, require
from emergence.reporting.runs import Condition, Run, describe
from emergence.reporting.scaling_law import PUBLISHED, Fit, fit_law, held_out_onsets
from emergence.reporting.sheets import Row, Sheet

SCORE = "induction/prefix_matching"
BATCH, CONTEXT = "data.batch_size", "data.language.context"


@dataclass(frozen=True)
class SweptLaw:
    """The scaling law fitted to the knots of `SCORE`. Each array has an entry for each run.

    Attributes:
        label: The settings of its runs other than batch and context size.
        steps: The knot or, for a censored run, a lower bound on it.
        held_out: The knot as predicted by a fit that leaves out the run's whole cell.
        rising: How many runs had not levelled off. Their knots are inferred from their crossings.
    """

    label: str
    fit: Fit
    batch_sizes: np.ndarray
    contexts: np.ndarray
    steps: np.ndarray
    censored: np.ndarray
    held_out: np.ndarray
    rising: int

    def error(self, predicted: np.ndarray) -> float:
        """The root mean square of ln(predicted / knot), over runs that have both."""
        errors = np.log(predicted / self.steps)[~self.censored & np.isfinite(predicted)]
        return float(np.sqrt(np.square(errors).mean())) if len(errors) else np.nan


def swept_laws(conditions: list[Condition]) -> tuple[list[SweptLaw], list[str]]:
    """Fit a law wherever both sizes vary. Return the laws, and the reason for each failed fit."""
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
            label = describe({n: v for n, v in first.items() if n not in ("batch_size", "context")})
            try:
                laws.append(_fit(label or "all runs", runs))
            except UserError as error:
                reasons.append(f"No law for {label or 'these runs'}: {error}.")
    return laws, reasons


def _fit(label: str, runs: list[Run]) -> SweptLaw:
    runs = [run for run in runs if run.onsets[SCORE].last_step]
    onsets = [run.onsets[SCORE] for run in runs]
    for run, onset in zip(runs, onsets, strict=True):
        require(
            onset.step is None or onset.knot,
            f"{run.name} has an onset but no knot, which needs a rise and seven evaluations",
        )
    # A curve that ends while still rising has its knot up to 40% too early, and a censored curve
    # gives only a bound on its crossing. Both are converted to knots with the median ratio of knot
    # to crossing in the runs that levelled off.
    ratios = [o.knot / o.step for o in onsets if o.knot and o.step and not o.rising]
    require(ratios, "no run has an onset and has levelled off; train for longer")
    ratio = float(np.median(ratios))
    knots = [ratio * (o.step or o.last_step) if o.rising or not o.knot else o.knot for o in onsets]
    columns = (
        np.array([run.settings[BATCH] for run in runs]),
        np.array([run.settings[CONTEXT] for run in runs]),
        np.array(knots),
        np.array([onset.step is None for onset in onsets]),
    )
    rising = sum(onset.rising for onset in onsets)
    return SweptLaw(label, fit_law(*columns), *columns, held_out_onsets(*columns), rising)


def law_sheet(laws: list[SweptLaw]) -> Sheet:
    """Tabulate the fitted coefficients beside the published ones."""
    rows: list[Row] = []
    for each in laws:
        ours, theirs = asdict(each.fit.law), asdict(PUBLISHED)
        entries = [
            (name, ours[name], float(low), float(high), theirs[name])
            for name, (low, high) in zip(ours, each.fit.intervals(), strict=True)
        ]
        published = each.error(PUBLISHED.onset(each.batch_sizes, each.contexts))
        entries.append(("held_out_error", each.error(each.held_out), None, None, published))  # type: ignore[arg-type]
        for entry in entries:
            row = zip(("quantity", "fitted", "low", "high", "published"), entry, strict=True)
            counts = {"censored": int(each.censored.sum()), "still_rising": each.rising}
            rows.append({"condition": each.label, **dict(row), "runs": len(each.steps), **counts})
    caption = (
        "ln(knot) = intercept + batch_exponent ln(batch size) + context_exponent ln(context), with "
        "95% intervals. The held-out error is the root mean square of ln(predicted / knot) when "
        "each cell is left out of the fit in turn. The published law (Aoyama et al.) was fitted "
        "on English, so on other data it is only a reference."
    )
    return Sheet("law", "The emergence law", caption, rows)
