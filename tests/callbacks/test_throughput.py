import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from emergence.datamodules import Shape
from emergence.lightning_modules import Transformer, load_model
from tests.runs import FRAGILE, board, fit


@pytest.mark.parametrize(
    ("root", "settings"), [(False, {"mlp": "swiglu"}), (False, {"tied": True}), (True, {})]
)
def test_a_models_flops_are_those_that_torch_counts(root, settings):
    model = Transformer(Shape(11, 7, 9, root), width=16, **settings)
    with FlopCounterMode(display=False) as counter:
        model.run(torch.zeros(2, 9, dtype=torch.long), read="pattern").logits.sum().backward()
    assert counter.get_total_flops() == 2 * 9 * model.flops_per_token()


def test_utilisation_is_logged_only_where_the_peak_is_known(tmp_path, monkeypatch):
    assert "speed/mfu" not in board(fit(tmp_path / "cpu").tensorboard).Tags()["scalars"]
    monkeypatch.setattr("emergence.callbacks.throughput.get_available_flops", lambda *_: 1e12)
    run = fit(tmp_path / "known")
    mfu, speed = (
        board(run.tensorboard).Scalars(f"speed/{n}") for n in ("mfu", "tokens_per_second")
    )
    each = load_model(run.path).flops_per_token()
    assert mfu[-1].value == pytest.approx(speed[-1].value * each / 1e12, rel=1e-5)


def test_an_ordinary_step_reads_no_tensors_value(tmp_path):
    """On a GPU, each such read would wait for the device."""

    def reads(steps):
        quiet = ["--analysis.per_decade=0", "--trainer.log_every_n_steps=100"]
        with torch.profiler.profile() as profile:
            fit(tmp_path / str(steps), *FRAGILE, *quiet, f"--trainer.max_steps={steps}")
        found = [event for event in profile.events() if event.name == "aten::item"]
        # Inside a CPU kernel, a read says nothing of the GPU's kernel.
        return sum(not (e.cpu_parent and "aten::_" in e.cpu_parent.name) for e in found)

    assert reads(3) == reads(6) > 0
