"""Whatever stops a run, the same command ends where an undisturbed one would."""

import errno
import os
import random
import shutil
import signal
import time
from pathlib import Path

import pytest
from lightning.fabric.plugins.io import torch_io

from emergence.errors import UserError
from emergence.run.folder import RunFolder
from emergence.run.identity import Identity
from emergence.run.resuming import MAX_IDLE_STARTS, count_start
from tests.runs import (
    FRAGILE,
    Job,
    assert_close,
    assert_identical,
    fit,
    logged_step,
    needs_deepspeed,
    until,
)


def at(number, step, rank=0, saving=False):
    settings = {"number": int(number), "step": step, "rank": rank, "saving": str(saving).lower()}
    given = [f"--trainer.callbacks.{name}={value}" for name, value in settings.items()]
    return ["--trainer.callbacks=tests.plugins.Signal", *given]


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    return fit(tmp_path_factory.mktemp("undisturbed") / "run", *FRAGILE)


@pytest.mark.parametrize("number", [signal.SIGUSR1, signal.SIGTERM, signal.SIGINT])
@pytest.mark.parametrize("step", [5, 11])
def test_a_signal_saves_at_the_end_of_its_step_and_stops(undisturbed, tmp_path, number, step):
    with pytest.raises(SystemExit) as stopped:
        fit(tmp_path / "run", *FRAGILE, *at(number, step))
    assert stopped.value.code == 128 + number
    record = RunFolder(tmp_path / "run").record()
    assert (record["status"], record["step"]) == ("stopped", step + 1)
    assert_identical(fit(tmp_path / "run", *FRAGILE, *at(number, step)), undisturbed)


@pytest.mark.parametrize(("step", "saving"), [(0, False), (9, False), (10, True), (11, False)])
def test_a_killed_run_resumes_past_its_dead_lock(undisturbed, tmp_path, step, saving):
    arguments = [*FRAGILE, *at(signal.SIGKILL, step, saving=saving)]
    assert Job(tmp_path / "run", *arguments).wait() == -signal.SIGKILL
    with (tmp_path / "run" / "metrics.csv").open("a") as table:
        table.write("0,0,train/loss,2.")  # a line that the crash tore
    assert_identical(fit(tmp_path / "run", *arguments), undisturbed)


@pytest.mark.parametrize(
    ("ranks", "strategy"),
    [(4, "ddp"), *(pytest.param(2, f"zero{n}", marks=needs_deepspeed) for n in (1, 2, 3))],
)
def test_a_signal_to_one_rank_stops_all_and_changes_no_bit(tmp_path, ranks, strategy):
    layout = [*FRAGILE, f"--config=strategy/{strategy}", "--model.network.mlp_width=6400"]
    arguments = [*layout, *at(signal.SIGTERM, 4, rank=1)]
    job = Job(tmp_path / "run", *arguments, ranks=ranks)
    assert job.wait() == 128 + signal.SIGTERM
    assert job.folder.checkpoints.latest().step == 5
    if strategy != "ddp":
        with pytest.raises(
            UserError, match=f"only be resumed with --config strategy/{strategy} on 2"
        ):
            fit(tmp_path / "run", *arguments)
    assert_identical(
        Job(tmp_path / "run", *arguments, ranks=ranks).finish(),
        Job(tmp_path / "undisturbed", *layout, ranks=ranks).finish(),
    )


def test_a_run_resumes_on_other_ranks_and_with_another_accumulation(tmp_path):
    stop = at(signal.SIGTERM, 4)
    assert Job(tmp_path / "run", *stop, ranks=2).wait() == 128 + signal.SIGTERM
    resumed = fit(tmp_path / "run", *stop, "--trainer.accumulate_grad_batches=4")
    assert_close(resumed, fit(tmp_path / "undisturbed"), 1e-5)


def test_a_second_writer_is_refused_and_the_clock_saves_and_workers_outlive_a_signal(tmp_path):
    long = ["--trainer.max_steps=1e6", "--analysis.per_decade=0", "--checkpoint.minutes=0.002"]
    job = Job(tmp_path / "run", *long, "--data.workers=1").reach(2)
    until(lambda: list(job.folder.checkpoints.path.glob("step-*[0-9]")), job.log)
    pid = job.processes[0].pid
    with pytest.raises(UserError, match=f"being written by process {pid}"):
        fit(tmp_path / "run", *long)
    (worker,) = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    os.kill(int(worker), signal.SIGTERM)
    job.reach(logged_step(job.folder) + 20).signal(signal.SIGTERM)
    assert job.wait() == 128 + signal.SIGTERM


def test_a_checkpoint_cut_short_costs_only_itself(undisturbed, tmp_path):
    arguments = [*FRAGILE, *at(signal.SIGTERM, 10)]
    with pytest.raises(SystemExit):
        fit(tmp_path / "run", *arguments)
    checkpoints = RunFolder(tmp_path / "run").checkpoints
    os.truncate(checkpoints.latest().path, 1000)
    assert checkpoints.latest().step == 10
    assert_identical(fit(tmp_path / "run", *arguments), undisturbed)


def test_a_full_disk_costs_no_checkpoint(undisturbed, tmp_path, monkeypatch):
    save = torch_io._atomic_save

    def fill_up(checkpoint, path):
        save(checkpoint, path)
        if checkpoint["global_step"] == 12:
            os.truncate(path, 1000)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(torch_io, "_atomic_save", fill_up)
        with pytest.raises(UserError, match=rf"No space left.*--run_dir {tmp_path}/run to resume"):
            fit(tmp_path / "run", *FRAGILE, "--checkpoint.keep=1")
    assert_identical(fit(tmp_path / "run", *FRAGILE), undisturbed)


def test_results_are_not_erased_because_the_checkpoints_were(undisturbed, tmp_path):
    shutil.copytree(undisturbed.path, tmp_path / "run", ignore=lambda *_: ["checkpoints"])
    with pytest.raises(UserError, match="checkpoints are gone"):
        fit(tmp_path / "run", *FRAGILE, "--trainer.max_steps=20")


def test_a_job_that_gets_nowhere_is_not_restarted_for_ever(tmp_path, monkeypatch):
    folder = RunFolder(tmp_path)
    folder.create(Identity({"seed_everything": 0, "data": {"language": "Documents"}}), {})
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    for step in [*range(10), *[10] * MAX_IDLE_STARTS]:
        count_start(folder, step)
    with pytest.raises(UserError, match="started 5 times from step 10"):
        count_start(folder, 10)


@pytest.mark.slow
@pytest.mark.parametrize("strategy", ["ddp", pytest.param("zero2", marks=needs_deepspeed)])
def test_twenty_kills_at_random_moments_lose_nothing(tmp_path, strategy):
    rng, mid_save = random.Random(0), 0
    arguments = [*FRAGILE, f"--config=strategy/{strategy}", "--trainer.max_steps=400"]
    arguments += ["--checkpoint.every=3", "--analysis.every=10"]
    for kill in range(20):
        job = Job(tmp_path / "run", *arguments, ranks=2)
        job.reach(max(logged_step(job.folder), 0) + rng.randrange(1, 8))
        if kill % 2:
            until(lambda: list(tmp_path.glob("run/checkpoints/*.partial")), job.log, pause=0)
        else:
            time.sleep(rng.uniform(0, 0.05))
        job.signal(signal.SIGKILL)
        assert job.wait() == -signal.SIGKILL
        mid_save += any(tmp_path.glob("run/checkpoints/*.partial"))
    assert mid_save >= 5
    assert_identical(
        Job(tmp_path / "run", *arguments, ranks=2).finish(),
        Job(tmp_path / "undisturbed", *arguments, ranks=2).finish(),
    )
