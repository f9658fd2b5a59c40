"""`slurm/sweep.sh` on a real SLURM."""

import json
import re

import psutil
import pytest

from emergence.run.folder import RunFolder
from tests.cluster.test_slurm import Batch
from tests.runs import TINY, assert_close, assert_identical, fit, logged_step, report_table, until

pytestmark = [pytest.mark.xdist_group("slurm"), pytest.mark.slow]


def test_an_array_survives_a_warning_and_a_killed_task(cluster, tmp_path):
    gate, steps = tmp_path / "gate", "--trainer.max_steps=300"
    slow = {"class_path": "tests.plugins.Dawdle", "init_args": {"gate": str(gate)}}
    sweep = {"base": TINY[1], "set": {"trainer.callbacks": slow}, "seeds": 3}
    (tmp_path / "s.yaml").write_text(json.dumps(sweep))
    runs = [RunFolder(tmp_path / "runs" / "s" / f"seed={seed}") for seed in range(3)]

    def submit():
        job = Batch(cluster, tmp_path, "", "s.yaml", steps, "--throttle=2", script="sweep.sh")
        assert job.wait() == "COMPLETED", job.log.read_text()
        return job, *re.search(r"array (\d+): (\d+) run", job.log.read_text()).groups()

    def drained():
        until(lambda: not job.command("squeue", "--noheader", "--name=emergence-sweep"), pause=0.5)
        return job.command("emergence", "sweep", "s.yaml", steps, "--status")

    job, array, _ = submit()
    until(lambda: min(map(logged_step, runs[:2])) > 10, pause=0.2)
    assert not runs[2].exists()
    job.command("scancel", "--signal=USR1", f"{array}_0")
    training = psutil.Process(int((runs[1].path / ".lock").read_text().split()[1]))
    for process in (training.parent(), training):
        process.kill()
    until(lambda: runs[0].record()["status"] == "stopped")
    gate.touch()
    assert "2 done, 1 failed" in drained()
    assert submit()[2] == "1"
    assert "3 done" in drained()
    for seed in (0, 1):
        alone = fit(tmp_path / f"alone{seed}", steps, f"--seed_everything={seed}")
        assert_identical(runs[seed], alone)


def test_a_sweep_goes_on_by_itself_to_its_next_look_and_its_report(cluster, tmp_path):
    compare = {"open": {"correlation": ["validation/loss", "validation/accuracy"]}}
    sweep = {"base": TINY[1], "seeds": 2, "looks": [2, 3], "compare": compare}
    (tmp_path / "s.yaml").write_text(json.dumps(sweep))
    job = Batch(cluster, tmp_path, "", "s.yaml", "--report", script="sweep.sh")
    assert job.wait() == "COMPLETED", job.log.read_text()
    until((tmp_path / "runs/s/report/index.html").exists, job.log, pause=0.5)
    until(lambda: not job.command("squeue", "--noheader"), pause=0.5)
    (row,) = report_table(tmp_path / "runs/s", "comparisons")
    assert (row["seeds"], row["verdict"]) == ("3", "undecided at the limit")


def test_each_task_of_an_array_trains_a_stack(cluster, tmp_path):
    (tmp_path / "s.yaml").write_text(json.dumps({"base": TINY[1], "seeds": 4}))
    job = Batch(cluster, tmp_path, "", "s.yaml", "--stack=2", "--jobs=1", script="sweep.sh")
    assert job.wait() == "COMPLETED", job.log.read_text()
    assert "4 run(s) in 2 task(s)" in job.log.read_text()
    until(lambda: not job.command("squeue", "--noheader"), pause=0.5)
    assert "4 done" in job.command("emergence", "sweep", "s.yaml", "--status")
    assert "in a stack of up to 2" in (tmp_path / "runs/s/logs/seed=3.log").read_text()
    alone = fit(tmp_path / "alone", "--seed_everything=3")
    assert_close(RunFolder(tmp_path / "runs/s/seed=3"), alone, 1e-5)
