import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from emergence.commands import report
from emergence.run.folder import RunFolder
from tests.runs import TINY, assert_identical, fit, logged_step, report_table, until

CHECKOUT = Path(__file__).parents[2]


def start(home, *options, **content):
    (home / "s.yaml").write_text(json.dumps({"base": TINY[1], "seeds": 1, **content}))
    command = [sys.executable, "-m", "emergence", "sweep", home / "s.yaml", *options]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen([*command, "--run_dir", home / "runs"], cwd=CHECKOUT, **pipes)


def sweep(home, *options, **content):
    process = start(home, *options, **content)
    shown = process.communicate()[0]
    return process.returncode, shown


def test_a_sweep_does_only_what_is_missing_also_after_its_grid_has_grown(tmp_path):
    grid = {"model.optimizer.lr": [0.1, 1e30]}
    assert sweep(tmp_path, grid=grid)[0] == 1
    good = RunFolder(tmp_path / "runs" / "lr=0.1,seed=0")
    assert_identical(good, fit(tmp_path / "alone"))
    status = sweep(tmp_path, "--status", grid=grid)[1]
    assert "1 done, 1 failed" in status and ".log" in status and "no longer a number" in status

    written = good.table.path.stat().st_mtime_ns
    grown = {"model.optimizer.lr": [0.1], "data.batch_size": [8, 4]}
    code, shown = sweep(tmp_path, grid=grown, scores="validation/loss")
    assert code == 0 and "1 done, 1 missing. Starting 1" in shown
    assert good.table.path.stat().st_mtime_ns == written
    assert "Nothing to start" in sweep(tmp_path, grid=grown, scores="validation/loss")[1]
    report.main([str(tmp_path / "runs")])
    assert (tmp_path / "runs/report/scores.csv").read_text().count("validation/loss") == 2


def test_one_bad_cell_keeps_all_from_starting(tmp_path):
    code, shown = sweep(tmp_path, grid={"model.network.heads": [2, 3]})
    assert code == 1 and "heads=3,seed=0: width is 16" in shown and "Traceback" not in shown
    assert not (tmp_path / "runs").exists()


def test_a_fork_that_would_not_share_its_parents_beginning_keeps_all_from_starting(tmp_path):
    code, shown = sweep(tmp_path, forks={"steps": [3], "changes": {"a": {"data.batch_size": 4}}})
    assert code == 1 and "would differ from seed=0 before step 3" in shown
    assert not (tmp_path / "runs").exists()


def test_a_dry_run_lists_the_cells_and_writes_nothing(tmp_path):
    code, shown = sweep(tmp_path, "--dry_run", seeds=2)
    assert code == 0 and "missing  seed=1" in shown
    assert "for 2 run(s)" in shown and "disk" in shown and "sbatch --time=" in shown
    assert not (tmp_path / "runs").exists()


@pytest.mark.slow
def test_ctrl_c_saves_the_runs_under_way_and_starts_no_more(tmp_path):
    process = start(tmp_path, "--jobs=1", "--trainer.max_steps=1e6", seeds=2)
    first = RunFolder(tmp_path / "runs" / "seed=0")
    until(lambda: logged_step(first) > 4)
    process.send_signal(signal.SIGINT)
    assert process.wait() == 128 + signal.SIGINT
    assert first.record()["status"] == "stopped" and first.record()["step"] > 4
    assert not (tmp_path / "runs" / "seed=1").exists()


def test_seeds_are_added_only_for_what_is_undecided_and_a_late_plan_is_marked(tmp_path):
    loss = "validation/loss"
    # The untrained model's loss is near the expected value, and the trained one's is far from 0.
    compare = {
        "sure": {"score": loss, "of": "a"},
        "open": {"lead": loss, "of": "b", "expected": 0.15},
    }
    cells = {"a": {}, "b": {"model.optimizer.lr": 1e-6}}
    content = {"cells": cells, "seeds": 2, "looks": [2, 3], "compare": compare}
    content |= {"headline": {"Loss": loss}, "figure": "headline"}
    content["relate"] = [[loss, "validation/accuracy"]]
    code, shown = sweep(tmp_path, "--report", **content)
    assert code == 0 and shown.endswith("report/headline.png\n"), shown
    names = {path.parent.name for path in (tmp_path / "runs").glob("*/run.json")}
    assert names == {"a,seed=0", "a,seed=1", "b,seed=0", "b,seed=1", "b,seed=2"}
    rows = report_table(tmp_path / "runs", "comparisons")
    assert [(row["seeds"], row["note"]) for row in rows] == [("2", ""), ("3", "")]
    assert (
        rows[0]["verdict"] == "higher" and len(report_table(tmp_path / "runs", "correlations")) == 2
    )

    compare["sure"]["expected"] = 0.01
    assert "Nothing to start" in sweep(tmp_path, "--report", **content)[1]
    rows = report_table(tmp_path / "runs", "comparisons")
    assert ["after some of its runs" in row["note"] for row in rows] == [True, False]


def test_a_sweep_of_forks_trains_each_beginning_once(tmp_path):
    forks = {"steps": [3, 7], "changes": {"flat": {"data.control": "bigram"}}}
    code, shown = sweep(tmp_path, "--report", forks=forks, seeds=2, scores="validation/loss")
    assert code == 0 and "6 run(s) in 3 condition(s): 6 finished" in shown, shown
    for step in (3, 7):
        log = (tmp_path / f"runs/logs/fork=flat,step={step},seed=1.log").read_text()
        assert f"at step {step}:" in log and "replay" not in log
    whole = fit(tmp_path / "whole", "--changes.7.data.control=bigram", "--seed_everything=1")
    assert_identical(RunFolder(tmp_path / "runs/fork=flat,step=7,seed=1"), whole)
    assert {row["paired"] for row in report_table(tmp_path / "runs", "differences")} == {"true"}


def test_a_sweep_does_not_leave_allocated_gpus_idle(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    if torch.backends.cuda.is_built():
        pytest.skip("torch is built for CUDA")
    code, shown = sweep(tmp_path, "--trainer.accelerator=auto", seeds=1)
    assert code and "TORCH=cuda ./bootstrap" in shown
