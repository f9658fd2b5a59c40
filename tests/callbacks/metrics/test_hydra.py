import numpy as np
import pytest
import torch

from emergence.callbacks import Hydra, evaluate
from emergence.callbacks.measuring.prompts import Prompts
from emergence.callbacks.metrics.hydra import direct_effects, reading_direction
from emergence.datamodules import Documents, Stream
from emergence.errors import UserError
from emergence.lightning_modules import Inputs, Transformer
from emergence.lightning_modules.model import seeded
from emergence.lightning_modules.networks.constructions.backup_circuit import backup_circuit
from emergence.lightning_modules.networks.constructions.bigram_circuit import bigram_circuit

LANGUAGE = Documents(context=12, subjects=6, verbs=6, objects=6, connectors=2)
STREAM = Stream(LANGUAGE)
NETWORKS = [{}, {"norm": "rms", "mlp": "swiglu"}, {"mlp": "none"}, {"causal": False}]


@pytest.fixture(autouse=True)
def _no_gradients():
    with torch.no_grad():
        yield


def random_model(**settings):
    with seeded(0):
        model = Transformer(STREAM.shape, layers=3, width=16, heads=2, **settings).eval()
        for weight in model.last_norm.parameters():
            weight.normal_()
    return model


@pytest.mark.parametrize("repair", [0, 0.4, 1])
def test_the_slope_is_a_hand_set_models_share_of_repair(repair):
    summary = evaluate(Hydra(), STREAM, backup_circuit(STREAM.shape, repair))
    scores = summary.scalars
    assert scores["slope"] == pytest.approx(repair, abs=1e-4)
    assert scores["loss/layer0"] > 1
    assert scores["compensation/layer0"] == pytest.approx(repair * scores["loss/layer0"], abs=1e-4)
    assert summary.arrays["response"][0, 0, :, 0] == pytest.approx(
        [0, scores["compensation/layer0"]]
    )
    assert "slope/layer1" not in scores
    assert 0 <= summary.nulls["slope"] < 0.1


def test_the_slopes_error_is_its_spread_over_fresh_prompts():
    metric = Hydra(prompts=3)
    metric.prepare(STREAM, random_model())
    with seeded(0):
        # All of a prompt's units share its noise, which an error over units would understate.
        losses, noises = 1 + torch.randn(2, 400, 128, 1, 1).expand(-1, -1, -1, 3, 1)
    samples = zip(losses, (0.4 * losses + noises)[..., None, None], strict=True)
    found = [metric.summarize({"loss": a, "response": b}, None).scalars for a, b in samples]
    slopes, errors = np.array([[each["slope"], each["slope_error"]] for each in found]).T
    assert slopes.mean() == pytest.approx(0.4, abs=0.02)
    assert errors.mean() == pytest.approx(slopes.std(), rel=0.12)


def test_each_head_is_ablated_alone():
    summary = evaluate(Hydra(units="heads"), STREAM, backup_circuit(STREAM.shape, 0.4))
    loss = summary.arrays["loss"]
    np.testing.assert_allclose(loss / loss[0, 0], [[1, 0], [0.4, -0.4]], atol=1e-4)
    assert summary.scalars["slope"] == pytest.approx(0.4, abs=1e-4)


@pytest.mark.parametrize("settings", NETWORKS, ids=str)
def test_direct_effects_sum_to_the_centred_logit_less_the_bias(settings):
    model, tokens = random_model(**settings), torch.as_tensor(STREAM.windows("a", range(5)).tokens)
    prompts, trace = Prompts(tokens, torch.arange(5) + 3), model.run(tokens, read=model.sites)
    direction = reading_direction(model, prompts.at_last(trace["resid_post", 2]))
    embedding = (prompts.at_last(trace["resid_pre", 0]) * direction).sum(-1)
    total = embedding + direct_effects(model, prompts, trace, direction).sum((1, 2))
    logits, bias = prompts.at_last(trace.logits), model.final_norm().bias
    top = logits.argmax(-1)
    logits = logits if bias is None else logits - model.unembedding() @ bias
    torch.testing.assert_close(total, logits[range(5), top] - logits.mean(-1))


@pytest.mark.parametrize("settings", NETWORKS, ids=str)
def test_with_the_divisor_frozen_ablation_moves_the_logit_by_compensation_less_loss(settings):
    model, metric = random_model(**settings), Hydra(prompts=4, donors=2)
    inputs = metric.prepare(STREAM, model)
    rows = metric.measure(model, inputs, metric.fit(model))
    donors = model.run(torch.as_tensor(STREAM.windows("validation", [4, 5]).tokens), "attn_out")
    norm, centre = model.final_norm(), "norm" not in settings
    for row, layer in np.ndindex(4, 3):
        tokens, last = inputs["inputs"].tokens[row, None], inputs["last"][row]
        clean = model.run(tokens, ["resid_post", "attn_out"])
        final, moved = clean["resid_post", 2][0, last], 0
        for donor in range(2):
            output = clean["attn_out", layer].clone()
            output[0, last] = donors["attn_out", layer][donor, last]
            ablated = model.run(tokens, "resid_post", {("attn_out", layer): output})
            moved += (ablated["resid_post", 2][0, last] - final) / 2
        divisor = ((final - centre * final.mean()).square().mean() + norm.epsilon).sqrt()
        shift = model.unembedding() @ (norm.gain * (moved - centre * moved.mean()) / divisor)
        expected = shift[clean.logits[0, last].argmax()] - shift.mean()
        found = rows["response"][row, layer].sum() - rows["loss"][row, layer, 0]
        assert float(found) == pytest.approx(float(expected), abs=1e-5)


def test_a_sequence_as_its_own_donor_loses_and_regains_nothing():
    model, metric = random_model(), Hydra(prompts=4, donors=1)
    metric.prepare(STREAM, model)
    tokens = torch.as_tensor(STREAM.windows("validation", [4, 4, 0]).tokens)
    rows = metric.measure(
        model, {"inputs": Inputs(tokens), "last": torch.tensor([2, 9, 9])}, metric.fit(model)
    )
    for values in rows.values():
        assert values[:2].abs().max() < 1e-5 < 1e-3 < values[2].abs().max()


def test_attention_that_does_nothing_has_no_slope():
    model = random_model()
    for block in model.blocks:
        block.attention.out.weight.zero_()
    scores = evaluate(Hydra(prompts=8), STREAM, model).scalars
    assert scores == {f"{name}/layer{n}": 0 for name in ("loss", "compensation") for n in range(3)}


def test_a_masked_model_is_read_where_it_is_masked():
    stream = Stream(LANGUAGE, objective="masked")
    inputs = Hydra(prompts=8).prepare(stream, Transformer(stream.shape, causal=False).eval())
    assert (inputs["inputs"].tokens[range(8), inputs["last"]] == len(LANGUAGE.vocabulary)).all()


def test_what_has_no_direct_effects_is_refused():
    for model, cause in (
        (Transformer(STREAM.shape, pre_norm=False), "pre-norm"),
        (bigram_circuit(STREAM.shape, np.ones((21, 21))), "final norm"),
        (Transformer(STREAM.shape, layers=1, mlp="none"), "sublayer after"),
    ):
        with pytest.raises(UserError, match=cause):
            Hydra().check(STREAM, model)
