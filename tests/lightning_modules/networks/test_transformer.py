import math
from typing import get_args

import pytest
import torch

from emergence.datamodules import Shape
from emergence.errors import UserError
from emergence.lightning_modules import Inputs, Transformer
from emergence.lightning_modules.model import seeded
from emergence.lightning_modules.networks.transformer.network import Positions

SHAPE = Shape(11, 11, 9)
TOKENS = torch.randint(11, (3, 9), generator=torch.Generator().manual_seed(0))


def make(shape=SHAPE, **settings):
    with seeded(0):
        model = Transformer(shape, **{"width": 16, "heads": 2, **settings})
        for weight in model.requires_grad_(False).parameters():
            weight += 0.1 * torch.randn_like(weight)
    return model.eval()


def test_the_published_llama_shape_has_its_published_size():
    with torch.device("meta"):
        model = Transformer(
            Shape(1003, 1003, 512), 16, 256, 4, "swiglu", 1024, "rotary", norm="rms", bias=False
        )
    assert sum(weight.numel() for weight in model.parameters()) == 17_299_200


def test_bert_style_matches_torchs_own_encoder():
    model = make(mlp="relu", positions="sinusoidal", causal=False, pre_norm=False, layers=1)
    block, theirs = (
        model.blocks[0],
        torch.nn.TransformerEncoderLayer(16, 2, 64, 0, batch_first=True),
    )
    theirs.self_attn.in_proj_weight, theirs.self_attn.in_proj_bias = (
        block.attention.qkv.parameters()
    )
    theirs.self_attn.out_proj, theirs.linear1 = block.attention.out, block.mlp.up
    theirs.linear2, theirs.norm1, theirs.norm2 = block.mlp.out, block.attention_norm, block.mlp_norm
    waves = [
        [(math.sin, math.cos)[i % 2](t / 10_000 ** (i // 2 * 2 / 16)) for i in range(16)]
        for t in range(9)
    ]
    expected = model.head(theirs(model.embedding[TOKENS] + torch.tensor(waves)))
    torch.testing.assert_close(model(TOKENS), expected)


@pytest.mark.parametrize("causal", [True, False])
@pytest.mark.parametrize("positions", get_args(Positions))
def test_fused_and_explicit_attention_agree_and_only_an_encoder_sees_ahead(positions, causal):
    model = make(positions=positions, causal=causal)
    torch.testing.assert_close(model.run(TOKENS, read="pattern").logits, model(TOKENS))
    changed = TOKENS.clone()
    changed[:, 5] = (changed[:, 5] + 1) % 11
    assert torch.equal(model(changed)[:, :5], model(TOKENS)[:, :5]) == causal


@pytest.mark.parametrize("causal", [True, False])
@pytest.mark.parametrize("positions", ["relative_keys", "offset_bias"])
def test_relative_positions_match_their_definition(positions, causal):
    model = make(positions=positions, causal=causal, norm="none")
    attention, trace = model.blocks[0].attention, model.run(TOKENS, read=["scores", "resid_pre"])
    query, key, _ = attention.qkv(trace["resid_pre", 0])[0].view(9, 3, 2, 8)[:, :, 1].unbind(1)
    for i in range(9):
        for j in range(i + 1 if causal else 9):
            if positions == "relative_keys":
                expected = query[i] @ (key[j] + attention.relative_keys[1, i - j]) / 8**0.5
            else:
                expected = query[i] @ key[j] / 8**0.5 + 10 * attention.offset_bias[1, i - j]
            torch.testing.assert_close(trace["scores", 0][0, 1, i, j], expected)


@pytest.mark.parametrize("norm", ["layer", "rms"])
def test_sites_add_up_to_the_logits(norm):
    model = make(norm=norm, tied=True)
    trace = model.run(TOKENS, read=model.sites)
    heads = torch.einsum("bthd,hdw->btw", trace["z", 1], model.output_projection(1))
    torch.testing.assert_close(heads + model.blocks[1].attention.out.bias, trace["attn_out", 1])
    residual = trace["resid_pre", 0] + trace["attn_out"].sum(1) + trace["mlp_out"].sum(1)
    last = model.final_norm()
    residual = residual - last.centred * residual.mean(-1, keepdim=True)
    residual = (
        last.gain * residual / (residual.square().mean(-1, keepdim=True) + last.epsilon).sqrt()
    )
    residual = residual if last.bias is None else residual + last.bias
    torch.testing.assert_close(residual @ model.unembedding().T, trace.logits)


@pytest.mark.parametrize("site", make().sites)
def test_a_write_takes_effect_and_writing_back_changes_nothing(site):
    model = make()
    clean = model.run(TOKENS, read=(site, 0))
    torch.testing.assert_close(
        model.run(TOKENS, write={(site, 0): clean[site, 0]}).logits, clean.logits
    )
    assert not torch.allclose(
        model.run(TOKENS, write={(site, 0): torch.zeros_like}).logits, clean.logits
    )


def test_a_pass_can_stop_and_start_again():
    model = make()
    half = model.run(TOKENS, read="resid_post", stop=1)["resid_post", 0]
    assert torch.equal(
        model.run(TOKENS, write={("resid_pre", 1): half}, start=1).logits, model(TOKENS)
    )


def test_a_prefix_sees_itself_both_ways_and_nothing_else_does():
    pattern = make().run(Inputs(TOKENS, torch.tensor([0, 4, 9])), read="pattern")["pattern", 0][
        :, 0
    ]
    expected = torch.ones(3, 9, 9).tril().bool()
    expected[1, :4, :4] = expected[2] = True
    assert torch.equal(pattern > 0, expected)


def test_a_missing_site_is_an_error():
    with pytest.raises(UserError, match="no site 'mlp_out'"):
        make(mlp="none").run(TOKENS, read="mlp_out")


def test_a_root_head_gives_one_row():
    assert make(Shape(11, 4, 9, root=True))(TOKENS).shape == (3, 1, 4)


def test_layer_drop_skips_later_blocks_for_whole_windows_in_training_alone():
    torch.manual_seed(0)
    model = Transformer(Shape(5, 5, 6), layers=3, width=8, heads=2, layer_drop=0.3)
    tokens = torch.randint(5, (1, 6)).expand(4000, -1)
    whole = model.eval().run(tokens, ["resid_pre", "resid_post"])
    assert torch.equal(whole["resid_post"][:, :2], whole["resid_pre"][:, 1:])
    entering = model.train().run(tokens, "resid_pre")["resid_pre"]
    assert torch.equal(entering[:, 1], whole["resid_pre", 1])
    skipped, kept = (
        (entering[:, 2] == whole[site, 1]).all((1, 2)) for site in ("resid_pre", "resid_post")
    )
    assert (skipped ^ kept).all()
    assert skipped.float().mean() == pytest.approx(0.3, abs=0.025)


def test_head_start_changes_one_bias_and_no_other_weight():
    plain, primed = (
        Transformer(Shape(5, 5, 16), positions="offset_bias", previous_token_bias=bias).untrained()
        for bias in (0, 8)
    )
    pairs = zip(plain.parameters(), primed.parameters(), strict=True)
    assert sum(int((one != other).sum()) for one, other in pairs) == 1
    pattern = primed.run(torch.arange(16)[None] % 5, "pattern")["pattern", 0][0]
    previous = pattern.diagonal(-1, -2, -1).mean(-1)
    assert previous[0] > 0.95 > 0.3 > previous[1:].max()
    with pytest.raises(UserError, match="needs positions: offset_bias"):
        Transformer(Shape(5, 5, 16), previous_token_bias=5)
