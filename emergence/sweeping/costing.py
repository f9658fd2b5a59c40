"""Find what a sweep will cost, by a dry run of one seed of each condition."""

import sys
import time
from collections import defaultdict
from contextlib import redirect_stdout
from functools import partial

from emergence.core.disk import show_bytes
from emergence.errors import UserError, require
from emergence.sweeping.cells import Cell
from emergence.sweeping.checking import Checked
from emergence.sweeping.folder import SweepFolder
from emergence.sweeping.processes import Slot, forked
from emergence.training.experiment import Experiment
from emergence.training.process import keep_freed_memory, quiet_lightning
from emergence.training.rehearsal import Cost, clock, rehearse, time_option
from emergence.training.run import prepare_run


def total_cost(
    cells: list[Cell], checked: dict[str, Checked], folder: SweepFolder, slots: list[Slot]
) -> str:
    """Say what these runs need in all."""
    conditions = defaultdict(list)
    for cell in cells:
        conditions[cell.name.rpartition("seed=")[0]].append(cell)
    # A later seed is the least likely to have begun.
    seeds = {own[-1].name: len(own) for own in conditions.values()}
    tried = [own[-1] for own in conditions.values()]
    costs: dict[str, Cost] = {}
    for cell, cost, status in forked(partial(_cost, checked, folder), tried, slots):
        require(cost, f"the dry run of {cell.name} ended with status {status}")
        require(not isinstance(cost, str), f"{cell.name}: {cost}")
        costs[cell.name] = cost
        print(f"[{len(costs)}/{len(tried)}] {cell.name}: {clock(cost.seconds)}", flush=True)
    require(len(costs) == len(tried), "the dry run was stopped")
    seconds = sum(seeds[name] * cost.seconds for name, cost in costs.items())
    longest = max(cost.seconds for cost in costs.values())
    disk = sum(seeds[name] * cost.disk for name, cost in costs.items())
    memory = max(cost.gpu_memory or cost.host_memory for cost in costs.values())
    at_once = min(len(slots), len(cells))
    lines = [
        f"time    {clock(seconds)} for {len(cells)} run(s), or "
        f"{clock(max(longest, seconds / at_once))} with {at_once} at once",
        f"memory  up to {show_bytes(memory)} a run",
        f"disk    {show_bytes(disk)}",
        f"ask for sbatch {time_option(longest)} slurm/sweep.sh, which is for each array task",
    ]
    if (ranks := max(checked[cell.name].ranks for cell in cells)) > 1:
        lines.append(f"These are for one device a run. With {ranks}, the time will be shorter.")
    return "\n".join(lines)


def _cost(checked: dict[str, Checked], folder: SweepFolder, cell: Cell) -> Cost | str:
    """Rehearse a cell in this process, and return its cost or the reason why it failed."""
    began, own = time.time(), checked[cell.name]
    config = own.identity.config
    trainer = config["trainer"]
    # Further ranks would be started by repeating this process's command, which is the sweep's.
    alone = {"devices": 1, "enable_progress_bar": False}
    alone["accumulate_grad_batches"] = trainer["accumulate_grad_batches"] * own.ranks
    try:
        with quiet_lightning(), redirect_stdout(sys.stderr):
            experiment = Experiment([], on_top_of=config | {"trainer": trainer | alone})
            run = prepare_run(experiment, folder.run(own.entry.folder))
            assert run is not None
            keep_freed_memory()
            return rehearse(
                run, True, began, max(run.step, cell.parent[1]) if cell.parent else None
            )
    except (UserError, OSError) as error:
        return str(error)
