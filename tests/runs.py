"""Start runs, and compare what they leave."""

import csv
import ctypes
import importlib.util
import multiprocessing
import os
import socket
import sys
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from emergence.commands.fit import main
from emergence.lightning_modules import load_model
from emergence.run.folder import RunFolder

TINY = ["--config", str(Path(__file__).with_name("tiny.yaml"))]
FRAGILE = [
    *("--model.network.dropout=0.1", "--trainer.accumulate_grad_batches=2"),
    *("--model.optimizer=AdamW", "--model.optimizer.lr=0.003"),
]
"""Settings under which a careless resume changes the result."""

PATIENCE = 300

needs_deepspeed = pytest.mark.skipif(
    not importlib.util.find_spec("deepspeed"), reason="DeepSpeed is not installed"
)

# Ranks are forked from one server, which pays for the imports once.
_SERVER = multiprocessing.get_context("forkserver")
_SERVER.set_forkserver_preload(["tests.preloaded"])


def fit(folder, *arguments):
    """The tiny run, in this process."""
    main([*TINY, "--run_dir", str(folder), *map(str, arguments)])
    return RunFolder(folder)


def _rank(arguments, environment, log):
    from emergence.__main__ import main as command

    os.environ.update(environment)
    for descriptor in (1, 2):
        os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT), descriptor)
    sys.argv = ["emergence", *arguments]
    command()


class Job:
    """`emergence fit` or `fork` in processes of its own, started as torchrun would start them."""

    def __init__(self, folder, *arguments, ranks=1, base=TINY, command="fit", environment=None):
        given = environment or {}
        self.folder, self.log = RunFolder(folder), Path(f"{folder}.log")
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        arguments = [command, *base, "--run_dir", str(folder), *map(str, arguments)]
        self.processes = []
        for rank in range(ranks):
            environment = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "GROUP_RANK": 0}
            environment |= {"TORCHELASTIC_RUN_ID": "test", "GLOO_SOCKET_IFNAME": "lo"}
            environment |= dict.fromkeys(("RANK", "LOCAL_RANK"), rank)
            environment |= dict.fromkeys(("WORLD_SIZE", "LOCAL_WORLD_SIZE"), ranks)
            environment = {name: str(value) for name, value in (environment | given).items()}
            process = _SERVER.Process(target=_rank, args=(arguments, environment, self.log))
            process.start()
            self.processes.append(process)

    def signal(self, number, rank=None):
        for process in self.processes if rank is None else [self.processes[rank]]:
            os.kill(process.pid, number)

    def wait(self):
        """Rank 0's exit status."""
        try:
            until(lambda: not any(process.is_alive() for process in self.processes), self.log)
        finally:
            for process in self.processes:
                process.kill()
        return self.processes[0].exitcode

    def finish(self):
        assert self.wait() == 0, self.log.read_text()
        assert self.folder.record()["status"] == "finished"
        return self.folder

    def reach(self, step):
        alive = self.processes[0].is_alive
        until(lambda: logged_step(self.folder) >= step or not alive(), self.log)
        assert alive(), self.log.read_text()
        return self


def until(condition, log=None, pause=0.02):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, log.read_text() if log and log.exists() else "timed out"
        time.sleep(pause)


def logged_step(folder):
    return max((row.step for row in folder.table.rows()), default=-1)


def board(path):
    events = EventAccumulator(str(path), size_guidance={"scalars": 0, "images": 0, "tensors": 0})
    return events.Reload()


def assert_close(folder, other, tolerance):
    """The same weights and metrics, with each step once in the table and in TensorBoard."""
    assert folder.snapshot_steps() == other.snapshot_steps()
    ours, theirs = (load_model(run.path).state_dict() for run in (folder, other))
    torch.testing.assert_close(ours, theirs, atol=tolerance, rtol=0)
    assert set(Counter((row.step, row.name) for row in folder.table.rows()).values()) == {1}
    curves, expected = folder.table.curves(), other.table.curves()
    assert curves.keys() == expected.keys()
    scores, nulls = board(folder.tensorboard), board(folder.tensorboard / "null")
    for name, curve in curves.items():
        assert curve == pytest.approx(expected[name], abs=tolerance, rel=tolerance), name
        if name.endswith("/standard_error"):
            continue
        drawn = (nulls if name.endswith("/null") else scores).Scalars(name.removesuffix("/null"))
        assert [point.step for point in drawn] == list(curve), name


def assert_identical(folder, other):
    assert_close(folder, other, 0)


def edit(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new))


def report_table(folder, name):
    """A CSV file of the report on a folder."""
    with (folder / "report" / f"{name}.csv").open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def contents(folder):
    """Every file below a folder, to show that nothing has been written."""
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@contextmanager
def read_only(folder):
    """Take away the right to write, from root too, whose capability would override it."""
    paths = [folder, *folder.rglob("*")]
    library, header = ctypes.CDLL(None), (ctypes.c_uint32 * 2)(0x20080522, 0)
    capabilities = (ctypes.c_uint32 * 6)()
    assert library.capget(header, capabilities) == 0
    effective, override = capabilities[0], 1 << 1
    for path in paths:
        path.chmod(path.stat().st_mode & ~0o222)
    capabilities[0] &= ~override
    assert library.capset(header, capabilities) == 0
    try:
        with pytest.raises(PermissionError):
            (folder / "probe").touch()
        yield
    finally:
        capabilities[0] = effective
        library.capset(header, capabilities)
        for path in paths:
            path.chmod(path.stat().st_mode | 0o200)
