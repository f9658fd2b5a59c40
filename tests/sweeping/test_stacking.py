import signal

import psutil
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from emergence.datamodules.corpus import batch_of
from emergence.lightning_modules.loading import load_model, save_snapshot
from emergence.run.folder import RunFolder
from emergence.sweeping.running import Work
from emergence.sweeping.stacking.grouping import in_stacks
from emergence.sweeping.stacking.stack import Stack
from tests import trainers
from tests.commands.test_sweep import start, sweep
from tests.runs import assert_close, assert_identical, fit, logged_step, until

pytestmark = pytest.mark.xdist_group("stacking")

CLIPPED = ["--trainer.gradient_clip_val=0.3", "--model.network.positions=offset_bias"]
FRAGILE = [
    "--model.network.dropout=0.1",
    "--model.network.layers=2",
    "--model.network.layer_drop=0.2",
]
FRAGILE += ["--model.optimizer=AdamW", "--model.optimizer.lr=0.003", *CLIPPED]
CHANGE = {5: {"data.language.reliability": 0}}


def run_of(home, name):
    return RunFolder(home / "runs" / name)


def test_each_stacked_run_is_the_run_alone_and_resumes_alone(tmp_path):
    cells = {"plain": {}, "changed": {"changes": CHANGE, "data.language.reliability": 0.5}}
    cells["lstm"] = {"model.network": "Lstm"}
    clipped = CLIPPED[:1]
    code, shown = sweep(tmp_path, "--stack=4", *clipped, cells=cells, seeds=2)
    assert code == 0, shown
    assert "2 run(s) will not be stacked, each because its network is not a Transformer" in shown
    assert "in a stack of up to 4" in (tmp_path / "runs/logs/changed,seed=1.log").read_text()
    changed = [f"--changes={CHANGE}", "--data.language.reliability=0.5", "--seed_everything=1"]
    for name, own in (("plain,seed=0", clipped), ("changed,seed=1", clipped + changed)):
        stacked = run_of(tmp_path, name)
        assert_close(stacked, fit(tmp_path / name, *own), 1e-5)
        longer = [*own, "--trainer.max_steps=20"]
        assert_close(fit(stacked.path, *longer), fit(tmp_path / name, *longer), 1e-5)


def test_a_killed_stack_resumes_bit_identical_whatever_its_neighbours_do(tmp_path):
    (whole := tmp_path / "whole").mkdir()
    options = [*FRAGILE, "--trainer.max_steps=300", "--trainer.log_every_n_steps=10"]
    assert sweep(whole, "--stack=2", *options, seeds=[1, 2])[0] == 0
    process = start(tmp_path, "--stack=4", *options, seeds=[3, 2, 1])
    until(lambda: logged_step(run_of(tmp_path, "seed=1")) > 20)
    for each in [*psutil.Process(process.pid).children(), process]:
        each.send_signal(signal.SIGKILL)
    process.communicate()
    assert run_of(tmp_path, "seed=1").record()["status"] == "running"
    # A new seed is behind the others, and has to catch up.
    assert sweep(tmp_path, "--stack=4", *options, seeds=[0, 1, 2, 3])[0] == 0
    for name in ("seed=1", "seed=2"):
        assert_identical(run_of(tmp_path, name), run_of(whole, name))


def test_runs_diverge_and_stop_by_themselves(tmp_path):
    start_from = fit(tmp_path / "huge", "--trainer.max_steps=1")
    model = load_model(start_from.path).requires_grad_(False)
    model.head.weight *= 1e25
    save_snapshot(start_from.snapshot(1), model, model.state_dict())
    cells = {"sound": {}, "early": {"metrics.oracle": "Oracle", "stop.after": "oracle/kl/classes"}}
    cells["unsound"] = {"model.init_from": str(start_from.path)}
    code, shown = sweep(tmp_path, "--stack=3", "--analysis.every=2", cells=cells)
    records = {name: run_of(tmp_path, f"{name},seed=0").record() for name in cells}
    assert code and "unsound,seed=0: failed" in shown, shown
    assert [each["status"] for each in records.values()] == ["finished", "finished", "diverged"]
    assert records["early"]["step"] < records["sound"]["step"] == 12
    assert_close(
        run_of(tmp_path, "sound,seed=0"), fit(tmp_path / "alone", "--analysis.every=2"), 1e-5
    )


def stack_of(seeds, **settings):
    data = trainers.corpus()
    modules = [trainers.module(data, seed=seed, warmup=0, **settings) for seed in seeds]
    for module in modules:
        module.plan_rates(10)
    stack = Stack(modules, [module.configure_optimizers() for module in modules], 0.3, bf16=False)
    batch = batch_of(data.examples("train", range(8)))
    return stack, modules, {name: rows.expand(len(seeds), -1, -1) for name, rows in batch.items()}


def test_a_neighbour_that_is_not_a_number_changes_nothing():
    found = []
    for seeds in ([1], [0, 1, 2]):
        stack, modules, batch = stack_of(seeds, dropout=0.2)
        if len(seeds) > 1:
            stack._matrices[0][0] = torch.nan
        losses = [stack.step(batch, step) for step in range(3)]
        stack.write_back()
        found.append(modules[seeds.index(1)].state_dict())
    assert losses[-1][:, 0].isnan().tolist() == [True, False, False]
    torch.testing.assert_close(*found, atol=0, rtol=0)


def test_a_step_has_the_same_operators_each_time_and_reads_no_value():
    class Listing(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            self.names.append(str(operator))
            return operator(*args, **kwargs or {})

    found = []
    for seeds, step in (([0, 1], 1), ([0, 1], 2), (range(8), 1)):
        stack, _, batch = stack_of(seeds)
        stack.step(batch, 0)
        with Listing() as listing:
            listing.names = []
            stack.step(batch, step)
        found.append(listing.names)
    assert found[0] == found[1] == found[2]
    assert not [name for name in found[0] if "local_scalar" in name or "nonzero" in name]


def test_stacks_are_of_near_equal_sizes_and_never_mix_shapes():
    work = [Work(str(n), {}, key) for n, key in enumerate([*"aabaaa", None, None])]
    assert ["".join(each.name for each in own) for own in in_stacks(work, 4)] == [
        "01",
        "2",
        "345",
        "6",
        "7",
    ]
