import json
import math
import random
import re

import nltk
import numpy as np
import pytest

from emergence.datamodules import Grammar
from emergence.datamodules.files.grammars import read_listing, shipped
from emergence.datamodules.files.listing import Word
from emergence.errors import UserError
from emergence.run.identity import tables_digest

LEVELS = [
    [{"id": 9, "children": [[1, 0], [0]]}],
    [{"id": 7, "children": [[1, 1]]}, {"id": 8, "children": [[0], [0], [1, 0]]}],
    [{"id": 1, "children": None}, {"id": 2, "children": None}],
]
SAMPLES = {
    "g.pcfg": "S -> NP 'läuft' [0.9] | S 'und' S [0.1]\nNP -> 'Bär' [0.7] | 'Eule' [0.3]\n",
    "g.cfg": "S -> NP \\\n  'läuft'\nNP -> 'Bär' | 'Eule'\n",
    "g.gr": "1\tROOT\tNP läuft\t1\n2\tNP\tBär\n1\tNP\tEule\n",
    "g.json": json.dumps({"all": LEVELS}, indent=1),
    "g.mrg": "( (S (NP-SBJ (N Bär))\n  (V läuft)))\n( (S (V lauf) (, ,)))\n",
    "g.conllu": "1\tBär\t_\tNOUN\t_\t_\t2\t_\t_\t_\n2\tläuft\t_\tVERB\t_\t_\t0\t_\t_\t_\n\n" * 2,
}
PUBLIC = {
    "basque1.pcfg": (5.391304, 15),
    "spanish1.pcfg": (3.0, 5),
    "spanish2.pcfg": (7.5, 8),
    "base-grammar.gr": (10.766907, 1254),
    "passiv_de_nps.gr": (13.0, 104),
    "cfg3b.json": (275.625, 3),
    "cfg3f.json": (249.860291, 3),
    "GUM_news_nasa.ptb": (25.32, 462),
    "GUM_news_nasa.conllu": (25.32, 462),
}


def same_rules(first, second):
    return tables_digest(first.tables) == tables_digest(second.tables)


@pytest.mark.parametrize("name", PUBLIC)
def test_a_public_grammar_has_its_known_length_and_an_oracle_that_sums_to_one(shared, name):
    grammar = Grammar.from_file(shared / "grammars" / name, context=400)
    assert (round(grammar.mean_length, 6), len(grammar.terminals)) == PUBLIC[name]
    tokens = grammar.draw(0, np.arange(2)).tokens
    distributions = grammar.parser.windows(tokens)
    np.testing.assert_allclose(distributions.sum(-1), 1, atol=1e-12)
    assert np.take_along_axis(distributions[:, :-1], tokens[:, 1:, None], -1).all()


@pytest.mark.parametrize(
    ("name", "message"),
    [("toy.cfg", "toy.cfg:3: .* infinite.*NP -> NP PP"), ("feat1.fcfg", "feature grammar")],
)
def test_a_public_file_that_is_no_finite_pcfg_is_refused(shared, name, message):
    with pytest.raises(UserError, match=message):
        Grammar.from_file(shared / "grammars" / name)


@pytest.mark.parametrize("name", [*shipped(), "basque1.pcfg", "spanish1.pcfg", "spanish2.pcfg"])
def test_rules_are_those_that_nltk_reads(request, name):
    path = shipped().get(name) or request.getfixturevalue("shared") / "grammars" / name
    theirs, ours = nltk.PCFG.fromstring(path.read_text(encoding="utf-8")), read_listing(path)
    assert ours.start == str(theirs.start())
    assert len(ours.places) == len(theirs.productions())
    for rule in theirs.productions():
        right = tuple(Word(item) if isinstance(item, str) else str(item) for item in rule.rhs())
        assert ours.weights[str(rule.lhs())][right] == rule.prob()


@pytest.mark.parametrize("name", SAMPLES)
def test_a_file_as_people_save_it_is_the_same_grammar(load, name):
    text = SAMPLES[name]
    comment = "" if name == "g.json" else "# A comment (of a kind\n"
    saved = "\ufeff" + f"\n{comment}{text}\n\n".replace("\n", " \t\r\n")
    assert same_rules(load(saved, name.upper()), load(text, name))
    assert same_rules(load(text.replace("\n", "\r"), name), load(text, name))


def test_nltk_quotes_directives_and_repeats_mean_what_they_say(load, caplog):
    grammar = load(
        """a -> "it's" [2] | '# |' [1e0]  # relative weights
        % start b
        b->a 'a' [0.5] | [0.5]
        a -> "it's" [1]"""
    )
    assert grammar.next_token([]) == pytest.approx({"it's": 3 / 8, "# |": 1 / 8, "<eos>": 0.5})
    assert grammar.next_token(["# |"]) == {"a": 1}
    assert "were scaled: a (4)" in caplog.text


def test_alternatives_without_weights_are_equally_likely_and_a_note_says_so(load, caplog):
    assert load(SAMPLES["g.cfg"], "g.cfg").probability(["Eule", "läuft"]) == pytest.approx(0.5)
    assert "equally likely" in caplog.text


def test_a_switch_reverses_the_rules_marked_with_it(load):
    text = "1\tROOT\ta B\t1 # subject, verb\n1 B\tb c\t2\n3\tB\t\t7\n"
    for bits, words in {None: "abc", "00": "abc", "10": "bca", "01": "acb", "11": "cba"}.items():
        grammar = load(text, "g.gr", switches=bits)
        assert grammar.probability(list(words)) == pytest.approx(0.25)
        assert grammar.terminals == ["7", "a", "b", "c"]
    with pytest.raises(UserError, match="has 2 switches"):
        load(text, "g.gr", switches="1")
    with pytest.raises(UserError, match=r"only \.gr files"):
        load("S -> 'a'", switches="1")


def test_switches_leave_the_public_grammars_length_and_words_alone(shared):
    path = shared / "grammars/base-grammar.gr"
    plain, switched = Grammar.from_file(path), Grammar.from_file(path, switches="011101")
    assert switched.mean_length == pytest.approx(plain.mean_length)
    assert switched.terminals == plain.terminals
    assert not same_rules(switched, plain)


def test_allen_zhu_children_are_positions_and_tokens_are_ids(load):
    grammar = load(SAMPLES["g.json"], "g.json")
    chances = [grammar.probability(list(words)) for words in ("22", "122", "2122")]
    assert chances == pytest.approx([1 / 2, 1 / 3, 1 / 6])


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("g.pcfg", "S -> 'a' [0.5]\nS -> 'b'", ":2: only some alternatives of S have a weight"),
        ("g.pcfg", "S -> 'a' [0,5]", ":1: '.0,5.' is not a weight"),
        ("g.pcfg", "S -> 'a' [0.5] 'b' [0.5]", "put | between"),
        ("g.pcfg", "S -> 'a' [0.5", "close it"),
        ("g.cfg", "S -> 'a'\n | 'b'", ":2: expected `SYMBOL -> ...`"),
        ("g.cfg", "S -> ‘a’", "straight quotes"),
        ("g.cfg", "S -> 'a' T -> 'b'", "a line of its own"),
        ("g.cfg", "%include x", "only directive"),
        ("g.cfg", "\nS -> NP[NUM=?n] VP[NUM=?n]", ":2: this is a feature grammar"),
        ("g.cfg", "S[-INV] -> NP VP", "feature grammar"),
        ("g.cfg", "S -> 'a'\nS -> 'ä'".encode("latin-1"), ":2: the text is not UTF-8"),
        ("g.cfg", "S -> 'a'".encode("utf-16"), "not UTF-8"),
        ("g.irtg", "", "Alto"),
        ("g.txt", "some prose", "not a known one.*set format to one of nltk"),
        ("g.gr", "1 ROOT a\nROOT b", ":2: cannot read 'ROOT b'"),
        ("g.gr", "1 A a", "ROOT has no rules; set start to one of A"),
        ("g.json", '{\n"all": [,]}', ":2: Expecting value"),
        pytest.param("g.json", "[" * 100_000, "nests too deeply", id="nested"),
        ("g.json", "[]", "not an Allen-Zhu grammar"),
        ("g.json", json.dumps({"all": LEVELS, "multi_vocab": 3}), "multi_vocab"),
        ("g.json", json.dumps({"all": LEVELS[:2]}), r"all\[1\]\[0\] is in the last level"),
        ("g.json", json.dumps({"all": LEVELS}).replace("[1, 1]", "[1, -1]"), "0 to 1"),
        ("g.json", json.dumps({"all": LEVELS}).replace("8", "7"), 'has no unique "id"'),
    ],
)
def test_a_malformed_file_is_refused_with_its_line_and_a_remedy(load, name, content, message):
    with pytest.raises(UserError, match=message.replace("|", r"\|")):
        load(content, name)


def test_a_missing_file_is_refused(tmp_path):
    with pytest.raises(UserError, match="no such file"):
        Grammar.from_file(tmp_path / "absent.pcfg")


INSERTS = [
    *b"( ) [ ] { } ' \" | -> \\ # % , : - _ 0 1 -1 99 0.0 1e999 1e-320 nan null ROOT S".split(),
    *[b"\t", b"\n", b"\n\n", b"\r", b" ", b"\0", b"\xff", b"\xef\xbb\xbf", b"<eos>", b"9" * 5000],
]


def mutate(content, rng):
    """Insert, drop, replace or copy a few pieces or lines, or cut the file short."""
    pattern = rng.choice([rb"[\w.]+|[^\w.]", rb"[\w.]+|[^\w.]", rb"[^\n]*\n|[^\n]+"])
    pieces = re.findall(pattern, content)
    for _ in range(rng.randint(1, 3)):
        # Half of the changes fall early, where files keep their phrase rules.
        at = rng.randrange(min(len(pieces), rng.choice([300, len(pieces)])) + 1)
        new = rng.choice([[], [rng.choice(INSERTS)], rng.sample(pieces, min(1, len(pieces)))])
        pieces[at : at + rng.choices([0, 1, 5, len(pieces)], [6, 12, 1, 1])[0]] = new
    return b"".join(pieces)


@pytest.mark.parametrize("count", [30, pytest.param(1000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", [*SAMPLES, *PUBLIC, "toy.cfg", "feat1.fcfg"])
def test_a_mutated_file_gives_a_working_grammar_or_a_clear_error(load, request, name, count):
    if name in SAMPLES:
        content = SAMPLES[name].encode()
    else:
        content = (request.getfixturevalue("shared") / "grammars" / name).read_bytes()
    name = name.replace(".fcfg", ".cfg")
    for seed in range(count):
        try:
            grammar = load(mutate(content, random.Random(f"{name}{seed}")), name, context=16)
        except UserError as error:
            assert re.fullmatch(rf".*{name}(:\d+)?: .+; .+", str(error)), seed
            continue
        tokens = grammar.draw(0, np.arange(1)).tokens
        for distributions in grammar.parser.windows(tokens), grammar.bigram.after(tokens):
            assert np.abs(distributions.sum(-1) - 1).max() < 1e-9, seed
        assert 0 < grammar.mean_length < math.inf
