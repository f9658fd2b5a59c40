"""Decide whether two runs are the same experiment, for resuming, sweeps, `analyze` and reports.

A run that was made before a setting existed counts as having that setting's default. So a new
setting's default must be what the code did before, or else a migration must fill in the old value.
"""

import copy
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import PurePath
from typing import Any

import numpy as np

from emergence.core.changes import describe_change
from emergence.core.digests import array_digest
from emergence.core.settings import fill_seeds

EXEMPT = (
    "run_dir",
    "seed_everything",  # compared through the seeds that it sets
    "checkpoint",
    "stop",
    "analysis.figures",
    "analysis.snapshots",
    "data.workers",
    "model.compile",
    "trainer.accelerator",
    "trainer.accumulate_grad_batches",
    "trainer.devices",
    "trainer.enable_model_summary",
    "trainer.enable_progress_bar",
    "trainer.log_every_n_steps",
    "trainer.logger",
    "trainer.max_time",
    "trainer.num_nodes",
    "trainer.profiler",
    "trainer.strategy",
)
"""Settings that say how a run is carried out, and not what it computes."""

MAX_STEPS = "trainer.max_steps"
LENGTHS = (MAX_STEPS, "trainer.max_epochs")
SHOWN_DIFFERENCES = 8

Settings = dict[str, Hashable]
"""Values under dotted names such as `model.network.width`.

A class is stored under the name of the setting that holds it, such as `model.network`.
"""


def named_settings(value: Any, name: str = "") -> Iterator[tuple[str, Hashable]]:
    """The settings of a resolved config that decide its result, under their dotted names."""
    if name in EXEMPT:
        return
    if name == "trainer.precision" and str(value) in ("32", "32-true"):
        value = None  # which Lightning takes to mean the same
    if name == "changes":
        yield from _change_settings(value or {})
        return
    if isinstance(value, list) and any(isinstance(item, dict) for item in value):
        value = dict(enumerate(value))
    if not isinstance(value, dict):
        yield name, None if value == [] else _frozen(value)
        return
    if isinstance(path := value.get("class_path"), str):
        yield name, path.rpartition(".")[2] if path.startswith(("emergence.", "torch.")) else path
        value = {**(value.get("init_args") or {}), **(value.get("dict_kwargs") or {})}
    elif not value:
        yield name, None
    for key, item in value.items():
        yield from named_settings(item, f"{name}.{key}".lstrip("."))


def _change_settings(changes: dict[Any, dict[str, Any]]) -> Iterator[tuple[str, Hashable]]:
    """Give when and what a run changes as two settings, so that a report can vary each alone."""
    if changes:
        steps = tuple(map(int, changes))
        yield "changes.at_step", steps[0] if len(steps) == 1 else steps
        yield "changes.changed", "; then ".join(map(describe_change, changes.values()))


def _frozen(value: Any) -> Hashable:
    return tuple(map(_frozen, value)) if isinstance(value, list | tuple) else value


def is_seed(name: str) -> bool:
    """Whether a setting is a seed."""
    return name.endswith(".seed")


def tables_digest(tables: Mapping[str, np.ndarray]) -> str:
    """A digest of what a language read from its files. It does not depend on their layout."""
    # Each version of the library serialises a tokenizer differently, so it is left out. The ids
    # that it produced are included.
    return array_digest(tables[name] for name in sorted(tables) if name != "tokenizer")


@dataclass(frozen=True)
class Identity:
    """Everything that decides the result of a run or a metric. An absent entry means unknown.

    Attributes:
        config: The resolved config.
        defaults: The default of each setting, by its dotted name, when the run was made.
        contents: A digest of what was read, for each setting that names an input file.
        plugins: Fingerprints that no seed changes: of what plug-in languages compute, and of the
            files that changes name.
        samples: Fingerprints that depend on the seeds, such as that of the first windows.
    """

    config: dict[str, Any]
    defaults: dict[str, Any] = field(default_factory=dict)
    contents: dict[str, str] = field(default_factory=dict)
    plugins: dict[str, str] = field(default_factory=dict)
    samples: dict[str, str] = field(default_factory=dict)

    @cached_property
    def settings(self) -> Settings:
        """The settings as they were given, with the seeds filled in."""
        config = copy.deepcopy(self.config)
        fill_seeds(config, config["seed_everything"])
        return dict(named_settings(config))

    @property
    def extensible(self) -> bool:
        """Whether a run with a higher `trainer.max_steps` would begin with exactly these steps."""
        return self.settings.get("model.schedule") == "constant"

    def owner(self, name: str) -> Hashable:
        """The class that a setting belongs to. For a group like `data`, whether it exists."""
        holder = name.rpartition(".")[0]
        return self.settings.get(holder) or holder in self.config

    def differences(self, new: "Identity", ignoring: Sequence[str] = ()) -> list[str]:
        """Describe each way in which the experiment `new` differs from this one."""
        before, now = comparable([self, new])
        changed = [
            name
            for name in before | now
            if before.get(name) != now.get(name)
            and name not in ignoring
            and not (is_seed(name) and not (name in self.settings and name in new.settings))
        ]
        files = [name for name in changed if name in self.contents or name in new.contents]
        phrases = [
            f"{name} was {_shown(before.get(name))} and is now {_shown(now.get(name))}"
            for name in changed
            if name not in files
        ]
        for name in files:
            old_path, path = (_shown(each.settings.get(name)) for each in (self, new))
            if name in self.contents and name in new.contents:
                phrases.append(f"{name} is {path}, and what is read from there has changed")
            else:
                phrases.append(f"{name} was {old_path} and is now {path}")
        # Changed settings also change the fingerprints, so those are reported only if no setting
        # differs.
        fingerprints = self.plugins | self.samples
        return phrases or [
            f"{name} have changed; the code or a file that they come from has been edited"
            for name, value in (new.plugins | new.samples).items()
            if fingerprints.get(name, value) != value
        ]

    def with_records_of(self, earlier: "Identity") -> "Identity":
        """This identity, with what only an earlier one of the same experiment has recorded."""
        return replace(
            self,
            contents=earlier.contents | self.contents,
            plugins=earlier.plugins | self.plugins,
            samples=earlier.samples | self.samples,
        )

    def same_as(self, other: "Identity") -> bool:
        """Whether the two are the same experiment. It returns quickly if they are not."""
        files = self.contents.keys() | other.contents.keys()
        theirs = other.settings
        settings = ((name, value) for name, value in self.settings.items() if name not in files)
        agree = all(theirs.get(name, value) == value for name, value in settings)
        return agree and not self.differences(other)


def summarise(differences: list[str]) -> str:
    """The first few differences, on one line."""
    rest = len(differences) - SHOWN_DIFFERENCES
    return "; ".join(differences[:SHOWN_DIFFERENCES] + ([f"and {rest} more"] if rest > 0 else []))


def _shown(value: Any) -> str:
    return str(list(value)) if isinstance(value, tuple) else str(value)


def same_path(first: Any, second: Any) -> bool:
    """Whether two values of a setting may name the same file, if one of them is relative."""
    if isinstance(first, tuple) and isinstance(second, tuple):
        return len(first) == len(second) and all(map(same_path, first, second))
    if not (isinstance(first, str) and isinstance(second, str)):
        return bool(first == second)
    short, long = sorted((PurePath(path).parts for path in (first, second)), key=len)
    short = tuple(part for part in short if part not in ("..", "~"))
    return long[len(long) - len(short) :] == short


def comparable(identities: Sequence[Identity]) -> list[Settings]:
    """Normalise each identity's settings, so that runs of one experiment compare equal.

    A setting that a run lacks is filled in from the defaults that the others recorded. A file's
    path is replaced by the digest of its content. Where a run did not record that digest, it is
    taken from the other runs that name the same path, if they agree.
    """
    defaults: dict[tuple[str, Hashable], Any] = {}
    known: dict[str, set[tuple[Hashable, str]]] = defaultdict(set)
    for each in identities:
        defaults |= {(name, each.owner(name)): value for name, value in each.defaults.items()}
        for name, content in each.contents.items():
            known[name].add((each.settings.get(name), content))
    found = []
    for each in identities:
        settings = dict(each.settings)
        holders = {name.rpartition(".")[0] for name in settings}
        for (name, owner), default in defaults.items():
            if name not in settings and name not in holders and each.owner(name) == owner:
                settings.update(named_settings(default, name))
        for name in known.keys() & settings.keys() - each.contents.keys():
            candidates = {
                content for path, content in known[name] if same_path(path, settings[name])
            }
            if len(candidates) == 1:
                settings[name] = candidates.pop()
        settings |= each.contents
        found.append({name: value for name, value in settings.items() if value is not None})
    return found
