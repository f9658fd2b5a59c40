import tracemalloc

import numpy as np
import pytest
import torch

from emergence.datamodules.languages.repetition import optimised_matrix
from emergence.datamodules.languages.repetition.optimised_matrix import (
    Evaluation,
    Targets,
    optimise,
)


def zipf(words):
    return 1 / np.arange(1, words + 1) / np.sum(1 / np.arange(1, words + 1))


def by_definition(logits, targets):
    """The paper's objective with every pair of rows formed, and its terms."""
    words, transitions = len(logits), logits.softmax(1)
    distribution = torch.full((words,), 1 / words, dtype=logits.dtype)
    for _ in range(50):
        distribution = distribution @ transitions
    wanted = torch.tensor(targets.marginal).sort().values
    cosines = torch.cosine_similarity(transitions[:, None], transitions[None], dim=-1)
    category = torch.arange(words) // (words // targets.categories)
    same = category[:, None] == category
    terms = {
        "marginal_kl": (wanted * (wanted / distribution.sort().values).log()).sum(),
        "entropy": -distribution @ (transitions * transitions.log2()).sum(1),
        "peak": transitions.amax(1).mean(),
        "within": cosines[same & ~torch.eye(words, dtype=torch.bool)].mean(),
        "between": cosines[~same].mean(),
    }
    loss = (
        100 * terms["marginal_kl"]
        + 0.01 * (terms["entropy"] - targets.entropy) ** 2
        + 0.1 * terms["peak"]
        + 5 * (terms["within"] - targets.within) ** 2
        + 5 * (terms["between"] - 0.1) ** 2
    )
    return loss, {name: term.item() for name, term in terms.items()}


@pytest.mark.parametrize("stickiness", [0, 8], ids=["mixes at once", "unmixed after 50 steps"])
def test_terms_and_gradient_equal_brute_force_and_autograd(stickiness, monkeypatch):
    monkeypatch.setattr(optimised_matrix, "CELLS", 24 * 5)
    logits = np.random.default_rng(0).normal(size=(24, 24)) + stickiness * np.eye(24)
    targets, leaf = Targets(zipf(24), 2.0, 4, 0.4), torch.tensor(logits, requires_grad=True)
    loss, terms = by_definition(leaf, targets)
    loss.backward()
    evaluation = Evaluation(logits, targets, np.empty_like(logits))
    assert evaluation.reached == pytest.approx(terms, rel=1e-10)
    gradient = np.concatenate([block for _, block in evaluation.gradients()])
    np.testing.assert_allclose(gradient, leaf.grad.numpy(), rtol=1e-7, atol=1e-12)


def test_the_optimiser_takes_the_steps_of_torchs_adam():
    targets = Targets(zipf(24), 2.0, 4, 0.4)
    first = np.random.default_rng(3).random((24, 24), np.float32)
    leaf = torch.tensor(first, dtype=torch.float64, requires_grad=True)
    adam = torch.optim.Adam([leaf], lr=0.1)
    for _ in range(5):
        adam.zero_grad()
        by_definition(leaf, targets)[0].backward()
        adam.step()
    np.testing.assert_allclose(optimise(targets, 5, 3).logits, leaf.detach().numpy(), atol=1e-3)


def test_memory_stays_near_four_float32_matrices():
    tracemalloc.start()
    optimise(Targets(zipf(2000), 6.2, 50, 0.4), 1, 0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4.5 * 4 * 2000**2
