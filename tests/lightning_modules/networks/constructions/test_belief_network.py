import json

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from emergence.callbacks import Oracle, evaluate
from emergence.datamodules import FilteredTree, Stream
from emergence.errors import UserError
from emergence.lightning_modules import BeliefNetwork


@pytest.mark.parametrize("objective", ["masked", "root"])
@pytest.mark.parametrize(("symbols", "depth"), [(2, 1), (4, 4), (3, 7)])
def test_the_construction_equals_belief_propagation(objective, symbols, depth):
    tree = FilteredTree(symbols=symbols, depth=depth, seed=depth)
    leaves = tree.draw(0, np.arange(12)).tokens
    leaves[np.random.default_rng(0).random(leaves.shape) < 0.3] = symbols
    model = BeliefNetwork(Stream(tree, objective).shape, tree.tables["transitions"])
    exact = tree.root_posterior(leaves)[:, None] if objective == "root" else None
    exact = tree.masked_posterior(leaves) if exact is None else exact
    assert model.layers == depth
    assert_allclose(model(torch.tensor(leaves)).softmax(-1), exact, atol=1e-5)


def test_the_oracle_metric_places_it_at_the_full_tree():
    stream = Stream(FilteredTree("reference"), "masked", masks=2)
    summary = evaluate(Oracle(uniform=True), stream, BeliefNetwork(stream.shape))
    assert summary.texts["nearest"] == "bp0"
    assert max(summary.scalars["kl/bp0"], summary.scalars["on/uniform/kl/bp0"]) < 1e-9


def test_silencing_its_last_head_leaves_only_the_leaves_of_the_same_half():
    tree = FilteredTree("reference")
    model, leaves = BeliefNetwork(Stream(tree, "masked").shape), tree.draw(0, np.arange(8)).tokens
    logits = model.run(torch.tensor(leaves), write={("z", 3): torch.ones(4)}).logits
    leaves[:, 8:] = 4
    assert_allclose(logits.softmax(-1)[:, :8], tree.masked_posterior(leaves)[:, :8], atol=1e-5)


def test_its_settings_rebuild_it():
    tree = FilteredTree(seed=1)
    model = BeliefNetwork(Stream(tree, "root").shape, tree.tables["transitions"])
    settings = json.loads(json.dumps(model.settings()))
    assert torch.equal(BeliefNetwork(**{**settings, "shape": model.shape}).rules, model.rules)


def test_it_refuses_the_next_token_objective():
    with pytest.raises(UserError, match="masked or root"):
        BeliefNetwork(Stream(FilteredTree()).shape)
