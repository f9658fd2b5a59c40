"""The runs that a sweep asks for, and their names."""

import hashlib
import json
import re
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple, Self

from emergence.config.arguments import as_arguments, as_text, expand
from emergence.config.forks import from_step
from emergence.run.study import Study, cell_name

MAX_NAME = 120

FORK = "fork"
"""In a comparison, this key selects one of the changes under `forks`, or with null their parent."""


@dataclass(frozen=True)
class Cell:
    """One run of a sweep.

    Attributes:
        name: Its name, made of the swept values and the seed. It does not change when the grid
            gains values.
        arguments: Its arguments for `emergence fit`.
        homes: The sweep file's folder, for each argument that comes from that file.
        parent: The name of the cell that it is forked from, and the step, if it is a fork.
    """

    name: str
    arguments: tuple[str, ...]
    homes: dict[str, Path] = field(default_factory=dict, compare=False)
    parent: tuple[str, int] | None = None

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the arguments and their configs. If it changes, the cell is checked again."""
        line = expand(list(self.arguments))
        return _digest(json.dumps(line.arguments + list(line.changes.items()), default=str))


@dataclass(frozen=True)
class Sweep:
    """The contents of a sweep file.

    Attributes:
        name: The name of its default folder.
        cells: Its runs, ordered by seed, so that a sweep that is cut short has begun every
            condition.
        scores: Scalars that its report draws, besides those that have an onset.
        study: What it is to decide and to draw.
        further: The runs that its comparisons may add, in the same order.
    """

    name: str
    cells: list[Cell]
    scores: list[str]
    study: Study
    further: list[Cell]

    def including(self, names: Collection[str]) -> Self:
        """The sweep with those of its further runs that have these names, and their parents."""
        parents = (cell.parent for cell in self.further if cell.name in names)
        names = {*names, *(parent[0] for parent in parents if parent)}
        added = [cell for cell in self.further if cell.name in names]
        rest = [cell for cell in self.further if cell.name not in names]
        return replace(self, cells=self.cells + added, further=rest)


class CellPlan(NamedTuple):
    """A cell without its seed, with the settings by which a comparison can select it."""

    name: str
    swept: dict[str, Any]
    arguments: tuple[str, ...]
    homes: dict[str, Path]
    parent: tuple[str, int] | None = None

    def cell(self, seed: int) -> Cell:
        arguments = (*self.arguments, f"--seed_everything={seed}")
        parent = self.parent and (cell_name(self.parent[0], seed), self.parent[1])
        return Cell(cell_name(self.name, seed), arguments, self.homes, parent)

    def with_forks(self, forks: "Forks", home: Path) -> list["CellPlan"]:
        """This condition as a parent, and then each of its forks."""
        # The parent must reach every fork's step, and keeps a checkpoint there.
        saving = (f"--checkpoint.at={as_text(forks.steps)}", "--stop.after=null")
        found = [self._replace(swept=self.swept | {FORK: None}, arguments=self.arguments + saving)]
        given = expand(list(self.arguments)).given
        existing = {key.split(".")[1] for key, _ in given if key.startswith("interventions.")}
        for (name, settings), step in product(forks.changes.items(), forks.steps):
            own = from_step(step, as_arguments(settings), existing)
            fork = CellPlan(
                folder_name([*filter(None, [self.name]), f"{FORK}={slug(name)}", f"step={step}"]),
                self.swept | {FORK: name, "step": step},
                (*self.arguments, *own),
                self.homes | dict.fromkeys(own, home.absolute()),
                (self.name, step),
            )
            found.append(fork)
        return found


class Forks(NamedTuple):
    """A sweep file's `forks`: the steps, and each change's settings by its name."""

    steps: list[int]
    changes: dict[str, dict[str, Any]]


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def slug(value: Any) -> str:
    """Make a value safe in a path and a shell. An altered value gets a digest, to stay unique."""
    text = as_text(value)
    safe = re.sub(r"[^A-Za-z0-9.+-]+", "_", text)
    return text if safe == text or text.isidentifier() else f"{safe.strip('_')}-{_digest(text)[:6]}"


def folder_name(label: list[str]) -> str:
    """Join the parts of a label into a name that is safe and short enough for a folder."""
    name = re.sub(r"[^\w.,=+-]", "_", ",".join(label)).lstrip(".-")
    if len(name.encode()) > MAX_NAME:
        name = f"{name.encode()[:MAX_NAME].decode(errors='ignore')}-{_digest(name)[:8]}"
    return name
