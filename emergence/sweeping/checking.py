"""Make every check that `emergence fit` makes, on every cell, before any of them trains."""

import logging
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from tqdm import tqdm

from emergence.callbacks.measuring.identifying import input_paths
from emergence.core import signals
from emergence.core.digests import stamp
from emergence.errors import DamagedError, UserError, require
from emergence.run.forking import check_same_beginning
from emergence.run.identity import Identity, comparable
from emergence.sweeping.cells import Cell
from emergence.sweeping.folder import Entry, SweepFolder
from emergence.sweeping.processes import Slot, forked
from emergence.sweeping.stacking.grouping import obstacle, stack_key
from emergence.training.experiment import Experiment
from emergence.training.process import quiet_lightning
from emergence.training.run import prepare_run


class _Bar(tqdm):
    monitor_interval = 0  # A process that forks must not have tqdm's thread.


@dataclass(frozen=True)
class Checked:
    """A cell that has passed its checks: its entry for the manifest, and its identity.

    Attributes:
        ranks: The processes that it trains in.
        disk: The bytes of weights that it has yet to write.
        stack: What it has in common with the runs that it can be stacked with.
        obstacle: Why it cannot be stacked, if it cannot.
    """

    entry: Entry
    identity: Identity
    ranks: int
    disk: float = 0
    stack: str | None = None
    obstacle: str | None = None


def check_cells(cells: list[Cell], folder: SweepFolder, slots: list[Slot]) -> dict[str, Checked]:
    """Check each cell, and return the results by cell name. After a signal, some are missing.

    A cell that is the same experiment as an existing run takes over that run, whatever its name.
    This is needed because a grid that gains an axis renames all its cells.
    """
    places = folder.manifest().folders()
    existing = {}
    for path in sorted(folder.path.glob("*/run.json")):
        with suppress(DamagedError):  # The cell that owns it, if any does, reports the damage.
            existing[path.parent.name] = folder.run(path.parent.name).identity()
    checked: dict[str, Checked] = {}
    results = forked(partial(_check, folder, places, existing, cells[0].name), cells, slots)
    for cell, result, status in _Bar(
        results, "checking", len(cells), unit="run", delay=4, mininterval=4
    ):
        if signals.received():
            continue
        require(result, f"checking {cell.name} ended with status {status}; no run was started")
        require(not isinstance(result, str), f"{cell.name}: {result}; no run was started")
        checked[cell.name] = result
    _check_distinct(checked)
    for cell in cells if len(checked) == len(cells) else ():
        if cell.parent:
            parent, step = cell.parent
            check_same_beginning(
                checked[parent].identity, checked[cell.name].identity, step, parent
            )
    return checked


def _check_distinct(checked: dict[str, Checked]) -> None:
    owners: dict[object, str] = {}
    all_settings = comparable([each.identity for each in checked.values()])
    for (name, each), settings in zip(checked.items(), all_settings, strict=True):
        for mark in (each.entry.folder, frozenset(settings.items())):
            require(
                owners.setdefault(mark, name) == name,
                f"{owners[mark]} and {name} would be the same run; remove one, or, if only "
                "their seeds differ, take the fixed seeds out of the config",
            )


def _check(
    folder: SweepFolder,
    places: dict[str, str],
    existing: dict[str, Identity],
    first: str,
    cell: Cell,
) -> Checked | str:
    """Check one cell, and return the result or the reason why the cell is refused."""
    # The first cell's notes are shown. Each run's own log will have its notes too.
    logging.disable(logging.WARNING if cell.name != first else logging.NOTSET)
    try:
        with quiet_lightning():
            experiment = Experiment(list(cell.arguments), cell.homes)
            name = places.get(cell.name, cell.name)
            # A new seed is measured as the cell's other seeds were, so that they can be pooled.
            seeds = [n for n in existing if n.rpartition("seed=")[0] == name.rpartition("seed=")[0]]
            if seeds:
                experiment = experiment.continuing(existing[name if name in seeds else seeds[0]])
            experiment.accumulate_like(existing.values())
            identity = experiment.identity
            # The cell's own folder comes first, so that a stray copy of it is not chosen.
            candidates = sorted(existing, key=name.__ne__)
            name = next((each for each in candidates if existing[each].same_as(identity)), name)
            run = prepare_run(experiment, folder.run(name))
    except (UserError, OSError) as error:
        return str(error)
    config, inputs = identity.config, list(input_paths(identity.config))
    end = {"trainer": {"max_steps": config["trainer"]["max_steps"]}, "stop": config["stop"]}
    entry = Entry(name, cell.fingerprint, end, None, inputs, stamp(inputs))
    if run is None:
        return Checked(entry, identity, experiment.allocation.ranks)
    return Checked(entry, identity, run.allocation.ranks, run.disk, stack_key(run), obstacle(run))
