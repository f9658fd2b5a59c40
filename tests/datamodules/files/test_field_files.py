"""Small files in the shapes of public ones, each with its right result."""

import gzip
import json
import shutil
from pathlib import Path

import nltk
import numpy as np
import pytest

from emergence.callbacks import StructuralProbe, evaluate
from emergence.commands.inspect import main as inspect
from emergence.datamodules import Grammar, Pairs, Stream, Text
from emergence.datamodules.files.grammars import read_listing
from emergence.datamodules.files.listing import Word
from emergence.datamodules.files.pairs import read_pairs
from emergence.datamodules.files.tables import Layout
from emergence.datamodules.files.text_files import TextFiles
from emergence.errors import UserError
from emergence.lightning_modules import Transformer
from emergence.run.identity import tables_digest
from tests.tiny_hub import downloaded, save_tokenizer

INPUTS = Path(__file__).parents[2] / "inputs"
MEAN_LENGTHS = {
    "bare_traces.prd": 5.5,
    "historical.psd": 3,
    "arrows.gr": 2,
    "latin1_comment.cfg": 1.5,
    "start_s.gr": 2,
    "printed.pcfg": 2,
    "empty_string.cfg": 1.5,
    "penn_labels.pcfg": 4,
    "treebank_folder": 2.5,
}
PAIRS = {
    "id_column.tsv": (3, "walk twice", "W W"),
    "header.tsv": (5, "Country", "Capital"),
    "commands.txt": (3, "hop twice", "A_HOP A_HOP"),
    "questions.val": (2, "the goat can nap . ask", "can the goat nap ?"),
    "task.json": (20, "hot", "cold"),
    "translation.json": (2, "ask: the goat can nap .", "can the goat nap ?"),
}


@pytest.fixture(scope="module")
def gpt2():
    return downloaded("openai-community/gpt2", "tokenizer.json")


def saved_otherwise(name, folder):
    """The file gzipped, under a name that says nothing, and alone in a folder."""
    content = (INPUTS / name).read_bytes()
    (folder / "data").mkdir()
    (folder / "data/README.txt").write_text("Not data.")
    for path in (folder / "data" / name, folder / "file.train"):
        path.write_bytes(content)
    (folder / f"{name}.gz").write_bytes(gzip.compress(content))
    return [folder / "data", folder / "file.train", folder / f"{name}.gz"]


def documents(path, **layout):
    files = TextFiles(path, layout=Layout(**layout))
    return [text for _, pieces in files.batches(files.tally()) for text, _ in pieces]


@pytest.mark.parametrize("name", MEAN_LENGTHS)
def test_a_grammar_has_its_mean_length_however_it_is_stored(name, tmp_path):
    grammar = Grammar.from_file(INPUTS / name)
    assert grammar.mean_length == pytest.approx(MEAN_LENGTHS[name])
    for path in saved_otherwise(name, tmp_path) if (INPUTS / name).is_file() else ():
        assert tables_digest(Grammar.from_file(path).tables) == tables_digest(grammar.tables)


@pytest.mark.parametrize("name", PAIRS)
def test_pairs_are_the_same_however_they_are_stored_and_the_first_is_shown(name, tmp_path, caplog):
    count, first, second = PAIRS[name]
    for path in [INPUTS / name, *saved_otherwise(name, tmp_path)]:
        caplog.clear()
        pairs = list(read_pairs(path))
        assert (len(pairs), *pairs[0][:2]) == PAIRS[name]
        assert f"pairs read: {count}; the first is {first!r} → {second!r}" in caplog.text


def test_a_header_and_columns_can_be_given():
    def first(**layout):
        return next(read_pairs(INPUTS / "header.tsv", Layout(**layout)))[:2]

    assert first(header=True) == ("France", "Paris")
    assert first(columns=["capital", "Country"]) == ("Paris", "France")
    assert first(columns=[2, 1], header=True) == ("Paris", "France")
    with pytest.raises(UserError, match="no column 'City' in 'Country', 'Capital'"):
        first(columns=["Country", "City"])


def test_composed_and_decomposed_accents_are_one_word():
    path = str(INPUTS / "two_unicode_forms.tsv")
    assert Pairs(path, {"validation": path}).vocabulary[3:] == ["café", "x", "y"]


def test_an_odd_row_costs_that_row(tmp_path, caplog):
    (tmp_path / "a.csv").write_text("a,x\n" * 20 + "b,y,z\nc\n")
    assert {pair[:2] for pair in read_pairs(tmp_path / "a.csv")} == {("a", "x")}
    assert "faulty pairs left out: 2, the first at" in caplog.text and "a.csv:21" in caplog.text


def test_a_folder_of_splits_is_not_trained_on_whole(tmp_path):
    for name in ("train", "test"):
        shutil.copy(INPUTS / "opposites.tsv", tmp_path / f"{name}.tsv")
    with pytest.raises(UserError, match="holds the splits test and train"):
        Pairs(str(tmp_path)).build()


def test_the_start_symbol_is_found_or_given():
    assert Grammar.from_file(INPUTS / "printed.pcfg").report()["start_symbol"] == "Walk"
    assert Grammar.from_file(INPUTS / "start_s.gr", start="Who").mean_length == pytest.approx(1)


def test_a_grammar_may_be_spread_over_files(tmp_path):
    (tmp_path / "top.gr").write_text("1 START S\n1 S N V\n")
    (tmp_path / "words.gr").write_text("1 N otters\n1 V swim\n-1 V dive\n")
    with pytest.raises(UserError, match=r"words\.gr:3"):
        Grammar.from_file(tmp_path)
    (tmp_path / "words.gr").write_text("1 N otters\n1 V swim\n")
    for grammar in Grammar(str(tmp_path)), Grammar(list(map(str, tmp_path.iterdir()))):
        assert grammar.probability(["otters", "swim"]) == pytest.approx(1)


@pytest.mark.parametrize("arrow", ["→", "::=", "-->", "=>"])
def test_any_usual_arrow_is_read(load, arrow):
    assert load(f"<s> {arrow} 'a' <t>\n<t>{arrow}'b'", "g.cfg").probability(["a", "b"]) == 1


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ((INPUTS / "half_curly.cfg").read_bytes(), "g.cfg", "straight quotes"),
        ("S -> 'a’ 'b'", "g.cfg", "straight quotes"),
        ("1 ROOT -> N\n1 N -> {a | b}", "g.gr", ":2: this rule lists alternatives"),
        ("1 ROOT -> N\n1 N -> a\n1 N b", "g.gr", ":3: most rules have an arrow"),
        ("1 ROOT café".encode("latin-1"), "g.gr", "not UTF-8"),
        ("(S café)".encode("latin-1"), "g.mrg", "not UTF-8"),
        (b"S -> 'a'", "g.cfg.gz", "cannot be unpacked"),
    ],
)
def test_what_would_be_misread_is_refused(load, content, name, message):
    with pytest.raises(UserError, match=message):
        load(content, name)


@pytest.mark.parametrize(
    ("rule", "name"),
    [("S -> 'l’eau'", "g.cfg"), ("1 ROOT l’eau", "g.gr"), ("(S l’eau)", "g.mrg")],
)
def test_a_stray_byte_in_a_comment_changes_nothing(load, rule, name):
    assert load(b"# caf\xe9\n" + rule.encode() + b" # \xff\n", name).terminals == ["l’eau"]


def test_rules_that_need_an_undefined_symbol_can_be_dropped(load, caplog):
    with pytest.raises(UserError, match="set drop_undefined to true"):
        Grammar.from_file(INPUTS / "undefined_slot.cfg")
    grammar = Grammar.from_file(INPUTS / "undefined_slot.cfg", drop_undefined=True)
    assert grammar.probability(["call", "home"]) == pytest.approx(1)
    chain = "".join(f"A{n} -> A{n + 1}\n" for n in range(5000))
    assert load(f"S -> 'a' | A0\n{chain}", "g.cfg", drop_undefined=True).mean_length == 1
    assert "rules left out: 5,001" in caplog.text


def test_a_grammar_that_nltk_has_induced_and_printed_is_read_back(tmp_path):
    tree = nltk.Tree.fromstring(
        "(S (`` ``) (NP (PRP$ my) (QP (# #) (CD 1\\/2)) (POS 's)) (ADVP|PRT (RB up)) ('' '') (. ?))"
    )
    tree.chomsky_normal_form()
    theirs = nltk.induce_pcfg(nltk.Nonterminal("S"), tree.productions())
    (tmp_path / "g.txt").write_text(str(theirs))
    assert read_listing(tmp_path / "g.txt").places.keys() == {
        (str(rule.lhs()), tuple(Word(x) if isinstance(x, str) else str(x) for x in rule.rhs()))
        for rule in theirs.productions()
    }


def test_penn_tags_mark_punctuation_and_escapes_are_undone(gpt2, tmp_path):
    stream = Stream(Text(gpt2, treebank=str(INPUTS / "penn_tags.conll"), context=16))
    model = Transformer(stream.shape, layers=1, width=8, heads=1).requires_grad_(False)
    summary = evaluate(StructuralProbe(steps=1), stream, model)
    assert summary.scalars["controls/uuas/neighbours"] == pytest.approx(2 / 3)
    text = (INPUTS / "penn_tags.conll").read_text().replace("\t,", "\t-LRB-").replace("\t.", "\t''")
    (tmp_path / "a.conllx").write_text(text)
    first = Text(gpt2, treebank=str(tmp_path / "a.conllx")).list_sentences("validation")[0]
    assert first.words == ["Today", "(", "otters", "follow", "maps", '"']
    assert np.flatnonzero(first.punctuation).tolist() == [1, 5]


def test_a_sentence_with_a_blank_word_is_left_out_and_counted(gpt2, tmp_path, caplog):
    for name in ("space_token.conllu", "penn_tags.conll"):
        shutil.copy(INPUTS / name, tmp_path)
    assert len(Text(gpt2, treebank=str(tmp_path)).list_sentences("validation")) == 12
    assert "sentences left out: 1, the first at" in caplog.text and "white space" in caplog.text
    assert Grammar.from_file(tmp_path).mean_length == pytest.approx(6)


def test_each_json_record_is_one_document(tmp_path):
    lines = (INPUTS / "corpus.jsonl").read_text().splitlines()
    expected = [json.loads(line)["text"] for line in lines]
    shutil.copy(INPUTS / "corpus.jsonl", tmp_path / "named.json")
    paths = [INPUTS / "corpus.jsonl.gz", tmp_path / "named.json"]
    for path in [*paths, *saved_otherwise("corpus.jsonl", tmp_path)]:
        assert documents(path) == expected
    assert documents(paths[0], columns=["meta.set"]) == ["toy"] * 48
    (tmp_path / "a.jsonl").write_text('{"title": "a", "prose": "b"}\n' * 2)
    with pytest.raises(UserError, match="its fields are title, prose; give the text in field"):
        Text(files=str(tmp_path / "a.jsonl")).build()
    assert documents(tmp_path / "a.jsonl", columns=["prose"]) == ["b", "b"]


def test_the_first_document_is_shown_also_when_the_tokens_are_cached(gpt2, caplog):
    for _ in range(2):
        caplog.clear()
        Text(gpt2, str(INPUTS / "corpus.jsonl.gz"), context=16).build()
        assert "documents read: 48; the first is 'The otters follow maps." in caplog.text


def test_text_takes_words_as_tokens():
    pytest.importorskip("tokenizers")
    language = Text(files=str(INPUTS / "brackets.txt"), context=12, held_out=0.5)
    assert language.vocabulary == ["(x", "(y", "(z", "END", "x)", "y)", "z)", "<eos>"]
    text = (INPUTS / "brackets.txt").read_text().replace("\n", " <eos> ")
    assert all(
        language.decode(row) in text for row in Stream(language).windows("train", range(9)).tokens
    )


def test_a_template_typed_in_a_shell_has_newlines(gpt2):
    language = Text(
        gpt2, tasks=str(INPUTS / "opposites.tsv"), template=r"Q: {input}\nA: {output}\n\n"
    )
    prompt = language.decode(language.task_prompts.prompt(0, [0], [0], 1))
    assert prompt == "<|endoftext|>Q: hot\nA: cold\n\nQ: big\nA:"


def test_a_repeated_input_is_kept_once_and_counted(tmp_path, caplog):
    language = Text(
        save_tokenizer(tmp_path),
        tasks=[str(INPUTS / "repeated_pair.tsv"), str(INPUTS / "task.json")],
    )
    assert language.task_prompts.pair_counts() == [20, 20]
    assert "later pairs with the same input left out: 1" in caplog.text


def test_an_answer_is_scored_after_its_bare_space(gpt2):
    language = Text(gpt2, tasks=str(INPUTS / "odd_answer.tsv"))
    prompts = language.task_prompts
    assert prompts.pair_counts() == [21]
    assert language.decode(prompts.prompt(0, [], [], 20)).endswith("Q: warm\nA: ")
    assert language.decode([prompts.answer(0, 20)]) == "iced"


@pytest.mark.parametrize(
    ("name", "language"),
    [
        ("treebank_folder", "Grammar"),
        ("commands.txt", "Pairs"),
        ("task.json", "Pairs"),
        ("corpus.jsonl.gz", "Text"),
        ("brackets.txt", "Text"),
    ],
)
def test_inspect_takes_any_file(name, language, capsys, caplog):
    inspect([str(INPUTS / name), "--json", "--tokens=2000"])
    assert json.loads(capsys.readouterr().out)["language"] == language
    assert "the first is" in caplog.text


def test_inspect_counts_the_conditions_of_minimal_pairs(capsys):
    inspect([str(INPUTS / "minimal_pairs.jsonl"), "--json"])
    assert json.loads(capsys.readouterr().out) == {"conditions": {"toy_agreement": 12}}
