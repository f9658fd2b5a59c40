import numpy as np
import pytest

from emergence.onsets import Onset
from emergence.reporting.splits import onset_split, score_split
from tests.synthetic import NEVER, emergence


def onset(step, last_step, per_decade=20):
    before = np.floor(np.log10(step) * per_decade)
    between = tuple(round(10 ** (place / per_decade)) for place in (before, before + 1))
    if step > last_step:
        return Onset("x", last_step)
    return Onset("x", last_step, step if 1.5 * between[1] <= last_step else None, between)


@pytest.mark.parametrize("seeds", [3, 5, 10, 30])
@pytest.mark.parametrize("last_step", [3000, 10**6])
def test_one_group_of_onsets_is_seldom_split(seeds, last_step):
    draws = 1000 * np.random.default_rng(0).lognormal(0, 0.5, (500, seeds))
    splits = [onset_split([onset(step, last_step) for step in steps]) for steps in draws]
    assert np.mean([split is not None for split in splits]) <= 0.03


@pytest.mark.parametrize("seeds", [3, 5, 10, 30])
def test_one_group_of_scores_is_seldom_split_even_with_a_long_tail(seeds):
    draws = np.random.default_rng(0).normal(0, 1, (1000, seeds))
    assert np.mean([score_split(values, 0.1) is not None for values in draws]) <= 0.02
    assert np.mean([score_split(np.exp(each), 0.1, True) is not None for each in draws]) <= 0.02


def test_two_clusters_of_onsets_are_described_and_get_no_median():
    found = emergence([200, 210, 220, 230, 3000, 3100, 3300], per_decade=20)
    assert found.split.first == "4 emerged at step 200 to 230"
    assert found.split.second.startswith("3 emerged")
    assert (found.step, found.knot, found.interval) == (None, None, (None, None))


def test_a_run_without_an_onset_splits_the_seeds_only_if_it_ran_far_longer():
    assert emergence([500, 600, NEVER], last_step=3100).split.second == "1 had not by step 3,100"
    assert emergence([500, 600, NEVER], last_step=2900).split is None


def test_stages_that_begin_at_neighbouring_evaluations_are_one_group():
    onsets = [Onset("x", 1000, 100, (32, 100)), Onset("x", 1000, 316, (100, 316))]
    assert onset_split(onsets * 50) is None


def test_last_scores_split_only_if_they_are_a_margin_apart():
    split = score_split(np.array([0.9, 0.02, 0.92, 0.03, 0.91]), 0.1)
    assert str(split) == "seeds split: 2 ended at 0.02 to 0.03, and 3 ended at 0.9 to 0.92"
    assert score_split(np.array([1.0] * 9 + [0.98]), 0.1) is None
