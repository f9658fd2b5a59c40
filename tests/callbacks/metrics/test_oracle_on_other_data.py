"""The Oracle metric's `tests` and `uniform`: every mean is over all the scored positions."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from scipy.special import rel_entr

from emergence.callbacks import Oracle, evaluate
from emergence.datamodules import FilteredTree, Grammar, Language, Markov, Stream, Windows
from emergence.datamodules.examples import IGNORED
from emergence.errors import UserError
from tests.callbacks.metrics.test_oracle import Coins, Predicting, oracle_as_model, trees, untrained

CASES = Path(__file__).parents[2] / "cases"


def constant(stream, probabilities):
    return Predicting(stream, lambda each: np.tile(probabilities, (*each.inputs.shape, 1)))


def grammar_file(folder, name, rules):
    (folder / f"{name}.cfg").write_text(rules)
    return str(folder / f"{name}.cfg")


def test_a_model_at_chance_on_a_new_construction_is_far_from_the_test_grammar(caplog):
    stream = Stream(Grammar(str(CASES / "agreement_train.pcfg"), context=24))
    test = Grammar(str(CASES / "agreement_test.pcfg"), context=24)
    words = len(test.vocabulary)

    def predict(examples):
        """Follow the training grammar, and guess uniformly where it has no answer."""
        rows = stream.language.parser.windows(examples.inputs) + 1e-6
        return rows / rows.sum(-1, keepdims=True)

    metric = Oracle(windows=64, tests={"objects": {"path": test.path}})
    scores = evaluate(metric, stream, Predicting(stream, predict)).scalars

    examples = Stream(test).examples("test", np.arange(64))
    guess, truth = predict(examples)[:, :-1], examples.inputs[:, 1:, None]
    assert np.isclose(guess, 1 / words).all(-1).mean() > 0.05
    exact = test.parser.windows(examples.inputs)[:, :-1]
    assert scores["kl/grammar"] < 1e-4
    assert scores["on/objects/kl/grammar"] == pytest.approx(rel_entr(exact, guess).sum(-1).mean())
    assert scores["on/objects/kl/grammar"] > 0.4
    assert scores["on/objects/loss"] == pytest.approx(
        -np.log(np.take_along_axis(guess, truth, 2)).mean()
    )
    assert scores["on/objects/positions"] == 64 * 23
    assert {name for name in scores if name.startswith("on/objects/original/kl")} == {
        "on/objects/original/kl/unigram",
        "on/objects/original/kl/bigram",
    }
    assert "on/objects/original/stage" not in scores
    assert "leaves out on/objects/original/kl/grammar" in caplog.text


def test_a_test_grammar_with_fewer_words_has_the_divergence_worked_out_by_hand(tmp_path):
    stream = Stream(Grammar(grammar_file(tmp_path, "train", "S -> 'a' | 'b' | 'c'"), context=7))
    metric = Oracle(windows=4, tests={"new": {"path": grammar_file(tmp_path, "t", "S -> 'c' 'b'")}})
    scores = evaluate(metric, stream, constant(stream, [0.1, 0.2, 0.3, 0.4])).scalars
    # Every window is `c b <eos> c b <eos> c`, and the test grammar is certain of each token.
    expected = -np.log([0.2, 0.4, 0.3]).mean()
    assert [scores["on/new/kl/grammar"], scores["on/new/loss"]] == pytest.approx([expected] * 2)
    assert scores["on/new/accuracy"] == pytest.approx(1 / 3)
    assert scores["on/new/loss/grammar"] == pytest.approx(0, abs=1e-12)


def test_a_word_that_the_model_lacks_is_named_by_check(tmp_path):
    stream = Stream(Grammar(grammar_file(tmp_path, "train", "S -> 'a' | 'b'"), context=8))
    metric = Oracle(tests={"new": {"path": grammar_file(tmp_path, "test", "S -> 'a' 'wug'")}})
    with pytest.raises(UserError, match="the test new: the model's vocabulary lacks 'wug';"):
        metric.check(stream, untrained(stream))


@dataclass
class Letters(Language):
    """Independent letters, of which the first is drawn three times as often as each other one."""

    letters: str = "abc"
    context: int = 6

    @property
    def vocabulary(self):
        return list(self.letters)

    @property
    def shares(self):
        return np.array([3] + [1] * (len(self.letters) - 1)) / (len(self.letters) + 2)

    def sample(self, rng):
        return rng.choice(len(self.letters), self.context, p=self.shares)

    def oracles(self, objective="next_token"):
        return {"exact": lambda examples: np.tile(self.shares, (*examples.inputs.shape, 1))}


@pytest.mark.parametrize(("objective", "read"), [("next_token", {0, 2}), ("masked", {0, 2, 3})])
def test_words_in_another_order_reach_the_model_as_its_own_ids(objective, read):
    stream, seen = Stream(Letters(), objective), []

    def predict(examples):
        seen.append(set(examples.inputs.ravel()))
        return stream.language.oracles()["exact"](examples)

    metric = Oracle(windows=2000, chunk=2000, tests={"ca": {"letters": "ca"}})
    scores = evaluate(metric, stream, Predicting(stream, predict)).scalars
    assert seen[-1] == read
    assert scores["on/ca/kl/exact"] == pytest.approx(rel_entr([0.75, 0.25], [0.2, 0.6]).sum())
    assert scores["on/ca/original/kl/exact"] == pytest.approx(0, abs=1e-12)
    assert scores["on/ca/accuracy"] == pytest.approx(0.25, abs=0.03)


def test_a_test_with_other_root_labels_is_refused():
    stream = Stream(FilteredTree(), "root")
    with pytest.raises(UserError, match="it has 3 root labels, but the model predicts 4"):
        Oracle(tests={"few": {"symbols": 3}}).check(stream, untrained(stream))


@pytest.mark.parametrize("objective", ["masked", "next_token", "root"])
def test_a_model_that_is_bp2_is_still_bp2_at_another_level(objective):
    stream = trees(objective, filtering=2)
    metric = Oracle(windows=32, tests={"level4": {"filtering": 4}})
    summary = evaluate(metric, stream, oracle_as_model(stream, "bp2"))
    scores = summary.scalars
    for prefix in ("on/level4/", "on/level4/original/"):
        assert scores[f"{prefix}kl/bp2"] == pytest.approx(0, abs=1e-12)
        assert scores[f"{prefix}gap/bp2/bp4"] > 0.01
        assert summary.texts[f"{prefix}nearest"] == "bp2"
    assert scores["on/level4/kl/bp4"] == pytest.approx(scores["on/level4/gap/bp4/bp2"])


def test_a_name_follows_the_test_language_when_both_languages_answer():
    stream = Stream(Markov(context=12))
    metric = Oracle(
        windows=16, tests={"sparse": {"alpha": 0.1}, "rows": {"prior": "identical_rows"}}
    )
    scores = evaluate(metric, stream, oracle_as_model(stream, "bigram")).scalars
    assert scores["on/sparse/kl/bigram"] > 0.05
    for name in ("sparse/original", "rows", "rows/original"):
        assert scores[f"on/{name}/kl/bigram"] == pytest.approx(0, abs=1e-12)


def copying_trees(objective):
    """Trees whose leaves all equal the root, so that most other inputs are ruled out."""
    copying = np.zeros((2, 2, 2))
    copying[0, 0, 0] = copying[1, 1, 1] = 1
    return Stream(FilteredTree(copying, depth=2), objective)


@pytest.mark.parametrize("objective", ["masked", "next_token", "root"])
def test_oracles_that_rule_out_random_inputs_are_left_out_with_a_note(objective, caplog):
    stream = copying_trees(objective)
    summary = evaluate(Oracle(windows=64, uniform=True), stream, untrained(stream))
    logged = [*summary.scalars, *summary.arrays, *summary.texts]
    assert [name for name in logged if name.startswith("on/")] == ["on/uniform/positions"]
    assert "leaves out on/uniform/kl/bp0" in caplog.text


def test_an_oracle_that_answers_all_random_inputs_is_scored_on_them_all():
    stream = Stream(Grammar("dyck", context=8))
    scores = evaluate(Oracle(windows=16, uniform=True), stream, untrained(stream)).scalars
    assert scores["on/uniform/positions"] == 16 * 7
    assert "on/uniform/kl/unigram" in scores
    assert not {"on/uniform/kl/grammar", "on/uniform/stage"} & scores.keys()


def test_an_exact_oracle_that_fails_on_its_own_test_language_is_refused():
    class Broken(Coins):
        def oracles(self, objective="next_token"):
            share = 0.5 if self.bias is None else 0.0
            return {"exact": lambda examples: np.full((*examples.inputs.shape, 2), share)}

        def bayes_optimal(self, objective="next_token"):
            return "exact"

    stream = Stream(Broken())
    with pytest.raises(UserError, match=r"exact of Broken must return .* under on/loaded/"):
        evaluate(Oracle(windows=4, tests={"loaded": {"bias": 0.9}}), stream, untrained(stream))


def test_a_test_whose_language_lacks_the_chosen_oracle_keeps_the_loss(caplog):
    stream = Stream(Markov(context=12, ngram=3))
    metric = Oracle(windows=8, oracles=["trigram"], tests={"short": {"ngram": 2}})
    scores = evaluate(metric, stream, untrained(stream)).scalars
    assert {"on/short/loss", "on/short/original/kl/trigram"} < scores.keys()
    assert "on/short/kl/trigram" not in scores and "no on/short/stage" in caplog.text


def test_no_loss_is_logged_if_only_some_last_positions_have_a_target(caplog):
    class Continued(Coins):
        def draw(self, key, indices):
            windows = super().draw(key, indices)
            targets = np.roll(windows.tokens, -1, axis=1)
            targets[indices % 2 == 0, -1] = IGNORED
            return Windows(windows.tokens, windows.latents | {"targets": targets})

    stream = Stream(Continued())
    scores = evaluate(Oracle(windows=8, positions="last"), stream, untrained(stream)).scalars
    assert scores["positions"] == 8
    assert not [name for name in scores if name.startswith(("loss", "accuracy"))]
    assert "4 of the 8 scored positions have no target" in caplog.text
