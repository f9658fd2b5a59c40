from itertools import product

import numpy as np
import pytest
from scipy.stats import rankdata

from emergence.callbacks.measuring.syntax import brackets


def spans(tree):
    return {(int(first), int(last)) for first, last in np.argwhere(np.triu(tree, 1))}


def every_tree(first, last):
    """Each binary tree's nodes, and its probability under uniform splits."""
    if first == last:
        yield [(first, last)], 1.0
    for cut in range(first, last):
        for (left, p), (right, q) in product(every_tree(first, cut), every_tree(cut + 1, last)):
            yield [(first, last), *left, *right], p * q / (last - first)


def f1(trees, gold, whole):
    shared = brackets.shared_brackets(trees, gold)
    return brackets.bracket_f1(shared[None], np.array([len(gold)]), whole)


def test_greedy_and_exact_search_differ_on_a_worked_chart():
    chart = np.zeros((1, 4, 4))
    chart[0, [0, 1, 2, 0, 1], [1, 2, 3, 2, 3]] = 0.3, 0.5, 0.1, 0.2, 0.6
    (greedy,), (score,) = brackets.project(chart, False)
    (exact,), _ = brackets.project(chart, True)
    assert spans(greedy) == {(0, 1), (0, 2), (0, 3)}
    assert spans(exact) == {(0, 1), (2, 3), (0, 3)}
    assert [(chart * greedy).sum(), score, (chart * exact).sum()] == pytest.approx([0.5, 0.3, 0.4])
    assert f1(greedy, exact, whole=True) == pytest.approx(2 / 3)
    assert f1(greedy, exact, whole=False) == pytest.approx(1 / 2)


def test_exact_search_finds_the_least_total_of_all_trees():
    charts = np.random.default_rng(0).random((10, 6, 6))
    for chart, tree in zip(charts, brackets.project(charts, True)[0], strict=True):
        least = min(sum(chart[node] for node in nodes) for nodes, _ in every_tree(0, 5))
        assert (chart * tree).sum() == pytest.approx(least)


def test_exact_search_branches_left_when_prefixes_cost_nothing():
    charts = np.random.default_rng(0).random((10, 7, 7))
    charts[:, 0] = 0
    for tree in brackets.project(charts, True)[0]:
        assert spans(tree) == {(0, last) for last in range(1, 7)}


def test_ties_go_to_the_first_split():
    (tree,), (score,) = brackets.project(np.zeros((1, 4, 4)), False)
    assert spans(tree) == {(0, 3), (1, 3), (2, 3)}
    assert score == 0


@pytest.mark.parametrize(("words", "expected"), [(3, np.sqrt(2 / np.pi)), (8, 5.6), (16, 14.0)])
def test_pure_noise_scores_in_proportion_to_its_spread(words, expected):
    charts = np.random.default_rng(0).normal(0, 0.5, (8000, words, words))
    assert brackets.project(charts, False)[1].mean() == pytest.approx(0.5 * expected, rel=0.02)


def test_baselines_against_the_balanced_tree_of_sixteen_words():
    shapes = brackets.baseline_trees(16)
    balanced = shapes[brackets.SHAPES.index("balanced")]
    assert f1(shapes, balanced, True) == pytest.approx([4 / 15, 4 / 15, 1, 0.330])
    assert f1(shapes, balanced, False) == pytest.approx([3 / 14, 3 / 14, 1, 3.95 / 14])


def test_baselines_have_the_shapes_of_their_names():
    shapes = dict(zip(brackets.SHAPES, map(spans, brackets.baseline_trees(5)), strict=True))
    assert shapes["left"] == {(0, 1), (0, 2), (0, 3), (0, 4)}
    assert shapes["right"] == {(0, 4), (1, 4), (2, 4), (3, 4)}
    assert shapes["balanced"] == {(0, 4), (0, 1), (2, 4), (3, 4)}


def test_span_probabilities_under_random_splits_match_enumeration():
    expected = np.zeros((7, 7))
    for nodes, probability in every_tree(0, 6):
        expected[tuple(zip(*nodes, strict=True))] += probability
    np.testing.assert_allclose(brackets.random_splits(7), expected)


def test_wide_gold_nodes_are_binarised_to_the_right():
    # ((a b c) d (e f))
    tree = brackets.gold_tree(np.array([1, 1, 0, 0, 1]))
    assert spans(tree) == {(0, 5), (0, 2), (1, 2), (3, 5), (4, 5)}


def test_f1_pools_brackets_over_the_corpus():
    assert brackets.bracket_f1(np.array([1, 0]), np.array([3, 11]), whole=False) == 0.1


@pytest.mark.parametrize("keep_prefixes", [False, True])
def test_shuffling_moves_entries_only_among_spans_of_one_length(keep_prefixes):
    chart = np.triu(np.random.default_rng(0).random((8, 8)))
    (moved,) = brackets.shuffled(chart[None], np.random.default_rng(1), keep_prefixes)
    for length in range(8):
        assert sorted(moved.diagonal(length)) == sorted(chart.diagonal(length))
    assert (moved != chart).sum() > 10
    assert np.array_equal(moved[0], chart[0]) == keep_prefixes


def test_mean_ranks_agree_with_scipys_ranks_ties_included():
    charts = np.random.default_rng(0).integers(4, size=(20, 7, 7)).astype(float)
    trees = brackets.project(charts, False)[0]
    for chart, tree, found in zip(charts, trees, brackets.mean_ranks(charts, trees), strict=True):
        ranks = [(rankdata(chart.diagonal(n)) - 1)[tree.diagonal(n)] / (6 - n) for n in range(1, 6)]
        assert found == pytest.approx(np.concatenate(ranks).mean())


@pytest.mark.parametrize(("signal", "gap"), [(1, 0.091), (0, 0)])
def test_a_noisy_perfect_chart_has_its_reference_rank_gap_and_noise_has_none(signal, gap):
    rng = np.random.default_rng(0)
    charts = signal * (1 - brackets.baseline_trees(16)[2]) + rng.normal(0, 0.3, (300, 16, 16))
    mixed = np.concatenate([brackets.shuffled(chart[None], rng, False) for chart in charts])
    real, null = (
        brackets.mean_ranks(c, brackets.project(c, False)[0]).mean() for c in (charts, mixed)
    )
    assert null - real == pytest.approx(gap, abs=0.01)
