"""Read the results of the runs under a folder. They may still be training."""

import os
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from emergence.errors import UserError, require
from emergence.onsets import ERROR, NULL, Curves, Mechanism, Onset, Stages, find_onsets
from emergence.run.definition import Definition
from emergence.run.folder import RunFolder
from emergence.run.identity import Identity, Settings
from emergence.run.measurements import cut_table_error, lost_steps, unscheduled_in_format_1
from emergence.run.table import curves_of

MAX_RUNS = 20_000


@dataclass(frozen=True)
class Run:
    """The results of one run.

    Attributes:
        name: Its path below the folder that was read.
        is_analysis: Whether it holds only what `analyze` measured on another run's snapshots.
        tokens_per_step: The tokens in an optimiser step, or 0 if that is not known.
        curves: Each logged name's value at each step.
        settings: The settings that decide its result, without the seeds, as `pool` gives them.
        seeds: Its seeds by their settings' names, as `pool` gives them.
        published: The name of the Hugging Face model that it measures, if it measures one.
        parent: The folder that it was forked from, if it is a fork.
        versions: The versions of Python and of the packages that it began under.
    """

    name: str
    status: str
    identity: Identity
    definitions: dict[str, Definition]
    is_analysis: bool
    last_step: int
    tokens_per_step: int
    rules: list[Mechanism | Stages]
    curves: Curves
    onsets: dict[str, Onset]
    settings: Settings = field(default_factory=dict)
    seeds: Settings = field(default_factory=dict)
    published: str | None = None
    parent: str | None = None
    versions: dict[str, str] = field(default_factory=dict)


def read_run(folder: RunFolder, name: str, scores: Collection[str] | None) -> Run:
    """Read a run, with the curves that have an onset and those of `scores`; None keeps all."""
    record, rules, definitions = folder.record(), folder.onset_rules(), folder.definitions()
    measured = folder.measured_steps(definitions)
    rows = list(folder.table.rows())
    timed = {score for rule in rules for score in rule.scalars}
    wanted = {name + suffix for name in timed | set(scores or ()) for suffix in ("", NULL, ERROR)}
    if record["format"] == 1:
        # Format 1 cannot tell a metric that logs no scalar from one whose rows are lost.
        logging = {row.metric for row in rows} | {score.partition("/")[0] for score in wanted}
        measured = {metric: steps for metric, steps in measured.items() if metric in logging}
    if lost_steps(folder, measured, rows):
        raise cut_table_error(folder)
    last = max(rows, default=None)
    earlier_end = unscheduled_in_format_1(folder)
    rows = [row for row in rows if scores is None or row.name in wanted]
    curves = curves_of(row for row in rows if not earlier_end(row.metric, row.step))
    evaluated = {m: [at for at in steps if not earlier_end(m, at)] for m, steps in measured.items()}
    return Run(
        name,
        record["status"],
        folder.identity(),
        definitions,
        "source" in record,
        last.step if last else 0,
        last.tokens // last.step if last and last.step else 0,
        rules,
        curves,
        {onset.name: onset for onset in find_onsets(rules, curves, evaluated)},
        published=(record.get("published") or {}).get("name"),
        parent=(record.get("parent") or {}).get("path"),
        versions=record.get("versions", {}),
    )


def run_paths(home: Path) -> Iterator[Path]:
    """Yield the run folders below a folder, at any depth."""
    for parent, folders, files in os.walk(home):
        if "run.json" in files:
            folders.clear()
            yield Path(parent)
        folders.sort()


def read_runs(home: Path, scores: Collection[str] | None) -> tuple[list[Run], dict[str, str]]:
    """Read every run at any depth, finished or not. Also return why any could not be read."""
    require(home.is_dir(), f"{home} is not a folder")
    paths = list(islice(run_paths(home), MAX_RUNS + 1))
    require(len(paths) <= MAX_RUNS, f"{home} holds over {MAX_RUNS:,} runs; read a part of it")
    require(paths, f"{home} holds no runs: no folder in it has a run.json")
    runs, unreadable = [], {}
    for path in sorted(paths):
        name = str(path.relative_to(home)) if path != home else home.resolve().name
        try:
            runs.append(read_run(RunFolder(path), name, scores))
        except (UserError, OSError) as error:
            unreadable[name] = str(error)
    require(runs, next(iter(unreadable.values()), ""))
    return runs, unreadable
