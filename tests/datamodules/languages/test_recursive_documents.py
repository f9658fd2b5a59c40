from collections import Counter, defaultdict

import numpy as np
import pytest

from emergence.datamodules import RecursiveDocuments, Stream
from emergence.errors import UserError

ONE_WORD_A_CLASS = {"subjects": 1, "verbs": 1, "objects": 1, "connectors": 1}


def clauses(levels):
    """Every clause, as (nested tuples, probability), straight from the rules."""

    def nouns(noun):
        if levels == 1:
            return [(noun, 1.0)]
        return [(noun, 0.7)] + [((noun, "k", tree), 0.3 * p) for tree, p in clauses(levels - 1)]

    return [((left, "v", right), p * q) for left, p in nouns("s") for right, q in nouns("o")]


def describe(tree):
    """A sentence's words, heads, leaf depths and join depths."""
    words, heads, leaves, joins = [], {}, [], []

    def visit(node, depth):
        if isinstance(node, str):
            words.append(node)
            leaves.append(depth)
            return len(words) - 1
        tops = []
        for child in node:
            joins.extend([depth] if tops else [])
            tops.append(visit(child, depth + 1))
        if node[1] == "v":
            heads[tops[0]] = heads[tops[2]] = tops[1]
            return tops[1]
        heads[tops[1]], heads[tops[2]] = tops[0], tops[1]
        return tops[0]

    heads[visit(tree, 0)] = -1
    return "".join(words), [heads[word] for word in range(len(words))], leaves, [*joins, -1]


def test_sentences_and_trees_are_those_of_the_rules():
    language = RecursiveDocuments(context=60, levels=3, **ONE_WORD_A_CLASS)
    expected = {describe(tree)[0]: (describe(tree), p) for tree, p in clauses(3)}
    windows, counts = language.draw(1, np.arange(4000)), Counter()
    for row, tokens in enumerate(windows.tokens):
        places = np.flatnonzero(windows.latents["sentence"][row] == 1)
        text = "".join("svok"[token] for token in tokens[places])
        heads = windows.latents["head"][row, places]
        depths = [
            windows.latents[name][row, places].tolist() for name in ("leaf_depth", "join_depth")
        ]
        assert (text, np.where(heads < 0, -1, heads - places[0]).tolist(), *depths) == expected[
            text
        ][0]
        counts[text] += 1
    for text, (_, p) in expected.items():
        assert abs(counts[text] - 4000 * p) < 4.5 * np.sqrt(4000 * p) + 1


def test_grammar_oracle_equals_enumeration_of_all_sentences():
    following = defaultdict(lambda: np.zeros(5))
    for tree, p in clauses(4):
        ids = ["svok".index(word) for word in describe(tree)[0]] + [4]
        for end, token in enumerate(ids):
            following[tuple(ids[:end])][token] += p
    language = RecursiveDocuments(context=80, recursion=0.3, **ONE_WORD_A_CLASS)
    examples = Stream(language).examples("test", np.arange(60))
    for tokens, distributions in zip(
        examples.inputs, language.oracles()["grammar"](examples), strict=True
    ):
        prefix, expected = (), []
        for token in tokens:
            prefix = () if token == 4 else (*prefix, token)
            expected.append(following[prefix] / following[prefix].sum())
        np.testing.assert_allclose(distributions, expected, atol=1e-12)


@pytest.mark.parametrize("word_order", [True, False])
def test_a_sentence_has_8_704_tokens_on_average(word_order):
    tokens = RecursiveDocuments(context=50_000, word_order=word_order).draw(1, np.arange(20)).tokens
    assert 1 / np.mean(tokens == 1000) == pytest.approx(8.704, abs=0.08)


def test_the_deepest_sentence_fits():
    language = RecursiveDocuments(context=60, recursion=1, **ONE_WORD_A_CLASS)
    assert np.flatnonzero(language.draw(1, np.arange(1)).tokens[0] == 4).tolist() == [59]


@pytest.mark.parametrize("settings", [{"levels": 0}, {"levels": 40}, {"recursion": 1.5}])
def test_bad_settings_are_refused_by_name(settings):
    with pytest.raises(UserError, match=next(iter(settings))):
        RecursiveDocuments(**settings)
