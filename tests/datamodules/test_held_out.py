from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from emergence.datamodules import FilteredTree, Grammar, Stream
from emergence.datamodules.held_out import matching_ids, scrambled, variant
from emergence.errors import UserError


def test_a_variant_keeps_the_saved_grammar_unless_it_changes_the_grammar():
    tree, saved = FilteredTree(seed=1), FilteredTree("reference").tables
    tree.restore(saved)
    assert_array_equal(variant(tree, {"filtering": 2}).tables["transitions"], saved["transitions"])
    flat = variant(tree, {"sigma": 0}).tables["transitions"]
    assert set(flat.ravel()) == {0, 0.25}


def test_scrambling_keeps_the_masks_and_nothing_of_the_language():
    examples = Stream(FilteredTree("reference"), "masked", 3).examples("test", np.arange(2000))
    random = scrambled(examples, 4, np.random.default_rng(0))
    assert_array_equal(random.inputs == 4, examples.inputs == 4)
    pairs = np.bincount(
        (4 * random.windows.tokens[:, ::2] + random.windows.tokens[:, 1::2]).ravel()
    )
    assert pairs / pairs.sum() == pytest.approx(np.full(16, 1 / 16), abs=0.01)


def test_a_variant_with_its_own_file_does_not_need_the_training_file(tmp_path):
    (tmp_path / "train.cfg").write_text("S -> 'a' | 'b'")
    (tmp_path / "test.cfg").write_text("S -> 'b' 'b'")
    grammar = Grammar.from_file(tmp_path / "train.cfg")
    (tmp_path / "train.cfg").unlink()
    assert variant(grammar, {"path": str(tmp_path / "test.cfg")}).probability(["b", "b"]) == 1


def words(names):
    return SimpleNamespace(vocabulary=list(names))


def test_words_are_matched_by_name():
    assert matching_ids(words("db"), words("abcd")).tolist() == [3, 1]


def test_repeated_names_are_refused_unless_the_vocabularies_are_equal():
    assert matching_ids(words("aab"), words("aab")).tolist() == [0, 1, 2]
    with pytest.raises(UserError, match="two words have the same name"):
        matching_ids(words("ab"), words("aab"))


def test_a_long_list_of_missing_words_is_cut():
    with pytest.raises(UserError, match=r"lacks 'b', 'c', .*'k' and 2 more;"):
        matching_ids(words("abcdefghijklm"), words("a"))
