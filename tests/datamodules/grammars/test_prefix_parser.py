import json
import math
from pathlib import Path

import numpy as np
import pytest

from emergence.datamodules.grammars import prefix_parser
from emergence.errors import UserError
from tests.datamodules.grammars.reference import WORDS, as_text, beginnings, random_rules

GOLDEN = json.loads((Path(__file__).parents[2] / "golden/pcfg-probabilities.json").read_text())


@pytest.mark.parametrize("case", GOLDEN["cases"], ids=lambda case: case["name"])
def test_probabilities_are_the_golden_ones(load, case):
    grammar = load(case["grammar"])
    assert grammar.mean_length == pytest.approx(case["mean_length"], abs=1e-9)
    for sentence in case["sentences"]:
        found = grammar.probability(sentence["tokens"])
        assert found == pytest.approx(sentence["probability"], rel=1e-9, abs=0)
    for prefix in case["prefixes"]:
        possible = {token: chance for token, chance in prefix["next"].items() if chance}
        assert grammar.next_token(prefix["tokens"]) == pytest.approx(possible, abs=1e-9)


@pytest.mark.parametrize("seed", range(60))
def test_random_grammars_agree_with_enumeration_zeros_included(load, seed):
    rules = random_rules(seed)
    grammar, distribution = load(as_text(rules)), beginnings(rules, 5)

    def prefix(words):
        return sum(chance for string, chance in distribution.items() if string.startswith(words))

    for words in (string for string in distribution if len(string) < 5):
        assert grammar.probability(list(words)) == pytest.approx(
            distribution[words], rel=1e-8, abs=0
        )
        if prefix(words) > 1e-5:
            masses = {word: prefix(words + word) for word in WORDS} | {"<eos>": distribution[words]}
            expected = {token: mass / prefix(words) for token, mass in masses.items() if mass}
            assert grammar.next_token(list(words)) == pytest.approx(expected, abs=1e-8)


def test_an_ambiguous_sentence_sums_its_catalan_number_of_trees(load):
    grammar, n = load("S -> S S [0.3] | 'a' [0.7]"), 60
    trees = math.comb(2 * n - 2, n - 1) // n
    expected = trees * 0.3 ** (n - 1) * 0.7**n
    assert grammar.probability(["a"] * n) == pytest.approx(expected, rel=1e-12, abs=0)


def test_a_long_sentence_does_not_underflow(load):
    grammar = load("S -> S 'a' [0.1] | S 'b' [0.4] | 'c' [0.5]")
    words = ["c"] + ["a"] * 3000
    assert grammar.log_probability(words) == pytest.approx(math.log(0.5) + 3000 * math.log(0.1))
    assert grammar.next_token(words) == pytest.approx({"a": 0.1, "b": 0.4, "<eos>": 0.5})


def test_a_window_starts_afresh_after_each_end_token(load):
    grammar = load("S -> 'a' 'b' [0.6] | 'b' [0.3] | [0.1]")
    first, after_a, ended = [0.6, 0.3, 0.1], [0, 1, 0], [0, 0, 1]
    distributions = grammar.parser.windows(np.array([[0, 1, 2, 2, 1, 2, 0], [2, 0, 0, 1, 2, 1, 2]]))
    np.testing.assert_allclose(
        distributions[0], [after_a, ended, first, first, ended, first, after_a]
    )
    np.testing.assert_allclose(
        distributions[1], [first, after_a, [0] * 3, [0] * 3, first, ended, first]
    )


def test_impossible_words_have_probability_zero_and_no_next_token(load):
    grammar = load("S -> 'a' 'b'")
    assert grammar.probability(["b"]) == grammar.probability(["a", "zebra"]) == 0
    with pytest.raises(UserError, match=r"begins with \['a', 'a'\]"):
        grammar.next_token(["a", "a", "b"])
    with pytest.raises(UserError, match=r"begins with \['a', 'zebra'\]"):
        grammar.next_token(["a", "zebra", "b"])
    with pytest.raises(UserError, match="list of strings"):
        grammar.probability("a b")


@pytest.mark.parametrize("limit", ["MAX_ITEMS", "MAX_CELLS"])
def test_a_chart_past_its_limit_is_refused(load, monkeypatch, limit):
    monkeypatch.setattr(prefix_parser, limit, 100)
    with pytest.raises(UserError, match="memory limit"):
        load("S -> S S [0.3] | 'a' [0.7]").probability(["a"] * 100)


@pytest.mark.parametrize("seed", range(60))
def test_the_recogniser_allows_just_what_has_a_probability(load, seed):
    grammar, rng = load(as_text(random_rules(seed))), np.random.default_rng(seed)
    end = len(grammar.terminals)
    rows = [
        [*words, *ends]
        for n in range(5)
        for words in np.ndindex(*[end] * n)
        for ends in ([], [end])
    ]
    for window in grammar.draw(seed, np.arange(20)).tokens.tolist():
        rows.append(window[: [*window, end].index(end) + 1])
        rows.append([rng.integers(end), *rows[-1]])
    padded = np.array([row + [-1] * (66 - len(row)) for row in rows])
    expected = [grammar.parser.log_probability(row[row >= 0]) > -np.inf for row in padded]
    assert grammar.parser.allows(padded).tolist() == expected


def test_threads_give_the_same_answers_and_pass_on_an_error(load, monkeypatch):
    grammar = load("S -> 'a' S 'b' [0.3] | S S [0.1] | 'c' [0.6]")
    parser, tokens = grammar.parser, grammar.draw(0, np.arange(30)).tokens
    rows = np.random.default_rng(0).integers(3, size=(30, 3))
    alone = parser.windows(tokens), parser.allows(rows)
    assert 0 < alone[1].sum() < len(rows)
    monkeypatch.setattr(prefix_parser, "THREADED_STATES", 0)
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    np.testing.assert_equal((parser.windows(tokens), parser.allows(rows)), alone)
    with pytest.raises(UserError, match="not a word"):
        parser.windows(tokens + 5)


@pytest.mark.parametrize("depth", [31, 32, 33, 64, 100])
def test_the_recogniser_counts_brackets_past_one_machine_word(load, depth):
    parser = load("S -> 'a' S 'b' [0.3] | S S [0.1] | [0.6]").parser
    rows = [
        [0] * depth + [1] * closed + end
        for closed in (depth - 1, depth, depth + 1)
        for end in ([], [2])
    ]
    padded = np.array([row + [-1] * (210 - len(row)) for row in rows])
    assert parser.allows(padded).tolist() == [True, False, True, True, False, False]
