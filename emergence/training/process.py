"""The state of the process that trains, which any number of runs can share."""

import ctypes
import logging
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import psutil
from lightning.pytorch.plugins.environments import TorchElasticEnvironment

EXPECTED_WARNINGS = (
    ".*does not have many workers",
    ".*`srun` command is available",
    ".*find_unused_parameters=True was specified",
    ".*DeepSpeed Stage 3 checkpoint",
    ".*LeafSpec",
    ".*do not obey the gradient layout contract",  # A stack's gradients are views of one matrix.
    ".*torch.distributed.*_tensor` is deprecated",  # by DeepSpeed, at every step
    r".*callbacks used to create the checkpoint.*\['Timer'\]",  # max_time starts anew each time
)
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3


def srun_tasks() -> int:
    """The number of tasks of the `srun` that started this process, or 1 without `srun`."""
    # In the shell of `srun -n4 --pty bash`, the variables say four tasks, but a command runs once.
    # The tasks of a further `srun` inherit the port, but have no terminal.
    is_task = os.environ.get("SLURM_TASK_PID") == str(os.getpid())
    in_shell = "SLURM_PTY_PORT" in os.environ and not is_task
    if in_shell and psutil.Process().terminal():
        return 1
    return int(os.environ.get("SLURM_STEP_NUM_TASKS", 1))


def is_first_process() -> bool:
    """Whether this is rank 0. It works before the process group exists."""
    if srun_tasks() > 1 and not TorchElasticEnvironment.detect():
        return os.environ["SLURM_PROCID"] == "0"
    return all(os.environ.get(name, "0") == "0" for name in ("RANK", "LOCAL_RANK", "NODE_RANK"))


@contextmanager
def quiet_lightning() -> Iterator[None]:
    """Silence Lightning's info messages, and the warnings that do not apply to our runs."""
    loggers = [logging.getLogger(f"lightning.{name}") for name in ("pytorch", "fabric")]
    levels = [logger.level for logger in loggers]
    with warnings.catch_warnings():
        for message in EXPECTED_WARNINGS:
            warnings.filterwarnings("ignore", message)
        for logger in loggers:
            logger.setLevel(logging.WARNING)
        try:
            yield
        finally:
            for logger, level in zip(loggers, levels, strict=True):
                logger.setLevel(level)


def keep_freed_memory() -> None:
    """Keep glibc from returning a step's activations to the kernel.

    The next step would fault every page in again, which can take a third of its time on a CPU.
    """
    if sys.platform != "linux":
        return
    library = ctypes.CDLL("libc.so.6")
    library.mallopt(M_MMAP_THRESHOLD, 32 << 20)  # the most that it accepts
    library.mallopt(M_TRIM_THRESHOLD, 1 << 30)
