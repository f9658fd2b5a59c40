"""How a job is laid out must not change what it computes."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import emergence
from emergence.callbacks import Metric
from emergence.lightning_modules import load_model
from emergence.onsets import ERROR, NULL, timed_scores
from emergence.run.folder import RunFolder
from tests.devices.cases import metric_case, shipped
from tests.runs import TINY, Job, assert_close, fit, needs_deepspeed

ZERO = [pytest.param(f"zero{stage}", marks=needs_deepspeed) for stage in (1, 2, 3)]

# ZeRO-3 shards only matrices of over 100,000 elements, and a mean of means is wrong only where
# windows have different numbers of targets.
DEMANDING = [
    *("--data.language=tests.plugins.Ragged", "--model.network.mlp_width=6400"),
    *("--model.network.tied=true", "--model.network.embedding_std=0.2"),
    *("--model.optimizer.lr=0.01", "--trainer.max_steps=6"),
]


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    return fit(tmp_path_factory.mktemp("alone") / "run", *DEMANDING)


@pytest.mark.parametrize(
    ("ranks", "workers", "accumulation"), [(1, 3, 4), (2, 0, 1), (2, 2, 2), (4, 0, 2)]
)
def test_ranks_workers_and_accumulation_give_the_same_run(
    alone, tmp_path, ranks, workers, accumulation
):
    layout = [f"--data.workers={workers}", f"--trainer.accumulate_grad_batches={accumulation}"]
    job = Job(tmp_path / "run", *DEMANDING, "--config=strategy/ddp", *layout, ranks=ranks)
    assert_close(job.finish(), alone, 1e-5)
    moved = load_model(alone.path).embedding - load_model(alone.path, 0).embedding
    assert moved.abs().max() > 1e-3


@pytest.mark.parametrize("strategy", ZERO)
@pytest.mark.parametrize("ranks", [2, *(pytest.param(n, marks=pytest.mark.slow) for n in (1, 4))])
def test_each_zero_stage_gives_the_same_run(alone, tmp_path, strategy, ranks):
    layout = [f"--config=strategy/{strategy}", "--trainer.accumulate_grad_batches=2"]
    assert_close(Job(tmp_path / "run", *DEMANDING, *layout, ranks=ranks).finish(), alone, 1e-5)


@needs_deepspeed
def test_sharded_weights_give_the_same_run_where_a_linear_map_is_a_convolution(tmp_path):
    large = [*DEMANDING, "--data.batch_size=32", "--trainer.max_steps=3"]
    on_amd = "--trainer.callbacks=tests.plugins.Convolving"
    job = Job(tmp_path / "run", *large, on_amd, "--config=strategy/zero3", ranks=2)
    assert_close(job.finish(), fit(tmp_path / "alone", *large), 1e-5)


@pytest.mark.parametrize("strategy", ["ddp", *ZERO])
def test_bf16_with_clipping_stays_near_float32(tmp_path, strategy):
    clipped = [*DEMANDING, "--trainer.gradient_clip_val=0.5"]
    layout = [f"--config=strategy/{strategy}", "--trainer.accumulate_grad_batches=2"]
    run = Job(
        tmp_path / "run", *clipped, *layout, "--trainer.precision=bf16-mixed", ranks=2
    ).finish()
    exact = fit(tmp_path / "exact", *clipped)
    ours, theirs = (
        load_model(each.path).embedding - load_model(each.path, 0).embedding
        for each in (run, exact)
    )
    assert 0 < (ours - theirs).norm() < 0.1 * theirs.norm()


def test_lightning_starts_the_ranks_itself_where_nothing_else_has(alone, tmp_path):
    command = [sys.executable, "-m", "emergence", "fit", *TINY, *DEMANDING, "--trainer.devices=2"]
    environment = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[2])}
    subprocess.run(command, cwd=tmp_path, env=environment, check=True, timeout=600)
    (folder,) = (tmp_path / "runs").iterdir()
    assert_close(RunFolder(folder), alone, 1e-5)


def test_ranks_share_a_metric_and_a_slow_one_trips_no_timeout(tmp_path):
    slow = ["--metrics.slow=tests.plugins.Meddler", "--metrics.slow.seconds=4"]
    impatient = ["--trainer.callbacks=tests.plugins.Impatient", "--trainer.callbacks.seconds=3"]
    run = Job(tmp_path / "run", *slow, *impatient, "--trainer.max_steps=2", ranks=2).finish()
    assert run.table.curves()["slow/processes"] == {0: 2, 1: 2, 2: 2}


def case_config(metric):
    """A run with this metric alone, from its entry in `tests/cases/`."""
    case = metric_case(metric)
    network = case.get("network_class", "Transformer")
    return {
        "data": {**case["data"], "batch_size": 4},
        "model": {
            "network": {"class_path": network, "init_args": case["network"]},
            "optimizer": {"class_path": "torch.optim.SGD", "init_args": {"lr": 0.01}},
        },
        "metrics": {"metric": {"class_path": metric, "init_args": case["metric"]}},
        "trainer": {"max_steps": 1, "accelerator": "cpu"},
    }


@pytest.mark.parametrize("metric", shipped(Metric))
def test_every_timed_score_has_a_null_and_a_standard_error(tmp_path, metric):
    config = case_config(metric) | {"analysis": {"figures": False}}
    (tmp_path / "case.yaml").write_text(json.dumps(config))
    folder = RunFolder(emergence.fit(tmp_path / "case.yaml", run_dir=tmp_path / "run"))
    curves = folder.table.curves()
    for score in set(timed_scores(folder.onset_rules())) & curves.keys():
        assert curves[score].keys() == curves[score + NULL].keys() == curves[score + ERROR].keys()


def metrics_and_strategies():
    """Every pair. The quick suite takes one strategy for each metric, in turn."""
    for place, metric in enumerate(shipped(Metric)):
        for stage, strategy in enumerate(["ddp", "zero1", "zero2", "zero3"]):
            marks = [needs_deepspeed] * bool(stage) + [pytest.mark.slow] * (place % 4 != stage)
            yield pytest.param(metric, strategy, marks=marks)


@pytest.mark.parametrize(("metric", "strategy"), list(metrics_and_strategies()))
def test_every_metric_gives_the_same_values_under_every_strategy(tmp_path, metric, strategy):
    (tmp_path / "case.yaml").write_text(json.dumps(case_config(metric)))
    base = ["--config", str(tmp_path / "case.yaml")]
    shared = Job(tmp_path / "shared", f"--config=strategy/{strategy}", ranks=2, base=base)
    alone = Job(tmp_path / "alone", base=base).finish()
    assert_close(shared.finish(), alone, 1e-3)
    ours, theirs = (
        [row for row in run.table.rows() if row.step == 0 and row.name.startswith("metric/")]
        for run in (shared.folder, alone)
    )
    assert ours == theirs != []
