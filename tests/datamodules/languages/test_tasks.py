from collections import defaultdict
from itertools import permutations, product

import numpy as np
import pytest

from emergence.datamodules import Stream, Tasks
from emergence.errors import UserError
from tests.predictions import loss, miscalibration


def test_a_document_is_twelve_distinct_inputs_with_noisy_answers():
    language = Tasks(context=50)
    windows = language.draw(1, np.arange(2000))
    documents, tasks = windows.tokens.reshape(-1, 25), windows.latents["task"][:, ::25].ravel()
    inputs, answers, table = documents[:, 1::2], documents[:, 2::2], language.tables["answers"]
    assert (np.sort(table) == np.arange(16, 32)).all()
    assert (documents[:, 0] == 32).all()
    assert (np.diff(np.sort(inputs)) > 0).all()
    assert np.mean(answers == table[tasks[:, None], inputs]) == pytest.approx(0.71875, abs=0.008)
    np.testing.assert_allclose(np.bincount(tasks) / 4000, 1 / 8, atol=0.02)


@pytest.mark.parametrize("noise", [0, 0.3])
def test_posterior_equals_enumeration_of_all_documents(noise):
    language = Tasks(context=16, words=4, tasks=3, pairs=3, noise=noise)
    following = defaultdict(lambda: np.zeros(9))
    for table, inputs, answers in product(
        language.tables["answers"], permutations(range(4), 3), product(range(4, 8), repeat=3)
    ):
        p = np.prod(noise / 4 + (1 - noise) * (table[list(inputs)] == answers))
        ids = [*np.column_stack([inputs, answers]).ravel(), 8]
        for end, token in enumerate(ids):
            following[tuple(ids[:end])][token] += p
    examples = Stream(language).examples("test", np.arange(40))
    for tokens, distributions in zip(
        examples.inputs, language.oracles()["posterior"](examples), strict=True
    ):
        prefix, expected = (), []
        for token in tokens:
            prefix = () if token == 8 else (*prefix, token)
            expected.append(following[prefix] / following[prefix].sum())
        np.testing.assert_allclose(distributions, expected, atol=1e-12)


def test_oracles_are_calibrated_and_come_in_order_of_loss():
    language = Tasks(context=60)
    assert miscalibration(language, "posterior", 500) < 4.5
    assert miscalibration(language, "known_task", 500) < 4.5
    losses = [loss(language, name, 50) for name in [*language.oracles(), "known_task"]]
    assert (np.diff(losses) < -0.03).all()


def test_shifted_tasks_differ_by_a_constant():
    table = Tasks(family="shifts").tables["answers"]
    assert ((table - table[0]) % 16 == np.arange(8)[:, None]).all()


def test_the_seed_picks_the_tasks():
    first, again, other = (Tasks(seed=seed).tables["answers"] for seed in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


def test_a_prompt_pairs_the_inputs_and_answers_that_it_is_given():
    language = Tasks()
    table = language.tables["answers"][2]
    assert language.task_prompts.prompt(2, [4, 5], [5, 4], 9) == [32, 4, table[5], 5, table[4], 9]


@pytest.mark.parametrize("settings", [{"pairs": 17}, {"noise": 2}, {"tasks": 10**9}])
def test_bad_settings_are_refused_by_name(settings):
    with pytest.raises(UserError, match=next(iter(settings))):
        Tasks(**settings)
