import numpy as np
import pytest
import torch

from emergence.callbacks import Induction, Validation, evaluate, head_scores
from emergence.datamodules import Documents, Stream
from emergence.errors import UserError
from emergence.lightning_modules import Transformer
from emergence.lightning_modules.networks.constructions.induction_circuit import induction_circuit

STREAM = Stream(Documents(64, 16, 16, 16, 2, sentences=3, eos=False, reliability=1))
METRIC = Induction(sequences=30)


def blank(**settings):
    """Uniform attention and constant logits."""
    model = Transformer(STREAM.shape, **settings).requires_grad_(False)
    for weight in model.parameters():
        weight.zero_()
    return model


def test_hand_set_induction_head_scores_one():
    summary = evaluate(METRIC, STREAM, induction_circuit(STREAM.shape))
    for name, value in summary.scalars.items():
        expected = 0 if name.endswith(("duplicate_token", "recall_rank")) else 1
        assert value == pytest.approx(expected, abs=1e-6), name
    assert summary.arrays["prefix_matching"].round().tolist() == [[0], [1]]
    assert summary.arrays["previous_token"].round().tolist() == [[1], [0]]


def test_uniform_attention_scores_chance_and_constant_logits_recall_nothing():
    summary = evaluate(METRIC, STREAM, blank())
    for name in ("prefix_matching", "previous_token", "duplicate_token", "recall_rank"):
        assert summary.scalars[name] == pytest.approx(summary.nulls[name])
    assert summary.nulls["prefix_matching"] == pytest.approx(0.0214, abs=5e-5)
    assert summary.scalars["recall_rank"] == 49 / 2
    assert summary.scalars["recall_accuracy"] == summary.scalars["logit_attribution"] == 0


def test_a_head_that_looks_a_fixed_distance_back_fails_the_other_period():
    model = blank(positions="offset_bias")
    model.blocks[1].attention.offset_bias[2, 31] = 5
    scalars = evaluate(METRIC, STREAM, model).scalars
    assert scalars["prefix_matching"] == pytest.approx(1)
    assert scalars["prefix_matching_other_period"] < 0.02


def test_a_head_that_knows_only_the_grammar_scores_the_grammatical_null():
    metric, model = Induction(sequences=30), blank()
    tokens = torch.as_tensor(metric.prepare(STREAM, model)["grammatical"])
    kinds = torch.as_tensor(STREAM.language.word_classes())[tokens]
    wrong_class = kinds.roll(-1, 1)[:, None, :, None] != kinds[:, None, None, :]
    trace = model.run(tokens, "pattern", {"scores": lambda s: s.masked_fill(wrong_class, -1e9)})
    queries = torch.arange(30, 60)
    assert trace["pattern", 0][..., queries, queries - 29].mean() == pytest.approx(
        evaluate(metric, STREAM, model).nulls["grammatical/prefix_matching"]
    )


def test_head_scores_takes_a_plain_list_and_refuses_one_that_is_no_repeat():
    model, ids = induction_circuit(STREAM.shape), [4, 9, 1, 30, 7]
    assert head_scores(model, ids * 2)["prefix_matching"].round().tolist() == [[0], [1]]
    with pytest.raises(UserError, match="same n ids"):
        head_scores(model, [0, *ids * 2])


def test_a_uniform_guess_has_the_null_loss_at_every_position():
    summary = evaluate(Validation(40), STREAM, blank())
    assert summary.scalars["loss"] == pytest.approx(np.log(50))
    assert summary.nulls["loss"] == pytest.approx(np.log(50))
    assert summary.arrays["loss_by_position"][:-1] == pytest.approx(np.log(50))
    assert summary.scalars["context_gain"] == pytest.approx(0, abs=1e-6)


def test_a_model_that_copies_gains_from_context():
    model = induction_circuit(STREAM.shape)
    model.head.weight *= 3 / 40
    assert evaluate(Validation(100), STREAM, model).scalars["context_gain"] > 0.5
