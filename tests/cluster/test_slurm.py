"""`slurm/train.sh` on a real two-node SLURM."""

import os
import re
import shlex
import shutil
import signal
import subprocess
from pathlib import Path

import psutil
import pytest

from emergence.run.folder import RunFolder
from emergence.sweeping import array
from tests.runs import FRAGILE, TINY, Job, assert_identical, logged_step, needs_deepspeed, until

pytestmark = pytest.mark.xdist_group("slurm")

CHECKOUT = Path(__file__).resolve().parents[2]
ENDED = ("COMPLETED", "FAILED", "CANCELLED")


class Batch:
    """A job, submitted from a folder that looks like the checkout."""

    def __init__(self, cluster, folder, options, *arguments, script="train.sh"):
        self.environment, self.folder = {**cluster, "PYTHONPATH": str(CHECKOUT)}, folder
        if not (folder / "slurm").exists():
            (folder / "slurm").symlink_to(CHECKOUT / "slurm")
        self.id = self.command(
            "sbatch", "--parsable", *options.split(), f"slurm/{script}", *arguments
        )
        self.log = folder / f"slurm-{self.id}.out"

    def command(self, *words):
        words = list(map(str, words))
        return subprocess.check_output(
            words, cwd=self.folder, env=self.environment, text=True
        ).strip()

    def field(self, name):
        return re.search(rf"\b{name}=(\S+)", self.command("scontrol", "show", "job", self.id))[1]

    def wait(self):
        until(lambda: self.field("JobState") in ENDED, self.log, pause=0.5)
        return self.field("JobState")

    def ranks(self):
        found = psutil.process_iter(["environ"])
        found = [p for p in found if (p.info["environ"] or {}).get("SLURM_JOB_ID") == self.id]
        found = [
            p
            for p in found
            if p.info["environ"].get("SLURM_CONF") == self.environment["SLURM_CONF"]
        ]
        return [p for p in found if "SLURM_STEP_ID" in p.info["environ"]]


@pytest.fixture
def echo(tmp_path):
    """A PATH on which `emergence` prints its arguments, for tests of the script alone."""
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin" / "emergence").write_text('#!/bin/sh\nprintf "<%s>" "$@"; echo\n')
    (tmp_path / "bin" / "emergence").chmod(0o755)
    return f"{tmp_path / 'bin'}:{os.environ['PATH']}"


def test_without_slurm_the_script_passes_its_arguments_as_they_are(echo):
    command = ["bash", CHECKOUT / "slurm/train.sh", "--run_dir", "my run", "$HOME;*", ""]
    shown = subprocess.check_output(command, env={"PATH": echo}, text=True)
    assert shown == "<fit><--run_dir><my run><$HOME;*><>\n"


@pytest.mark.parametrize(
    ("script", "tasks", "strategy"),
    [("multi_gpu.sh", 4, "ddp"), ("multi_node.sh", 8, "ddp"), ("deepspeed.sh", 8, "zero2")],
)
def test_each_header_starts_a_task_for_each_gpu(cluster, tmp_path, echo, script, tasks, strategy):
    job = Batch({**cluster, "PATH": echo}, tmp_path, "", "a b", script=script)
    assert job.wait() == "COMPLETED", job.log.read_text()
    assert job.log.read_text() == f"<fit><--config><strategy/{strategy}><a b>\n" * tasks


@pytest.mark.parametrize(
    ("options", "shown"),
    [
        ("--gpus-per-node=2", "add --ntasks-per-node=2"),
        ("--gpus-per-node=1", "if the CPU is meant, give --trainer.accelerator cpu"),
        ("--nodes=2 --ntasks=3", "use --ntasks-per-node"),
        ("--nodes=2", "make it a multiple of 2"),
    ],
)
def test_an_allocation_that_does_not_fit_says_what_to_change(cluster, tmp_path, options, shown):
    job = Batch(
        cluster, tmp_path, options, *TINY, "--data.batch_size=7", "--trainer.accelerator=auto"
    )
    assert job.wait() == "FAILED"
    assert shown in job.log.read_text()
    assert "Traceback" not in job.log.read_text()
    assert not (tmp_path / "runs").exists()


def test_a_header_may_be_submitted_from_another_folder(cluster, tmp_path, echo):
    environment = {**cluster, "PATH": f"{echo}:/usr/sbin"}

    def submit(script):
        command = ["sbatch", "--wait", "--output=log", script, "a.sh"]
        subprocess.run(command, cwd=tmp_path, env=environment)
        return (tmp_path / "log").read_text()

    assert submit(CHECKOUT / "slurm/multi_gpu.sh").count("<strategy/ddp><a.sh>") == 4
    assert "train.sh is not beside" in submit(
        shutil.copy(CHECKOUT / "slurm/multi_gpu.sh", tmp_path)
    )


@pytest.mark.parametrize(
    "options", ["--gpus-per-node=1 --cpus-per-gpu=3 --mem-per-gpu=1M", "--exclusive --mem=0"]
)
def test_an_array_asks_for_what_its_job_has(cluster, tmp_path, monkeypatch, options):
    def held(*words):
        job = array._slurm("sbatch", "--parsable", "--hold", *words, "--wrap=true").strip()
        fields = array._describe(job)
        array._slurm("scancel", job)
        return array.same_resources(fields)

    monkeypatch.setattr(os, "environ", cluster)
    asked = held(*options.split())
    assert {re.sub("M$", "", each) for each in options.split()[-2:]} <= set(asked)
    assert held(*asked) == asked


def test_an_interactive_shell_of_several_tasks_trains_in_one_process(cluster, tmp_path):
    command = shlex.join(["emergence", "fit", *TINY, "--trainer.max_steps=1"])
    # As in a shell that waits for its user, only the task with the terminal runs the command.
    shell = [
        "srun",
        "--nodes=1",
        "--ntasks=2",
        "--pty",
        "bash",
        "-c",
        f"[ -t 0 ] && {command} >log 2>&1; true",
    ]
    terminal, ours = os.openpty()
    try:
        subprocess.run(
            shell, cwd=tmp_path, env=cluster, stdin=ours, stdout=ours, timeout=200, check=True
        )
    finally:
        os.close(terminal), os.close(ours)
    assert "1 rank(s) on cpu" in (tmp_path / "log").read_text()


def test_with_no_config_it_runs_quick_and_an_override_takes_effect(cluster, tmp_path):
    job = Batch(cluster, tmp_path, "", "--trainer.max_steps", "2e0", "--analysis.per_decade=0")
    assert job.wait() == "COMPLETED", job.log.read_text()
    curves = RunFolder(tmp_path / f"runs/quick-{job.id}").table.curves()
    assert list(curves["induction/prefix_matching"]) == [0, 2]
    assert "not by step 2" in job.log.read_text()


@pytest.mark.parametrize(
    ("strategy", "troubles"),
    [
        ("ddp", "warning preemption kill"),
        pytest.param("ddp", "cancel grace", marks=pytest.mark.slow),
        pytest.param("zero2", "warning preemption kill", marks=[needs_deepspeed, pytest.mark.slow]),
    ],
)
def test_a_disturbed_two_node_job_ends_bit_identical(cluster, tmp_path, strategy, troubles):
    run, gate = RunFolder(tmp_path / "my run"), tmp_path / "gate"
    arguments = [*FRAGILE, f"--config=strategy/{strategy}", "--trainer.max_steps=200"]
    arguments += ["--checkpoint.every=7", "--trainer.callbacks=tests.plugins.Dawdle"]
    arguments += [f"--trainer.callbacks.gate={gate}"]
    options = "--nodes=2 --partition=" + ("scavenger" if "grace" in troubles else "main")

    def submit():
        return Batch(cluster, tmp_path, options, *TINY, *arguments, "--run_dir", run.path)

    def requeued():
        until(lambda: job.field("JobState") == "PENDING", job.log, pause=0.2)
        assert run.record()["status"] == "stopped"
        assert run.record()["step"] >= logged_step(run)

    job = submit()
    for trouble in troubles.split():
        target = logged_step(run) + 10
        until(lambda: logged_step(run) > target, job.log, pause=0.2)  # noqa: B023
        if trouble == "warning":  # what --signal sends ahead of the time limit
            job.command("scancel", "--signal=USR1", job.id)
            requeued()
        elif trouble in ("preemption", "grace"):
            urgent = ["--partition=urgent", "--nodes=2", "--exclusive", "--wrap=true"]
            job.command("sbatch", *urgent)
            requeued()
        elif trouble == "cancel":
            job.command("scancel", job.id)
            assert job.wait() == "CANCELLED"
            assert run.record()["step"] >= logged_step(run)
            job = submit()
        else:
            job.ranks()[0].send_signal(signal.SIGKILL)
            assert job.wait() == "FAILED"
            job = submit()
    gate.touch()
    assert job.wait() == "COMPLETED", job.log.read_text()
    assert_identical(run, Job(tmp_path / "undisturbed", *arguments, ranks=2).finish())


@pytest.mark.slow
def test_a_two_node_fork_with_no_change_is_its_parent(cluster, tmp_path):
    saving = [*FRAGILE, "--config=strategy/ddp", "--checkpoint.at=[4]"]
    parent = Job(tmp_path / "parent", *saving, ranks=2).finish()
    job = Batch(cluster, tmp_path, "--nodes=2", "fork", "parent", "--step=10", "--run_dir=fork")
    assert job.wait() == "COMPLETED", job.log.read_text()
    assert "at step 10: " in job.log.read_text() and "2 rank(s)" in job.log.read_text()
    assert_identical(RunFolder(tmp_path / "fork"), parent)
