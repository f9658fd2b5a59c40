"""Files as other programs save them."""

import json

import pandas as pd
import pytest

from emergence.commands.inspect import main as inspect
from emergence.core.yaml_files import load_yaml
from emergence.datamodules.files.pairs import read_pairs
from emergence.datamodules.files.tables import Layout
from emergence.datamodules.files.text_files import TextFiles
from emergence.errors import UserError

PAIRS = [("a b", "A"), ("c, d", "B"), ('say "x"', "C")]
FRAME = pd.DataFrame(PAIRS, columns=["input", "output"])


@pytest.fixture
def save(tmp_path):
    def save(name, text):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text, encoding="utf-8")
        return tmp_path / name

    return save


def pairs(path, **layout):
    return [pair[:2] for pair in read_pairs(path, Layout(**layout))]


def documents(path):
    files = TextFiles(path)
    tally = files.tally()
    found = [text for _, pieces in files.batches(tally) for text, _ in pieces]
    tally.report()
    return found


@pytest.mark.parametrize("orient", ["columns", "records", "index", "split", "table", "values"])
def test_every_orientation_of_pandas_json_is_read(save, orient):
    assert pairs(save("a.json", FRAME.to_json(orient=orient))) == PAIRS


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.json", json.dumps(FRAME.to_dict("list"))),
        ("a.jsonl", FRAME.to_json(orient="records", indent=1)),
        ("a.csv", FRAME.set_axis(["en", "fr"], axis=1).reset_index().to_csv()),
        ("a.csv", FRAME.set_axis(["en", "fr"], axis=1).set_axis([0, 1, 0]).to_csv()),
        ("a.csv", "Made by hand\nversion 2\n" + FRAME.to_csv(index=False)),
        ("a.csv", FRAME[:1].to_csv(index=False) + FRAME[1:].to_csv(index=False)),
        ("a.tsv", "# " + FRAME.to_csv(sep="\t", index=False)),
        ("a.tsv", FRAME.to_csv(sep="\t", index_label=False)),
        ("a.tsv", FRAME.replace("B", "B\n").to_csv(sep="\t")),
        ("a.tsv", FRAME.replace("a b", "a\n\tb").to_csv(sep="\t", index=False)),
    ],
)
def test_indices_captions_and_headers_are_not_pairs(save, name, text):
    assert pairs(save(name, text)) == PAIRS


@pytest.mark.parametrize(
    ("name", "rows"),
    [
        ("a.tsv", [('"Go on.', "A"), ("b", "B"), ("c", 'the end."'), ("d", "D")]),
        ("a.tsv", [('"Go on,', "A"), ('to the end."', "B"), ("c", "C")]),
        ("a.tsv", [("no", "yes", "answers"), ("hot", "cold", "heat"), ("up", "down", "place")]),
        ("a.train", [("[ [ 1 ] ]", "1"), ("[ 2 ]", "2")]),
    ],
)
def test_words_that_look_like_markup_are_kept(save, name, rows):
    text = "\n".join(map("\t".join, rows))
    assert pairs(save(name, text)) == [row[:2] for row in rows]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", '"a,A\nb,B\n"c",C\nd,D\n', ":1: a quote is never closed"),
        ("a.csv", '"Go" he said,A\nb,B\n', ":1: a quote is never closed"),
        ("a.csv", "input,output\na, b,A\nc, d,B\n", ":2: the row has too many cells"),
        ("a.tsv", "id\toutput\ten\n1\tA\ta\n", "only the output has a known title"),
        ("a.tsv", "a,A\nb,B\n", "read as tsv, no row has both input and output.*set format"),
        ("a.json", '{"input": ["a", "b"], "output": ["A"]}', "arrays differ in length"),
        ("a.jsonl", '{"input": "a", "output": NaN}', "the row has no output"),
    ],
)
def test_a_table_that_would_be_misread_is_refused(save, name, text, message):
    with pytest.raises(UserError, match=message):
        pairs(save(name, text))


def test_lines_that_may_be_one_quoted_row_or_two_rows_are_left_out_and_named(save, caplog):
    path = save("a.tsv", 'a\tA\nb\t"Go on,\nc\tto the end."\nd\tD\n')
    assert pairs(path) == [("a", "A"), ("d", "D")]
    assert "a.tsv:2: a quotation runs into the next line" in caplog.text


def test_splits_are_also_found_in_the_names_of_subfolders(save, tmp_path):
    save("train/a.tsv", "a\tA\n")
    save("test/a.tsv", "b\tB\n")
    with pytest.raises(UserError, match="holds the splits test and train"):
        pairs(tmp_path)
    save("test/train.tsv", "c\tC\n")
    assert pairs(tmp_path / "test") == [("b", "B"), ("c", "C")]


def test_a_given_format_chooses_a_folders_files(save, tmp_path):
    save("a.csv", "a;f(x,y)\n")
    save("notes.txt", "first draft; not checked\n")
    assert pairs(tmp_path, format="semicolons") == [("a", "f(x,y)")]


@pytest.mark.parametrize("text", ["[[Otter]] is a link", "[ { } ] ( )", '["Stop," she said.]'])
def test_text_may_begin_with_a_bracket(save, text):
    assert documents(save("a.txt", text)) == [text]


def test_blank_texts_are_counted_and_an_id_is_not_the_text(save, caplog):
    assert documents(save("a.jsonl", '{"text": ""}\n{"text": "a"}\n' * 3)) == ["a"] * 3
    assert "blank texts left out: 3" in caplog.text
    assert documents(save("a.jsonl", '{"id": "7", "tokens": ["a", "b"]}\n')) == ["a b"]


def test_one_record_with_an_array_is_not_a_table(save):
    assert documents(save("a.json", '{"text": "a b", "tags": ["x", "y"]}')) == ["a b"]


def test_inspect_reads_minimal_pairs_in_a_given_format(save, capsys):
    path = save("own.tsv", "good,bad\na,b\n")
    inspect([str(path), "--json", "--data.language.format=csv"])
    assert json.loads(capsys.readouterr().out) == {"conditions": {"own": 1}}


def test_a_date_in_a_config_stays_text():
    assert load_yaml(b"[2025-01-31, 2025-31-01]", "a.yaml") == ["2025-01-31", "2025-31-01"]


def test_a_number_after_an_arrow_is_a_word_and_not_a_switch(load):
    assert load("1\tROOT\t->\t5\n1\tROOT\t->\ta", "g.gr").terminals == ["5", "a"]


def test_a_comment_may_begin_like_the_rule_for_the_pound_sign(load):
    assert load("# -> '#' is a Penn rule\nS -> 'a'", "g.cfg").terminals == ["a"]


def test_the_marks_between_the_trees_of_atis_are_skipped(load):
    text = "( @8k0011sx-a-11/CD )\n( (S (NP-SBJ *) (VP List flights)))\n( END_OF_TEXT_UNIT )\n"
    assert load(text, "g.prd").probability(["List", "flights"]) == pytest.approx(1)


def test_a_comment_sign_in_a_word_does_not_cut_it(load):
    with pytest.raises(UserError, match=r"g\.gr:2: a # touches a symbol"):
        load("1 ROOT I like N # a comment\n1 N C#\n", "g.gr")
    assert load("S -> 'C#' # a comment", "g.cfg").terminals == ["C#"]
