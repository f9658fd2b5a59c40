import numpy as np
import pytest
from scipy import stats

from emergence.datamodules import Markov
from emergence.datamodules.languages.markov.random_chains import stationary_distribution


def latents(windows, **settings):
    return Markov(context=4, **settings).draw(0, np.arange(windows)).latents


@pytest.mark.parametrize(("a", "b"), [(0.3, 0.1), (1.0, 1.0), (1e-200, 3e-200)])
def test_two_states_have_their_closed_form_stationary_distribution(a, b):
    distribution = np.empty(2)
    stationary_distribution(np.array([[1 - a, a], [b, 1 - b]]), distribution)
    assert distribution == pytest.approx(np.array([b, a]) / (a + b), rel=1e-12)


@pytest.mark.parametrize("alpha", [1.0, 0.05, 0.001])
@pytest.mark.parametrize(("symbols", "ngram"), [(5, 2), (3, 4)])
def test_the_start_law_is_stationary_even_when_chains_are_nearly_reducible(symbols, ngram, alpha):
    drawn = latents(500, symbols=symbols, ngram=ngram, alpha=alpha)
    distribution = drawn["start"]
    # Dropping the oldest symbol of each (context, symbol) pair leaves the next context.
    moved = (distribution[..., None] * drawn["transitions"]).reshape(500, symbols, -1).sum(1)
    assert distribution.min() >= 0
    assert np.abs(distribution.sum(1) - 1).max() < 1e-12
    assert np.abs(moved - distribution).max() < 1e-12


@pytest.mark.parametrize("alpha", [0.1, 1.0, 4.0])
def test_a_dirichlet_entry_follows_its_beta_distribution(alpha):
    entries = latents(20_000, alpha=alpha)["transitions"][:, 1, 2]
    assert stats.kstest(entries, stats.beta(alpha, 2 * alpha).cdf).pvalue > 1e-3


def test_doubly_stochastic_matrices_are_uniform():
    # Four entries fix a 3 × 3 matrix, so uniform points of their cube that fit are uniform.
    corners = np.random.default_rng(0).random((200_000, 2, 2))
    fits = (corners.sum(1) <= 1).all(1) & (corners.sum(2) <= 1).all(1) & (corners.sum((1, 2)) >= 1)
    drawn = latents(20_000, prior="doubly_stochastic")["transitions"]
    for entries in (drawn[:, 0, 0], drawn[:, 2, 1]):
        assert stats.ks_2samp(entries, corners[fits, 0, 0]).pvalue > 1e-3
