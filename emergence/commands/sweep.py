"""Run a grid of settings and seeds, on this machine or as a SLURM job array."""

import argparse
import os
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from emergence.config.arguments import split_overrides
from emergence.core import signals
from emergence.errors import require, require_at_least
from emergence.sweeping.processes import Sharing

if TYPE_CHECKING:
    from emergence.sweeping.cells import Sweep
    from emergence.sweeping.folder import SweepFolder


def _parse(arguments: list[str]) -> tuple[argparse.Namespace, list[str]]:
    """Return the command's own options, and the overrides for every run."""
    parser = argparse.ArgumentParser(
        "emergence sweep",
        description=__doc__,
        epilog="An argument of emergence fit, such as --trainer.max_steps 500, goes to every run.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("file", metavar="FILE", help="a sweep file, or a shipped one's name, such as reliability")
    add("--run_dir", metavar="DIR", help="where the runs are kept; by default, runs/NAME")
    only = parser.add_mutually_exclusive_group().add_argument
    only("--dry_run", action="store_true", help="check the runs, and print their time and disk")
    only("--status", action="store_true", help="show each run's state, and each failure's log")
    only("--report", action="store_true", help="end by writing the report")
    add("--seeds", type=int, metavar="N", help="use seeds 0 to N - 1, and add none")
    add("--jobs", type=int, metavar="N", help="runs at once; by default, what cores or GPUs hold")
    add("--threads", type=int, default=1, metavar="N", help="CPU threads for each run (1)")
    add("--runs_per_gpu", type=int, default=1, metavar="N", help="runs that share a GPU (1)")
    add("--gpus_per_run", type=int, default=1, metavar="N", help="GPUs for each run (1)")
    add("--stack", type=int, default=1, metavar="N", help="runs to train as one batched model (1)")
    add = parser.add_argument_group("under sbatch slurm/sweep.sh").add_argument
    add("--throttle", type=int, default=16, metavar="N", help="array tasks at once (16)")
    add("--sbatch", default="", metavar="=OPTIONS", help="further sbatch options for the array")
    add("--submit", help=argparse.SUPPRESS)
    add("--task", type=Path, help=argparse.SUPPRESS)
    own, overrides = split_overrides(arguments)
    return parser.parse_args(own), overrides


def main(arguments: list[str]) -> None:
    """Run `emergence sweep`. No run starts until every run has been checked."""
    options, overrides = _parse(arguments)
    counts = ("jobs", "threads", "runs_per_gpu", "gpus_per_run", "stack", "throttle", "seeds")
    require_at_least(1, **{f"--{name}": getattr(options, name) for name in counts})
    # NumPy and torch read these as they load, and the runs are forked from this process.
    os.environ |= {"OMP_NUM_THREADS": str(options.threads), "PYTORCH_NVML_BASED_CUDA_CHECK": "1"}
    with signals.catching():
        failures = _run_task(options) if options.task else _run(options, overrides, arguments)
        if received := signals.received():
            print("Stopped. The same command goes on from here.", flush=True)
            sys.exit(128 + received)
    require(not failures, f"{failures} run(s) failed; --status shows why, and a rerun tries again")


def _sharing(options: argparse.Namespace) -> Sharing:
    return Sharing(
        options.jobs, options.threads, options.runs_per_gpu, options.gpus_per_run, options.stack
    )


def _run(options: argparse.Namespace, overrides: list[str], arguments: list[str]) -> int:
    from emergence.commands import report
    from emergence.sweeping import array
    from emergence.sweeping.folder import SweepFolder
    from emergence.sweeping.launching import launch
    from emergence.sweeping.status import states, status_table
    from emergence.sweeping.sweep_file import read_sweep

    sweep = read_sweep(options.file, overrides, options.seeds)
    folder = SweepFolder(options.run_dir or Path("runs", sweep.name))
    folder.check()
    sweep, verdicts = _with_needed_seeds(sweep, folder)
    if options.status:
        print(status_table(states(sweep.cells, folder), folder.manifest().cells, folder))
        print(*verdicts, sep="\n", end="\n" if verdicts else "")
        return 0
    script, extra = [options.submit, *arguments], shlex.split(options.sbatch)

    def submit(work: list, at_once: int) -> dict[str, str]:
        return array.submit(work, folder, at_once, extra, script, options.throttle)

    sharing, through = _sharing(options), submit if options.submit else None
    after = _done(sweep, folder)
    while True:
        failures = launch(sweep, folder, sharing, options.dry_run, through)
        if options.dry_run or signals.received():
            return failures
        longer, verdicts = _with_needed_seeds(sweep, folder)
        print(*verdicts, sep="\n", end="\n" if verdicts else "", flush=True)
        before, after, grown = after, _done(longer, folder), longer.cells != sweep.cells
        sweep, ended = longer, len(after) == len(longer.cells)
        # Runs that have just finished may have been awaited by their forks, or by a comparison.
        if failures or ended or (before == after and not grown):
            break
    goes_on = options.report or sweep.further or any(cell.parent for cell in sweep.cells)
    if options.submit and not ended and goes_on:
        array.submit_sequel(folder, extra, script)
    if options.report and ended:
        print()
        report.main([str(folder.path)])
    else:
        place = shlex.quote(str(folder.path))
        print(f"\nemergence watch {place}\nemergence report {place}")
    return failures


def _done(sweep: "Sweep", folder: "SweepFolder") -> list[str]:
    from emergence.sweeping.status import states

    return [name for name, state in states(sweep.cells, folder).items() if state == "done"]


def _with_needed_seeds(sweep: "Sweep", folder: "SweepFolder") -> tuple["Sweep", list[str]]:
    """Add the runs that the comparisons' next looks need. Also say where each comparison stands."""
    if not sweep.study.comparisons:
        return sweep, []
    from emergence.reporting.verdicts import judge
    from emergence.run.reading import read_run

    done = _done(sweep.including({cell.name for cell in sweep.further}), folder)
    folders = folder.manifest().folders()
    runs = {name: read_run(folder.run(folders[name]), name, sweep.study.scores) for name in done}
    verdicts = [judge(name, each, runs) for name, each in sweep.study.comparisons.items()]
    needed = {cell for each in verdicts for cell in each.needed_cells}
    return sweep.including(needed), list(map(str, verdicts))


def _run_task(options: argparse.Namespace) -> int:
    from emergence.sweeping import array
    from emergence.sweeping.folder import SweepFolder
    from emergence.sweeping.launching import ready_slots
    from emergence.sweeping.running import Work, run_cells

    folder, slots = SweepFolder(options.task.parents[1]), ready_slots(_sharing(options))
    stacks = [[Work(*each) for each in stack] for stack in array.task_work(options.task)]
    failures = run_cells(stacks, folder, slots)
    if received := signals.received():
        array.requeue_unless_cancelled(received)
    return failures
