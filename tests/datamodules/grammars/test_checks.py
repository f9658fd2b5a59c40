import re

import pytest

from emergence.datamodules.files import listing, nltk_rules
from emergence.errors import UserError

DOUBLING = "\n".join(f"A{n} -> A{n + 1} A{n + 1}" for n in range(1100)) + "\nA1100 -> "


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("# nothing\n", r"g.pcfg: the file has no rules"),
        ("%start T\nS -> 'a'", r"start symbol T has no rules"),
        ("S -> Noun\n\nNoun -> 'a' | Nuon", r"g.pcfg:3: Nuon has no rules \(did you mean Noun"),
        ("S -> A\nA -> B 'a'\nB -> 'b' B", r"g.pcfg:3: B derives no sentence"),
        ("S -> A\nA -> 'a' [0] | 'b' [0]", r"g.pcfg:2: the weights of A sum to 0"),
        ("S -> 'a' [1e308] | 'b' [1e308]", r"sum to inf"),
        ("S -> 'a' [1.2]\nS -> 'b' [-0.2]", r"g.pcfg:2: the weight is -0.2"),
        ("S -> 'a' [nan]", r"g.pcfg:1: the weight is nan"),
        ("S -> 'a' [1] | 'b' [1e-200]", r"below 1e-100"),
        ("S -> 'a' '<eos>'", r"remove or rename"),
        ("S -> A A\nA ->", r"leads to no word"),
        ("S -> 'a' S [0.9999999] | 'a' [1e-7]", r"limit of 1,000,000 nodes"),
        pytest.param(DOUBLING + "'a'", r"limit of 1,000,000 nodes", id="huge"),
        pytest.param("S -> 'a' A0\n" + DOUBLING, r"too large|1,000,000 nodes", id="huge, empty"),
    ],
)
def test_a_grammar_that_cannot_be_trained_on_is_refused_with_its_place(load, text, message):
    with pytest.raises(UserError, match=message):
        load(text)


@pytest.mark.parametrize(
    ("recursion", "effect"),
    [
        ("A A", "mean length of a derivation is infinite"),
        ("A A A", "some sentences never finish"),
        ("A A | A A A |", "some sentences never finish"),
    ],
)
def test_an_endless_grammar_names_its_rule_and_offers_a_length_that_works(load, recursion, effect):
    text = f"S -> A | 'x' S\nA -> 'a' 'b' | {recursion}"
    with pytest.raises(UserError, match=rf"g.pcfg:2: .*{effect}.*A -> A A") as refusal:
        load(text)
    assert "'x'" not in str(refusal.value)
    target = int(re.search(r"target_length (\d+)", str(refusal.value))[1])
    assert load(text, target_length=target).mean_length == pytest.approx(target)


def test_no_length_is_offered_where_none_would_work(load):
    with pytest.raises(UserError, match="E -> E E") as refusal:
        load("S -> 'a' E\nE -> E E |")
    assert "target_length" not in str(refusal.value)


def test_a_grammar_just_below_critical_is_accepted(load):
    assert load("S -> S S [0.4999] | 'a' [0.5001]").mean_length == pytest.approx(2500.5)


def test_what_cannot_be_reached_gets_only_a_note(load, caplog):
    grammar = load("S -> 'a' [1] | Loop [0]\nLoop -> Loop Loop 'b' Missing [1]")
    assert (grammar.mean_length, grammar.terminals) == (1, ["a", "b"])
    assert "never leads to: Loop" in caplog.text


@pytest.mark.parametrize(
    ("module", "limit", "message"),
    [
        (listing, "MAX_RULES", ":3: over the limit of 2 rules"),
        (listing, "MAX_NONTERMINALS", ":3: over the limit of 2 nonterminals"),
        (listing, "MAX_RULE_LENGTH", ":3: over the limit of 2 symbols in a rule"),
        (listing, "MAX_SYMBOLS", ":3: over the limit of 2 symbols in all"),
        (nltk_rules, "MAX_GRAMMAR_BYTES", "the file is over the limit"),
    ],
)
def test_a_limit_is_met_before_the_rest_is_read(load, monkeypatch, module, limit, message):
    monkeypatch.setattr(module, limit, 2)
    with pytest.raises(UserError, match=message):
        load("S -> A\nA -> B\nB -> 'a' 'b' 'c'\n!!!")
