"""Results as tidy pandas tables."""

import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from emergence.core.settings import short_names
from emergence.onsets import ERROR, NULL, Curves, Onset
from emergence.run.pooling import pool, without_repeats
from emergence.run.reading import Run, read_runs

METRIC_COLUMNS = ("step", "tokens", "name", "value", "null", "error")
ONSET_COLUMNS = ("mechanism", "step", "status")


def read_metrics(folder: str | Path) -> pd.DataFrame:
    """Every logged value of a run, or of all the runs below a folder.

    Returns:
        A row for each run, step and name. The columns are `run`, `seed`, the settings that differ
        between the runs, `step`, `tokens`, `name`, `value`, `null` and `error` (the standard
        error). What is not known is NaN.
    """
    runs = _read(folder, None)
    return _by_run(runs, lambda run: metrics_table(run.curves, run.tokens_per_step))


def read_onsets(folder: str | Path) -> pd.DataFrame:
    """The onsets of a run, or of all the runs below a folder.

    Returns:
        A row for each run and mechanism. The columns are `run`, `seed`, the settings that differ
        between the runs, `mechanism`, `step` (NaN if there was no onset) and `status`.
    """
    return _by_run(_read(folder, ()), lambda run: onsets_table(run.onsets.values()))


def metrics_table(curves: Curves, tokens_per_step: int) -> pd.DataFrame:
    """One run's values, with each null and standard error beside its score."""
    beside = {name + suffix for name in curves for suffix in (NULL, ERROR)}
    rows: list[tuple] = []
    for name, curve in curves.items():
        if name not in beside:
            nulls, errors = curves.get(name + NULL, {}), curves.get(name + ERROR, {})
            for step, value in curve.items():
                tokens = step * (tokens_per_step or np.nan)
                null, error = nulls.get(step, np.nan), errors.get(step, np.nan)
                rows.append((step, tokens, name, value, null, error))
    table = pd.DataFrame(rows, columns=list(METRIC_COLUMNS))
    return table.sort_values("step", kind="stable", ignore_index=True)


def onsets_table(onsets: Iterable[Onset]) -> pd.DataFrame:
    """One run's onsets."""
    rows = [(onset.name, onset.step, onset.status) for onset in onsets]
    return pd.DataFrame(rows, columns=list(ONSET_COLUMNS)).astype({"step": float})


def _read(folder: str | Path, scores: tuple[str, ...] | None) -> list[Run]:
    runs, unreadable = read_runs(Path(folder).expanduser(), scores)
    for name, reason in unreadable.items():
        warnings.warn(f"{name} is left out: {reason}", stacklevel=3)
    groups = pool(runs)
    for group in groups:
        for name, other in without_repeats(group)[1].items():
            warnings.warn(f"{name} repeats {other}, so the two are one sample", stacklevel=3)
    return sorted((run for group in groups for run in group), key=lambda run: run.name)


def _by_run(runs: list[Run], table_of: Callable[[Run], pd.DataFrame]) -> pd.DataFrame:
    """Concatenate the runs' tables, with leading columns that say which run a row is from."""
    seeds = [run.seeds.get("model.seed", run.identity.config["seed_everything"]) for run in runs]
    # A seed that differs from the run's main seed is shown like any other setting.
    apart = {
        n for run, seed in zip(runs, seeds, strict=True) for n in run.seeds if run.seeds[n] != seed
    }
    settings = [
        run.settings | {name: run.seeds.get(name) for name in sorted(apart)} for run in runs
    ]
    names = dict.fromkeys(name for each in settings for name in each)
    varied = [name for name in names if len({each.get(name) for each in settings}) > 1]
    columns = short_names([*varied, "run", "seed", *METRIC_COLUMNS, *ONSET_COLUMNS])
    labels: list[dict[str, Any]] = [
        {"run": run.name, "seed": seed} | {columns[name]: own.get(name) for name in varied}
        for run, seed, own in zip(runs, seeds, settings, strict=True)
    ]
    tables = list(map(table_of, runs))
    rows = pd.concat([table for table in tables if len(table)] or tables, ignore_index=True)
    owners = np.repeat(np.arange(len(runs)), list(map(len, tables)))
    return pd.concat([pd.DataFrame(labels).iloc[owners].reset_index(drop=True), rows], axis=1)
