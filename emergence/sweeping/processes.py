"""Run each job in a process of its own, forked so that the imports happen only once.

The parent must not compute with torch or touch CUDA: neither survives a fork.
"""

import multiprocessing
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any, TypeVar

from emergence.core import signals
from emergence.errors import require

Job = TypeVar("Job")
_FORK = multiprocessing.get_context("fork")

Slot = str | None
"""Room for one run at a time: its `CUDA_VISIBLE_DEVICES`, or None if there is no GPU."""


@dataclass(frozen=True)
class Sharing:
    """How runs share a machine.

    Attributes:
        jobs: The most runs at once; None means as many as the cores or the GPUs have room for.
        threads: CPU threads for each run.
        runs_per_gpu: Runs that share a GPU.
        gpus_per_run: GPUs that one run trains on.
        stack: The most runs that train as one batched model. They take the room of one.
    """

    jobs: int | None = None
    threads: int = 1
    runs_per_gpu: int = 1
    gpus_per_run: int = 1
    stack: int = 1

    def slots(self, gpus: int) -> list[Slot]:
        """List the slots on this machine. Every GPU gets one run before any gets a second."""
        if not gpus:
            require(
                self.runs_per_gpu == self.gpus_per_run == 1,
                "torch sees no GPU, so --runs_per_gpu and --gpus_per_run do not apply; "
                "use --jobs, or ask SLURM for --gpus-per-node and install with TORCH=cuda",
            )
            cores = int(os.environ.get("SLURM_CPUS_ON_NODE") or len(os.sched_getaffinity(0)))
            return [None] * (self.jobs or max(1, cores // self.threads))
        each, visible = self.gpus_per_run, os.environ.get("CUDA_VISIBLE_DEVICES")
        require(each <= gpus, f"--gpus_per_run is {each}, but torch sees {gpus} GPU(s)")
        names = visible.split(",") if visible else list(map(str, range(gpus)))
        places: list[Slot] = [",".join(names[n * each :][:each]) for n in range(gpus // each)]
        places *= self.runs_per_gpu
        require(
            (self.jobs or 0) <= len(places),
            f"--jobs is {self.jobs}, but the GPUs fit {len(places)} run(s); raise --runs_per_gpu",
        )
        return places[: self.jobs]


def _child(work: Callable[[Job], Any], job: Job, slot: Slot, answer: Connection) -> None:
    if slot is not None:
        os.environ["CUDA_VISIBLE_DEVICES"] = slot
    answer.send(work(job))


def forked(
    work: Callable[[Job], Any], jobs: Iterable[Job], slots: list[Slot], patient: bool = False
) -> Iterator[tuple[Job, Any, int]]:
    """Yield each job as it ends, with its result (None if it died) and its exit status.

    No job starts after a stopping signal. Running jobs are killed or, if `patient` is true, asked
    to stop and waited for.
    """
    waiting, free, asked = deque(jobs), deque(slots), False
    busy: dict[Any, tuple[Job, Slot, BaseProcess]] = {}
    end = BaseProcess.terminate if patient else BaseProcess.kill
    try:
        while busy or (waiting and not signals.received()):
            while waiting and free and not signals.received():
                job, slot, (reader, writer) = waiting.popleft(), free.popleft(), _FORK.Pipe(False)
                process: BaseProcess = _FORK.Process(target=_child, args=(work, job, slot, writer))
                process.start()
                writer.close()
                busy[reader] = job, slot, process
            if signals.received() and not asked:
                asked = True
                for _, _, process in busy.values():
                    end(process)
            # A killed run's loader workers may keep its pipe open, so also check if it has exited.
            ready = wait(list(busy), timeout=0.2)
            for pipe in [p for p, (*_, each) in busy.items() if p in ready or not each.is_alive()]:
                (job, slot, process), result = busy.pop(pipe), None
                with pipe, suppress(EOFError):
                    result = pipe.recv() if pipe.poll() else None
                process.join()
                free.append(slot)
                yield job, result, process.exitcode or 0
    finally:
        for _, _, process in busy.values():
            end(process)
            process.join()
