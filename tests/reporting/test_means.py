import numpy as np
import pytest
from scipy import stats

from emergence.onsets import Mechanism
from emergence.reporting.means import LastScore, Mean
from emergence.reporting.ranges import Range, score_range
from emergence.reporting.runs import Condition
from emergence.run.definition import Definition
from emergence.run.identity import Identity
from tests.synthetic import run

SHARE, POSITIVE = Range(0, 1), Range(0, np.inf)


def last_score(values, name="mine/score", class_path=None):
    metrics = {"mine": {"class_path": class_path, "init_args": {}}}
    config = {"seed_everything": 0, "data": {"seed": None}, "metrics": metrics}
    definitions = {"mine": Definition(Identity(config))} if class_path else {}
    runs = [run(str(n), {name: {100: value}}, (), definitions) for n, value in enumerate(values)]
    return LastScore(name, Condition({}, runs))


def test_without_a_range_the_intervals_are_students_and_welchs():
    one, other = np.array([1.0, 2, 4]), np.array([7.0, 7.5, 9, 12])
    student = stats.ttest_1samp(one, 0).confidence_interval()
    welch = stats.ttest_ind(one, other, equal_var=False).confidence_interval()
    assert Mean.of(one).interval() == pytest.approx(tuple(student))
    assert Mean.of(one).interval_above(Mean.of(other)) == pytest.approx(tuple(welch))


def test_with_a_binomial_variance_the_interval_is_wilsons():
    wilson = stats.binomtest(9, 10).proportion_ci(method="wilson")
    assert Mean(0.9, 0.9 * 0.1 / 10, 1e9, SHARE).interval() == pytest.approx(tuple(wilson))


@pytest.mark.parametrize("seeds", [3, 10])
@pytest.mark.parametrize(
    ("distribution", "within"),
    [(stats.beta(5, 5), SHARE), (stats.beta(19, 1), SHARE), (stats.lognorm(0.3), POSITIVE)],
)
def test_intervals_stay_in_the_range_and_cover_the_truth(distribution, within, seeds):
    draws = distribution.rvs((1000, 2, seeds), random_state=0)
    means = [[Mean.of(values, within) for values in pair] for pair in draws]
    low, high = np.transpose([one.interval() for one, _ in means])
    assert (low > within.least).all() and (high < within.most).all()
    assert 0.91 <= ((low < distribution.mean()) & (distribution.mean() < high)).mean() <= 0.98
    low, high = np.transpose([one.interval_above(other) for one, other in means])
    assert (np.abs([low, high]) < within.most).all()
    assert ((low < 0) & (high > 0)).mean() >= 0.92


@pytest.mark.parametrize(
    ("metric", "name", "expected"),
    [
        ("InductionOrder", "accuracy/k2", SHARE),
        ("Oracle", "kl/bigram", POSITIVE),
        ("TreeProjection", "rank_gap", Range(-1, 1)),
        ("Hydra", "repair", Range()),
    ],
)
def test_a_built_in_metric_has_its_range_under_any_name(metric, name, expected):
    last = last_score([0.1, 0.2], f"mine/{name}", f"emergence.callbacks.{metric}")
    assert score_range(last.condition.runs, last.name) == expected


def test_values_keep_their_interval_when_a_newer_version_of_the_metric_renames_them():
    values = [0.9, 0.95, 1.0]
    before = last_score(values, "mine/accuracy", "emergence.callbacks.Validation")
    definitions = {"mine@1": before.condition.runs[0].definitions["mine"]}
    runs = [run(str(v), {"mine@1/accuracy": {100: v}}, (), definitions) for v in values]
    after = LastScore("mine@1/accuracy", Condition({}, runs))
    assert after.mean.interval() == before.mean.interval()
    assert score_range(runs, after.name) == SHARE


def test_a_plug_ins_bound_is_withheld_where_its_values_never_went_and_is_never_moved():
    values = [0.9, 0.95, 1.0]
    last = last_score(values, "mine/accuracy", "plugins.Validation")
    low = stats.ttest_1samp(values, 0).confidence_interval().low
    assert last.mean.interval() == (pytest.approx(low), None)
    assert "a bound is left out" in last.note
    assert None not in last_score([-2.0, 0.5, 3.0]).mean.interval()


def test_seeds_that_agree_exactly_give_no_interval():
    last = last_score([0.1] * 3)
    assert last.mean.interval() == (None, None) and "agree exactly" in last.note


def test_an_earlier_value_does_not_stand_in_for_a_score_that_is_undefined_at_the_end():
    other = {"hydra/slope": {10: 0.0, 100: 0.0}, "hydra/repair/null": {10: 0.0, 100: 0.0}}
    runs = [
        run(str(n), {"hydra/repair": curve, **other}, [Mechanism("hydra/repair")])
        for n, curve in enumerate([{10: 5.0}, {10: 5.0, 100: 0.2}])
    ]
    last = LastScore("hydra/repair", Condition({}, runs))
    assert last.values.tolist() == [0.2] and "1 run left out" in last.note
