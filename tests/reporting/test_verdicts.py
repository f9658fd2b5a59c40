from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from emergence.onsets import Mechanism
from emergence.reporting.confidence import Estimate
from emergence.reporting.scaling_law import PUBLISHED
from emergence.reporting.verdicts import Verdict, judge
from emergence.run.identity import Identity
from emergence.run.study import Comparison, cell_name
from tests.synthetic import NEVER, SCORE, curves, run

RULES = [Mechanism(SCORE)]


def comparison(kind, against=("b",), looks=(3, 6, 10), of=("a",), subject=SCORE, **settings):
    settings = {"expected": 1 if kind == "onset" else 0, "margin": None} | settings
    seeds = list(range(looks[-1]))
    return Comparison(kind, [subject], [*of], [*against], seeds=seeds, looks=[*looks], **settings)


def runs_of(condition, logs, batch_size=16, context=64):
    found = {}
    for seed, logged in enumerate(logs):
        language = {"class_path": "emergence.Documents", "init_args": {"context": context}}
        data = {"language": language, "batch_size": batch_size, "seed": None}
        identity = Identity({"seed_everything": seed, "data": data})
        name = cell_name(condition, seed)
        found[name] = replace(run(name, logged, RULES), identity=identity)
    return found


def with_onsets(condition, steps, **settings):
    return runs_of(condition, [curves({SCORE: step}, 10**5) for step in steps], **settings)


def with_scores(condition, values, null=0.0):
    return runs_of(condition, [{SCORE: {1: v}, f"{SCORE}/null": {1: null}} for v in values])


def test_looking_again_and_again_errs_no_more_than_one_time_in_twenty():
    rng, looks = np.random.default_rng(0), (3, 4, 6, 8, 10)
    samples = rng.normal(size=(600, 10))
    planned = comparison("lead", (), looks)
    errors = [judge("", planned, with_scores("a", row)).outcome != "undecided" for row in samples]
    tests = [stats.ttest_1samp(samples[:, :count], 0, axis=1).pvalue < 0.05 for count in looks]
    assert 0.01 < np.mean(errors) <= 0.05 and np.any(tests, axis=0).mean() > 0.1


def test_equal_censored_onsets_are_seldom_told_apart():
    rng, planned = np.random.default_rng(0), comparison("onset", looks=(4, 10))
    outcomes = []
    for one, other in 40_000 * rng.lognormal(0, 0.4, (200, 2, 10)):
        outcomes.append(judge("", planned, with_onsets("a", one) | with_onsets("b", other)).outcome)
    errors = len(outcomes) - outcomes.count("undecided")
    assert stats.binomtest(errors, len(outcomes), 0.05, "greater").pvalue > 0.05


def test_a_look_has_students_paired_interval_at_its_share_of_the_error():
    one, other = [1.0, 2.2, 3.1], [0.1, 1.0, 2.1]
    verdict = judge("", comparison("lead"), with_scores("a", one, 0.5) | with_scores("b", other))
    expected = stats.ttest_rel(np.subtract(one, 0.5), other).confidence_interval(1 - 0.05 / 3)
    assert (verdict.estimate.low, verdict.estimate.high) == pytest.approx(tuple(expected))
    assert verdict.estimate.paired and verdict.seeds == 3


def test_seeds_are_asked_for_only_until_the_first_look_that_decides():
    planned, noisy = comparison("lead", ()), [1.0, 0.2, 1.8, 1.0, 1.1, 0.9, -9, -9, -9, -9]
    assert judge("", planned, with_scores("a", noisy[:2])).status == "waiting for 3 seeds"
    waiting = judge("", planned, with_scores("a", noisy[:5]))
    assert (waiting.seeds, waiting.next_look, len(waiting.needed_cells)) == (3, 6, 6)
    decided = judge("", planned, with_scores("a", noisy))
    assert (decided.seeds, decided.status, len(decided.needed_cells)) == (6, "higher", 6)
    flat = judge("", planned, with_scores("a", [1.0, -1.0] * 5))
    assert (flat.seeds, flat.status) == (10, "undecided at the limit")


def test_a_run_that_is_still_training_completes_no_look():
    runs = with_scores("a", [1.0, 1.01, 1.02])
    runs["a,seed=2"] = replace(runs["a,seed=2"], status="running")
    assert judge("", comparison("lead", ()), runs).seeds == 0


@pytest.mark.parametrize(
    ("factor", "margin", "outcome"),
    [
        (3, None, "later"),
        (1 / 3, 1.5, "earlier"),
        (1, 1.5, "within the margin"),
        (1, None, "undecided"),
        (1.5, 1.5, "undecided"),
        (NEVER, None, "later"),
    ],
)
def test_no_effect_is_found_only_within_a_margin(factor, margin, outcome):
    steps = 500 * np.random.default_rng(0).lognormal(0, 0.1, (2, 10))
    runs = with_onsets("a", factor * steps[0]) | with_onsets("b", steps[1])
    assert judge("", comparison("onset", margin=margin), runs).outcome == outcome


def test_two_conditions_without_any_onset_are_never_equivalent():
    runs = with_onsets("a", [NEVER] * 10) | with_onsets("b", [NEVER] * 10)
    verdict = judge("", comparison("onset", margin=1.5), runs)
    assert verdict.status == "undecided at the limit" and "not by step 100,000" in verdict.note


def test_a_share_has_the_exact_interval_and_a_difference_of_shares_is_decided():
    runs = with_onsets("a", [500] * 10) | with_onsets("b", [NEVER] * 10)
    alone = judge("", comparison("share", (), (5, 10), expected=0.5), runs)
    exact = stats.binomtest(10, 10).proportion_ci(0.975)
    assert (alone.seeds, alone.outcome, alone.estimate.low) == (
        10,
        "higher",
        pytest.approx(exact.low),
    )
    both = judge("", comparison("share", looks=(5, 10)), runs)
    assert (both.seeds, both.outcome, both.estimate.value) == (5, "higher", 1)


def test_an_exponent_of_the_law_is_that_which_was_planted():
    rng, runs, names = np.random.default_rng(0), {}, []
    for size, context in [(8, 256), (8, 1024), (64, 256), (64, 1024)]:
        names.append(f"{size}-{context}")
        steps = PUBLISHED.onset(size, context) * rng.lognormal(0, 0.03, 3)
        runs |= with_onsets(names[-1], steps, batch_size=size, context=context)
    for setting, expected in {"batch_size": -0.37, "context": -0.62}.items():
        planned = comparison("exponent", (), (3,), names, setting, expected=expected, margin=0.1)
        assert judge("", planned, runs).outcome == "within the margin"
        assert judge("", replace(planned, expected=0), runs).outcome == "lower"


def test_a_score_that_was_not_logged_decides_nothing_and_says_so():
    verdict = judge("", comparison("lead", (), subject="other"), with_scores("a", [1.0] * 10))
    assert verdict.outcome == "undecided" and verdict.note == "not logged"


def test_an_undecided_comparison_says_how_many_seeds_would_decide_it():
    planned = comparison("lead", ())
    assert Verdict("", planned, 10, Estimate(1, -1, 3)).seeds_to_decide == 40
    within = replace(planned, margin=2)
    assert Verdict("", within, 10, Estimate(1, -2, 4)).seeds_to_decide == 90
    assert Verdict("", planned, 10, Estimate(1, 0.5, 1.5)).seeds_to_decide is None
