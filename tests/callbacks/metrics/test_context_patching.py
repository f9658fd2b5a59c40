import re

import numpy as np
import pytest
import torch

from emergence.callbacks import ContextPatching, evaluate
from emergence.datamodules import Documents, HashedNgrams, Stream
from emergence.errors import UserError
from emergence.lightning_modules import Transformer
from emergence.lightning_modules.networks.constructions.bigram_circuit import bigram_circuit
from emergence.lightning_modules.networks.constructions.ngram_circuit import ngram_circuit

STREAM = Stream(Documents(context=16, subjects=20, verbs=20, objects=20, connectors=2))
METRIC = ContextPatching(prompts=64)


def test_prompts_are_the_papers_and_each_control_changes_one_thing():
    rows = METRIC.prepare(STREAM, Transformer(STREAM.shape))
    for tokens in rows["same"]:
        assert re.fullmatch(r"(s\d+ v\d+) o\d+ k\d \1", STREAM.language.decode(tokens))
    classes = STREAM.language.word_classes()
    for name, changed in (("other_answer", [0, 0, 1, 0, 0, 0]), ("other_cue", [1, 1, 0, 0, 0, 0])):
        assert ((rows[name] != rows["same"]) == torch.tensor(changed)).all()
        assert (classes[rows[name]] == classes[rows["same"]]).all()


def test_a_copy_made_before_the_last_layer_carries_over():
    stream = Stream(HashedNgrams(context=16, words=60))
    summary = evaluate(METRIC, stream, ngram_circuit(stream.shape, 1, layers=3))
    assert summary.scalars["layer"] == 1
    assert summary.scalars["score"] > 0.9
    assert summary.scalars["logit_gain"] > summary.nulls["logit_gain"] + 10
    assert summary.nulls["score"] == summary.scalars["other_cue"] < 0.25


def test_a_model_that_only_counts_words_scores_its_null():
    model = Transformer(STREAM.shape, 2, 63, 1, "none", positions="none", norm="none")
    for weight in model.requires_grad_(False).parameters():
        weight.zero_()
    objects = torch.as_tensor(STREAM.language.word_classes() == 2).float().diag()
    model.embedding.copy_(torch.eye(63))
    model.blocks[0].attention.qkv.weight[2 * 63 :] = torch.eye(63)
    model.blocks[0].attention.out.weight.copy_(objects)
    model.head.weight.copy_(objects)
    summary = evaluate(METRIC, STREAM, model)
    assert summary.scalars["score"] == summary.nulls["score"] == pytest.approx(1 - 1 / 63)


def test_a_copy_made_by_the_last_layer_counts_as_in_context_only():
    scores = evaluate(METRIC, STREAM, ngram_circuit(STREAM.shape, 1)).scalars
    assert scores["in_context"] > 0.9
    assert abs(scores["score"]) < 0.1


def test_a_model_that_ignores_context_scores_zero():
    table = np.random.default_rng(0).random((63, 63))
    scores = evaluate(METRIC, STREAM, bigram_circuit(STREAM.shape, table)).scalars
    assert scores["score"] == scores["logit_gain"] == scores["in_context"] == 0


@pytest.mark.parametrize(
    ("language", "layers", "cause"),
    [(Documents(), 1, "two layers"), (Documents(objects=1), 2, "in each class")],
)
def test_what_cannot_be_scored_is_refused(language, layers, cause):
    stream = Stream(language)
    with pytest.raises(UserError, match=cause):
        METRIC.check(stream, Transformer(stream.shape, layers))
