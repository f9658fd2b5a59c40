import pytest
import torch

from emergence.lightning_modules.model import seeded
from emergence.lightning_modules.networks.transformer import linear
from emergence.lightning_modules.networks.transformer.linear import Linear


@pytest.fixture(autouse=True)
def _as_on_amd(monkeypatch):
    monkeypatch.setattr(linear, "CONVOLUTION_IS_FASTER", True)


@pytest.mark.parametrize(("rows", "convolves"), [(64, True), (63, False), (2, False)])
@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("compiled", [False, True])
def test_training_gives_the_values_and_gradients_of_a_plain_product(
    rows, convolves, bias, compiled
):
    with seeded(0), torch.profiler.profile() as profile:
        layer, residual = Linear(128, 192, bias), torch.randn(8, rows, 128, requires_grad=True)
        forward = torch.compile(layer, backend="aot_eager", dynamic=False) if compiled else layer
        ours, pull = forward(residual), torch.randn(8, rows, 192)
    theirs = torch.nn.functional.linear(residual, layer.weight, layer.bias)
    found = [
        (each, *torch.autograd.grad(each, [residual, *layer.parameters()], pull))
        for each in (ours, theirs)
    ]
    torch.testing.assert_close(*found, atol=1e-4, rtol=1e-5)
    assert any(event.name == "aten::conv2d" for event in profile.events()) == convolves
