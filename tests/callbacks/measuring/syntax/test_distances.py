import json
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.sparse.csgraph import minimum_spanning_tree, shortest_path

from emergence.callbacks.measuring.syntax import distances
from emergence.callbacks.measuring.syntax.probe import (
    ProbeBatch,
    sentence_losses,
    squared_distances,
)

GOLDEN = json.loads((Path(__file__).parents[3] / "golden/structural-probe.json").read_text())


def test_dependency_distances_are_shortest_paths():
    rng = np.random.default_rng(0)
    for words in range(2, 12):
        order, heads, graph = rng.permutation(words), np.full(words, -1), np.zeros((words, words))
        for at in range(1, words):
            heads[order[at]] = order[rng.integers(at)]
            graph[order[at], heads[order[at]]] = 1
        expected = shortest_path(graph, directed=False)
        np.testing.assert_array_equal(distances.dependency_distances(heads), expected)


def test_several_roots_are_siblings():
    found = distances.dependency_distances(np.array([-1, 0, -1]))
    assert found.tolist() == [[0, 1, 2], [1, 0, 3], [2, 3, 0]]


def test_leaf_distances_count_the_edges_of_the_parse():
    # ((a (b c)) d)
    found = distances.leaf_distances(np.array([2, 3, 3, 1]), np.array([1, 2, 0]))
    assert found.tolist() == [[0, 3, 3, 3], [3, 0, 2, 4], [3, 2, 0, 4], [3, 4, 4, 0]]


def test_spanning_trees_match_scipy():
    halves = np.random.default_rng(0).random((20, 9, 9))
    tables = (halves + halves.transpose(0, 2, 1)) * (1 - np.eye(9))
    for table, tree in zip(tables, distances.spanning_trees(tables), strict=True):
        expected = minimum_spanning_tree(table).toarray() > 0
        np.testing.assert_array_equal(tree, np.triu(expected | expected.T))


@pytest.mark.parametrize("case", GOLDEN["sentences"])
def test_loss_uuas_and_spearman_match_the_code_of_hewitt_and_manning(case):
    gold = distances.dependency_distances(np.array(case["heads"]))
    vectors, maps = (
        torch.tensor(case["vectors"])[None, None],
        torch.tensor(GOLDEN["map"])[None, None],
    )
    predicted = squared_distances(vectors, maps)[0, 0].numpy()
    found, _ = distances.attachments(predicted, gold, np.array(case["punctuation"]))
    assert found.mean() == pytest.approx(case["uuas"])
    assert distances.spearman(predicted, gold)[0] == pytest.approx(case["spearman"])
    padded = ProbeBatch(
        torch.nn.functional.pad(vectors, (0, 0, 0, 2), value=7.0),
        torch.tensor(np.pad(gold, (0, 2)))[None],
        torch.arange(len(gold) + 2)[None] < len(gold),
    )
    assert sentence_losses(padded, maps).item() == pytest.approx(case["loss"], rel=1e-5)


def test_equal_distances_correlate_with_nothing():
    gold = distances.dependency_distances(np.array([1, -1, 1, 2]))
    assert distances.spearman(np.stack([gold * 0, gold**2]), gold) == pytest.approx([0, 1])


def test_each_gold_edge_comes_with_its_length_in_words_punctuation_included():
    gold = distances.dependency_distances(np.array([4, 0, 4, 4, -1]))
    places = np.arange(5.0)
    found, apart = distances.attachments(abs(places[:, None] - places)[None], gold, places == 3)
    assert dict(zip(apart, found[0], strict=True)) == {1: True, 4: False, 2: True}
