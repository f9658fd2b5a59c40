from dataclasses import dataclass, replace
from itertools import product

import numpy as np
import pytest
import torch

from emergence.callbacks import FunctionVector, evaluate
from emergence.callbacks.measuring import task_vectors
from emergence.datamodules import Documents, Stream, Tasks
from emergence.errors import UserError
from emergence.lightning_modules import Transformer
from emergence.lightning_modules.model import seeded
from emergence.lightning_modules.networks.constructions.task_circuit import task_circuit

LANGUAGE = Tasks(tasks=4)
STREAM = Stream(LANGUAGE)
METRIC = FunctionVector(prompts=16, shuffled_prompts=4)


def random_model(**settings):
    with seeded(0):
        return Transformer(STREAM.shape, width=16, heads=2, **settings).eval()


@dataclass
class Recorded(Tasks):
    """Notes each prompt, and makes them of several lengths."""

    def __post_init__(self):
        self.asked, self.plain = [], super().task_prompts
        self.pair_counts, self.answer = self.plain.pair_counts, self.plain.answer

    @property
    def task_prompts(self):
        return self

    def prompt(self, task, inputs, answers, query):
        tokens = [self.special[0]] * (query % 3) + self.plain.prompt(task, inputs, answers, query)
        self.asked.append((task, inputs, answers, query, tokens))
        return tokens


def test_a_hand_set_function_vector_is_found_and_sets_its_own_task_only():
    summary = evaluate(METRIC, STREAM, task_circuit(LANGUAGE))
    scores = summary.scalars
    assert summary.arrays["heads"].tolist() == [[False, False], [True, False]]
    assert (scores["layer"], scores["few_shot_accuracy"]) == (0, 1)
    assert scores["score"] + scores["zero_shot_accuracy"] == pytest.approx(1)
    assert scores["score"] > 0.9
    assert max(scores["other_task"], scores["random"]) == summary.nulls["score"] < 0.15


def test_a_model_can_answer_in_context_and_have_no_function_vector():
    scores = evaluate(METRIC, STREAM, task_circuit(LANGUAGE, portable=False)).scalars
    assert scores["few_shot_accuracy"] == 1
    assert abs(scores["score"]) < 0.1


def test_a_zero_vector_scores_zero():
    model = random_model().requires_grad_(False)
    for block in model.blocks:
        block.attention.out.weight.zero_()
    summary = evaluate(METRIC, STREAM, model)
    assert not summary.arrays["vectors"].any()
    assert [summary.scalars[name] for name in ("score", "other_task", "random")] == [0, 0, 0]


@pytest.mark.parametrize("words", [16, 40])
def test_each_half_has_prompts_of_its_own(words):
    language = Recorded(words=words, tasks=2)
    stream = Stream(language)
    metric = replace(METRIC, prompts=20)
    metric.prepare(stream, Transformer(stream.shape))
    asked, used = [set(), set()], [set(), set()]
    for rows in (metric._finder.sets[name] for name in ("clean", "shuffled")):
        for tokens, last, query in zip(rows["tokens"], rows["last"], rows["query"], strict=True):
            asked[metric._finder.halves[0, query]].add(int(tokens[last]))
            used[metric._finder.halves[0, query]].update(tokens[:last].tolist())
    for own, other in ((0, 1), (1, 0)):
        assert len(asked[own]) == words // 2
        assert asked[own].isdisjoint(asked[other])
        assert asked[own].isdisjoint(used[other]) == (words == 40)
    assert all(query not in inputs for _, inputs, _, query, _ in language.asked)


def test_results_equal_a_plain_computation_with_hooks_one_prompt_at_a_time():
    language = Recorded(tasks=2)
    metric, model = FunctionVector(prompts=5, shuffled_prompts=3, heads=2, chunk=4), random_model()
    summary = evaluate(metric, Stream(language), model)

    def prompts(name, half=0, split=0):
        rows = metric._finder.sets[name]
        for tokens, last, task, answer, _, query in zip(*rows.values(), strict=True):
            if metric._finder.halves[split, query] == half:
                yield tokens[None, : last + 1], task, answer

    @torch.no_grad()
    def run(tokens, hook):
        with hook:
            return model(tokens)[0, -1].softmax(-1)

    outs = [block.attention.out for block in model.blocks]
    means, effects = torch.zeros(2, 2, 2, 16), np.zeros((2, 2))
    for half, (layer, out) in product((0, 1), enumerate(outs)):
        for tokens, task, _ in prompts("clean", half):
            seen = []
            run(tokens, out.register_forward_pre_hook(lambda _, z, seen=seen: seen.append(z[0])))
            means[half, task, layer] += seen[0][0, -1] / 5
    vectors = torch.zeros(2, 16)
    for layer, head in np.ndindex(2, 2):
        columns = slice(8 * head, 8 * head + 8)
        for tokens, task, answer in prompts("shuffled"):

            def patch(_, z, columns=columns, mean=means[:, task, layer]):
                z[0][0, -1, columns] = mean.mean(0)[columns]

            patched = run(tokens, outs[layer].register_forward_pre_hook(patch))
            effects[layer, head] += (patched - run(tokens, torch.no_grad()))[answer] / 6
    np.testing.assert_allclose(summary.arrays["indirect_effect"], effects, atol=1e-7)
    for layer, head in zip(*np.divmod(np.argsort(-effects.ravel())[:2], 2), strict=True):
        columns = slice(8 * head, 8 * head + 8)
        vectors += means[0, :, layer, columns] @ outs[layer].weight[:, columns].T.detach()
    np.testing.assert_allclose(summary.arrays["vectors"], vectors, atol=1e-6)

    # Each half is scored with the vector and the layer of the other.
    fits, gains = metric.fit(model.requires_grad_(False)), []
    for half, (split, fitted) in product((0, 1), enumerate(fits[:4])):
        block = model.blocks[fitted.layers[1 - half]]
        for tokens, task, answer in prompts("bare", half, split):

            def steer(_, __, residual, vector=fitted.vectors[1 - half, task]):
                residual[0, -1] += vector

            steered, plain = (
                run(tokens, block.register_forward_hook(steer)),
                run(tokens, torch.no_grad()),
            )
            gains.append(int(steered.argmax() == answer) - int(plain.argmax() == answer))
    assert len(gains) == 4 * 32
    assert summary.scalars["score"] == pytest.approx(np.mean(gains))


def test_too_few_pairs_have_no_onset_and_a_note_says_so(caplog):
    metric, language = replace(METRIC), Tasks(tasks=2)
    evaluate(metric, Stream(language), task_circuit(language))
    assert not metric.onsets()
    assert "needs 64 pairs" in caplog.text


def test_one_task_has_no_other_task():
    language = Tasks(tasks=1)
    assert "other_task" not in evaluate(METRIC, Stream(language), task_circuit(language)).scalars


@pytest.mark.parametrize(
    ("language", "settings", "cause"),
    [
        (Documents(), {}, "has no tasks"),
        (Tasks(context=20), {}, "22 tokens"),
        (Tasks(), {"shots": 16}, "only 16 pairs"),
        (Tasks(), {"shots": 12}, "below 12"),
        (Tasks(), {"heads": 9}, "the model has 8"),
    ],
)
def test_what_cannot_be_scored_is_refused(language, settings, cause):
    stream = Stream(language)
    with pytest.raises(UserError, match=cause):
        FunctionVector(**settings).check(stream, Transformer(stream.shape))


def test_limiting_the_refits_layers_leaves_the_score_of_a_deep_model_as_it_is(monkeypatch):
    model = random_model(layers=6)
    limited = evaluate(metric := replace(METRIC), STREAM, model)
    refits = metric.fit(model.requires_grad_(False))[task_vectors.SPLITS :]
    assert len({int(layer) for fit in refits for layer in fit.layers}) <= 3
    monkeypatch.setattr(task_vectors, "CANDIDATES", 6)
    assert evaluate(metric, STREAM, model).scalars == limited.scalars
