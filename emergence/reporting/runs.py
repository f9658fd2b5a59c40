"""Group runs that differ in their seeds alone into conditions, and name the conditions."""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from emergence.core.changes import describe_change
from emergence.core.settings import short_names
from emergence.onsets import Mechanism, Stages
from emergence.run.definition import Definition
from emergence.run.folder import RunFolder
from emergence.run.pooling import pool, without_repeats
from emergence.run.reading import Run as Run

_CHANGE = ("at_step", "changed")
"""The settings by which a run's identity gives its `changes`."""


@dataclass(frozen=True, eq=False)
class Condition:
    """Runs that differ in their seeds alone.

    Attributes:
        values: The settings that tell the conditions apart, under their short names.
        interventions: Those of the names that hold an intervention's class.
    """

    values: dict[str, Any]
    runs: list[Run]
    interventions: Collection[str] = ()

    @cached_property
    def label(self) -> str:
        """The settings on one line, such as `reliability=0.9, width=64`."""
        unset = (f"{shown(name)}=null" for name in self.values)
        return describe(self.values) or next(unset, "all runs")

    @cached_property
    def title(self) -> str:
        """The label in words, such as `reliability 0.9, width 64`."""
        own = {name: value for name, value in self.values.items() if value is not None}
        parts = []
        # A change is told whole, although a part may tell the conditions apart.
        if any(name.endswith(_CHANGE) for name in own):
            own = {n: v for n, v in own.items() if not n.endswith(_CHANGE)}
            parts = [
                f"{describe_change(change, 'set to')} from step {int(at):,}"
                for at, change in self.runs[0].identity.config["changes"].items()
            ]
        parts[:0] = [
            shown(value) if name in self.interventions else _in_words(name, value)
            for name, value in own.items()
        ]
        if parts or not self.values:
            return shown(", ".join(parts) or "all runs")
        first = next(iter(self.values))
        if first.endswith(_CHANGE):
            return "no change"
        return _in_words("intervention" if first in self.interventions else first, False)

    @property
    def tokens_per_step(self) -> int:
        """The tokens in an optimiser step, or 0 if that is not known."""
        return max(run.tokens_per_step for run in self.runs)

    @cached_property
    def rules(self) -> list[Mechanism | Stages]:
        """The onset rules of all its runs, without duplicates."""
        return list(dict.fromkeys(rule for run in self.runs for rule in run.rules))

    def rules_of(self, score: str) -> list[Mechanism]:
        """The rules that its runs time a score by. They differ only if the runs saved several."""
        return [rule for rule in self.rules if isinstance(rule, Mechanism) and rule.score == score]

    def withdrew(self, score: str) -> bool:
        """Whether the null of a score has been withdrawn in any of its runs."""
        return any(rule.withdrawn for rule in self.rules_of(score))


def folder_of(run: Run, home: Path) -> RunFolder:
    """The folder of a run that was read from `home`."""
    return RunFolder(home if RunFolder(home).exists() else home / run.name)


def definitions_of(conditions: list[Condition]) -> dict[str, Definition]:
    """The metrics of all the runs, by name."""
    runs = (run for each in conditions for run in each.runs)
    return {name: each for run in runs for name, each in run.definitions.items()}


def first_step(runs: Iterable[Run]) -> int:
    """The first step after 0 that any of the runs evaluated, or 1 if there is none."""
    curves = (curve for run in runs for curve in run.curves.values())
    return min((step for curve in curves for step in curve if step), default=1)


def pairing(runs: list[Run], others: list[Run]) -> list[int] | None:
    """The place among `others` of the run with each run's seeds; None unless all pair up."""
    if [run.name for run in runs] == [run.name for run in others]:
        return list(range(len(runs)))
    every = [set(run.seeds) for run in runs + others]
    shared = sorted(set.intersection(*every))
    ours, theirs = ([tuple(map(run.seeds.get, shared)) for run in side] for side in (runs, others))
    places = {seeds: place for place, seeds in enumerate(theirs)}
    if not shared or len(places) < len(others) or Counter(ours) != Counter(theirs):
        return None
    return [places[seeds] for seeds in ours]


def counted(runs: int) -> str:
    """Format a number of runs, such as `1 run` or `3 runs`."""
    return f"{runs:,} {'run' if runs == 1 else 'runs'}"


def shown(value: Any) -> str:
    """Format a setting's value as a config would give it."""
    if value is None or isinstance(value, bool):
        return {None: "null", True: "true", False: "false"}[value]
    text = str(list(value) if isinstance(value, tuple) else value)
    return "".join(letter if letter.isprintable() else " " for letter in text)


def _in_words(name: str, value: Any) -> str:
    """A setting as in `width 64`, `prior doubly stochastic`, `word order` or `no word order`."""
    name = shown(name).replace("_", " ")
    if isinstance(value, bool):
        return name if value else f"no {name}"
    text = shown(int(value) if isinstance(value, float) and value.is_integer() else value)
    return f"{name} {text.replace('_', ' ') if text.isidentifier() else text}"


def describe(values: dict[str, Any]) -> str:
    """Format settings on one line, leaving out those that are not set."""
    return ", ".join(f"{shown(k)}={shown(v)}" for k, v in values.items() if v is not None)


def in_order(value: Any) -> tuple[int, Any]:
    """A sort key that puts a control's baseline first: null, true, false, numbers, then text."""
    if value is None or isinstance(value, bool):
        return 0, (None, True, False).index(value)
    return (1, value) if isinstance(value, int | float) else (2, str(value))


def group(runs: list[Run]) -> tuple[list[Condition], dict[str, str]]:
    """Return the sorted conditions, and a map from each left-out run to the run that it repeats."""
    members, repeats = [], dict[str, str]()
    for each in pool(runs):
        kept, left_out = without_repeats(each)
        members.append(kept)
        repeats |= left_out
    files = {name for run in runs for name in run.identity.contents}
    names = short_names(_distinguishing([each[0].settings for each in members], files))
    edits = {short for name, short in names.items() if name.rpartition(".")[0] == "interventions"}
    conditions = [
        Condition({short: each[0].settings.get(n) for n, short in names.items()}, each, edits)
        for each in members
    ]
    conditions.sort(key=lambda condition: list(map(in_order, condition.values.values())))
    return conditions, repeats


def _distinguishing(settings: list[dict[str, Any]], files: set[str]) -> list[str]:
    """The settings that tell the groups apart, omitting any that earlier ones determine."""
    names = dict.fromkeys(name for each in settings for name in each)
    chosen, keys = [], [()] * len(settings)
    # The data comes before the model, and a class before its own settings, as in a config.
    for name in sorted(names, key=lambda name: (not name.startswith("data."), name in files)):
        finer: list[Any] = [
            (*key, each.get(name)) for key, each in zip(keys, settings, strict=True)
        ]
        if len(set(finer)) > len(set(keys)):
            chosen.append(name)
            keys = finer
    return chosen
