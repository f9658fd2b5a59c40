import numpy as np
import pytest

from emergence.datamodules import HashedNgrams, Stream
from emergence.datamodules.examples import Windows
from emergence.datamodules.objectives import next_token
from emergence.errors import UserError
from tests.predictions import loss, miscalibration

SMALL = {"context": 48, "words": 6, "table_count": 50, "shortest": 2, "longest": 14}


def laws_after(language, *windows):
    return language.oracles()["exact"](next_token(Windows(np.array(windows))))[:, -1]


def test_sentences_have_10_to_109_words_uniformly():
    windows = HashedNgrams(context=20_000).draw(1, np.arange(20))
    lengths = np.concatenate([np.bincount(row[row >= 0]) for row in windows.latents["sentence"]])
    assert (lengths.min(), lengths.max()) == (10, 109)
    assert lengths.mean() == pytest.approx(59.5, abs=1.2)
    assert (windows.latents["sentence"][windows.tokens == 999] == -1).all()


def test_exponents_are_a_normal_law_raised_to_1_2():
    exponents = HashedNgrams(table_count=20_000).tables["exponents"]
    assert np.mean(exponents == 1.2) == pytest.approx(0.2525, abs=0.01)
    assert np.median(exponents) == pytest.approx(2, abs=0.03)


def test_one_word_makes_up_most_of_the_corpus():
    shares = [np.mean(HashedNgrams(seed=n).draw(1, np.arange(40)).tokens == 0) for n in range(6)]
    assert 0.5 < np.mean(shares) < 0.7
    assert len(set(shares)) == 6


def test_equal_tables_give_their_power_law():
    language = HashedNgrams(**SMALL, exponent_std=0)
    weights = np.arange(1.0, 7) ** -2
    # Three words in, the lengths 3 to 14 remain.
    expected = [*(11 / 12 * weights / weights.sum()), 1 / 12]
    np.testing.assert_allclose(laws_after(language, [0, 3, 1])[0], expected)


def test_the_law_reads_the_sentences_last_two_to_the_j_minus_one_tokens():
    language = HashedNgrams(**SMALL, orders=3, least_exponent=0)
    base, fifth, fourth = laws_after(language, [0, 1, 2, 3, 4], [5, 1, 2, 3, 4], [0, 5, 2, 3, 4])
    assert np.array_equal(base, fifth)
    assert not np.allclose(base, fourth)
    assert np.array_equal(*laws_after(language, [0, 1, 6, 3], [2, 2, 6, 3]))


def test_exact_oracle_is_calibrated_and_beats_the_mean_table():
    language = HashedNgrams(**SMALL)
    assert miscalibration(language, "exact", 3000) < 4.5
    assert loss(language, "exact", 300) < loss(language, "mean_table", 300) - 0.01


def test_a_window_depends_on_its_index_alone():
    stream = Stream(HashedNgrams(**SMALL))
    assert np.array_equal(stream.windows("a", [7]).tokens[0], stream.windows("a", [3, 7]).tokens[1])


@pytest.mark.parametrize("settings", [{"longest": 5}, {"orders": 99}, {"table_count": 10**9}])
def test_bad_settings_are_refused_by_name(settings):
    with pytest.raises(UserError, match=next(iter(settings))):
        HashedNgrams(**settings)


def test_restoring_replaces_what_was_worked_out_from_the_earlier_tables():
    kept, other = HashedNgrams(context=32, words=20), HashedNgrams(context=32, words=20)
    kept.restore({"exponents": kept.tables["exponents"] + 2})
    other.draw(0, np.arange(4))
    other.restore(kept.tables)
    assert np.array_equal(*(each.draw(0, np.arange(4)).tokens for each in (kept, other)))
