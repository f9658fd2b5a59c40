import numpy as np
import pytest
import torch

from emergence.callbacks import InductionOrder, evaluate
from emergence.callbacks.metrics.induction_order import decoy_prompts
from emergence.datamodules import Documents, Stream
from emergence.errors import UserError
from emergence.lightning_modules import Transformer
from emergence.lightning_modules.networks.constructions.ngram_circuit import ngram_circuit

STREAM = Stream(Documents(context=66, subjects=12, verbs=12, objects=12, connectors=2))


@pytest.mark.parametrize("order", [1, 2, 10])
def test_a_prompt_ends_with_a_k_gram_that_only_its_own_segment_holds(order):
    prompts, places = decoy_prompts(np.random.default_rng(0), np.arange(29), order)
    for prompt, place in zip(prompts, places, strict=True):
        context, cue = prompt[:-order], prompt[-order:]
        ends = range(order, len(context))
        assert [end for end in ends if context[end - order : end] == cue] == [place]
        assert all(context[end - order + 1 : end] == cue[1:] for end in places)
        assert len(set(context)) == len(context) - 3 * (order - 1)
    assert set(np.diff([*places, len(context) + order]) - order - 1) <= {1, 2, 3}


@pytest.mark.parametrize("order", [1, 2, 5])
def test_a_hand_set_head_scores_one_at_its_order_and_a_quarter_above(order):
    scores = evaluate(
        InductionOrder(sequences=6), STREAM, ngram_circuit(STREAM.shape, order)
    ).scalars
    for k in range(1, 11):
        if k >= order:
            expected = 1 if k == order else 0.25
            assert scores[f"attention/k{k}"] == pytest.approx(expected, abs=1e-3)
            assert scores[f"accuracy/k{k}"] == pytest.approx(expected, abs=1e-3)
        assert scores[f"duplicate_token/k{k}"] < 0.05


def test_uniform_attention_and_constant_logits_stay_at_the_nulls():
    model = Transformer(STREAM.shape, width=8, heads=2).requires_grad_(False)
    for weight in model.parameters():
        weight.zero_()
    summary = evaluate(InductionOrder(sequences=3), STREAM, model)
    for name, null in summary.nulls.items():
        if name.startswith("attention"):
            assert summary.scalars[name] < null
        else:
            assert summary.scalars[name] == pytest.approx(null)


def test_the_papers_score_fires_at_every_order_on_a_head_that_copies_nothing():
    model = Transformer(STREAM.shape, 1, 39, 1, "none", positions="offset_bias", norm="none")
    attention = model.requires_grad_(False).blocks[0].attention
    model.embedding.copy_(torch.eye(39))
    attention.qkv.weight.copy_(torch.cat([20 * torch.eye(39)] * 2 + [torch.zeros(39, 39)]))
    attention.qkv.bias.zero_()
    attention.offset_bias[0, 0] = -10
    scores = evaluate(InductionOrder(sequences=4), STREAM, model).scalars
    for k in range(1, 11):
        assert scores[f"duplicate_token/k{k}"] == pytest.approx(1)
        assert k == 1 or scores[f"accuracy/k{k}"] == 0.25
        assert scores[f"attention/k{k}"] < 0.01


@pytest.mark.parametrize(
    ("stream", "cause"),
    [
        (Stream(Documents(context=64)), "context of 66"),
        (Stream(Documents(subjects=4, verbs=4, objects=4, connectors=2)), "29 distinct words"),
        (Stream(Documents(), objective="masked"), "next token"),
    ],
)
def test_what_cannot_be_scored_is_refused(stream, cause):
    with pytest.raises(UserError, match=cause):
        InductionOrder().check(stream, Transformer(stream.shape))
