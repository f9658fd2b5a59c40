import tracemalloc
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from scipy.special import rel_entr
from scipy.stats import spearmanr

from emergence.callbacks import Oracle, evaluate
from emergence.datamodules import Examples, FilteredTree, Language, Stream, Windows
from emergence.datamodules.examples import IGNORED
from emergence.errors import UserError
from emergence.lightning_modules import Model, Transformer
from emergence.lightning_modules.model import seeded


class Predicting(Model):
    """An oracle in a model's place."""

    layers, device = 1, torch.device("cpu")

    def __init__(self, stream, predict):
        super().__init__()
        self.shape, self.causal = stream.shape, stream.objective == "next_token"
        self.predict = predict

    def layer_sites(self, layer):
        return ()

    def traverse(self, tokens, trace, layers, allowed, logits):
        ids = tokens.numpy()
        trace.logits = torch.tensor(self.predict(Examples(ids, ids, Windows(ids)))).log()


@dataclass
class Coins(Language):
    """Each window tosses a coin of its own, with a uniform bias unless one is given."""

    context: int = 12
    bias: float | None = None

    vocabulary = ("tails", "heads")

    def draw(self, key, indices):
        draws = np.array(
            [np.random.default_rng([key, i]).random(self.context + 1) for i in indices]
        )
        bias = draws[:, 0] if self.bias is None else np.full(len(draws), self.bias)
        return Windows((draws[:, 1:] < bias[:, None]).astype(np.int64), {"bias": bias})

    def oracles(self, objective="next_token"):
        def laplace(examples):
            return distribution((examples.inputs.cumsum(1) + 1) / (np.arange(self.context) + 3))

        return {
            "fair": lambda examples: distribution(0.5 + 0 * examples.inputs),
            "laplace": laplace,
        }

    def informed_oracles(self, objective="next_token"):
        return {"true": lambda e: distribution(e.windows.latents["bias"][:, None] + 0 * e.inputs)}


def distribution(heads):
    return np.stack([1 - heads, heads], axis=-1)


def trees(objective="masked", masks=1, **settings):
    return Stream(FilteredTree("reference", **settings), objective, masks)


def oracle_as_model(stream, name):
    return Predicting(stream, stream.language.oracles(stream.objective)[name])


def untrained(stream):
    with seeded(0):
        return Transformer(stream.shape, 1, 8, 1, causal=stream.objective == "next_token")


@pytest.mark.parametrize("objective", ["masked", "next_token", "root"])
@pytest.mark.parametrize("level", range(5))
def test_an_oracle_passed_as_the_model_is_at_zero_and_its_own_stage(objective, level):
    stream, name = trees(objective, masks=2), f"bp{level}"
    summary = evaluate(Oracle(windows=64), stream, oracle_as_model(stream, name))
    scores = summary.scalars
    assert scores[f"kl/{name}"] == pytest.approx(0, abs=1e-12)
    assert all(scores[f"kl/bp{other}"] > 1e-3 for other in range(5) if other != level)
    assert (summary.texts["nearest"], scores["stage"]) == (name, 4 - level)
    assert [scores[f"agreement/{name}"], scores[f"spearman/{name}"]] == pytest.approx([1, 1])
    assert scores["accuracy"] == pytest.approx(scores[f"accuracy/{name}"])
    assert scores["kl/bp0"] == pytest.approx(scores.get(f"gap/bp0/{name}", 0), abs=1e-12)


def test_scores_match_scipy_on_an_untrained_model():
    stream = trees(masks=3)
    model, examples = untrained(stream), stream.examples("test", np.arange(50))
    summary = evaluate(Oracle(windows=50, chunk=7), stream, model)
    hidden, truth = examples.targets != IGNORED, examples.targets[examples.targets != IGNORED]
    guess = model(torch.tensor(examples.inputs)).detach().double().softmax(-1).numpy()[hidden]
    exact = stream.language.masked_posterior(examples.inputs)[hidden]
    expected = {
        "kl/bp0": rel_entr(exact, guess).sum(1).mean(),
        "agreement/bp0": np.mean(exact.argmax(1) == guess.argmax(1)),
        "spearman/bp0": spearmanr(exact.ravel().astype(np.float32), guess.ravel()).statistic,
        "accuracy": np.mean(guess.argmax(1) == truth),
        "accuracy/bp0": np.mean(exact.argmax(1) == truth),
        "loss": -np.log(guess[np.arange(150), truth]).mean(),
        "positions": 150,
    }
    assert {name: summary.scalars[name] for name in expected} == pytest.approx(expected, abs=1e-5)
    assert summary.nulls["kl/bp0"] == pytest.approx(rel_entr(exact, 0.25).sum(1).mean())
    assert abs(summary.scalars["spearman/bp0"]) < 0.3
    assert sorted(summary.arrays["calibration"][0]) == pytest.approx(
        sorted(exact.ravel()), abs=1e-6
    )
    assert summary.figures["calibration"]().axes[0].get_xlabel() == "oracle bp0"


def test_a_uniform_guess_scores_every_null():
    stream = trees()
    model = Predicting(stream, lambda examples: np.full((*examples.inputs.shape, 4), 0.25))
    summary = evaluate(Oracle(windows=32), stream, model)
    assert {name: summary.scalars[name] for name in summary.nulls} == pytest.approx(summary.nulls)
    assert (summary.nulls["accuracy"], summary.nulls["loss"]) == pytest.approx((0.25, np.log(4)))
    assert "spearman/bp0" not in summary.scalars


def test_a_diverged_model_has_no_stage():
    stream = trees()
    model = Predicting(stream, lambda examples: np.full((*examples.inputs.shape, 4), np.nan))
    summary = evaluate(Oracle(windows=8), stream, model)
    assert np.isnan(summary.scalars["kl/bp0"]) and "stage" not in summary.scalars


def test_other_levels_are_scored_with_the_training_grammar():
    stream = Stream(FilteredTree(seed=5), "root")
    stream.language.restore(FilteredTree("reference").tables)
    metric = Oracle(windows=4000, tests={"level2": {"filtering": 2}}, uniform=True, chunk=4000)
    summary = evaluate(metric, stream, oracle_as_model(stream, "bp0"))
    scores = summary.scalars
    assert scores["on/level2/accuracy"] == pytest.approx(0.414, abs=0.025)
    assert scores["on/level2/accuracy/bp2"] == pytest.approx(0.727, abs=0.025)
    assert scores["on/uniform/kl/bp0"] == pytest.approx(0, abs=1e-12)
    assert "on/uniform/accuracy" not in scores and "on/level2/loss/bp0" not in scores
    assert metric.onsets()[0].names == ("bp4", "bp3", "bp2", "bp1", "bp0")


def test_informed_oracles_are_measured_but_are_no_stage():
    stream = Stream(Coins())
    metric = Oracle(windows=2000, positions="last", tests={"loaded": {"bias": 0.9}}, chunk=2000)
    summary = evaluate(metric, stream, oracle_as_model(stream, "laplace"))
    scores = summary.scalars
    assert metric.onsets()[0].names == ("fair", "laplace")
    assert scores["positions"] == 2000 and "accuracy" not in scores
    assert scores["kl/true"] == pytest.approx(scores["gap/true/laplace"])
    # The mean entropy of a coin of uniform bias is half a nat.
    assert scores["gap/true/fair"] == pytest.approx(np.log(2) - 0.5, abs=0.015)
    assert scores["on/loaded/gap/true/fair"] == pytest.approx(rel_entr([0.9, 0.1], 0.5).sum())


def test_sampled_positions_estimate_all_positions():
    stream = Stream(Coins())
    model = oracle_as_model(stream, "fair")
    whole = evaluate(Oracle(windows=600), stream, model).scalars
    sample = evaluate(Oracle(windows=600, most_probabilities=3600), stream, model).scalars
    assert (whole["positions"], sample["positions"]) == (6600, 1800)
    assert sample["kl/laplace"] == pytest.approx(whole["kl/laplace"], abs=0.005)


@dataclass
class Wide(Language):
    context: int = 400

    vocabulary = tuple(map(str, range(1500)))

    def sample(self, rng):
        return rng.integers(1500, size=self.context)

    def oracles(self, objective="next_token"):
        return {"flat": lambda examples: np.full((*examples.inputs.shape, 1500), 1 / 1500)}


def test_memory_stays_far_below_that_of_all_answers():
    stream, metric = Stream(Wide()), Oracle(windows=128, most_probabilities=1 << 19)
    model = untrained(stream)
    metric.check(stream, model)
    tracemalloc.start()
    metric.prepare(stream, model)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 128 * 400 * 1500 * 8 / 10


def test_overlap_is_the_share_of_test_windows_that_are_trained_on():
    stream = Stream(FilteredTree("reference", depth=3), "root", train_size=500)
    trained = {tuple(row) for row in stream.windows("train", np.arange(500)).tokens}
    seen = np.mean([tuple(row) in trained for row in stream.windows("test", np.arange(200)).tokens])
    assert 0.05 < seen < 0.95
    assert evaluate(Oracle(windows=200), stream, untrained(stream)).scalars["overlap"] == seen


def test_an_oracle_that_does_not_sum_to_one_is_refused():
    class Counts(Coins):
        def oracles(self, objective="next_token"):
            return {"counts": lambda examples: np.ones((*examples.inputs.shape, 2))}

    stream = Stream(Counts())
    with pytest.raises(UserError, match="counts of Counts must return probabilities"):
        evaluate(Oracle(windows=4), stream, untrained(stream))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"oracles": ["bp9"]}, "no oracle 'bp9'"),
        ({"oracles": []}, "must name one of"),
        ({"positions": "last"}, "needs the next_token objective"),
        ({"most_probabilities": 10}, "raise it to 1024"),
        ({"tests": {"a/b": {}}}, "cannot be named"),
        ({"tests": {"a": {"level": 1}}}, "no setting 'level'"),
        ({"tests": {"a": {"filtering": "high"}}}, "filtering"),
        ({"tests": {"a": {"filtering": 7}}}, "filtering is 7"),
        ({"tests": {"a": {"depth": 3}}}, "the test a: .* changes the context from 16 to 8"),
    ],
)
def test_bad_settings_are_refused_by_check(settings, message):
    with pytest.raises(UserError, match=message):
        Oracle(**settings).check(trees(), untrained(trees()))


def test_the_shortfall_is_the_best_oracles_accuracy_less_the_models():
    stream = Stream(Coins())
    oracles = stream.language.oracles()
    best = evaluate(Oracle(), stream, Predicting(stream, oracles["laplace"]))
    assert best.scalars["accuracy_shortfall"] == 0
    fair = evaluate(Oracle(), stream, Predicting(stream, oracles["fair"]))
    lead = fair.scalars["accuracy/laplace"] - 0.5
    assert lead > 0.15 and fair.scalars["accuracy_shortfall"] == pytest.approx(lead)
    assert fair.nulls["accuracy_shortfall"] == pytest.approx(lead)
    assert 0 < fair.errors["accuracy_shortfall"] < 0.02
