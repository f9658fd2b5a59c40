import pytest
import torch

from emergence.commands.fit import main
from emergence.datamodules import Shape
from emergence.errors import UserError
from emergence.lightning_modules import Lstm, Transformer


@pytest.mark.parametrize(
    ("arguments", "shown"),
    [
        ("--model.network.width=1e6", "a model of 8,000,.* weights would take .* lower model"),
        ("--model.network.width=12000", "a model of 1,1.* weights would take"),
        ("--model.network.width=1e12", "too large to be built"),
        ("--model.network.mlp_width=1e9", "weights would take"),
        ("--model.network.layers=1e6", "over 10,000 weight tensors"),
        ("--model.network=Lstm --model.network.width=1e6", "weights would take"),
        ("--data.batch_size=1e9", "batch_size is 1,000,000,000, which would take"),
        ("--data.batch_size=1e6", "a batch of 1,000,000 windows .* raise trainer.accumulate"),
        ("--data.language.context=1e6", "a batch of 32 windows of 1,000,000 tokens"),
        ("--config=filtering/root --data.language.depth=16", "64 windows of 65,536 tokens"),
        ("--metrics.validation.windows=1e9", "metrics.validation: windows is 1,000,000,000"),
        ("--metrics.induction.sequences=1e9", "metrics.induction: sequences is"),
        ("--metrics.oracle=Oracle --metrics.oracle.windows=1e9", "metrics.oracle: windows is"),
        ("--metrics.hydra=Hydra --metrics.hydra.prompts=1e9", "metrics.hydra: prompts is"),
        ("--metrics.validation.windows=1e7", "10,000,000 windows of 64 tokens would take"),
    ],
)
def test_what_cannot_fit_in_memory_is_refused_and_leaves_no_folder(
    tmp_path, monkeypatch, arguments, shown
):
    for module in ("core.memory", "training.sizes"):
        monkeypatch.setattr(f"emergence.{module}.host_memory", lambda: 16 << 30)
    with pytest.raises(UserError, match=shown):
        main([*arguments.split(), "--trainer.accelerator=cpu", f"--run_dir={tmp_path}/run"])
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        (Transformer, {}),
        (Transformer, {"mlp": "swiglu", "norm": "rms", "positions": "rotary"}),
        (Transformer, {"mlp": "none", "norm": "none"}),
        (Transformer, {"mlp": "relu", "positions": "offset_bias"}),
        (Transformer, {"dropout": 0.1, "causal": False, "pre_norm": False}),
        (Lstm, {}),
    ],
)
def test_the_estimate_of_activations_is_a_close_lower_bound_on_what_torch_keeps(kind, settings):
    model, tokens = kind(Shape(2, 2, 64), **settings), torch.zeros(8, 64, dtype=torch.long)
    weights, kept = {weight.data_ptr() for weight in model.parameters()}, {}

    def count(tensor):
        storage = tensor.untyped_storage()
        if storage.data_ptr() not in weights:
            kept[storage.data_ptr()] = storage
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(count, lambda tensor: tensor):
        model(tokens)
    actual = sum(storage.nbytes() for storage in kept.values())
    assert 0.25 * actual < 4 * tokens.numel() * model.activations_per_token(on_cpu=True) <= actual
