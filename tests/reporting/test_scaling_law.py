from dataclasses import astuple

import numpy as np
import pytest
from scipy import optimize, stats

from emergence.errors import UserError
from emergence.reporting.scaling_law import PUBLISHED, fit_law, held_out_onsets

TRUTH = (13.26, -0.37, -0.62)
BATCHES, CONTEXTS = (np.tile(g.ravel(), 3) for g in np.meshgrid([4, 16, 512], [64, 256, 1024]))
EXACT = np.exp(13.26) / (BATCHES**0.37 * CONTEXTS**0.62)
DESIGN = np.column_stack([np.ones(27), np.log(BATCHES), np.log(CONTEXTS)])


def observed(seed, last_step, spread=0.3):
    onsets = EXACT * np.random.default_rng(seed).lognormal(0, spread, len(EXACT))
    return BATCHES, CONTEXTS, np.minimum(onsets, last_step), onsets > last_step


def test_the_published_law_gives_its_worked_examples():
    assert PUBLISHED.onset(16, [64, 1024]) == pytest.approx([15_609, 2798], abs=1)


@pytest.mark.parametrize("last_step", [np.inf, 8000])
def test_onsets_computed_from_the_law_return_its_coefficients(last_step):
    runs = observed(0, last_step, spread=0)
    assert astuple(fit_law(*runs).law) == pytest.approx(TRUTH)
    assert held_out_onsets(*runs) == pytest.approx(EXACT)


def test_without_censoring_the_intervals_are_those_of_least_squares():
    runs = observed(0, np.inf)
    best, (squares,), *_ = np.linalg.lstsq(DESIGN, np.log(runs[2]))
    errors = np.sqrt(np.linalg.inv(DESIGN.T @ DESIGN).diagonal() * squares / 24)
    expected = np.transpose(stats.t.interval(0.95, 24, best, errors))
    np.testing.assert_allclose(fit_law(*runs).intervals(), expected, rtol=1e-8)


def test_with_censoring_it_is_the_maximum_of_the_likelihood():
    *_, steps, censored = runs = observed(1, 6000)

    def loss(point):
        law = stats.norm(DESIGN @ point[:3], np.exp(point[3]))
        return -np.where(censored, law.logsf(np.log(steps)), law.logpdf(np.log(steps))).sum()

    best = optimize.minimize(loss, [*TRUTH, -1]).x
    assert 5 < censored.sum() < 15
    assert astuple(fit_law(*runs).law) == pytest.approx(best[:3], abs=1e-4)


def test_the_intervals_cover_the_coefficients_that_made_censored_onsets():
    fits = [fit_law(*observed(seed, 6000)) for seed in range(300)]
    low, high = np.transpose([fit.intervals() for fit in fits], (2, 0, 1))
    covered = ((low < TRUTH) & (high > TRUTH)).mean(0)
    assert (covered >= 0.9).all() and (covered <= 0.99).all()
    assert np.mean([astuple(fit.law) for fit in fits], 0) == pytest.approx(TRUTH, rel=0.03)
    new_runs = EXACT[4] * np.random.default_rng(0).lognormal(0, 0.3, len(fits))
    low, high = np.transpose([fit.prediction_interval(16, 256) for fit in fits])
    assert 0.9 <= ((low < new_runs) & (new_runs < high)).mean() <= 0.99


def test_a_cell_is_predicted_without_its_own_runs():
    odd = (BATCHES == 16) & (CONTEXTS == 256)
    predicted = held_out_onsets(BATCHES, CONTEXTS, EXACT * (1 + odd), np.zeros(27, bool))
    assert predicted[odd] == pytest.approx(EXACT[odd])


@pytest.mark.parametrize(
    ("batches", "contexts", "steps", "reason"),
    [
        ([4, 8, 16, 32], [256, 128, 64, 32], [9, 8, 7, 6], "separately"),
        ([4, 8, 4], [64, 64, 128], [9, 8, 7], "four runs"),
        ([4, 8, 4, 8], [64, 64, 128, 128], [9, 0, 7, 6], "above 0"),
    ],
)
def test_runs_that_cannot_fix_the_law_are_refused(batches, contexts, steps, reason):
    with pytest.raises(UserError, match=reason):
        fit_law(batches, contexts, steps, [False] * len(steps))
