import re
from itertools import pairwise

import numpy as np
import pytest

from emergence.datamodules import Documents
from emergence.errors import UserError

SMALL = {"subjects": 16, "verbs": 16, "objects": 16, "connectors": 2}


def classes(language, tokens):
    return "".join("SVOKE"[kind] for kind in language.word_classes()[tokens])


def test_windows_are_whole_sentences_and_then_a_cut_one():
    language = Documents(context=50)
    for window in language.draw(1, np.arange(200)).tokens:
        *whole, cut = classes(language, window).split("E")
        assert all(re.fullmatch("VSO|SVO(KSVO){0,2}", sentence) for sentence in whole)
        assert "VSO".startswith(cut) or "SVOKSVOKSVO".startswith(cut)


def test_class_shares_and_document_length_are_the_grammars():
    language = Documents(context=4096)
    windows = language.draw(2, np.arange(200))
    shares = np.bincount(language.word_classes()[windows.tokens].ravel()) / windows.tokens.size
    assert shares == pytest.approx([1 / 4, 1 / 4, 1 / 4, 1 / 12, 1 / 6], abs=0.002)
    lengths = [np.bincount(row)[:-1] for row in windows.latents["document"]]
    assert np.concatenate(lengths).mean() == pytest.approx(96, abs=0.5)


def test_a_topic_draws_by_zipf_in_an_order_of_its_own():
    language = Documents(4096, **SMALL, topics=2)
    windows = language.draw(3, np.arange(100))
    zipf = 1 / np.arange(1, 17) / (1 / np.arange(1, 17)).sum()
    orders = []
    for topic in range(2):
        counts = np.bincount(windows.tokens[windows.latents["topic"] == topic])[:16]
        assert np.sort(counts)[::-1] / counts.sum() == pytest.approx(zipf, abs=0.01)
        orders.append(list(np.argsort(-counts)[:4]))
    assert orders[0] != orders[1]


@pytest.mark.parametrize("reliability", [0, 0.5, 0.9, 1])
def test_a_bound_word_returns_as_reliably_as_asked(reliability):
    language = Documents(64, **SMALL, sentences=3, reliability=reliability)
    kinds, returned = language.word_classes(), []
    for window in language.draw(4, np.arange(1500)).tokens:
        bound = {}
        for before, word in pairwise(window):
            if kinds[before] < 3 and kinds[word] < 3:
                if (before, kinds[word]) in bound:
                    returned.append(bound[before, kinds[word]] == word)
                bound.setdefault((before, kinds[word]), word)
    assert np.mean(returned) == pytest.approx(reliability + (1 - reliability) / 16, abs=0.015)


def test_gold_trees_follow_the_sentence():
    expected = {
        "VSO": ([-1, 0, 0], [1, 1, 1], [0, 0]),
        "SVO": ([1, -1, 1], [1, 1, 1], [0, 0]),
        "SVOKSVO": ([1, -1, 1, 1, 5, 3, 5], [2, 2, 2, 1, 2, 2, 2], [1, 1, 0, 0, 1, 1]),
    }
    language, seen = Documents(context=30, clauses=2), set()
    windows = language.draw(5, np.arange(20))
    for row, sentences in enumerate(windows.latents["sentence"]):
        for number in range(sentences.max() + 1):
            places = np.flatnonzero(sentences == number)
            form = classes(language, windows.tokens[row, places])
            heads, leaves, joins = (
                windows.latents[name][row, places] for name in ("head", "leaf_depth", "join_depth")
            )
            heads = np.where(heads < 0, -1, heads - places[0])
            assert (list(heads), list(leaves), list(joins[:-1])) == expected[form]
            seen.add(form)
    assert seen == set(expected)


def test_a_window_depends_on_its_key_and_index_alone():
    language = Documents(64, **SMALL, reliability=0.9)
    together = language.draw(6, np.arange(8)).tokens
    assert (language.draw(6, np.array([7, 2])).tokens == together[[7, 2]]).all()
    assert not (language.draw(7, np.arange(8)).tokens == together).all(1).any()


@pytest.mark.parametrize(("eos", "form"), [(False, "(SVO|VSO){10}"), (True, "(SVOK){8}")])
def test_grammatical_ids_are_distinct_and_in_order(eos, form):
    language = Documents(eos=eos)
    ids = language.grammatical_ids(np.random.default_rng(0), 32)
    assert len(set(ids)) == len(ids)
    assert re.fullmatch(form, classes(language, ids))


@pytest.mark.parametrize("setting", [{"verbs": 0}, {"reliability": 1.5}, {"zipf": -1}])
def test_impossible_settings_are_refused_by_name(setting):
    with pytest.raises(UserError, match=next(iter(setting))):
        Documents(**setting)
