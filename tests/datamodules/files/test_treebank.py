import nltk
import pytest

from emergence.datamodules.files.treebank import MAX_NESTING, read_trees
from emergence.errors import UserError


def trees(tmp_path, text):
    (tmp_path / "t.ptb").write_text(text)
    return list(read_trees(tmp_path / "t.ptb"))


def test_words_and_depths_are_those_that_nltk_reads(shared):
    path = shared / "grammars/GUM_news_nasa.ptb"
    theirs = nltk.Tree.fromstring(f"(ALL {path.read_text(encoding='utf-8')})")
    for ours, tree in zip(read_trees(path), theirs, strict=True):
        paths = tree.treepositions("leaves")
        joins = [len(tree.treeposition_spanning_leaves(i, i + 2)) for i in range(len(paths) - 1)]
        assert ours.leaves() == (tree.leaves(), list(map(len, paths)), [*joins, -1])


def test_traces_and_function_tags_go_but_bracket_tags_stay(tmp_path):
    [tree] = trees(tmp_path, "( (S=2 (NP-SBJ-1 (-NONE- *T*)) (PP-LOC (-LRB- -LRB-) (# #))))")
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
        ("(S (N a))\n(S (N a)\n(S (N b))", ":2: this tree is never closed; add 1 more"),
        ("(S (N a))\n(S (N a)))", r":2: '\)' is outside any tree"),
        ("( (S (N a))\n( (S (N b)))", ":2: a bracket with no label inside the tree of line 1"),
        ("(S (N a) (-RRB- )))", "-LRB- or -RRB-"),
        pytest.param("(A " * (MAX_NESTING + 1), "over the limit of 1,000", id="nested"),
    ],
)
def test_unbalanced_brackets_are_refused_with_their_line(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        trees(tmp_path, text)
