import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp, rel_entr, softmax

from emergence.datamodules import FilteredTree, Stream
from emergence.errors import UserError

GOLDEN = json.loads((Path(__file__).parents[2] / "golden/filtered-bp.json").read_text())


def golden_tree(level):
    return FilteredTree(transitions=np.array(GOLDEN["M"]), depth=3, filtering=level)


def assert_exact(found, expected):
    assert_allclose(found, expected, atol=1e-9, rtol=0, equal_nan=False)


def path(transitions, level, node):
    matrix = np.eye(len(transitions))
    for bit in reversed(range(level)):
        matrix = matrix @ transitions.sum(1 if node >> bit & 1 else 2)
    return matrix


def enumerate_trees(transitions, depth, filtering):
    """Every assignment of the nodes, as the symbols at each (level, place), and its probability."""
    symbols = len(transitions)
    names = sorted({(0, 0), *((h, j) for h in range(filtering, depth + 1) for j in range(2**h))})
    node = dict(zip(names, np.indices([symbols] * len(names)).reshape(len(names), -1), strict=True))
    weight = np.full(symbols ** len(names), 1 / symbols)
    for h, j in names:
        if h == filtering:
            weight *= path(transitions, h, j)[node[0, 0], node[h, j]]
        if filtering <= h < depth:
            weight *= transitions[node[h, j], node[h + 1, 2 * j], node[h + 1, 2 * j + 1]]
    return node, weight


@pytest.mark.parametrize("level", range(4))
def test_posteriors_match_the_golden_file(level):
    tree, cases = golden_tree(level), GOLDEN["cases"]
    leaves = np.array([case["leaves"] for case in cases])
    answers = [case["by_level"][level] for case in cases]
    expected = {name: [answer[name] for answer in answers] for name in answers[0]}
    assert_exact(tree.root_posterior(leaves), expected["root_posterior"])
    assert_exact(tree.next_token_posterior(leaves), expected["next_token"])
    assert_exact(tree.log_probability(leaves), expected["log_prob"])
    masked = np.array(expected["masked_posterior"])
    for position in range(8):
        assert_exact(tree.masked_posterior(leaves, position), masked[:, position])
    rows = np.arange(len(cases))
    assert_exact(tree.masked_posterior(leaves, rows % 8), masked[rows, rows % 8])
    for row, case, posterior in zip(leaves, cases, expected["multi_masked_posterior"], strict=True):
        row[case["multi_mask"]] = 4
        assert_exact(tree.masked_posterior([row])[0, case["multi_mask"]], posterior)


@pytest.mark.parametrize("level", range(4))
def test_averages_over_all_sequences_match_the_golden_file(level):
    tree, full, leaves = golden_tree(level), golden_tree(0), np.indices([4] * 8).reshape(8, -1).T
    log_probs, masked = tree.log_probability(leaves), tree.masked_posterior(leaves)
    divergence = rel_entr(full.masked_posterior(leaves), masked).sum(-1).mean(-1)
    found = {
        "sequence_entropy": -np.exp(log_probs) @ log_probs,
        "root_accuracy": np.exp(log_probs) @ tree.root_posterior(leaves).max(-1),
        "masked_accuracy": np.exp(log_probs) @ masked.max(-1).mean(-1),
        "masked_kl_from_level_0": np.exp(full.log_probability(leaves)) @ divergence,
    }
    for name, value in found.items():
        assert_exact(value, GOLDEN["expected"][name][level])


@given(st.sampled_from([(2, 3), (3, 2), (4, 2), (5, 1)]), st.booleans(), st.data())
def test_posteriors_match_enumeration_on_random_grammars(size, ambiguous, data):
    (symbols, depth), seed = size, data.draw(st.integers(0, 10_000))
    level, rng = data.draw(st.integers(0, depth)), np.random.default_rng(seed)
    if ambiguous:
        weights = rng.random([symbols] * 3) * (rng.random([symbols] * 3) < 0.6)
        weights[:, 0, 1] += 0.1
        tree = FilteredTree(weights / weights.sum((1, 2), keepdims=True), depth, level)
    else:
        tree = FilteredTree(None, depth, level, symbols, sigma=2.0, seed=seed)
    node, weight = enumerate_trees(tree.tables["transitions"], depth, level)
    leaves = np.where(rng.random(2**depth) < 0.3, symbols, tree.draw(seed, [0]).tokens)
    fits = np.array([(node[depth, i] == x) | (x == symbols) for i, x in enumerate(leaves[0])])

    def posterior(name, seen):
        mass = np.bincount(node[name], weight * seen.all(0), symbols)
        return mass / mass.sum()

    assert_exact(tree.log_probability(leaves), np.log(weight @ fits.all(0)))
    for h, j in node:
        assert_exact(tree.node_posterior(leaves, h)[0, j], posterior((h, j), fits))
    for i in range(2**depth):
        others = posterior((depth, i), np.delete(fits, i, axis=0))
        assert_exact(tree.masked_posterior(leaves, i)[0], others)
        assert_exact(tree.next_token_posterior(leaves)[0, i], posterior((depth, i), fits[:i]))


@pytest.mark.parametrize("level", range(3))
def test_sampled_trees_have_the_enumerated_frequencies(level):
    tree = FilteredTree(symbols=3, depth=2, filtering=level, seed=4)
    node, weight = enumerate_trees(tree.tables["transitions"], 2, level)
    nodes = tree.draw(1, np.arange(200_000)).latents["nodes"]
    outcomes = np.ravel_multi_index([nodes[:, 2**h + j] for h, j in node], [3] * len(node))
    counts, expected = np.bincount(outcomes, minlength=len(weight)), weight * len(nodes)
    assert not counts[weight == 0].any()
    assert (np.abs(counts - expected) <= 5 * np.sqrt(expected) + 2).all()


@pytest.mark.parametrize("level", range(4))
def test_the_samplers_mean_surprise_is_the_golden_entropy(level):
    tree = golden_tree(level)
    surprise = -tree.log_probability(tree.draw(0, np.arange(50_000)).tokens)
    error = 4 * surprise.std() / np.sqrt(len(surprise))
    assert surprise.mean() == pytest.approx(
        GOLDEN["expected"]["sequence_entropy"][level], abs=error
    )


@pytest.mark.parametrize(
    ("level", "expected"),
    list(
        enumerate(
            [
                (1.0, 1.0, 0.713, 0.713, 0.709, 0.0),
                (0.819, 0.718, 0.710, 0.704, 0.717, 0.022),
                (0.727, 0.414, 0.658, 0.597, 0.846, 0.112),
                (0.637, 0.299, 0.573, 0.448, 1.033, 0.297),
                (0.573, 0.268, 0.339, 0.269, 1.341, 0.604),
            ]
        )
    ),
)
def test_the_reference_grammar_has_its_known_accuracies(level, expected):
    tree, full = FilteredTree("reference", filtering=level), FilteredTree("reference")
    leaves, unfiltered = (source.draw(0, np.arange(20_000)).tokens for source in (tree, full))
    many = tree.draw(1, np.arange(200_000)).tokens
    root, masked = tree.root_posterior(many), tree.masked_posterior(leaves)

    def accuracy(truth, guess):
        return np.take_along_axis(truth, guess.argmax(-1)[..., None], -1).mean()

    found = (
        accuracy(root, root),
        accuracy(root, full.root_posterior(many)),
        accuracy(masked, masked),
        accuracy(masked, full.masked_posterior(leaves)),
        -rel_entr(masked, 1).sum(-1).mean(),
        rel_entr(*(source.masked_posterior(unfiltered) for source in (full, tree))).sum(-1).mean(),
    )
    assert found == pytest.approx(expected, abs=0.005)


@pytest.mark.parametrize("depth", [1, 4, 10])
def test_the_leaves_of_a_full_tree_fix_its_root_and_none_leave_it_uniform(depth):
    tree = FilteredTree(depth=depth, symbols=5, seed=depth)
    windows = tree.draw(0, np.arange(20))
    assert_exact(tree.root_posterior(windows.tokens), np.eye(5)[windows.latents["root"]])
    assert_exact(tree.root_posterior(np.full((1, 2**depth), 5)), np.full((1, 5), 0.2))


@pytest.mark.parametrize("level", range(1, 5))
def test_the_first_block_keeps_its_unfiltered_distribution(level):
    full, filtered = FilteredTree(seed=2), FilteredTree(seed=2, filtering=level)
    leaves, block = filtered.draw(0, np.arange(30)).tokens, 2 ** (4 - level)
    difference = np.abs(full.next_token_posterior(leaves) - filtered.next_token_posterior(leaves))
    assert difference[:, :block].max() < 1e-12 < 1e-4 < difference[:, block:].max()


@pytest.mark.parametrize("level", [0, 1, 5, 9, 10])
def test_depth_ten_stays_consistent(level):
    tree = FilteredTree(depth=10, filtering=level, sigma=2.0, seed=1)
    leaves = tree.draw(0, [0]).tokens
    for position in (0, 517, 1023):
        completions = leaves.repeat(4, 0)
        completions[:, position] = range(4)
        ratios = softmax(tree.log_probability(completions))
        assert_exact(tree.masked_posterior(leaves, position)[0], ratios)


def test_halves_that_vote_overwhelmingly_against_each_other_do_not_underflow():
    noise = 1e-4
    transitions = np.array([[[1 - noise, 0], [0, noise]], [[noise, 0], [0, 1 - noise]]])
    tree, leaves = FilteredTree(transitions, 10, 10), np.repeat([[0, 1]], 512, axis=1)
    votes = sum(np.log(path(transitions, 10, j)[:, x]) for j, x in enumerate(leaves[0]))
    assert_exact(tree.root_posterior(leaves), [[0.5, 0.5]])
    assert_exact(tree.log_probability(leaves), logsumexp(votes) - np.log(2))
    assert np.isfinite(tree.masked_posterior(leaves)).all()


def test_leaves_that_the_grammar_rules_out_have_no_posterior():
    tree = FilteredTree([[[1, 0], [0, 0]], [[0, 0], [0, 1]]], depth=2)
    assert np.isnan(tree.root_posterior([[0, 1, 1, 1]])).all()
    assert tree.log_probability([[0, 1, 1, 1]]) == -np.inf
    assert_exact(tree.masked_posterior([[0, 1, 1, 1]], 0), [[0, 1]])


def test_a_drawn_grammar_deals_each_pair_to_one_parent_with_lognormal_weights():
    transitions = FilteredTree(symbols=40, sigma=1.5, seed=3).tables["transitions"]
    assert ((transitions > 0).sum(0) == 1).all() and ((transitions > 0).sum((1, 2)) == 40).all()
    assert_exact(transitions.sum((1, 2)), 1)
    log_weights = np.log(transitions[transitions > 0]).reshape(40, 40)
    assert np.sqrt(log_weights.var(1, ddof=1).mean()) == pytest.approx(1.5, abs=0.1)


def test_the_seed_alone_sets_the_grammar_and_the_index_alone_the_sample():
    tree, expected = FilteredTree(seed=3), FilteredTree(seed=3, depth=2, filtering=1).tables
    assert_array_equal(tree.tables["transitions"], expected["transitions"])
    assert (FilteredTree(seed=4).tables["transitions"] != expected["transitions"]).any()
    assert_array_equal(tree.draw(7, np.arange(9)).tokens[[8, 2]], tree.draw(7, [8, 2]).tokens)
    tree.restore(FilteredTree("reference").tables)
    assert_array_equal(tree.draw(7, [1]).tokens, FilteredTree("reference").draw(7, [1]).tokens)


@pytest.mark.parametrize("objective", ["next_token", "masked", "root"])
@pytest.mark.parametrize("level", [0, 2])
def test_the_bayes_optimal_oracle_has_the_least_loss(objective, level):
    tree = FilteredTree("reference", filtering=level)
    examples = Stream(tree, objective, masks=3).examples("test", np.arange(4000))
    scored, likelihoods = examples.targets >= 0, {}
    for name, predict in tree.oracles(objective).items():
        hits = np.take_along_axis(predict(examples)[scored], examples.targets[scored][:, None], 1)
        likelihoods[name] = np.log(hits + 1e-300).mean()
    assert max(likelihoods, key=likelihoods.get) == tree.bayes_optimal(objective) == f"bp{level}"


@pytest.mark.parametrize(
    ("level", "leaf_depth", "joins"),
    [(0, 3, [2, 1, 2, 0, 2, 1, 2, 0]), (2, 2, [1, 0] * 4), (3, 1, [0] * 8)],
)
def test_the_gold_tree_hangs_the_filtered_level_from_the_root(level, leaf_depth, joins):
    latents = FilteredTree(depth=3, filtering=level).draw(0, [0]).latents
    assert (latents["leaf_depth"] == leaf_depth).all() and latents["join_depth"].tolist() == [joins]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"depth": 40}, "depth is 40"),
        ({"filtering": 5}, "filtering is 5"),
        ({"symbols": 1}, "symbols is 1"),
        ({"symbols": 10**6}, "up to 256 symbols"),
        ({"sigma": float("nan")}, "sigma is nan"),
        ({"transitions": "referance"}, "must be reference"),
        ({"transitions": [[[1.0], [0.0, 1.0]]]}, "must be reference"),
        ({"transitions": np.eye(2)}, "not of shape"),
        ({"transitions": np.ones((2, 2, 2))}, "parent 0 sum to 4"),
        ({"transitions": [[[2, -1], [0, 0]]] * 2}, "none negative"),
        ({"transitions": "reference", "sigma": 2.0}, "apply only to a random grammar"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(UserError, match=message):
        FilteredTree(**settings)


@pytest.mark.parametrize(
    ("leaves", "position"),
    [([0, 1], 0), ([[0, 1, 2]], 0), ([[0, 5]], 0), ([[0, -1]], 0), ([[0, 0.5]], 0), ([[0, 1]], 2)],
)
def test_bad_leaves_and_positions_are_refused(leaves, position):
    with pytest.raises(UserError, match="must be"):
        FilteredTree(depth=1).masked_posterior(leaves, position)
