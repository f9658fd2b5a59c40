import numpy as np
import pytest

from emergence.datamodules import Markov, Stream, Windows
from emergence.datamodules.objectives import next_token
from emergence.errors import UserError


def examples(language, windows):
    return Stream(language).examples("test", np.arange(windows))


def last_divergences(language, windows=20_000):
    """KL(true row ‖ strategy) at the last position, for each window."""
    drawn = examples(language, windows)
    true = language.informed_oracles()["true"](drawn)[:, -1]
    return {
        name: (true * np.log(true / predict(drawn)[:, -1])).sum(-1)
        for name, predict in language.oracles().items()
    }


def test_strategies_match_a_worked_example():
    window = next_token(Windows(np.array([[0, 1, 2, 1, 0, 1, 1, 2, 1]])))
    found = {name: predict(window)[0, -1] for name, predict in Markov(ngram=3).oracles().items()}
    assert list(found) == ["uniform", "unigram", "bigram", "trigram"]
    assert found["uniform"] == pytest.approx([1 / 3] * 3)
    assert found["unigram"] == pytest.approx([1 / 4, 1 / 2, 1 / 4])
    assert found["bigram"] == pytest.approx([2 / 7, 2 / 7, 3 / 7])
    assert found["trigram"] == pytest.approx([1 / 2, 1 / 4, 1 / 4])


def test_strategies_match_a_search_of_each_prefix():
    language = Markov(context=30, symbols=2, ngram=4, alpha=0.3)
    drawn = examples(language, 4)
    for back, name in enumerate(["unigram", "bigram", "trigram", "4gram"]):
        found = language.oracles()[name](drawn)
        for window, distributions in zip(drawn.inputs.tolist(), found, strict=True):
            for last, distribution in enumerate(distributions):
                counts = np.full(2, 0.3)
                for place in range(back, last + 1):
                    if window[place - back : place] == window[last + 1 - back : last + 1]:
                        counts[window[place]] += 1
                assert distribution == pytest.approx(counts / counts.sum())


@pytest.mark.parametrize(
    ("start", "share"), [("stationary", 1 - 4 / 3 * (1 - np.log(2))), ("uniform", 0.5)]
)
def test_a_stationary_start_makes_the_first_token_likelier_to_repeat(start, share):
    tokens = examples(Markov(context=2, symbols=2, start=start), 200_000).inputs
    assert np.mean(tokens[:, 0] == tokens[:, 1]) == pytest.approx(share, abs=0.004)


@pytest.mark.parametrize(
    ("symbols", "table"), [(2, (0.212, 0.087, 0.009)), (3, (0.28, 0.17, 0.026))]
)
def test_strategies_lie_at_their_known_distances_from_the_true_row(symbols, table):
    for found, known in zip(last_divergences(Markov(symbols=symbols)).values(), table, strict=True):
        assert found.mean() == pytest.approx(known, abs=4 * found.std() / len(found) ** 0.5 + 5e-4)


def test_unigrams_beat_bigrams_on_identical_rows_and_are_useless_on_doubly_stochastic_ones():
    identical = last_divergences(Markov(prior="identical_rows"), 2000)
    assert identical["unigram"].mean() < 0.7 * identical["bigram"].mean()
    doubly = last_divergences(Markov(prior="doubly_stochastic"), 2000)
    assert doubly["unigram"].mean() > 0.9 * doubly["uniform"].mean() > 3 * doubly["bigram"].mean()


@pytest.mark.parametrize(
    ("prior", "doubly", "identical"),
    [
        ("dirichlet", 0, 0),
        ("doubly_stochastic", 1, 0),
        ("identical_rows", 0, 1),
        ("mix", 0.75, 0.25),
    ],
)
def test_each_prior_draws_its_kind_of_matrix(prior, doubly, identical):
    chains = examples(Markov(context=2, prior=prior), 10_000).windows.latents["transitions"]
    assert chains.min() > 0 and np.allclose(chains.sum(2), 1)
    columns_sum_to_one = (np.abs(chains.sum(1) - 1) < 1e-12).all(1)
    assert columns_sum_to_one.mean() == pytest.approx(doubly, rel=0.02)
    assert (chains == chains[:, :1]).all((1, 2)).mean() == pytest.approx(identical, rel=0.06)


def miscalibration(predict, drawn):
    """The largest z-score by which, after any prefix, next tokens depart from the prediction."""
    surprise = (drawn.targets == 1) - predict(drawn)[..., 1]
    worst = 0
    for last in range(drawn.inputs.shape[1]):
        prefix = drawn.inputs[:, : last + 1] @ 2 ** np.arange(last + 1)
        total, spread = (np.bincount(prefix, surprise[:, last] ** power) for power in (1, 2))
        worst = max(worst, np.abs(total / np.sqrt(spread)).max())
    return worst


@pytest.mark.parametrize("start", ["stationary", "uniform"])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"alpha": 0.4},
        {"ngram": 3},
        {"prior": "identical_rows", "alpha": 2},
        {"prior": "doubly_stochastic"},
        {"prior": "mix"},
    ],
)
def test_a_strategy_is_called_bayes_optimal_exactly_where_it_is(settings, start):
    language = Markov(context=4, symbols=2, start=start, **settings)
    drawn = examples(language, 60_000)
    exact = [name for name, each in language.oracles().items() if miscalibration(each, drawn) < 4]
    assert exact == ([language.bayes_optimal()] if language.bayes_optimal() else [])


def test_tokens_follow_the_true_rows_from_the_first_position_on():
    language = Markov(context=5, symbols=2, ngram=4)
    drawn = examples(language, 40_000)
    true = language.informed_oracles()["true"](drawn)[..., 1]
    for side in (true > 0.5, true < 0.5):
        surprise = ((drawn.targets == 1) - true) * side
        assert np.abs(surprise.sum(0) / side.sum(0)).max() < 0.012
    assert true.std(0).min() > 0.15


def test_the_row_index_reads_the_oldest_token_first():
    language = Markov(context=6, ngram=3)
    drawn = examples(language, 20)
    rows = 3 * drawn.inputs[:, -2] + drawn.inputs[:, -1]
    expected = drawn.windows.latents["transitions"][np.arange(20), rows]
    assert np.array_equal(language.informed_oracles()["true"](drawn)[:, -1], expected)


def test_a_window_depends_on_its_key_and_index_alone():
    language = Markov(prior="mix")
    tokens = language.draw(1, np.arange(8)).tokens
    assert np.array_equal(language.draw(1, np.array([5, 2])).tokens, tokens[[5, 2]])
    assert not np.array_equal(language.draw(2, np.arange(8)).tokens, tokens)


def test_every_position_has_the_next_token_as_its_target():
    drawn = examples(Markov(), 4)
    assert np.array_equal(drawn.targets[:, :-1], drawn.inputs[:, 1:])
    assert drawn.targets.min() >= 0


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"symbols": 1}, "symbols"),
        ({"alpha": 0}, "alpha"),
        ({"alpha": float("nan")}, "alpha"),
        ({"ngram": 8}, "limit of 512"),
        ({"ngram": 3, "prior": "mix"}, "ngram 2 only"),
        ({"symbols": 9, "prior": "doubly_stochastic"}, "up to 8 symbols"),
        ({"alpha": 2, "prior": "doubly_stochastic"}, "flat"),
    ],
)
def test_settings_that_cannot_be_met_are_refused(settings, reason):
    with pytest.raises(UserError, match=reason):
        Markov(**settings)
