"""Train checked cells on this machine."""

import gc
import importlib
import os
import sys
from contextlib import ExitStack
from functools import partial
from typing import Any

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
from emergence.training.fitting import fit_arguments

Work = tuple[str, dict[str, Any]]
"""A run folder's name and its resolved config, which later edits to a file cannot change."""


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


def run_cells(work: list[Work], folder: SweepFolder, slots: list[Slot]) -> int:
    """Train each run, print how it ended, and return how many failed. A failure stops no other."""
    failures, ends = 0, forked(partial(_train, folder), work, slots, patient=True)
    for number, ((name, _), trained, status) in enumerate(ends, 1):
        if trained is False:
            outcome = "left to the sweep that is running it"
        elif status == 0:
            outcome = folder.run(name).record()["status"].replace("finished", "done")
        elif signals.received():
            outcome = "stopped"
        else:
            failures += 1
            outcome = f"failed; see {folder.log(name)}"
            if status < 0:
                with folder.log(name).open("a", encoding="utf-8") as log:
                    print(f"error: killed by signal {-status}", file=log)
        print(f"[{number}/{len(work)}] {name}: {outcome}", flush=True)
    return failures


def _train(folder: SweepFolder, work: Work) -> bool:
    """Train one run in this process. Return False if another sweep has claimed it."""
    name, settings = work
    with ExitStack() as held:
        try:
            held.enter_context(folder.claim(name))
        except LockedError:
            return False
        log = os.open(folder.log(name), os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
        for descriptor in (1, 2):
            os.dup2(log, descriptor)
        config = folder.work / f"{name}.yaml"
        write_text(config, yaml.safe_dump(settings, sort_keys=False))
        # Lightning starts a run's other ranks by repeating these arguments.
        sys.argv[1:] = ["fit", f"--config={config}", f"--run_dir={folder.run(name).path}"]
        with exiting_in_one_line():
            fit_arguments(sys.argv[2:])
    return True
