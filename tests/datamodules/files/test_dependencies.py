import conllu
import pytest

from emergence.datamodules.files.dependencies import read_sentences
from emergence.datamodules.files.tally import Tally
from emergence.errors import UserError


def table(*rows):
    return "".join(f"{n}\t{word}\t_\t{word.upper()}\t_\t_\t{h}\t_\t_\t_\n" for n, word, h in rows)


def test_sentences_are_those_that_conllu_parses(shared):
    path = shared / "grammars/GUM_news_nasa.conllu"
    theirs = conllu.parse(path.read_text(encoding="utf-8"))
    for ours, tokens in zip(read_sentences(path, Tally(path, "sentences")), theirs, strict=True):
        words = [(t["form"], t["upos"], t["head"] - 1) for t in tokens if isinstance(t["id"], int)]
        assert list(zip(ours.words, ours.tags, ours.heads, strict=True)) == words


def test_ranges_and_empty_nodes_are_skipped_and_a_word_may_hold_a_space(load):
    text = table(("1-2", "ab", "_"), (1, "a", 2), (2, "b b", 0), ("2.1", "c", "_"))
    assert load(text, "t.conllu").probability(["a", "b b"]) == pytest.approx(1)


def test_crossing_arcs_are_counted_and_reordered(load, caplog):
    grammar = load(table((1, "a", 3), (2, "b", 0), (3, "c", 2)), "t.conllu")
    assert grammar.probability(["b", "a", "c"]) == pytest.approx(1)
    assert "1 with crossing arcs" in caplog.text
    load(table((1, "a", 2), (2, "b", 0), (3, "c", 4), (4, "d", 2)), "t.conllu")
    assert "0 with crossing arcs" in caplog.text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (table((1, "a", 0)).replace("\t", " "), ":1: 1 columns, not 10"),
        (table((1, "a", 0), (1, "b", 0)), ":2: expected ID 2"),
        (table((1, "a", "x")), "cannot read ID or HEAD"),
        (table((1, "a", "_")), "has no HEAD"),
        (table((1, "a", 0), (2, "b", 3)), "a HEAD of 3 but 2 words"),
        (table((1, "a", 0), (2, "b", 0)), "2 roots"),
        (table((1, "a", 0), (2, "b", 3), (3, "c", 2)), "a cycle"),
    ],
)
def test_a_sentence_that_is_no_tree_is_refused_with_its_line(load, text, message):
    with pytest.raises(UserError, match=message):
        load(text, "t.conllu")
