import numpy as np
import pytest
from scipy import stats

from emergence.reporting.correlations import Relation, pooled_spearman
from tests.synthetic import run

STEPS = np.arange(1, 9) * 100


def relation(first, second):
    """Two scores, each [run, step]."""
    logs = [
        {
            name: dict(zip(STEPS.tolist(), row, strict=True))
            for name, row in zip("xy", pair, strict=True)
        }
        for pair in zip(first, second, strict=True)
    ]
    return Relation("x", "y", [run(str(number), logged) for number, logged in enumerate(logs)])


def simulated(rng, runs, correlation):
    """Two scores that rise with training, and in which most of a run's lead lasts."""
    covariance = [[1, correlation], [correlation, 1]]
    lasting, passing = (rng.multivariate_normal([0, 0], covariance, (runs, n)) for n in (1, 8))
    return (STEPS[:, None] / 100 + lasting + 0.5 * passing).transpose(2, 0, 1)


def test_one_column_has_scipys_spearman_correlation_with_ties():
    first, second = np.random.default_rng(0).integers(5, size=(2, 30, 1))
    expected = stats.spearmanr(first, second).statistic
    assert pooled_spearman(first, second) == pytest.approx(expected)


def test_two_scores_that_only_rise_together_are_unrelated_across_seeds():
    found = relation(*simulated(np.random.default_rng(0), 40, 0))
    assert found.over_training().low > 0.9
    assert found.across_seeds().low < 0 < found.across_seeds().high


@pytest.mark.parametrize(("runs", "correlation"), [(5, 0), (10, 0), (10, 0.7), (20, -0.5)])
def test_the_interval_covers_the_true_rank_correlation(runs, correlation):
    rng, truth = np.random.default_rng(runs), 6 / np.pi * np.arcsin(correlation / 2)
    found = [relation(*simulated(rng, runs, correlation)).across_seeds() for _ in range(200)]
    assert np.mean([each.is_above(truth) or each.is_below(truth) for each in found]) <= 0.07
    if correlation:
        assert np.mean([each.is_above(0) or each.is_below(0) for each in found]) > 0.4


def test_too_few_runs_or_a_constant_score_give_no_interval():
    first, second = simulated(np.random.default_rng(0), 4, 0.5)
    few = relation(first, second).across_seeds()
    assert few.value is not None and few.low is None
    assert relation(first, np.zeros_like(second)).across_seeds().value is None
