import numpy as np
import pytest
from scipy import stats

from emergence.onsets import Mechanism, Onset
from emergence.reporting.estimates import Emergence, Mean, onset_ratio
from emergence.reporting.maps import pareto_frontier
from emergence.reporting.runs import Condition
from emergence.reporting.survival import posterior
from tests.synthetic import curves

NEVER = 1e9


def emergence(steps, runs="run", **settings):
    found = [Mechanism("x").find(curves({"x": step}, **settings))[0] for step in steps]
    return Emergence("x", Condition({}, []), {f"{runs}{n}": each for n, each in enumerate(found)})


@pytest.mark.parametrize("count", [3, 5, 40])
def test_exact_values_get_students_interval(count):
    values = np.random.default_rng(count).normal(6, 0.4, count)
    low, high = stats.ttest_1samp(values, 0).confidence_interval()
    assert posterior(values, values).interval() == pytest.approx([low, high], abs=(high - low) / 25)


def test_many_censored_values_get_scipys_censored_fit():
    values = np.random.default_rng(0).normal(6, 0.5, 200)
    late, lows = values > 6.1, np.minimum(values, 6.1)
    mean, _ = stats.norm.fit(stats.CensoredData.right_censored(lows, late))
    assert posterior(lows, np.where(late, np.inf, lows)).median == pytest.approx(mean, abs=0.02)
    assert mean - lows.mean() > 0.1


@pytest.mark.parametrize(
    ("seeds", "spread", "per_decade", "censored"),
    [(3, 0.3, 8, 0.2), (5, 0.5, 8, 0.35), (10, 0.3, 8, 0.5), (3, 0.05, 2, 0.01)],
)
def test_the_interval_covers_the_true_median_of_noisy_censored_curves(
    seeds, spread, per_decade, censored
):
    rng, covered = np.random.default_rng(0), []
    for truth in rng.uniform(300, 3000, 150):
        last_step = round(truth * np.exp(spread * stats.norm.isf(censored)))
        steps = truth * rng.lognormal(0, spread, seeds)
        low, high = emergence(steps, last_step=last_step, per_decade=per_decade, rng=rng).interval
        covered += [low < truth < high] if low else []
    assert len(covered) > 120
    assert np.mean(covered) >= 0.9


def test_a_censored_run_is_neither_dropped_nor_taken_for_its_last_step():
    seen = [500, 600, 700]
    dropped, as_last = emergence(seen).step, emergence([*seen, 800, 800]).step
    assert emergence([*seen, NEVER, NEVER], last_step=800).step > as_last > dropped


def test_a_run_that_has_barely_begun_changes_nothing():
    three = emergence([500, 700, 1100])
    four = Emergence("x", three.condition, {**three.onsets, "new": Onset("x", 0)})
    assert four.step == pytest.approx(three.step, rel=0.02)
    assert four.interval == pytest.approx(three.interval, rel=0.02)


@pytest.mark.parametrize(
    ("steps", "note"),
    [
        ([NEVER] * 3, "not by step 10,000"),
        ([500, NEVER, NEVER], "too few onsets"),
        ([500, 3000, *[NEVER] * 5], "the median is after step 10,000"),
    ],
)
def test_no_onset_is_given_where_the_runs_cannot_place_it(steps, note):
    found = emergence(steps)
    assert found.step is None and note in found.note


def test_one_seed_has_an_onset_and_no_interval():
    found = emergence([500])
    assert found.step == pytest.approx(500, rel=0.1) and found.interval == (None, None)


@pytest.mark.parametrize("runs", ["run", "other"])
def test_like_conditions_are_seldom_told_apart_and_unlike_ones_are(runs):
    def verdicts(factor):
        draws = 1000 * np.random.default_rng(0).lognormal(0, 0.25, (60, 2, 4))
        pairs = ((emergence(a * factor, runs), emergence(b)) for a, b in draws)
        return np.array([onset_ratio(*pair).verdict("later", "earlier") for pair in pairs])

    assert (verdicts(1) == "undecided").mean() >= 0.9
    assert (verdicts(4) == "later").mean() >= 0.9


def test_a_control_with_no_onset_is_later_only_if_it_ran_long_enough():
    language = emergence([400, 500, 600])
    for last_step, verdict in ((10_000, "later"), (500, "undecided")):
        control = emergence([NEVER] * 3, "control", last_step=last_step)
        assert onset_ratio(control, language).ratio is None
        assert onset_ratio(control, language).verdict("later", "earlier") == verdict
        assert onset_ratio(language, control).verdict("earlier", "later") == verdict


def test_a_difference_of_means_is_welchs():
    one, other = np.array([1.0, 2, 4]), np.array([7.0, 7.5, 9, 12])
    expected = stats.ttest_ind(one, other, equal_var=False).confidence_interval()
    assert (Mean.of(one) - Mean.of(other)).interval() == pytest.approx(tuple(expected))


def test_the_frontier_holds_the_lowest_cells_that_emerged():
    emerged = {(x, y): x * y >= 3 for x in (1, 2, 3) for y in (1, 2, 3)}
    assert pareto_frontier(emerged) == {(1, 3), (2, 2), (3, 1)}
