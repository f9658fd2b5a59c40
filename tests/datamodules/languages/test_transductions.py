import numpy as np
import pytest
from nltk import Tree

from emergence.callbacks.measuring.syntax.brackets import gold_tree
from emergence.datamodules import Copying, Operations, SkipCounting
from emergence.errors import UserError

ALL = ["reverse", "shift", "append", "prepend", "first", "second"]
UNARY = ALL[:2]


@pytest.fixture(scope="module")
def language():
    return Operations(operations=ALL, pairs=3000, test_pairs=300)


def pairs(language, split):
    sentences, members = language.list_sentences(split), language.members(split)
    outputs = [language.decode(language.output(pair)).split() for pair in members]
    return [(each.words, output) for each, output in zip(sentences, outputs, strict=True)]


def parse(words):
    """Read prefix notation from the right, with a stack of trees and one of strings."""
    trees, strings = [], []
    for place, word in reversed(list(enumerate(words))):
        count = 0 if word.isdigit() else 1 if word in UNARY else 2
        below = [trees.pop() for _ in range(count)]
        trees.append(Tree(word, [place, *below]) if count else place)
        a, b = [*(strings.pop() for _ in range(count)), [], []][:2]
        results = {"reverse": [*reversed(a)], "shift": np.roll(a, -1).tolist(), "first": a}
        strings.append(
            (results | {"append": a + b, "prepend": b + a, "second": b}).get(word, [word])
        )
    (tree,), (string,) = trees, strings
    return tree, string


def test_each_split_exceeds_training_in_its_own_respect_alone_and_has_the_right_outputs(language):
    for split in ("train", "validation", "depth", "length", "combinations"):
        for words, output in pairs(language, split):
            tree, string = parse(words)
            assert output == string
            nested = {
                f"{node.label()} {child.label()}"
                for node in tree.subtrees()
                for child in node
                if isinstance(child, Tree)
            }
            beyond = {
                "depth": tree.height() - 1 > language.depth,
                "length": len(list(tree.subtrees())) > language.size,
                "combinations": bool(nested & set(language.held_out)),
            }
            assert beyond == {name: name == split for name in beyond}


def test_the_gold_trees_are_those_of_the_expression(language):
    for sentence in list(language.list_sentences("length"))[:100]:
        tree, _ = parse(sentence.words)
        places = tree.treepositions("leaves")
        assert sentence.leaf_depth.tolist() == list(map(len, places))
        joins = [len(tree.treeposition_spanning_leaves(n, n + 2)) for n in range(len(places) - 1)]
        assert sentence.join_depth.tolist() == joins
        spans = gold_tree(sentence.join_depth)
        for node in tree.subtrees():
            assert spans[node.leaves()[0], node.leaves()[-1]]
            below = [child[0] if isinstance(child, Tree) else child for child in node[1:]]
            assert np.flatnonzero(sentence.heads == node[0]).tolist() == below


@pytest.mark.parametrize("kind", [Operations, Copying, SkipCounting])
def test_no_held_out_input_is_trained_on_and_the_seed_decides_the_pairs(kind):
    language, same, other = (kind(pairs=2000, test_pairs=100, seed=seed) for seed in (0, 0, 1))
    trained = {tuple(words) for words, _ in pairs(language, "train")}
    for split in ["validation", *language.test_splits]:
        assert trained.isdisjoint(tuple(words) for words, _ in pairs(language, split))
    assert pairs(language, "train") == pairs(same, "train") != pairs(other, "train")
    assert language.vocabulary == other.vocabulary
    assert language.tables["pairs"][:, 2].max() <= language.longest_pair + 2


def test_copying_copies_and_skip_counting_counts_on():
    assert all(words == output for words, output in pairs(Copying(pairs=200), "train"))
    for words, output in pairs(SkipCounting(pairs=200, answers=3), "length"):
        steps = np.diff(np.array(words + output, int)) % 8
        assert len(words) in (10, 11) and len(output) == 3 and len(set(steps)) == 1 and steps[0]


@pytest.mark.parametrize(
    ("settings", "shown"),
    [
        ({"operations": ["rotate"]}, "distinct ones of reverse"),
        ({"size": 3}, "above depth"),
        ({"size": 7, "context": 40}, "holds only 7 operations"),
        ({"held_out": ["first"]}, "two of the operations"),
        ({"context": 20}, "takes 22 tokens"),
        ({"operations": ["append"], "held_out": ["append append"]}, "no pair for the split"),
    ],
)
def test_settings_that_leave_a_split_empty_or_too_long_are_refused(settings, shown):
    with pytest.raises(UserError, match=shown):
        Operations(**settings).build()
