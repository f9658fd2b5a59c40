"""Track which measurements a run folder holds, and keep each curve to one definition."""

import shutil
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import asdict, replace
from functools import cache

import numpy as np

from emergence.core.arrays import load_arrays, save_arrays
from emergence.core.atomic import PARTIAL
from emergence.errors import DamagedError, require
from emergence.onsets import Mechanism, Stages, metric_of
from emergence.run.definition import Definition
from emergence.run.folder import RunFolder
from emergence.run.identity import summarise
from emergence.run.schedule import Schedule
from emergence.run.table import RESERVED_NAMES, Row

ROW_COUNT = "__rows__"
"""In a measurement's npz file, the number of rows that it has in `metrics.csv`."""

HEADS = "heads_of/"
"""In a measurement's npz file, `heads_of/SCORE` lists that score's heads as (layer, head) rows."""

WRITTEN_OFF = -1
"""The row count of a measurement that has lost both its rows and its snapshot."""


def check_names(folder: RunFolder, wanted: Mapping[str, Definition]) -> None:
    """Refuse a metric's name that the run already uses for another measurement."""
    kept = folder.definitions()
    for name in wanted.keys() & kept.keys():
        old, new, holder = kept[name].identity, wanted[name].identity, f"metrics.{name}"
        # Another version of the same metric begins a curve of its own.
        same_class = old.settings[holder] == new.settings[holder]
        if same_class and kept[name].version != wanted[name].version:
            continue
        differences = old.differences(new, [f"{holder}.stride"])
        require(
            not differences,
            f"{folder.path} has {name} with other settings ({summarise(differences)}); "
            f"give this one a new name, such as --metrics.{name}2",
        )


def upgrade(folder: RunFolder) -> None:
    """Bring a folder of format 1 to the current format. The caller holds the lock."""
    if folder.record()["format"] == 1:
        set_aside(folder, unscheduled_in_format_1(folder))
        folder.update()


def define(
    folder: RunFolder, wanted: Mapping[str, Definition], rules: list[Mechanism | Stages]
) -> None:
    """Record each metric's definition, and the rules for its onsets.

    The values of another version of a metric are renamed `NAME@VERSION`.
    """
    kept = folder.definitions()
    others = [rule for rule in folder.onset_rules() if metric_of(rule) not in wanted]
    for name, definition in wanted.items():
        if name in kept and kept[name].version != definition.version:
            old_name = f"{name}@{kept[name].version}"
            _rename(folder, name, old_name)
            kept[old_name] = kept[name]
        identity = definition.identity.with_records_of(kept.get(name, definition).identity)
        kept[name] = replace(definition, identity=identity)

    def place(rule: Mechanism | Stages) -> int:
        return list(kept).index(metric_of(rule))

    folder.update(
        metrics={name: each.to_record() for name, each in kept.items()},
        onsets=[asdict(rule) for rule in sorted(others + rules, key=place)],
    )


def _rename(folder: RunFolder, old: str, new: str) -> None:
    """Rename a metric's values. Each operation can be repeated, so a kill midway loses nothing."""
    rows = list(folder.table.rows())
    if any(row.metric == old for row in rows):
        folder.table.replace(
            row._replace(name=new + row.name.removeprefix(old)) if row.metric == old else row
            for row in rows
            if row.metric != new
        )
    source, target = (folder.arrays(name, 0).parent for name in (old, new))
    if source.exists():
        shutil.rmtree(target, ignore_errors=True)
        source.rename(target)


def lost_steps(
    folder: RunFolder,
    measured: Mapping[str, list[int]],
    rows: Iterable[Row],
    with_written_off: bool = False,
) -> dict[str, list[int]]:
    """The measurements that are marked as done, but lack some or all rows in `metrics.csv`.

    Args:
        folder: The run.
        measured: `folder.measured_steps()`, read before the rows, since the run may be live.
        rows: All rows of `metrics.csv`, in order.
        with_written_off: Also list those that `write_off` gave up, whose snapshot may be back.
    """
    counts: dict[str, Counter[int]] = defaultdict(Counter)
    last = None
    for row in rows:
        last = row.metric, row.step
        counts[row.metric][row.step] += 1
    lost = defaultdict(list)
    for name, steps in measured.items():
        own, most = counts[name], max(counts[name].values(), default=1)
        for step in steps:
            if own[step] == most and (name, step) != last:
                continue
            # Format 1 stored no row count. Only the file's last measurement can be partly cut off.
            others = (count for other, count in own.items() if other != step)
            expected = min(others, default=1) if (name, step) == last else 1
            try:
                marked = load_arrays(folder.arrays(name, step), [ROW_COUNT])
            except DamagedError:
                marked = {}
            expected = int(marked.get(ROW_COUNT, expected))
            if own[step] < expected or (with_written_off and expected == WRITTEN_OFF):
                lost[name].append(step)
    return dict(lost)


def find_lost(folder: RunFolder) -> dict[str, list[int]]:
    """The `lost_steps` of a folder. One that holds no run yet has lost nothing."""
    if not folder.exists():
        return {}
    return lost_steps(folder, folder.measured_steps(), folder.table.rows())


def write_off(folder: RunFolder, name: str, steps: Collection[int]) -> None:
    """Accept that a metric's lost rows cannot be made again, so that the rest can be read."""
    folder.table.keep(lambda row: row.metric != name or row.step not in steps)
    for path in (folder.arrays(name, step) for step in steps):
        arrays = {}
        with suppress(DamagedError):
            arrays = load_arrays(path)
        save_arrays(path, arrays | {ROW_COUNT: np.array(WRITTEN_OFF)})


def done_steps(folder: RunFolder, wanted: Mapping[str, Definition]) -> dict[str, set[int]]:
    """The steps at which the folder has each metric's values, in full and in the wanted version."""
    done: dict[str, set[int]] = {name: set() for name in wanted}
    if folder.exists():
        kept = folder.definitions()
        current = [n for n in wanted if n in kept and kept[n].version == wanted[n].version]
        measured = folder.measured_steps(current)
        lost = lost_steps(folder, measured, folder.table.rows(), with_written_off=True)
        done |= {name: set(steps) - set(lost.get(name, ())) for name, steps in measured.items()}
    return done


def cut_table_error(folder: RunFolder) -> DamagedError:
    """The error for a run whose `metrics.csv` has lost measurements."""
    return DamagedError(
        f"{folder.table.path} has been cut or deleted; to rebuild its measurements from the "
        f"snapshots, run: emergence analyze {folder.path}"
    )


Selection = Callable[[str | None, int], bool]
"""A predicate on a metric's name (None for the snapshot) and a step."""


def unscheduled(folder: RunFolder, steps: Collection[int] | None = None) -> Selection:
    """Select what a run of the folder's length would not measure, at these steps or at any."""
    identity = folder.identity()
    if "analysis" not in identity.config:
        return lambda name, step: False
    schedule = Schedule(**identity.config["analysis"])
    last = identity.config["trainer"]["max_steps"]
    strides: dict[str | None, int] = {n: each.stride for n, each in folder.definitions().items()}
    return lambda name, step: (
        name not in RESERVED_NAMES
        and (steps is None or step in steps)
        and not schedule.is_due(step, last, strides.get(name, 1))
    )


def unscheduled_in_format_1(folder: RunFolder) -> Selection:
    """Select the earlier ends of an extended run, which format 1 left among its evaluations."""
    if folder.record()["format"] == 1:
        return cache(unscheduled(folder))
    return lambda name, step: False


def set_aside(folder: RunFolder, selected: Selection) -> None:
    """Move measurements and snapshots to `earlier_ends/`."""
    aside = folder.earlier_ends
    if rows := [row for row in folder.table.rows() if selected(row.metric, row.step)]:
        both = {(row.step, row.name): row for row in [*aside.table.rows(), *rows]}
        aside.table.replace(both.values())
    moves = [
        (folder.arrays(name, step), aside.arrays(name, step))
        for name, steps in folder.measured_steps().items()
        for step in steps
        if selected(name, step)
    ]
    steps = [step for step in folder.snapshot_steps() if selected(None, step)]
    for source, target in moves + [(folder.snapshot(step), aside.snapshot(step)) for step in steps]:
        target.parent.mkdir(parents=True, exist_ok=True)
        source.replace(target)
    if rows:
        folder.table.keep(lambda row: not selected(row.metric, row.step))


def rewind(folder: RunFolder, step: int, again: Collection[str]) -> None:
    """Restore the folder to how an uninterrupted run left it at its checkpoint of `step`.

    Args:
        folder: The run, whose identity already gives its new length.
        step: The step that training resumes from.
        again: The metrics that will be measured at that step once more.
    """
    set_aside(folder, unscheduled(folder, [step]))

    def dropped(name: str, at: int) -> bool:
        return at > step or (at == step and name in {*again, "language"})

    folder.checkpoints.discard_after(step)
    for name, steps in folder.measured_steps().items():
        for at in steps:
            if dropped(name, at):
                folder.arrays(name, at).unlink()
    folder.table.keep(lambda row: not dropped(row.metric, row.step))
    for at in folder.snapshot_steps():
        if at > step:
            folder.snapshot(at).unlink()
    for pattern in ("", "snapshots/", "metrics/*/"):
        for path in folder.path.glob(f"{pattern}.*{PARTIAL}"):
            path.unlink()
