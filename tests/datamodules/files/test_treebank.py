import re

import nltk
import pytest

from emergence.datamodules.files.tally import Tally
from emergence.datamodules.files.treebank import MAX_NESTING, read_trees
from emergence.errors import UserError


def trees(tmp_path, text):
    (tmp_path / "t.ptb").write_text(text)
    tally = Tally("t.ptb", "trees")
    found = list(read_trees(tmp_path / "t.ptb", tally))
    tally.kept = len(found)
    return found, tally.summary()


def test_words_and_depths_are_those_that_nltk_reads(shared):
    path = shared / "grammars/GUM_news_nasa.ptb"
    theirs = nltk.Tree.fromstring(f"(ALL {path.read_text(encoding='utf-8')})")
    for ours, tree in zip(read_trees(path, Tally(path, "trees")), theirs, strict=True):
        paths = tree.treepositions("leaves")
        joins = [len(tree.treeposition_spanning_leaves(i, i + 2)) for i in range(len(paths) - 1)]
        assert ours.leaves() == (tree.leaves(), list(map(len, paths)), [*joins, -1])


def test_traces_and_function_tags_go_but_bracket_tags_stay(tmp_path):
    [tree], _ = trees(tmp_path, "( (S=2 (NP-SBJ-1 (-NONE- *T*)) (PP-LOC (-LRB- -LRB-) (# #))))")
    assert [node.label for node in tree.nodes()] == ["ROOT", "S", "PP", "-LRB-", "#"]
    assert tree.leaves()[0] == ["-LRB-", "#"]


def test_rules_are_relative_frequencies_and_a_tag_is_not_its_word(load):
    grammar = load("(S (, ,) (N a))\n(S (N a))\n(TOP (N b))\n(S (N a))", "t.ptb")
    assert grammar.probability([",", "a"]) == pytest.approx(3 / 4 * 1 / 3 * 3 / 4)
    assert grammar.mean_length == pytest.approx(5 / 4)


def test_a_tree_at_the_nesting_limit_is_read(load):
    assert load("(A " * MAX_NESTING + "a" + ")" * MAX_NESTING, "t.ptb").next_token([]) == {
        "a": pytest.approx(1)
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("(S (N a)", ":2: this tree is never closed; add 1 more"),
        ("(S (N a)))", r":2: '\)' is outside any tree"),
        ("( (S (N a) ( (N b))))", ":2: a bracket with no label inside the tree of line 2"),
        ("(S (N a) (-RRB- )))", "-LRB- or -RRB-"),
        pytest.param("(A " * (MAX_NESTING + 1), "over the limit of 1,000", id="nested"),
    ],
)
def test_a_malformed_tree_costs_that_tree_and_many_cost_the_file(tmp_path, text, message):
    found, summary = trees(tmp_path, f"(S (N x))\n{text}\n(S\n  (N y))")
    assert [tree.leaves()[0] for tree in found] == [["x"], ["y"]]
    assert re.search(f"faulty trees left out: 1, the first at .*{message}", summary)
    with pytest.raises(UserError, match=f"{message}.*2 of 3 trees cannot be read"):
        trees(tmp_path, f"(S (N x))\n{text}\n{text}")


def test_an_unindented_tree_may_span_lines(tmp_path):
    [tree], _ = trees(tmp_path, "(S\n(N a)\n(V b)\n)")
    assert tree.leaves()[0] == ["a", "b"]


def test_stars_zeros_and_ids_are_words_where_nothing_shows_bare_traces(tmp_path):
    [tree], _ = trees(tmp_path, "(E (ID x) (Op *) (C 0))")
    assert tree.leaves()[0] == ["x", "*", "0"]
    [tree], _ = trees(tmp_path, "(S (NP *T*-1) (C 0) (NUM 0))")
    assert tree.leaves()[0] == ["0"]
