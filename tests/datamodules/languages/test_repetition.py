from concurrent.futures import ThreadPoolExecutor
from itertools import product

import numpy as np
import pytest

from emergence.datamodules import Repetition, Stream
from emergence.datamodules.languages.repetition import language as repetition
from emergence.datamodules.statistics import measure_repeats
from emergence.errors import UserError

SMALL = {"words": 100, "entropy": 4.0, "iterations": 300}
LEVELS = (0.1, 0.3, 0.5, 0.7, 0.9)


def tokens(language, windows):
    return language.draw(0, np.arange(windows)).tokens


@pytest.fixture
def text(tmp_path):
    """Forty words in so short a text that most bigrams never occur."""
    words = np.random.default_rng(0).permutation(np.tile(np.arange(40), 4))
    (tmp_path / "text.txt").write_text(" ".join(f"word{word}" for word in words))
    return str(tmp_path / "text.txt")


@pytest.mark.parametrize(("frequency", "reliability"), list(product(LEVELS, LEVELS)))
def test_measured_frequency_and_reliability_are_those_asked_for(frequency, reliability):
    asked = {"frequency": frequency, "reliability": reliability}
    measured = measure_repeats(tokens(Repetition(**asked, **SMALL), round(1200 / frequency + 4000)))
    assert measured == pytest.approx(asked, abs=0.01)


@pytest.mark.parametrize(("frequency", "reliability"), [(1, 1), (1, 0), (0.5, 1), (0.5, 0)])
def test_the_ends_of_both_ranges_are_met_in_the_smallest_language(frequency, reliability):
    language = Repetition(16, 16, frequency, reliability, dependency=False)
    measured = measure_repeats(tokens(language, 30_000))
    assert measured["frequency"] == pytest.approx(frequency, abs=0.01)
    assert measured["reliability"] == reliability


def test_at_frequency_zero_a_window_can_use_every_word():
    windows = tokens(Repetition(17, 17, frequency=0, dependency=False), 50)
    assert (np.sort(windows) == np.arange(17)).all()


def test_the_first_half_has_no_repeats_and_no_id_follows_itself():
    windows = tokens(Repetition(frequency=0.9, **SMALL), 500)
    assert np.diff(np.sort(windows[:, :32])).all()
    assert np.diff(windows).all()


def test_a_window_depends_on_its_key_and_index_alone():
    language = Repetition(**SMALL)
    windows = tokens(language, 8)
    assert np.array_equal(language.draw(0, np.array([5, 2])).tokens, windows[[5, 2]])
    assert not np.array_equal(language.draw(1, np.arange(8)).tokens, windows)


@pytest.mark.parametrize("base", ["optimised", "one row", "counted"])
def test_sampled_tokens_follow_the_exact_oracle(base, text):
    settings = {"optimised": SMALL, "one row": {"words": 40, "dependency": False}}
    language = Repetition(24, frequency=0.7, **settings.get(base, {"text": text}))
    drawn = Stream(language).examples("test", np.arange(1500))
    distributions = language.oracles()["exact"](drawn)
    assert np.allclose(distributions.sum(-1), 1)
    distributions = distributions[:, :-1]
    happened = drawn.targets[:, :-1, None] == np.arange(distributions.shape[2])
    assert distributions[happened].min() > 0
    # Among the events of each probability, and of each id, as many happen as it predicts.
    for group in (np.ceil(distributions * 20).astype(int), np.indices(distributions.shape)[2]):
        excess = np.bincount(group.ravel(), (happened - distributions).ravel())
        variance = np.bincount(group.ravel(), (distributions * (1 - distributions)).ravel())
        assert (np.abs(excess) <= 4.5 * np.sqrt(variance) + 1e-6).all()


def test_the_first_token_follows_the_stationary_distribution(text):
    for language in (Repetition(16, **SMALL), Repetition(16, text=text)):
        distribution, transitions = language.tables["stationary"], language.tables["transitions"]
        np.testing.assert_allclose(distribution @ transitions, distribution, rtol=1e-4)
        shares = np.bincount(tokens(language, 20_000)[:, 0], minlength=len(distribution)) / 20_000
        np.testing.assert_allclose(shares, distribution, atol=0.01)


def test_a_sparse_text_still_gives_the_repeats_asked_for(text):
    language = Repetition(32, frequency=0.3, reliability=0.7, text=text)
    assert sorted(language.vocabulary) == sorted(f"word{word}" for word in range(40))
    asked = {"frequency": 0.3, "reliability": 0.7}
    assert measure_repeats(tokens(language, 20_000)) == pytest.approx(asked, abs=0.01)


@pytest.mark.parametrize("categories", [False, True])
@pytest.mark.parametrize(
    ("marginal", "weights"),
    [
        ("uniform", np.ones(100)),
        ("gaussian", np.exp(-((np.arange(100) - 50) ** 2) / (2 * 12.5**2))),
        ("zipf", 1 / np.arange(1, 101)),
    ],
)
def test_the_optimised_matrix_has_the_shape_asked_for(marginal, weights, categories):
    language = Repetition(marginal=marginal, categories=categories, **SMALL)
    transitions = language.tables["transitions"].astype(float)
    distribution = np.linalg.matrix_power(transitions, 200)[0]
    assert np.abs(np.sort(distribution) - np.sort(weights) / weights.sum()).sum() < 0.02
    unit = transitions / np.linalg.norm(transitions, axis=1, keepdims=True)
    within = np.vecdot(unit[::2], unit[1::2]).mean()
    assert within == pytest.approx(0.4 if categories else 0.1, abs=0.05)
    entropy = -distribution @ np.vecdot(transitions, np.log2(transitions))
    assert entropy == pytest.approx(4, abs=0.6)
    assert language.report()["base_entropy_in_bits"] == pytest.approx(entropy, abs=1e-3)
    assert language.report()["base_cosine_within"] == pytest.approx(within, abs=1e-4)


def test_jobs_that_start_at_once_optimise_once(monkeypatch, capsys):
    calls, optimise = [], repetition.optimise
    monkeypatch.setattr(repetition, "optimise", lambda *given: calls.append(1) or optimise(*given))
    languages = [Repetition(frequency=share, seed=71, **SMALL) for share in LEVELS]
    with ThreadPoolExecutor(len(languages)) as pool:
        matrices = [tables["transitions"] for tables in pool.map(Repetition.build, languages)]
    assert len(calls) == 1
    assert all(np.array_equal(matrix, matrices[0]) for matrix in matrices)
    assert "300/300" in capsys.readouterr().err
    assert not np.array_equal(Repetition(seed=72, **SMALL).tables["transitions"], matrices[0])


def test_an_edited_text_is_counted_again_and_a_kept_one_needs_no_file(text, tmp_path):
    first = Repetition(16, text=text)
    windows = tokens(first, 4)
    (tmp_path / "text.txt").write_text(" ".join("abcdefghijklmnop"))
    assert Repetition(16, text=text).vocabulary == list("abcdefghijklmnop")
    resumed = Repetition(16, text=str(tmp_path / "gone.txt"))
    resumed.restore(first.tables)
    assert resumed.vocabulary == first.vocabulary
    assert np.array_equal(tokens(resumed, 4), windows)


def test_a_missed_target_is_refused_unless_accepted():
    settings = {"words": 100, "marginal": "uniform", "entropy": 6.2}
    with pytest.raises(UserError, match=r"reached entropy 4\.\d+, not 6\.2"):
        Repetition(**settings).build()
    assert Repetition(**settings, accept_misses=True).report()["base_entropy_in_bits"] < 5.2


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"context": 8}, "at least 16"),
        ({"words": 50}, "needs 64 distinct"),
        ({"frequency": 1.2}, "from 0 to 1"),
        ({"words": 50_000}, "above the limit"),
        ({"words": 128}, "equal categories"),
        ({"words": 100}, "cannot exceed the 5.31"),
        ({"dependency": False, "categories": True}, "categories does not apply"),
        ({"text": "a.txt", "marginal": "uniform"}, "marginal does not apply"),
        ({"text": "absent.txt"}, "not a file"),
    ],
)
def test_settings_that_cannot_be_met_are_refused(settings, reason):
    with pytest.raises(UserError, match=reason):
        Repetition(**settings).build()


@pytest.mark.parametrize("content", ["", "too few words"])
def test_a_text_with_fewer_words_than_the_context_is_refused(tmp_path, content):
    (tmp_path / "short.txt").write_text(content)
    with pytest.raises(UserError, match="distinct words" if content else "holds no text"):
        Repetition(text=str(tmp_path / "short.txt")).build()
