"""Launch a sweep: check the remaining cells, record them, and train or submit them."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from emergence.core import signals
from emergence.core.disk import require_room, show_bytes
from emergence.sweeping.array import queued_tasks
from emergence.sweeping.cells import Cell, Sweep
from emergence.sweeping.folder import Entry, Manifest, State, SweepFolder
from emergence.sweeping.processes import Sharing, Slot
from emergence.sweeping.status import states, status_table, tally

if TYPE_CHECKING:
    from emergence.sweeping.checking import Checked
    from emergence.sweeping.running import Work

LEFT_ALONE = ("done", "running", "queued")

Submit = Callable[[list[list["Work"]], int], dict[str, str]]
"""Takes the stacks of runs and how many go in a task, and returns each run's array task."""


def ready_slots(sharing: Sharing) -> list[Slot]:
    """Import everything that training needs, and list the slots in which runs can train."""
    from emergence.sweeping.running import count_gpus, preload

    preload()
    return sharing.slots(count_gpus())


def launch(
    sweep: Sweep, folder: SweepFolder, sharing: Sharing, dry_run: bool, submit: Submit | None
) -> int:
    """Start the runs that are missing, stopped or failed, and return how many runs failed."""
    found = states(sweep.cells, folder)
    # Format 1 did not record a cell's files, so only a check can tell whether they were edited.
    files_known = all(entry.inputs is not None for entry in _entries(sweep, folder))
    if not dry_run and files_known and not _ready(sweep.cells, found):
        with folder.editing() as manifest:
            _record_study(sweep, manifest, found)
        print(f"Nothing to start. {tally(found)}")
        return 0
    print(f"Checking {len(sweep.cells)} run(s).", flush=True)
    # Only from here on is torch needed.
    from emergence.sweeping.checking import check_cells
    from emergence.sweeping.costing import total_cost
    from emergence.sweeping.running import Work, run_cells
    from emergence.sweeping.stacking.grouping import in_stacks

    slots = ready_slots(sharing)
    checked = check_cells(sweep.cells, folder, slots)
    if signals.received():
        return 0
    disk = sum(each.disk for each in checked.values())
    require_room(folder.path, disk, "the runs' snapshots and checkpoints")
    if dry_run:
        entries, found = _entries_and_states(sweep, checked, folder)
        print(status_table(found, entries, folder), "Every run has passed its checks.", sep="\n")
        if left := [cell for cell in sweep.cells if found[cell.name] != "done"]:
            print(total_cost(left, checked, folder, slots))
            if sharing.stack > 1:
                print("These are for runs that train alone. A stack's time and memory are greater.")
        if sweep.further:
            print(f"Its comparisons may add up to {len(sweep.further)} more run(s).")
        return 0
    with folder.editing() as manifest:
        entries, found = _entries_and_states(sweep, checked, folder)
        work, obstacles = [], Counter[str]()
        for cell in _ready(sweep.cells, found):
            own = checked[cell.name]
            config = dict(own.identity.config)
            if cell.parent:
                parent, step = cell.parent
                config["parent"] = [str(folder.run(entries[parent].folder).path.resolve()), step]
            stack = own.stack if sharing.stack > 1 and not own.obstacle else None
            work.append(Work(entries[cell.name].folder, config, stack))
            if sharing.stack > 1 and own.obstacle:
                obstacles[own.obstacle] += 1
        for reason, count in obstacles.items():
            print(f"{count} run(s) will not be stacked, each because {reason}.")
        stacks = in_stacks(work, sharing.stack)
        print(f"{tally(found)}. Starting {len(work)} in {folder.path}.")
        print(f"The sweep has {show_bytes(disk)} of weights to write.", flush=True)
        tasks = submit(stacks, len(slots)) if submit and work else {}
        # A cell that has left the file keeps its entry only while it has a run or a task.
        kept = {n: e for n, e in manifest.cells.items() if e.task or folder.run(e.folder).exists()}
        manifest.cells = kept | {
            name: replace(entry, task=tasks.get(entry.folder, entry.task))
            for name, entry in entries.items()
        }
        _record_study(sweep, manifest, found)
    return 0 if submit else run_cells(stacks, folder, slots)


def _ready(cells: list[Cell], found: dict[str, State]) -> list[Cell]:
    """The cells that can start now. A fork waits until its parent is done."""
    waiting = (cell for cell in cells if found[cell.name] not in LEFT_ALONE)
    return [cell for cell in waiting if not cell.parent or found[cell.parent[0]] == "done"]


def _record_study(sweep: Sweep, manifest: Manifest, found: dict[str, State]) -> None:
    """Keep the study, and mark each comparison that is new although it already has results."""
    comparisons = {}
    for name, each in sweep.study.comparisons.items():
        kept = next((old for old in manifest.study.comparisons.values() if old == each), None)
        seen = any(found.get(cell) == "done" for cell in each.cells(each.looks[-1]))
        comparisons[name] = kept or replace(each, planned=not seen)
    manifest.scores, manifest.study = sweep.scores, replace(sweep.study, comparisons=comparisons)


def _entries(sweep: Sweep, folder: SweepFolder) -> list[Entry]:
    kept = folder.manifest().cells
    return [kept[cell.name] for cell in sweep.cells if cell.name in kept]


def _entries_and_states(
    sweep: Sweep, checked: dict[str, "Checked"], folder: SweepFolder
) -> tuple[dict[str, Entry], dict]:
    """Return each cell's new entry, and the cell's state given that entry."""
    manifest = folder.manifest()
    queue, entries = queued_tasks(manifest), {}
    tasks = {entry.folder: entry.task for entry in manifest.cells.values() if entry.task in queue}
    for cell in sweep.cells:
        entry = checked[cell.name].entry
        entries[cell.name] = replace(entry, task=tasks.get(entry.folder))
    return entries, {c.name: folder.state(c, entries[c.name], queue) for c in sweep.cells}
