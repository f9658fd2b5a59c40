import numpy as np
import pytest
import torch
from torch import nn

from emergence import callbacks
from emergence.callbacks import Analysis, Induction, Oracle, Schedule, evaluate
from emergence.datamodules import (
    Mixture,
    RecursiveDocuments,
    Shape,
    Stream,
    Tasks,
)
from emergence.errors import UserError
from emergence.lightning_modules import Adapter, Transformer
from emergence.lightning_modules.model import seeded
from tests.own_gpt import SITES, Gpt, Training
from tests.trainers import corpus, trainer

SHAPE = Shape(21, 21, 24)
READ_OUT = {"unembedding": "head", "final_norm": "norm"}


def gpt(shape=SHAPE):
    with seeded(0):
        return Gpt(shape.outputs, shape.context)


@pytest.fixture(scope="module")
def trained():
    data = corpus()
    with seeded(0):
        mine = Training(21, 24)
    plain, named = (
        Analysis(metrics, data, Adapter(mine.net, data.shape, sites), Schedule(1))
        for sites, metrics in (
            (None, {"oracle": Oracle(16), "induction": Induction(10)}),
            (SITES, {"heads": Induction(10)}),
        )
    )
    trainer(plain, named, max_steps=60).fit(mine, data)
    return data, mine.net.requires_grad_(False), {**plain.curves, **named.curves}


def test_a_users_gpt_gets_the_oracle_distances_of_a_direct_computation(trained):
    data, net, curves = trained
    examples = data.examples("test", np.arange(16))
    exact = torch.tensor(data.language.oracles()["grammar"](examples))[:, :-1]
    log_probs = net(torch.as_tensor(examples.inputs)).double().log_softmax(-1)[:, :-1]
    distance = (torch.xlogy(exact, exact) - exact * log_probs).sum(-1).mean()
    assert curves["oracle/kl/grammar"][60] == pytest.approx(float(distance), rel=1e-6)
    assert curves["oracle/kl/grammar"][60] < curves["oracle/kl/grammar"][0] / 2


def test_with_its_sites_named_it_gets_the_prefix_matching_of_a_direct_computation(trained):
    data, net, curves = trained
    tokens = torch.as_tensor(Induction(10).prepare(data, Adapter(net, data.shape))["random"])
    x, scores = net.embedding(tokens) + net.positions, []
    for block in net.blocks:
        pattern = block.attention.scores_and_values(block.first(x))[0].softmax(-1)
        scores += [np.mean([pattern[:, head, q, q - 11] for q in range(12, 24)]) for head in (0, 1)]
        x = block(x)
    assert curves["heads/prefix_matching"][60] == pytest.approx(max(scores), rel=1e-5)
    assert curves["heads/recall_rank"] == curves["induction/recall_rank"]
    assert {name.split("/")[1] for name in curves if name.startswith("induction/")} == {
        "recall_accuracy",
        "recall_rank",
    }


def as_ours(net, shape):
    """Our transformer with the same weights."""
    names = {"embedding.weight": "embedding", "positions": "position_embedding"}
    parts = {"first": "attention_norm", "second": "mlp_norm", "mlp.0": "mlp.up", "mlp.2": "mlp.out"}
    weights = {}
    for name, weight in net.state_dict().items():
        name = f"last_{name}" if name.startswith("norm") else names.get(name, name)
        for theirs, ours in parts.items():
            name = name.replace(theirs, ours)
        weights[name] = weight
    model = Transformer(shape, width=16, heads=2)
    model.load_state_dict(weights)
    return model


SMALL = {
    "Induction": {"sequences": 4},
    "InductionOrder": {"orders": 2, "sequences": 2},
    "StatisticalInduction": {"windows": 4},
    "Hydra": {"prompts": 8, "units": "heads"},
    "FunctionVector": {"shots": 3, "prompts": 4, "shuffled_prompts": 2, "queries": 4},
    "ContextPatching": {"prompts": 8},
    "StructuralProbe": {"sentences": 12, "steps": 3},
    "TreeProjection": {"sentences": 4},
    "ValidMass": {"windows": 4},
}


@pytest.mark.parametrize("name", SMALL)
def test_every_metric_gives_what_it_gives_on_our_transformer_with_the_same_weights(name):
    syntax = RecursiveDocuments(context=32, subjects=8, verbs=8, objects=8, connectors=2)
    stream = Stream(Mixture({"syntax": syntax, "tasks": Tasks(context=32, tasks=2)}))
    net = gpt(stream.shape)
    theirs, ours = (
        evaluate(getattr(callbacks, name)(**SMALL[name]), stream, model).scalars
        for model in (Adapter(net, stream.shape, SITES, **READ_OUT), as_ours(net, stream.shape))
    )
    # Controls that rest on an untrained model differ, as the two are initialised differently.
    own = [score for score in ours if "untrained" not in score and score != "margin"]
    assert theirs.keys() == ours.keys()
    assert [theirs[score] for score in own] == pytest.approx(
        [ours[score] for score in own], abs=2e-3
    )


@pytest.mark.parametrize(
    ("name", "named", "shown"),
    [
        ("StatisticalInduction", {}, r"the site pattern in every layer, .* has none; name them in"),
        ("StructuralProbe", {}, "the site resid_post"),
        (
            "Hydra",
            {"sites": {"resid_post": "blocks.{layer}"}},
            "sites resid_pre and z and attn_out",
        ),
        ("Hydra", {"sites": SITES}, r"Adapter\(\.\.\., unembedding="),
        (
            "TreeProjection",
            {"sites": {n: SITES[n] for n in ("resid_pre", "resid_post")}},
            "site scores",
        ),
        (
            "StatisticalInduction",
            {"sites": {"pattern": [None, "blocks.1.attention.softmax"]}},
            "pattern in every",
        ),
    ],
)
def test_a_metric_says_which_site_it_lacks(name, named, shown):
    with pytest.raises(UserError, match=shown):
        evaluate(getattr(callbacks, name)(), corpus(), Adapter(gpt(), SHAPE, **named))


@pytest.mark.parametrize(
    ("named", "shown"),
    [
        ({"sites": {"residual": "blocks.{layer}"}}, "'residual' is not a site"),
        ({"sites": {"resid_post": "block.{layer}"}}, "no submodule 'block.0'; it has blocks.0"),
        ({"sites": {"resid_post": "blocks"}}, "calls blocks 0 times"),
        ({"sites": {"resid_post": "blocks.{layer}:1"}}, "no tensor as its output 1"),
        ({"sites": {"pattern": SITES["scores"]}}, "must sum to 1"),
        ({"sites": {"pattern": SITES["attn_out"]}}, r"must be \[batch, head, query, key\]"),
        ({"sites": {"z": SITES["z"]}}, "give Adapter heads"),
        (
            {"sites": SITES, "unembedding": "head", "final_norm": "blocks.0.attention.out"},
            "final_norm",
        ),
        ({"sites": {**SITES, "resid_post": SITES["mlp_out"]}, **READ_OUT}, "the logits are not"),
        ({"sites": {n: p for n, p in SITES.items() if n != "mlp_out"}, **READ_OUT}, "name mlp_out"),
        ({"unembedding": "norm"}, "no nn.Linear with 21 outputs"),
    ],
)
def test_a_wrongly_named_site_is_refused_at_once(named, shown):
    with pytest.raises(UserError, match=shown):
        Adapter(gpt(), SHAPE, **named)


def test_logits_of_another_size_are_refused():
    with pytest.raises(UserError, match=r"= \[3, 24, 21\], and gave \[3, 24, 32\]"):
        Adapter(Gpt(32, 24), SHAPE)


def test_a_module_that_reads_ahead_is_noticed():
    layer = nn.TransformerEncoderLayer(8, 2, 8, batch_first=True)
    encoder = nn.Sequential(nn.Embedding(21, 8), layer, nn.Linear(8, 21))
    with pytest.raises(UserError, match="not causal"):
        evaluate(Oracle(), corpus(), Adapter(encoder, SHAPE))
    assert Adapter(gpt(), SHAPE).causal


def test_wrapping_leaves_the_module_its_mode_and_the_random_state_alone():
    net, tokens = gpt(), torch.arange(9)[None]
    net.blocks[0].eval()
    state, logits = torch.get_rng_state(), net(tokens)
    model = Adapter(net, SHAPE, SITES)
    changed = model.run(tokens, write={("z", 0): torch.zeros(())}).logits
    twin = model.untrained()
    assert net.training and not net.blocks[0].training and torch.equal(state, torch.get_rng_state())
    assert torch.equal(net(tokens), logits) and not torch.allclose(changed, logits)
    assert not torch.equal(twin.module.positions, net.positions)
    assert not torch.equal(twin.module.head.weight, net.head.weight)


def test_a_transformers_model_is_a_module_like_any_other():
    transformers = pytest.importorskip("transformers")
    config = transformers.GPT2Config(vocab_size=21, n_positions=24, n_embd=8, n_layer=2, n_head=2)
    net, tokens = transformers.GPT2LMHeadModel(config).eval(), torch.arange(9)[None]
    model = Adapter(net, SHAPE, {"resid_post": "transformer.h.{layer}"})
    expected = net(tokens, output_hidden_states=True)
    assert torch.equal(model.run(tokens, "resid_post")["resid_post", 0], expected.hidden_states[1])
    assert torch.equal(model(tokens), expected.logits)
