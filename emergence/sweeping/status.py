"""The table of a sweep's cells."""

import os
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import get_args

from emergence.sweeping.array import queued_tasks
from emergence.sweeping.cells import Cell
from emergence.sweeping.folder import Entry, State, SweepFolder

TAIL_BYTES = 4096


def states(cells: list[Cell], folder: SweepFolder) -> dict[str, State]:
    """Each cell's state, by its name."""
    manifest = folder.manifest()
    queue = queued_tasks(manifest)
    return {cell.name: folder.state(cell, manifest.cells.get(cell.name), queue) for cell in cells}


def _last_line(log: Path) -> str:
    with log.open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - TAIL_BYTES))
        lines = file.read().decode(errors="replace").strip().splitlines() or [""]
    return "".join(filter(str.isprintable, lines[-1]))


def tally(found: Mapping[str, State]) -> str:
    """Count the runs in each state, as in `9 run(s): 7 done, 2 failed`."""
    counts = Counter(found.values())
    parts = [f"{counts[state]} {state}" for state in get_args(State) if counts[state]]
    return f"{len(found)} run(s): {', '.join(parts)}"


def status_table(
    found: Mapping[str, State], entries: Mapping[str, Entry], folder: SweepFolder
) -> str:
    """Format a line for each cell. Under a failed one, show its log's path and last line."""
    lines, width = [], max(map(len, found))
    for name, state in found.items():
        place = entries[name].folder if name in entries else name
        run, log, note = folder.run(place), folder.log(place), ""
        if state == "changed":
            note = "finished, but its settings or files have been edited since"
        elif state == "damaged":
            note = folder.damage(place) or ""
        elif state == "done":
            note = f"step {run.record()['step']:,}"
        elif run.exists():
            note = f"step {max((row.step for row in run.table.rows()), default=0):,}"
        lines.append(f"{state:8} {name:{width}}  {note}".rstrip())
        if state == "failed" and log.exists():
            lines += [f"{'':8} {log}", f"{'':8} {_last_line(log)}"]
    return "\n".join([*lines, tally(found)])
