from dataclasses import dataclass

import numpy as np
import pytest
import torch

from emergence.callbacks.measuring.measurement import evaluate
from emergence.callbacks.metrics.acceptance import Acceptance
from emergence.datamodules import Documents, Grammar, Stream
from emergence.errors import UserError
from emergence.lightning_modules import Transformer


@dataclass(eq=False, repr=False)
class Scripted(Transformer):
    """Predicts whatever its `distributions` give for the tokens."""

    def layer_sites(self, layer):
        return ()

    def traverse(self, tokens, trace, *_):
        trace.logits = torch.as_tensor(self.distributions(tokens.numpy())).log()


def measure(grammar, distributions, **settings):
    stream = Stream(grammar)
    model = Scripted(stream.shape, layers=1, width=8, heads=1)
    model.distributions = distributions
    return evaluate(Acceptance(**settings), stream, model)


@pytest.fixture
def mirror(tmp_path):
    """a x a or b x b, so that a bigram predictor closes half of its sentences wrongly."""
    (tmp_path / "g.cfg").write_text("S -> 'a' 'x' 'a' | 'b' 'x' 'b'")
    return Grammar.from_file(tmp_path / "g.cfg")


def test_the_true_distribution_is_always_accepted_and_cut_samples_are_not_whole():
    grammar = Grammar("dyck", context=10)
    summary = measure(grammar, grammar.parser.windows, samples=400)
    short = (Grammar("dyck", context=11).draw(0, np.arange(5000)).tokens == 6).any(1).mean()
    assert summary.scalars["accepted"] == 1
    assert summary.scalars["whole"] == pytest.approx(short, abs=0.07)
    assert summary.nulls["accepted"] < 0.7


def test_uniform_guessing_is_accepted_as_often_as_counting_says(mirror):
    summary = measure(mirror, lambda tokens: np.full((*tokens.shape, 4), 0.25), samples=2000)
    assert summary.scalars["accepted"] == pytest.approx(1 / 4**3, abs=0.008)


def test_the_bigram_predictor_scores_its_null(mirror):
    summary = measure(mirror, mirror.bigram.after, samples=2000)
    assert summary.scalars == summary.nulls
    # It must go on after the first word, choose the same word again, and then stop.
    assert summary.nulls["accepted"] == pytest.approx(1 / 8, abs=0.025)


def test_chunks_do_not_change_the_result():
    grammar = Grammar("agreement")
    one, other = (measure(grammar, grammar.bigram.after, samples=50, chunk=n) for n in (7, 50))
    assert (one.scalars, one.nulls) == (other.scalars, other.nulls)


@pytest.mark.parametrize(
    ("stream", "message"),
    [(Stream(Documents()), "language Grammar"), (Stream(Grammar(), "masked"), "next token")],
)
def test_what_cannot_be_sampled_or_parsed_is_refused(stream, message):
    with pytest.raises(UserError, match=message):
        Acceptance().check(stream, Transformer(stream.shape, layers=1, width=8, heads=1))
