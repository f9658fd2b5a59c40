"""Every check that `emergence fit` makes, on every cell, before any of them trains."""

import json
from functools import partial
from typing import Any

from emergence.config.cli import FitCLI
from emergence.core import signals
from emergence.errors import UserError, require
from emergence.run.resuming import check_same_config, deciding_settings, is_finished
from emergence.sweeping.cells import Cell
from emergence.sweeping.folder import SweepFolder
from emergence.sweeping.processes import Slot, forked
from emergence.training.allocation import allocate
from emergence.training.training import Training

Config = dict[str, Any]


def _identity(config: Config) -> str:
    return json.dumps(deciding_settings(config), sort_keys=True)


def check_cells(
    cells: list[Cell], folder: SweepFolder, slots: list[Slot]
) -> dict[str, tuple[str, Config]]:
    """Each cell's run folder and resolved config, by its name. A signal leaves some out.

    A cell whose settings an existing run has takes that run, whatever it is called: a grid that
    gains an axis renames all its cells.
    """
    places = {name: entry.folder for name, entry in folder.manifest().cells.items()}
    runs = [folder.run(path.parent.name) for path in sorted(folder.path.glob("*/run.json"))]
    existing = {_identity(run.config()): run.path.name for run in runs}
    checked, owners = {}, dict[str, str]()
    for cell, result, status in forked(partial(_check, folder, places, existing), cells, slots):
        if signals.received():
            continue
        require(result, f"checking {cell.name} ended with status {status}; no run was started")
        require(not isinstance(result, str), f"{cell.name}: {result}; no run was started")
        for mark in (result[0], _identity(result[1])):
            require(
                owners.setdefault(mark, cell.name) == cell.name,
                f"{owners[mark]} and {cell.name} would be the same run; remove one, or, if only "
                "their seeds differ, take the fixed seeds out of the config",
            )
        checked[cell.name] = result
    return checked


def _check(
    folder: SweepFolder, places: dict[str, str], existing: dict[str, str], cell: Cell
) -> tuple[str, Config] | str:
    try:
        cli = FitCLI(list(cell.arguments))
        name = existing.get(_identity(cli.settings)) or places.get(cell.name, cell.name)
        run = folder.run(name)
        if run.exists():
            check_same_config(run, cli.settings)
        else:
            run.check_free()
        if not is_finished(run, cli.settings):
            checkpoint = run.checkpoints.latest()
            built = cli.build(run.language() if run.exists() else None, bool(checkpoint))
            Training(built, allocate(cli.settings["trainer"]), run, checkpoint)
    except (UserError, OSError) as error:
        return str(error)
    return name, cli.settings
