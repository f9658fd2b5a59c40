import pytest
import torch

from emergence.datamodules import Shape
from emergence.errors import UserError
from emergence.lightning_modules import Transformer
from emergence.lightning_modules.adapters.huggingface.conversion import to_transformers
from emergence.lightning_modules.model import seeded

pytest.importorskip("transformers")

SHAPE = Shape(23, 23, 12)
LLAMA = {"positions": "rotary", "norm": "rms", "mlp": "swiglu", "bias": False}


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("gpt2", {"mlp": "gelu_tanh", "tied": True}),
        ("gpt2", {"mlp": "relu", "mlp_width": 20, "bias": False, "norm_epsilon": 0.1}),
        ("gpt2", {"positions": "sinusoidal", "dropout": 0.2}),
        ("gpt2", {"positions": "none", "mlp": "none"}),
        ("gpt_neox", {"positions": "rotary", "rotary_base": 50.0, "norm_epsilon": 0.1}),
        ("gpt_neox", {"positions": "rotary", "mlp": "none", "bias": False, "tied": True}),
        ("llama", LLAMA),
        ("llama", {**LLAMA, "bias": True, "tied": True, "rotary_base": 50.0, "norm_epsilon": 0.1}),
        ("llama", {**LLAMA, "mlp": "none"}),
    ],
)
@torch.no_grad()
def test_our_logits_match_those_of_transformers_with_the_same_weights(family, settings):
    with seeded(0):
        model = Transformer(SHAPE, width=32, embedding_std=0.3, **settings).eval()
        for weight in model.parameters():
            weight += 0.1 * torch.randn_like(weight)
        tokens = torch.randint(23, (4, 12))
    theirs = to_transformers(model)
    assert theirs.config.model_type == family
    torch.testing.assert_close(theirs(tokens).logits, model(tokens), atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    ("settings", "fault"),
    [
        ({"positions": "offset_bias"}, "positions is offset_bias"),
        ({"positions": "relative_keys"}, "positions is relative_keys"),
        ({"causal": False}, "causal is false"),
        ({"pre_norm": False}, "pre_norm is false"),
        ({"norm": "none"}, "norm is none"),
        ({"mlp": "swiglu"}, "mlp is swiglu.* beside norm: layer"),
        ({**LLAMA, "mlp": "gelu"}, "mlp is gelu.* beside norm: rms"),
        ({**LLAMA, "positions": "learned"}, "positions is learned.* beside norm: rms"),
    ],
)
def test_a_model_with_no_equivalent_is_refused_with_the_setting_at_fault(settings, fault):
    with pytest.raises(UserError, match=f"model.network.{fault}"):
        to_transformers(Transformer(SHAPE, **settings))


def test_a_root_head_is_refused():
    with pytest.raises(UserError, match="objective is root"):
        to_transformers(Transformer(Shape(5, 4, 8, root=True)))
