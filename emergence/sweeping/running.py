"""Train checked cells on this machine."""

import gc
import importlib
import sys
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import numba
import torch
import yaml

from emergence.core import signals
from emergence.core.atomic import write_text
from emergence.core.exports import import_all
from emergence.core.locks import LockedError
from emergence.errors import exiting_in_one_line
from emergence.sweeping.folder import SweepFolder
from emergence.sweeping.processes import Slot, forked
from emergence.sweeping.stacking.running import train_stacked
from emergence.training.fitting import fit_arguments

TAKEN, ENDED = "taken", "ended"


class Work(NamedTuple):
    """A run to train.

    Attributes:
        name: The name of its folder.
        config: Its resolved config, which later edits to a file cannot change.
        stack: What it has in common with the runs that it can be stacked with, if it can be.
    """

    name: str
    config: dict[str, Any]
    stack: str | None = None


def preload() -> None:
    """Do once what every run would otherwise do as it starts."""
    importlib.import_module("torch._dynamo")
    for package in ("datamodules.languages", "callbacks.metrics"):
        import_all(f"emergence.{package}")
    numba.njit(lambda: 0)()
    gc.freeze()  # Otherwise a child's first garbage collection copies the whole heap.


def count_gpus() -> int:
    """Count the GPUs in a child process, because counting them may initialise CUDA."""
    answers = forked(lambda _: torch.cuda.device_count(), [None], [None])
    return sum(count or 0 for _, count, _ in answers)


def run_cells(stacks: list[list[Work]], folder: SweepFolder, slots: list[Slot]) -> int:
    """Train each stack of runs, print how each run ended, and return how many failed.

    A failure stops no other run.
    """
    failures, number, total = 0, 0, sum(map(len, stacks))
    for stack, ends, status in forked(partial(_train, folder), stacks, slots, patient=True):
        for name in (work.name for work in stack):
            end, number = (ends or {}).get(name), number + 1
            if end == TAKEN:
                outcome = "left to the sweep that is running it"
            elif end == ENDED:
                outcome = folder.run(name).record()["status"].replace("finished", "done")
            elif signals.received():
                outcome = "stopped"
            else:
                failures += 1
                outcome = f"failed; see {folder.log(name)}"
                if status < 0:
                    with folder.log(name).open("a", encoding="utf-8") as log:
                        print(f"error: killed by signal {-status}", file=log)
            print(f"[{number}/{total}] {name}: {outcome}", flush=True)
    return failures


def _train(folder: SweepFolder, stack: list[Work]) -> dict[str, str]:
    """Train runs in this process, and return those that another sweep has taken or that ended."""
    ends, commands = {}, {}
    with ExitStack() as held:
        for name, settings, _ in stack:
            try:
                held.enter_context(folder.claim(name))
            except LockedError:
                ends[name] = TAKEN
                continue
            config = folder.work / f"{name}.yaml"
            write_text(config, yaml.safe_dump(settings, sort_keys=False))
            commands[name] = [f"--config={config}", f"--run_dir={folder.run(name).path}"]
        if not commands:
            return ends
        folder.write_output_to_log(first := next(iter(commands)))
        if stack[0].stack:
            return ends | dict.fromkeys(train_stacked(folder, commands), ENDED)
        # Lightning starts a run's other ranks by repeating these arguments.
        sys.argv[1:] = ["fit", *commands[first]]
        with exiting_in_one_line():
            fit_arguments(sys.argv[2:])
    return {first: ENDED}
