from dataclasses import dataclass

import numpy as np
import pytest
import torch

from emergence.callbacks import (
    Induction,
    Metric,
    Oracle,
    StructuralProbe,
    Summary,
    Validation,
    evaluate,
)
from emergence.callbacks.measuring.measurement import Measurement
from emergence.datamodules import Documents, Stream
from emergence.errors import UserError
from emergence.lightning_modules import Transformer
from emergence.lightning_modules.model import seeded
from emergence.onsets import Mechanism

LANGUAGE = Documents(24, 6, 6, 6, 2)


def network(seed=0):
    with seeded(seed):
        return Transformer(Stream(LANGUAGE).shape, layers=1, width=16).eval()


@dataclass
class Given(Metric):
    """Scores of fixed numbers, one of which is matched with data outside the rows."""

    def prepare(self, stream, model):
        self.values = np.random.default_rng(0).normal(size=400)
        return {"values": self.values}

    def measure(self, model, inputs):
        return inputs

    def summarize(self, rows):
        values = rows["values"].numpy()
        scores = {
            "mean": values.mean(),
            "matched": (values * self.values).mean(),
            "bare": values.max(),
        }
        return Summary(scores, {"mean": 0.0, "matched": 0.0})


def test_a_plugin_gets_the_textbook_error_of_a_mean_and_none_where_resampling_would_be_wrong():
    errors = evaluate(Given(), Stream(LANGUAGE), network()).errors
    assert errors == {"mean": pytest.approx(1 / 20, rel=0.15)}


@pytest.mark.parametrize(
    ("metric", "score"),
    [
        (Validation(32), "loss"),
        (Validation(32), "context_gain"),
        (Oracle(32), "kl/grammar"),
        (Induction(32), "previous_token"),
        (Induction(32), "recall_rank"),
    ],
)
def test_an_error_is_the_spread_of_the_score_over_fresh_examples(metric, score):
    model = network()
    found = [evaluate(metric, Stream(LANGUAGE, seed=seed), model) for seed in range(60)]
    timed = [score] in [rule.scalars for rule in metric.onsets()]
    spread = np.std([each.scalars[score] - timed * each.nulls[score] for each in found], ddof=1)
    assert np.mean([each.errors[score] for each in found]) == pytest.approx(spread, rel=0.25)


def test_one_prepared_metric_serves_several_models_at_once():
    stream, metric = Stream(LANGUAGE), StructuralProbe(sentences=12, steps=3)
    first, second = network(0), network(1)
    metric.check(stream, first)
    alone = Measurement(metric, stream, first)(first)
    with torch.no_grad():
        fitted, _ = metric.fit(first), metric.fit(second)
        rows = metric.measure(first, {"index": torch.arange(4)}, fitted)
    assert metric.summarize(rows, fitted).scalars == alone.scalars
    assert alone.errors.keys() >= {"uuas", "spearman"}


@dataclass
class Timed(Given):
    """A score whose null shares most of its noise, and a fit that adds a known variance."""

    shared: float | None = 0.8
    refits: tuple = ()
    coverage: float = 0

    def summarize(self, rows):
        mean = float(rows["values"].mean())
        nulls = {} if self.shared is None else {"mean": self.shared * mean}
        refits = [Summary({"mean": mean + shift}, nulls) for shift in self.refits]
        return Summary({"mean": mean}, nulls, refits=refits, coverage=self.coverage)

    def onsets(self):
        return [Mechanism("mean")]


@pytest.mark.parametrize(
    ("metric", "error"),
    [
        (Timed(), 0.2 / 20),
        (Timed(0, (-0.12, 0.12)), 0.13),
        (Timed(0, (-0.01, 0.01), coverage=1), 0.01),
    ],
)
def test_a_timed_scores_error_is_that_of_its_lead_and_includes_the_fit(metric, error):
    assert evaluate(metric, Stream(LANGUAGE), network()).errors["mean"] == pytest.approx(
        error, rel=0.15
    )


def test_a_mechanism_with_no_null_is_an_error():
    with pytest.raises(UserError, match="Timed times mean, but gives it no null"):
        evaluate(Timed(shared=None), Stream(LANGUAGE), network())
