"""What a first job on a GPU cluster meets, with the GPUs mocked."""

import os
import re
import shutil
import signal
import subprocess
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from emergence.callbacks import AncestorProbe, Hydra, Validation, evaluate
from emergence.commands import analyze
from emergence.config.cli import FitCLI
from emergence.datamodules import Corpus, Documents, FilteredTree, Stream, corpus
from emergence.errors import UserError
from emergence.lightning_modules import Model, Transformer, load_model
from emergence.run.folder import RunFolder
from emergence.training import run as preparing
from emergence.training.accumulation import bytes_per_window, choose_accumulation
from emergence.training.experiment import Experiment
from emergence.training.fitting import fit_arguments
from emergence.training.forking import fork
from tests.runs import TINY, Job, assert_identical, contents, fit, needs_deepspeed, until

CHECKOUT = Path(__file__).parents[2]
AUTO = "--trainer.accelerator=auto"
TOO_OLD = "The NVIDIA driver on your system is too old (found version 12020). Please update it."


@pytest.fixture
def cuda(monkeypatch):
    """Make torch a CUDA build that counts one GPU, with these further functions replaced."""

    def mock(**functions):
        monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
        usual = {
            "device_count": lambda: 1,
            "init": lambda: None,
            "get_arch_list": lambda: ["sm_75"],
        }
        for name, function in (usual | functions).items():
            monkeypatch.setattr(torch.cuda, name, function)

    return mock


@pytest.mark.parametrize("variable", ["SLURM_GPUS_ON_NODE", "CUDA_VISIBLE_DEVICES"])
def test_allocated_gpus_are_not_left_idle_unless_the_cpu_is_meant(tmp_path, monkeypatch, variable):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setenv(variable, "1")
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: False)
    with pytest.raises(UserError, match=r"TORCH=cuda \./bootstrap; .* --trainer.accelerator cpu"):
        fit(tmp_path / "run", AUTO)
    run = fit(tmp_path / "run", "--trainer.max_steps=1")
    with pytest.raises(UserError, match="--device cpu"):
        analyze.main([str(run.path)])


def test_an_old_driver_and_an_old_gpu_are_named(tmp_path, cuda):
    def init():
        raise RuntimeError(TOO_OLD)

    cuda(init=init)
    with pytest.raises(UserError, match=r"driver is too old .*12020.*TORCH=cu126"):
        fit(tmp_path / "run", AUTO)
    cuda(get_device_capability=lambda _: (7, 0), get_device_name=lambda _: "V100")
    with pytest.raises(UserError, match=r"V100 is too old .*TORCH=cu126"):
        fit(tmp_path / "run", AUTO)


@pytest.mark.parametrize(
    ("wanted", "installed", "request_"),
    [
        ("cuda", "2.13.0+cpu", "torch===2.13.0"),
        ("cuda", "2.14.0", "torch===2.13.0"),
        ("cu126", "2.13.0", "/whl/cu126 torch==2.13.0+cu126"),
        ("cuda", "2.13.0", None),
        ("", "2.13.0+cu126", None),
    ],
)
def test_bootstrap_replaces_torch_by_the_build_asked_for(tmp_path, wanted, installed, request_):
    shutil.copy(CHECKOUT / "bootstrap", tmp_path)
    (tools := tmp_path / ".venv/bin").mkdir(parents=True)
    (tools / "activate").write_text(f"PATH={tools}:$PATH")
    (tools / "pip").write_text(
        f'#!/bin/sh\n[ $1 = show ] && echo "Version: {installed}" || echo "$@"'
    )
    (tools / "pip").chmod(0o755)
    shown = subprocess.check_output(
        tmp_path / "bootstrap", env=os.environ | {"TORCH": wanted}, text=True
    )
    assert request_ in shown if request_ else "torch" not in shown


@pytest.mark.parametrize(("gigabytes", "expected"), [(80, 4), (40, 8), (16, 97)])
def test_the_published_batch_is_split_to_fit_four_gpus(gigabytes, expected):
    built = FitCLI(["--config=paper/hierarchy"]).build()
    network = built.model.network(built.data.shape)
    assert choose_accumulation(network, built.data, 4, gigabytes << 30, 1e9) == expected


def test_a_windows_bytes_are_above_the_lower_bound_and_near_it():
    data = Corpus(Documents(64, 6, 6, 6, 2))
    network = Transformer(data.shape)
    assert 1 < bytes_per_window(network, data) / (4 * 64 * network.activations_per_token(True)) < 2


def test_a_chosen_accumulation_is_kept_on_resuming_in_forks_and_for_later_seeds(
    tmp_path, monkeypatch
):
    same = ["--model.network.dropout=0.1", "--trainer.accumulate_grad_batches=auto"]
    with monkeypatch.context() as small_device:
        small_device.setattr(preparing, "device_memory", lambda _: 400_000)
        run = fit(tmp_path / "parts", *same, "--trainer.max_steps=4")
    chosen = run.config()["trainer"]["accumulate_grad_batches"]
    assert chosen > 1
    whole = fit(tmp_path / "whole", same[0], f"--trainer.accumulate_grad_batches={chosen}")
    assert_identical(fit(tmp_path / "parts", *same), whole)
    assert_identical(RunFolder(fork(run.path, 2, run_dir=tmp_path / "fork")), whole)
    later = Experiment([*TINY, *same, "--seed_everything=1"])
    later.accumulate_like([run.identity()])
    assert later.config["trainer"]["accumulate_grad_batches"] == chosen


def test_metrics_run_without_tf32_and_leave_it_as_it_was(request):
    class Spy(Validation):
        def measure(self, model, inputs):
            seen.append(
                (torch.backends.cuda.matmul.fp32_precision, torch.backends.cudnn.rnn.fp32_precision)
            )
            return super().measure(model, inputs)

    seen, stream = [], Stream(Documents(24, 6, 6, 6, 2))
    matmul = torch.backends.cuda.matmul
    request.addfinalizer(partial(setattr, matmul, "fp32_precision", matmul.fp32_precision))
    matmul.fp32_precision = "tf32"
    evaluate(Spy(2), stream, Transformer(stream.shape))
    assert (seen, torch.backends.cuda.matmul.fp32_precision) == ([("ieee", "ieee")], "tf32")


def test_untrained_nulls_are_computed_once_for_the_same_settings(tmp_path, monkeypatch):
    monkeypatch.setenv("EMERGENCE_CACHE", str(tmp_path))
    made, untrained = [], Model.untrained
    monkeypatch.setattr(Model, "untrained", lambda model: made.append(1) or untrained(model))

    def nulls(prompts=9, seed=0, **settings):
        stream = Stream(Documents(32, 8, 8, 8, 2), seed=seed)
        torch.manual_seed(0)
        model = Transformer(stream.shape, width=16, **settings).requires_grad_(False)
        return evaluate(Hydra(prompts=prompts, donors=1), stream, model).nulls

    assert nulls() == nulls() and len(made) == 1
    nulls(prompts=8), nulls(seed=1), nulls(heads=2)
    assert len(made) == 4


def test_a_signal_ends_a_slow_start_and_has_the_job_requeued(tmp_path, monkeypatch):
    slow = ["--metrics.slow=tests.plugins.SlowStart", f"--metrics.slow.marker={tmp_path}/begun"]
    job = Job(tmp_path / "run", *slow, environment={"EMERGENCE_REQUEUE_MARKER": tmp_path / "again"})
    until((tmp_path / "begun").exists, job.log)
    job.signal(signal.SIGUSR1)
    assert job.wait() == 128 + signal.SIGUSR1
    assert (tmp_path / "again").exists() and not job.folder.path.exists()


def test_an_ordinary_step_of_two_ranks_reads_no_value_that_a_device_would_hold(tmp_path):
    arguments = ["--trainer.callbacks=tests.plugins.CountsReads", "--analysis.per_decade=0"]
    job = Job(tmp_path / "run", *arguments, "--trainer.log_every_n_steps=50", ranks=2)
    job.finish()
    assert job.log.read_text().count("values read: 0") == 2


def test_a_gpu_gets_loader_workers_by_default(monkeypatch):
    data = Corpus(Documents(24, 6, 6, 6, 2))
    assert data.train_dataloader().num_workers == 0
    monkeypatch.setattr(corpus, "_on_gpu", lambda _: True)
    for cores, workers in ((4, 2), (1, 0)):
        monkeypatch.setenv("SLURM_CPUS_PER_TASK", str(cores))
        assert data.train_dataloader().num_workers == workers


def test_ranks_that_gloo_cannot_join_say_so(tmp_path):
    job = Job(tmp_path / "run", "--trainer.callbacks=tests.plugins.NeverConnects", ranks=2)
    assert job.wait() == 1
    assert "export GLOO_SOCKET_IFNAME" in job.log.read_text()


def test_each_run_of_a_job_has_its_own_folder_and_finds_it_after_a_requeue(home, monkeypatch):
    def start(seed):
        return fit_arguments([*TINY, "--trainer.max_steps=1", f"--seed_everything={seed}"]).name

    monkeypatch.setenv("SLURM_JOB_ID", "7")
    assert [start(0), start(1), start(0)] == ["tiny-7", "tiny-7-2", "tiny-7-3"]
    monkeypatch.setenv("SLURM_STEP_ID", "4")
    assert start(2) == "tiny-7.4"
    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    assert [start(2), start(1), start(0), start(3)] == [
        "tiny-7.4",
        "tiny-7-2",
        "tiny-7",
        "tiny-7.4-2",
    ]


@needs_deepspeed
@pytest.mark.parametrize("stage", [1, 2, pytest.param(3, marks=pytest.mark.slow)])
def test_zero_accumulates_gradients_in_float32(tmp_path, stage):
    """In bfloat16, a sum of equal parts stops growing at 256 of them."""
    arguments = ["--data.train_size=1", "--data.batch_size=384", "--trainer.max_steps=1"]
    arguments += [
        "--model.network.mlp=none",
        "--model.network.norm=none",
        "--data.language.context=8",
    ]
    layout = [f"--config=strategy/zero{stage}", "--trainer.accumulate_grad_batches=384"]
    run = Job(tmp_path / "run", *arguments, *layout, "--trainer.precision=bf16-mixed").finish()
    ours, exact = (
        load_model(each.path).head.weight - load_model(each.path, 0).head.weight
        for each in (run, fit(tmp_path / "exact", *arguments))
    )
    assert (ours - exact).norm() < 0.03 * exact.norm()


def test_the_ancestor_probe_uses_the_loss_that_cuda_has_deterministically(monkeypatch):
    axes, loss = set(), torch.nn.functional.cross_entropy
    monkeypatch.setattr(
        torch.nn.functional, "cross_entropy", lambda x, y: axes.add(x.ndim) or loss(x, y)
    )
    stream = Stream(FilteredTree(depth=3), "masked")
    evaluate(
        AncestorProbe(fit_windows=8, windows=4, steps=2),
        stream,
        Transformer(stream.shape, causal=False),
    )
    assert axes == {2}


def test_what_the_disk_cannot_hold_is_refused_until_snapshots_are_thinned(
    tmp_path, monkeypatch, capsys
):
    dense = ["--analysis.every=1", "--trainer.max_steps=22"]
    whole = fit(tmp_path / "whole", *dense)
    written = sum(path.stat().st_size for path in whole.snapshots().values())
    said = re.search(r"([\d.]+) MB of weights to write", capsys.readouterr().out)
    assert float(said[1]) == pytest.approx(written / 1e6, abs=0.1)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=written // 2))
    with pytest.raises(UserError, match=r"--analysis\.snapshots 10"):
        fit(tmp_path / "thin", *dense)
    thin = fit(tmp_path / "thin", *dense, "--analysis.snapshots=10")
    assert thin.snapshot_steps() == [0, 10, 20, 22]
    assert thin.table.curves() == whole.table.curves()
    assert fit(tmp_path / "thin", *dense, "--trainer.max_steps=24").snapshot_steps()[-2:] == [
        23,
        24,
    ]


@pytest.mark.parametrize("ranks", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_a_dry_run_keeps_nothing_and_foresees_the_disk(tmp_path, ranks):
    (home := tmp_path / "home").mkdir()
    longer = ["--trainer.max_steps=100", "--analysis.every=10", "--metrics.induction=Induction"]
    longer += [
        "--metrics.induction.sequences=4",
        "--analysis.figures=false",
        "--trainer.log_every_n_steps=10",
    ]
    job = Job(home / "run", *longer, "--dry_run", ranks=ranks)
    assert job.wait() == 0, job.log.read_text()
    assert list(home.iterdir()) == [job.log]
    shown = job.log.read_text()
    assert "for 100 steps" in shown and "for 12 evaluations" in shown and "--time=00:0" in shown
    if ranks == 1:
        written = sum(map(len, contents(fit(home / "run", *longer).path).values()))
        assert float(re.search(r"disk +([\d.]+) MB", shown)[1]) == pytest.approx(
            written / 1e6, rel=0.3
        )


def test_the_gpu_check_runs_each_part_whatever_became_of_the_others(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(CHECKOUT / "benchmarks")
    import check_gpu

    monkeypatch.setattr(check_gpu, "LEAST_SECONDS", 5)
    parts = {
        "fails": "1 / 0",
        "hangs": "import time; time.sleep(99)",
        "skips": "print('1 skipped')",
        "works": "",
    }
    assert not check_gpu.check(
        {n: ["-c", code] for n, code in parts.items()}, "cpu", tmp_path / "a.md", 12
    )
    report = (tmp_path / "a.md").read_text()
    assert re.findall(r"\| ([a-z]+ \| [A-Za-z ]+) \| \d+ s", report) == [
        "fails | FAILED",
        "hangs | OUT OF TIME",
        "skips | NOT RUN",
        "works | passed",
    ]
    assert "ZeroDivisionError" in report
