from dataclasses import dataclass

import numpy as np
import pytest
import torch

from emergence.callbacks import Hydra, evaluate
from emergence.callbacks.measuring.prompts import Prompts
from emergence.callbacks.metrics.hydra import direct_effects, reading_directions, repair, slopes
from emergence.datamodules import Documents, Language, Markov, Stream
from emergence.errors import UserError
from emergence.lightning_modules import HuggingFace, Transformer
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


@dataclass
class Echo(Language):
    """Two words alternate, so the next token is the previous one."""

    context: int = 12
    vocabulary = LANGUAGE.vocabulary

    def sample(self, rng):
        return np.resize(rng.integers(len(self.vocabulary), size=2), self.context)


ECHO = Stream(Echo())


@pytest.mark.parametrize("share", [-0.3, 0, 0.4, 1])
def test_repair_and_slope_are_a_hand_set_models_share_of_repair(share):
    summary = evaluate(Hydra(), ECHO, backup_circuit(STREAM.shape, share))
    scores = summary.scalars
    assert (scores["repair"], scores["slope"]) == pytest.approx((share, share), abs=1e-4)
    assert scores["loss/layer0"] > 1
    assert scores["compensation/layer0"] == pytest.approx(share * scores["loss/layer0"], abs=1e-4)
    assert summary.arrays["response"][0, 0, :, 0] == pytest.approx(
        [0, scores["compensation/layer0"]], abs=1e-6
    )
    assert "slope/layer1" not in scores
    assert 0 == summary.nulls["repair"] <= summary.nulls["slope"] < 0.1


def test_a_backup_of_what_does_not_help_the_true_token_is_no_repair():
    scores = evaluate(Hydra(), STREAM, backup_circuit(STREAM.shape, 1)).scalars
    assert scores["slope"] == pytest.approx(1, abs=1e-4)
    assert "repair" not in scores


def test_where_later_layers_worsen_the_damage_the_slope_can_be_positive_and_repair_cannot():
    loss = np.random.default_rng(0).normal(1, 1, (4000, 1))
    compensation = 0.4 * loss - 0.7
    assert slopes(loss[..., None], compensation[..., None])["all"] == pytest.approx(0.4)
    assert repair(loss, compensation) == pytest.approx(-0.3, abs=0.03)


def test_a_unit_that_only_feeds_the_others_does_not_count():
    noise = np.random.default_rng(0).normal(size=(100, 1)) * [0, 0, 3]
    loss = np.array([2, 0.05, 0.4]) + noise - noise.mean(0)
    assert repair(loss, np.tile([0.5, -9, -9], (100, 1))) == pytest.approx(0.25)


def test_the_slopes_error_is_its_spread_over_fresh_prompts():
    # All of a prompt's units share its noise, which an error over units would understate.
    losses, noises = 1 + np.random.default_rng(0).normal(size=(2, 400, 128, 1, 1)).repeat(3, -2)
    found = [slopes(a, 0.4 * a + b) for a, b in zip(losses, noises, strict=True)]
    values, errors = np.array([[each["all"], each["error"]] for each in found]).T
    assert values.mean() == pytest.approx(0.4, abs=0.02)
    assert errors.mean() == pytest.approx(values.std(), rel=0.12)


def test_each_head_is_ablated_alone():
    summary = evaluate(Hydra(units="heads"), ECHO, backup_circuit(STREAM.shape, 0.4))
    loss = summary.arrays["loss"]
    np.testing.assert_allclose(loss / loss[0, 0], [[1, 0], [0.4, -0.4]], atol=1e-4)
    assert (summary.scalars["repair"], summary.scalars["slope"]) == pytest.approx(
        (0.4, 0.4), abs=1e-4
    )


@pytest.mark.parametrize("settings", NETWORKS, ids=str)
def test_direct_effects_sum_to_the_centred_logit_less_the_bias(settings):
    model, tokens = random_model(**settings), torch.as_tensor(STREAM.windows("a", range(5)).tokens)
    prompts, trace = Prompts(tokens, torch.arange(5) + 3), model.run(tokens, read=model.sites)
    logits, bias, top = prompts.at_last(trace.logits), model.final_norm().bias, torch.arange(5)
    directions = reading_directions(model, prompts.at_last(trace["resid_post", 2]), top[:, None])
    embedding = (prompts.at_last(trace["resid_pre", 0]) * directions[:, 0]).sum(-1)
    total = embedding + direct_effects(model, prompts, trace, directions).sum((1, 2, 3))
    logits = logits if bias is None else logits - model.unembedding() @ bias
    torch.testing.assert_close(total, logits[range(5), top] - logits.mean(-1))


@pytest.mark.parametrize("settings", NETWORKS, ids=str)
def test_with_the_divisor_frozen_ablation_moves_the_logit_by_compensation_less_loss(settings):
    model, metric = random_model(**settings), Hydra(prompts=4, donors=2)
    inputs = metric.prepare(STREAM, model)
    rows = metric.measure(model, inputs)
    donors = [model.run(inputs[f"donor{donor}"], "attn_out") for donor in range(2)]
    norm, centre = model.final_norm(), "norm" not in settings
    for row, layer in np.ndindex(4, 3):
        tokens, last = inputs["inputs"].tokens[row, None], inputs["last"][row]
        clean = model.run(tokens, ["resid_post", "attn_out"])
        final, moved = clean["resid_post", 2][0, last], 0
        for donor in range(2):
            output = clean["attn_out", layer].clone()
            output[0, last] = donors[donor]["attn_out", layer][row, last]
            ablated = model.run(tokens, "resid_post", {("attn_out", layer): output})
            moved += (ablated["resid_post", 2][0, last] - final) / 2
        divisor = ((final - centre * final.mean()).square().mean() + norm.epsilon).sqrt()
        shift = model.unembedding() @ (norm.gain * (moved - centre * moved.mean()) / divisor)
        assert last == 11 or inputs["target"][row] == tokens[0, last + 1]
        for kind, token in (("", inputs["target"][row]), ("top_", clean.logits[0, last].argmax())):
            found = (rows[f"{kind}compensation"] - rows[f"{kind}loss"])[row, layer, 0]
            assert float(found) == pytest.approx(float(shift[token] - shift.mean()), abs=1e-5)


def test_a_sequence_as_its_own_donor_loses_and_regains_nothing():
    model, metric = random_model(), Hydra(prompts=4, donors=1)
    inputs = metric.prepare(STREAM, model)
    windows = torch.cat([inputs[name].tokens for name in ("inputs", "donor0")])
    assert len(windows.unique(dim=0)) == 8
    inputs["donor0"].tokens[:2] = inputs["inputs"].tokens[:2]
    for values in metric.measure(model, inputs).values():
        assert values[:2].abs().max() < 1e-5 < 1e-3 < values[2:].abs().max()


def test_attention_that_does_nothing_has_no_score():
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


def test_a_last_layer_whose_mlp_runs_beside_its_attention_has_nothing_to_repair_it():
    stream, config = Stream(Markov(context=8)), {"model_type": "gpt_neox", "hidden_size": 16}
    config |= {"num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 16}
    for parallel in (True, False):
        model = HuggingFace(stream.shape, config=config | {"use_parallel_residual": parallel})
        assert ("slope/layer1" in evaluate(Hydra(prompts=16), stream, model).scalars) != parallel
