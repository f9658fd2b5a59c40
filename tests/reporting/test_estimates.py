import numpy as np
import pytest
from scipy import stats

from emergence.onsets import Mechanism, Onset
from emergence.reporting.censoring import last_confirmable
from emergence.reporting.confidence import Estimate
from emergence.reporting.estimates import Emergence, log_bounds, share_interval
from emergence.reporting.maps import pareto_frontier
from emergence.reporting.ratios import onset_ratio
from emergence.reporting.survival import posterior
from tests.synthetic import NEVER, emergence

WITHDRAWN = Mechanism("x", withdrawn=True)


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
    [(3, 0.3, 8, 0.2), (5, 0.5, 8, 0.35), (10, 0.3, 20, 0.5), (3, 0.05, 2, 0.01)],
)
def test_the_interval_covers_the_true_median_of_noisy_censored_curves(
    seeds, spread, per_decade, censored
):
    rng, covered = np.random.default_rng(0), []
    for truth in rng.uniform(300, 3000, 150):
        # A run must go on for three evaluations, and a factor of 1.5, to confirm an onset.
        to_confirm = max(1.5, 10 ** (2 / per_decade)) * 10 ** (0.5 / per_decade)
        last_step = round(to_confirm * truth * np.exp(spread * stats.norm.isf(censored)))
        steps = truth * rng.lognormal(0, spread, seeds)
        low, high = emergence(steps, last_step=last_step, per_decade=per_decade, rng=rng).interval
        assert max(low or 0, high or 0) <= last_step
        covered += [(low or 0) < truth < (high or np.inf)] if low or high else []
    assert len(covered) > 110
    assert np.mean(covered) >= 0.9


def test_a_censored_run_is_neither_dropped_nor_taken_for_its_last_step():
    seen = [500, 600, 700]
    dropped, as_last = emergence(seen).step, emergence([*seen, 1500, 1500]).step
    assert emergence([*seen, NEVER, NEVER], last_step=1500).step > as_last > dropped


def test_a_run_that_has_barely_begun_changes_nothing():
    three = emergence([500, 700, 1100])
    four = Emergence("x", three.condition, {**three.onsets, "new": Onset("x", 0)})
    assert four.step == pytest.approx(three.step, rel=0.02)
    assert four.interval == pytest.approx(three.interval, rel=0.02)


@pytest.mark.parametrize(
    ("steps", "note"),
    [
        ([NEVER] * 3, "not by step 10,000"),
        ([500, NEVER, NEVER], "seeds split"),
        ([3000, NEVER, NEVER], "too few onsets"),
        ([2500, 5000, *[NEVER] * 12], "the median is after step 10,000"),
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
        return np.array([onset_ratio(*pair).verdict(1, "later", "earlier") for pair in pairs])

    assert (verdicts(1) == "undecided").mean() >= 0.9
    assert (verdicts(4) == "later").mean() >= 0.9


def test_a_control_with_no_onset_is_later_only_if_it_ran_long_enough():
    language = emergence([400, 500, 600])
    for last_step, verdict in ((10_000, "later"), (500, "undecided")):
        control = emergence([NEVER] * 3, "control", last_step=last_step)
        assert onset_ratio(control, language).value is None
        assert onset_ratio(control, language).verdict(1, "later", "earlier") == verdict
        assert onset_ratio(language, control).verdict(1, "earlier", "later") == verdict


def test_an_unconfirmed_run_has_not_emerged_and_is_censored_before_its_crossing():
    found = emergence([3000, 4000, 8000])
    late = found.onsets["run2"]
    assert (late.between, len(found.found)) == ((7499, 10_000), 2)
    assert np.exp(log_bounds([late])).ravel() == pytest.approx([7499, np.inf])
    assert found.step == pytest.approx(median_if_censored(found, 5623))
    assert "1 run crossed too late to confirm" in found.note
    assert last_confirmable(found.condition.runs[2], late) == 5623


def median_if_censored(found, step):
    lows = np.log([*(onset.step for onset in found.found), step])
    return np.exp(posterior(lows, np.append(lows[:-1], np.inf)).median)


def test_runs_that_all_crossed_too_late_give_no_median():
    found = emergence([8000] * 3)
    assert (found.step, found.interval, found.share[0]) == (None, (None, None), 0)
    assert found.note == "not by step 7,499; 3 runs crossed too late to confirm"


def test_a_faded_run_counts_as_emerged_and_is_marked():
    found = emergence([(500, 3000), 600, 700])
    assert found.share[0] == 1 and "1 run faded" in found.note


def test_an_onset_with_a_fault_is_in_no_estimate():
    sound, faulty = emergence([500, 600, 700]), emergence([50, 60, 70], "old", WITHDRAWN)
    assert (faulty.step, faulty.knot, *faulty.interval, *faulty.share) == (None,) * 7
    assert "3 runs left out: rests on a withdrawn null" in faulty.note
    assert onset_ratio(sound, faulty) == onset_ratio(faulty, sound) == Estimate()
    both = Emergence("x", sound.condition, sound.onsets | faulty.onsets)
    assert (both.step, both.interval, both.share) == (sound.step, sound.interval, sound.share)


def test_no_bound_lies_beyond_the_evaluated_steps():
    far, near = emergence([300, 3000]), emergence([500, 1000])
    assert np.exp(far.posterior.interval()[1]) > 1e6
    assert far.interval == (None, None) and "do not bound" in far.note
    low, high = near.interval
    assert 1 < low < 500 and high is None and f"after step {low:,.0f}" in near.note
    ratio = onset_ratio(far, emergence([500, 600, 700], "other"))
    assert (ratio.low, ratio.high) == (None, None)


def test_a_ratio_puts_no_onset_after_the_end_of_the_runs():
    language, control = emergence([300, 500, 800]), emergence([NEVER] * 200, "control")
    assert 1 < onset_ratio(control, language).low <= 10_000 / language.step
    assert onset_ratio(control, emergence([NEVER] * 3)) == Estimate()


def test_runs_that_stop_soon_after_their_onsets_keep_their_verdict():
    early = emergence([400, 500, 600], last_step=1400)
    late = emergence([4000, 5000, 6000], "late", last_step=14_000)
    assert onset_ratio(early, late).verdict(1, "later", "earlier") == "earlier"
    assert onset_ratio(late, early).verdict(1, "later", "earlier") == "later"


@pytest.mark.parametrize(("count", "total"), [(0, 3), (1, 3), (5, 10), (5, 5)])
def test_the_share_has_scipys_exact_interval(count, total):
    expected = stats.binomtest(count, total).proportion_ci()
    assert share_interval(count, total) == pytest.approx(tuple(expected))


def test_the_frontier_holds_the_lowest_cells_that_emerged():
    emerged = {(x, y): x * y >= 3 for x in (1, 2, 3) for y in (1, 2, 3)}
    assert pareto_frontier(emerged) == {(1, 3), (2, 2), (3, 1)}
