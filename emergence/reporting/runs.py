"""Read the runs under a folder, and group those that differ in their seeds alone."""

import os
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from emergence.core.settings import short_names
from emergence.errors import require
from emergence.onsets import Curves, Mechanism, Onset, Stages
from emergence.run.folder import RunFolder
from emergence.run.resuming import deciding_settings

MAX_RUNS = 20_000


@dataclass(frozen=True)
class Run:
    """What a report needs of one run.

    Attributes:
        name: Its path below the report's folder.
        settings: Those that decide its result, without the seeds.
        tokens_per_step: 0 if it is not known.
        curves: Only those that have an onset or were asked for, and their nulls.
    """

    name: str
    status: str
    settings: dict[str, Any]
    seeds: tuple[Any, ...]
    last_step: int
    tokens_per_step: int
    rules: list[Mechanism | Stages]
    curves: Curves
    onsets: dict[str, Onset]


@dataclass(frozen=True, eq=False)
class Condition:
    """Runs that differ in their seeds alone.

    Attributes:
        values: Of the settings that tell the conditions apart, under their short names.
    """

    values: dict[str, Any]
    runs: list[Run]

    @cached_property
    def label(self) -> str:
        """Such as `reliability=0.9, width=64`."""
        return describe(self.values) or "all runs"

    @property
    def tokens_per_step(self) -> int:
        """0 if it is not known."""
        return max(run.tokens_per_step for run in self.runs)

    @cached_property
    def rules(self) -> list[Mechanism | Stages]:
        """Those of any of its runs."""
        return list(dict.fromkeys(rule for run in self.runs for rule in run.rules))


def shown(value: Any) -> str:
    """A setting's value as a config would give it."""
    if value is None or isinstance(value, bool):
        return {None: "null", True: "true", False: "false"}[value]
    return "".join(letter if letter.isprintable() else " " for letter in str(value))


def describe(values: dict[str, Any]) -> str:
    """Settings on one line, without those that are not set."""
    return ", ".join(f"{shown(k)}={shown(v)}" for k, v in values.items() if v is not None)


def in_order(value: Any) -> tuple[int, Any]:
    """Sorts what a control is compared with first: null, then true, then numbers and text."""
    if value is None or isinstance(value, bool):
        return 0, (None, True, False).index(value)
    return (1, value) if isinstance(value, int | float) else (2, str(value))


def read_runs(home: Path, scores: list[str]) -> list[Run]:
    """Every run at any depth, finished or not."""
    require(home.is_dir(), f"{home} is not a folder")
    paths = []
    for path, folders, files in os.walk(home):
        if "run.json" in files:
            paths.append(Path(path))
            folders.clear()
        require(len(paths) <= MAX_RUNS, f"{home} holds over {MAX_RUNS:,} runs; report on a part")
    require(paths, f"{home} holds no runs: no folder in it has a run.json")
    return [_read(RunFolder(path), home, scores) for path in sorted(paths)]


def _read(folder: RunFolder, home: Path, scores: list[str]) -> Run:
    record, rules = folder.record(), folder.onset_rules()
    wanted = {*scores, *(name for rule in rules for name in rule.scalars)}
    wanted |= {f"{name}/null" for name in wanted}
    curves: dict[str, dict[int, float]] = defaultdict(dict)
    last = rate = 0
    for step, tokens, name, value in folder.table.rows():
        if step > last:
            last, rate = step, tokens // step
        if name in wanted:
            curves[name][step] = value
    settings = {
        name.removesuffix(".class_path"): _plain(name, value)
        for name, value in deciding_settings(folder.config()).items()
    }
    if published := record.get("published"):
        settings["model"] = published["name"]
    # Under a constant rate a longer run is the same run, seen for longer.
    if settings.get("model.schedule") == "constant":
        del settings["trainer.max_steps"]
    seeds = tuple(settings.pop(name) for name in sorted(settings) if name.endswith(".seed"))
    onsets = {onset.name: onset for rule in rules for onset in rule.find(curves)}
    name = str(folder.path.relative_to(home)) if folder.path != home else home.resolve().name
    return Run(name, record["status"], settings, seeds, last, rate, rules, dict(curves), onsets)


def _plain(name: str, value: Any) -> Any:
    if name.endswith(".class_path") and value.startswith(("emergence.", "torch.")):
        return value.rpartition(".")[2]
    return value if isinstance(value, int | float | str) else str(value)


def group(runs: list[Run]) -> tuple[list[Condition], dict[str, str]]:
    """The conditions in order; and each run that is left out as a repeat, with the run it repeats.

    Two runs of the same settings and seeds are one sample, and would narrow every interval.
    """
    groups: dict[frozenset, dict[tuple, Run]] = defaultdict(dict)
    repeats = {}
    for run in sorted(runs, key=lambda run: -run.last_step):
        kept = groups[frozenset(run.settings.items())].setdefault(run.seeds, run)
        if kept is not run:
            repeats[run.name] = kept.name
    members = [sorted(each.values(), key=lambda run: run.name) for each in groups.values()]
    names = short_names(_telling([each[0].settings for each in members]))
    conditions = [
        Condition({short: each[0].settings.get(name) for name, short in names.items()}, each)
        for each in members
    ]
    conditions.sort(key=lambda condition: list(map(in_order, condition.values.values())))
    return conditions, repeats


def _telling(settings: list[dict[str, Any]]) -> list[str]:
    """The settings that tell the groups apart, less any that follow from those before them."""
    names = dict.fromkeys(name for each in settings for name in each)
    telling, keys = [], [()] * len(settings)
    # The data before the model, and a class before its own settings, as in a config.
    for name in sorted(names, key=lambda name: not name.startswith("data.")):
        finer: list[Any] = [
            (*key, each.get(name)) for key, each in zip(keys, settings, strict=True)
        ]
        if len(set(finer)) > len(set(keys)):
            telling.append(name)
            keys = finer
    return telling
