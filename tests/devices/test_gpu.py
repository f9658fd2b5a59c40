"""A real GPU against the CPU. `EMERGENCE_TEST_DEVICE=cpu` rehearses these tests without one."""

import os
import signal

import pytest
import torch

from tests.devices.cases import CASES, assert_agree
from tests.run.test_strategies import DEMANDING, ZERO
from tests.runs import FRAGILE, Job, assert_close, assert_identical, fit

DEVICE = torch.device(os.environ.get("EMERGENCE_TEST_DEVICE", "cuda"))
GPUS = torch.cuda.device_count() if DEVICE.type == "cuda" else 2
THERE = [f"--trainer.accelerator={DEVICE.type}", "--trainer.accumulate_grad_batches=2"]
THERE += ["--data.workers=0"] * (DEVICE.type == "cpu")

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not GPUS, reason="torch sees no GPU")]


@pytest.fixture(scope="module")
def on_cpu(tmp_path_factory):
    return fit(tmp_path_factory.mktemp("cpu") / "run", *DEMANDING)


def train(folder, *arguments, ranks=1):
    job = Job(folder, *THERE, *arguments, ranks=ranks)
    run = job.finish()
    assert f"{ranks} rank(s) on {DEVICE.type}" in job.log.read_text()
    return run


@pytest.mark.parametrize("case", CASES)
def test_values_are_those_of_the_cpu(case):
    assert_agree(CASES[case](DEVICE), CASES[case](torch.device("cpu")), 5e-3)


@pytest.mark.parametrize(("precision", "tolerance"), [("32-true", 1e-4), ("bf16-mixed", 0.05)])
def test_precision_keeps_a_run_near_that_of_the_cpu(on_cpu, tmp_path, precision, tolerance):
    run = train(tmp_path / "run", *DEMANDING, f"--trainer.precision={precision}")
    assert_close(run, on_cpu, tolerance)


def test_resuming_gives_the_weights_of_an_unbroken_run(tmp_path):
    gate, slow = tmp_path / "gate", "--trainer.callbacks=tests.plugins.Dawdle"
    same = [*FRAGILE, "--trainer.deterministic=true", "--trainer.max_steps=200"]
    same += [slow, f"--trainer.callbacks.gate={gate}"]
    job = Job(tmp_path / "parts", *THERE, *same).reach(10)
    job.signal(signal.SIGTERM)
    assert job.wait() and job.folder.record()["status"] == "stopped"
    gate.touch()
    assert_identical(train(tmp_path / "parts", *same), train(tmp_path / "whole", *same))


def test_collectives_run_through_the_devices_own_backend(tmp_path):
    """On a GPU that is NCCL, and one rank is enough to start it."""
    backend = torch.distributed.get_default_backend_for_device(DEVICE)
    store = f"file://{tmp_path}/store"
    torch.distributed.init_process_group(backend, init_method=store, rank=0, world_size=1)
    try:
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 1).to(DEVICE))
        model(torch.ones(3, 2, device=DEVICE)).sum().backward()
        assert model.module.weight.grad.tolist() == [[3, 3]]
    finally:
        torch.distributed.destroy_process_group()


@pytest.mark.skipif(GPUS < 2, reason="it needs two GPUs")
def test_collectives_of_two_ranks_give_the_run_of_one(on_cpu, tmp_path):
    assert_close(
        train(tmp_path / "run", *DEMANDING, "--config=strategy/ddp", ranks=2), on_cpu, 1e-4
    )


@pytest.mark.parametrize("strategy", ZERO)
@pytest.mark.parametrize(("precision", "tolerance"), [("32-true", 1e-4), ("bf16-mixed", 0.05)])
def test_zero_gives_the_run_of_the_cpu(on_cpu, tmp_path, strategy, precision, tolerance):
    layout = [f"--config=strategy/{strategy}", f"--trainer.precision={precision}"]
    run = train(tmp_path / "run", *DEMANDING, *layout, ranks=min(2, GPUS))
    assert_close(run, on_cpu, tolerance)
