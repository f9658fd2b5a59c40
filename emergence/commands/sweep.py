"""Run a grid of settings and seeds, on this machine or as a SLURM job array."""

import argparse
import os
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from emergence.config.arguments import split_overrides
from emergence.core import signals
from emergence.errors import require, require_at_least
from emergence.sweeping.processes import Sharing

if TYPE_CHECKING:
    from emergence.sweeping.cells import Sweep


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
    from emergence.sweeping.rounds import Rounds
    from emergence.sweeping.status import states, status_table
    from emergence.sweeping.sweep_file import read_sweep

    sweep = read_sweep(options.file, overrides, options.seeds)
    folder = SweepFolder(options.run_dir or Path("runs", sweep.name))
    folder.check()
    rounds = Rounds(sweep, folder, _judge)
    verdicts = rounds.add_needed_seeds()
    if options.status:
        print(status_table(states(rounds.sweep.cells, folder), folder.manifest().cells, folder))
        print(verdicts, end="")
        return 0
    script, extra = [options.submit, *arguments], shlex.split(options.sbatch)

    def submit(work: list, at_once: int) -> dict[str, str]:
        return array.submit(work, folder, at_once, extra, script, options.throttle)

    def launch_once(sweep: "Sweep") -> int:
        through = submit if options.submit else None
        return launch(sweep, folder, _sharing(options), options.dry_run, through)

    failures = launch_once(rounds.sweep) if options.dry_run else rounds.run(launch_once)
    if options.dry_run or signals.received():
        return failures
    if options.submit and not rounds.ended and (options.report or rounds.awaits_runs):
        array.submit_sequel(folder, extra, script)
    if options.report and rounds.ended:
        print()
        report.main([str(folder.path)])
    else:
        place = shlex.quote(str(folder.path))
        print(f"\nemergence watch {place}\nemergence report {place}")
    return failures


def _judge(*arguments: Any) -> Any:
    # This imports SciPy, which only a sweep with comparisons needs.
    from emergence.reporting.verdicts import judge

    return judge(*arguments)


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
