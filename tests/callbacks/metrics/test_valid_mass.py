from dataclasses import replace

import numpy as np
import pytest

from emergence.callbacks import ValidMass, evaluate
from emergence.datamodules import Documents, HashedNgrams, Stream, Tasks
from emergence.errors import UserError
from emergence.lightning_modules import Transformer
from emergence.lightning_modules.networks.constructions.bigram_circuit import bigram_circuit

LANGUAGE = Documents(context=48, subjects=6, verbs=6, objects=6, connectors=2, inversion=0)
CLASSES = LANGUAGE.word_classes()
NEXT_CLASS = np.array([1, 2, 4, 0, 0])


def measure(language, table, **settings):
    stream = Stream(language)
    return evaluate(ValidMass(**settings), stream, bigram_circuit(stream.shape, table))


def test_a_model_that_keeps_to_the_grammar_scores_one():
    summary = measure(LANGUAGE, NEXT_CLASS[CLASSES, None] == CLASSES)
    assert summary.scalars == pytest.approx(dict.fromkeys(summary.nulls, 1))
    assert set(summary.nulls) == {"mass", "class_after/1", "class_after/2", "class_after/4"}


def test_mass_is_the_share_of_positions_where_a_sure_guess_is_valid():
    language = replace(LANGUAGE, inversion=0.5)
    classes = CLASSES[Stream(language).windows("validation", np.arange(30)).tokens[:, :-1]]
    before = np.pad(classes[:, :-1], ((0, 0), (1, 0)), constant_values=4)
    # The guess fails at the first two words of V S O.
    wrong = (classes == 1) & (before == 4) | (classes == 0) & (before == 1)
    summary = measure(language, NEXT_CLASS[CLASSES, None] == CLASSES, windows=30, chunk=7)
    assert summary.scalars["mass"] == pytest.approx(1 - wrong.mean())


def test_uniform_guessing_scores_chance_on_the_papers_prompts():
    summary = measure(LANGUAGE, np.ones((21, 21)))
    for length in (1, 2, 4):
        name = f"class_after/{length}"
        assert summary.scalars[name] == pytest.approx(summary.nulls[name]) == 6 / 21
    assert summary.scalars["mass"] <= summary.nulls["mass"] + 1e-6


def test_knowing_word_frequencies_does_not_beat_the_null():
    language = replace(LANGUAGE, subjects=1, verbs=1, objects=1, connectors=17)
    counts = np.bincount(language.draw(1, np.arange(500)).tokens.ravel())
    unigram, uniform = (measure(language, np.tile(row, (21, 1))) for row in (counts, counts > 0))
    assert unigram.scalars["mass"] == pytest.approx(unigram.nulls["mass"], abs=0.005)
    assert unigram.scalars["mass"] > uniform.scalars["mass"] + 0.015


def test_a_language_with_no_grammar_oracle_uses_its_optimal_one():
    language = HashedNgrams(context=9, words=3, shortest=2, longest=2)
    summary = measure(language, np.ones((4, 4)))
    # Of the eight targets, three are the end token and five one of three words.
    assert summary.scalars == pytest.approx({"mass": (3 * 1 / 4 + 5 * 3 / 4) / 8})


def test_an_unknown_oracle_is_refused_with_the_choices():
    stream = Stream(Tasks())
    with pytest.raises(UserError, match="grammar, prior, posterior"):
        ValidMass(oracle="bigram").check(stream, Transformer(stream.shape))


def test_more_windows_than_memory_allows_are_refused():
    stream = Stream(Documents())
    with pytest.raises(UserError, match="room for 2,095"):
        ValidMass(windows=3000).check(stream, Transformer(stream.shape))
