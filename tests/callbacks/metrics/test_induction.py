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
    for name in ("prefix_matching", "previous_token", "recall_accuracy"):
        assert summary.nulls[name] < 0.06
    assert summary.arrays["prefix_matching"].round().tolist() == [[0], [1]]
    assert summary.arrays["previous_token"].round().tolist() == [[1], [0]]


def test_uniform_attention_scores_chance_and_constant_logits_recall_nothing():
    summary = evaluate(METRIC, STREAM, blank())
    for name in ("prefix_matching", "previous_token", "duplicate_token", "recall_rank"):
        assert summary.scalars[name] == pytest.approx(summary.nulls[name])
    assert summary.nulls["prefix_matching"] == pytest.approx(0.0214, abs=5e-5)
    assert summary.scalars["recall_rank"] == 49 / 2
    assert summary.scalars["recall_accuracy"] == summary.scalars["logit_attribution"] == 0


@pytest.mark.parametrize(("back", "name"), [(31, "prefix_matching"), (32, "duplicate_token")])
def test_a_head_that_looks_a_fixed_distance_back_scores_one_and_so_does_its_null(back, name):
    model = blank(positions="offset_bias")
    model.blocks[1].attention.offset_bias[2, back] = 5
    summary = evaluate(METRIC, STREAM, model)
    assert (summary.scalars[name], summary.nulls[name]) == pytest.approx((1, 1))
    assert summary.scalars["prefix_matching_other_period"] < 0.04


def test_a_head_that_knows_only_word_classes_scores_its_null():
    class ByClass(Transformer):
        def run(self, tokens, read=(), **options):
            kinds = torch.as_tensor(STREAM.language.word_classes())[tokens]
            follows_same = kinds[:, None, :, None] == kinds.roll(1, 1)[:, None, None, :]
            return super().run(tokens, read, {"scores": lambda s: s + 30 * follows_same}, **options)

    model = ByClass(STREAM.shape).requires_grad_(False)
    model.load_state_dict(blank().state_dict())
    summary = evaluate(METRIC, STREAM, model)
    for name in ("prefix_matching", "grammatical/prefix_matching"):
        assert summary.scalars[name] > 0.07
        assert summary.nulls[name] == pytest.approx(summary.scalars[name])


def test_a_model_that_favours_the_words_it_has_seen_recalls_no_more_than_its_null():
    class Counting(Transformer):
        def run(self, tokens, read=(), **options):
            trace, classes = super().run(tokens, read), STREAM.language.word_classes()
            seen = torch.nn.functional.one_hot(tokens[:, :12], 50).amax(1, keepdim=True)
            next_class = classes[tokens.roll(-1, 1)][..., None] == classes
            trace.logits = seen * torch.as_tensor(next_class) + torch.rand_like(trace.logits) / 2
            return trace

    summary = evaluate(Induction(period=12), STREAM, Counting(STREAM.shape))
    assert summary.scalars["recall_accuracy"] > 0.25
    assert summary.nulls["recall_accuracy"] == pytest.approx(
        summary.scalars["recall_accuracy"], abs=0.05
    )


def test_a_preference_for_recent_tokens_is_no_previous_token_head():
    model = blank(positions="offset_bias")
    model.blocks[0].attention.offset_bias[0] = -0.05 * torch.arange(64)
    summary = evaluate(METRIC, STREAM, model)
    assert summary.nulls["previous_token"] >= summary.scalars["previous_token"] > 0.2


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
