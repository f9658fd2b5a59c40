from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch
from scipy.stats import spearmanr

from emergence.callbacks import StructuralProbe, evaluate
from emergence.callbacks.measuring.measurement import Measurement
from emergence.callbacks.measuring.syntax import distances
from emergence.callbacks.measuring.syntax.word_vectors import layer_vectors
from emergence.callbacks.metrics import structural_probe
from emergence.datamodules import Balancer, Documents, FilteredTree, Grammar, Pairs, Stream
from emergence.datamodules.sentences import Sentence, choose_sentences
from emergence.errors import UserError
from emergence.lightning_modules import BracketReader, Transformer
from emergence.onsets import MARGIN, Mechanism
from tests.cases.syntax import PAIRS

BRACKETS = Stream(Balancer(), "root")
PAPER = Stream(Documents(context=16))


def network(stream, **settings):
    return Transformer(stream.shape, **{"width": 16, "heads": 2, **settings}).untrained(seed=1)


def read(mechanism, **settings):
    metric = StructuralProbe(sentences=600, steps=100, **settings)
    return evaluate(metric, BRACKETS, BracketReader(BRACKETS.shape, mechanism))


@dataclass
class Treebank(Documents):
    """Twelve sentences of words of two tokens, each with a random tree that nothing predicts."""

    def list_sentences(self, split):
        rng, firsts = np.random.default_rng(0), np.arange(1, 17, 2)
        return [
            Sentence(
                rng.integers(1000, size=18),
                np.column_stack([firsts, firsts + 2]),
                ["word"] * 8,
                heads=np.array([-1, *rng.integers(np.arange(1, 8))]),
            )
            for _ in range(12)
        ]


def test_a_model_that_writes_each_words_ancestors_gives_the_gold_trees():
    summary = read("ancestors")
    assert min(summary.scalars["uuas"], summary.scalars["long_edges"]) > 0.98
    assert summary.nulls["long_edges"] < 0.5
    assert summary.scalars["margin"] == summary.scalars["uuas"] - summary.nulls["uuas"] > 2 * MARGIN


@pytest.mark.parametrize("mechanism", ["neighbours", "counter"])
def test_a_model_without_trees_stays_near_its_best_control(mechanism):
    summary = read(mechanism)
    assert summary.scalars["margin"] < MARGIN
    assert summary.scalars["long_edges"] < summary.nulls["long_edges"] + 0.04


def test_leaf_distances_are_scored_by_rank_correlation_alone():
    fires, silent = (read(each, tree="constituency") for each in ("ancestors", "neighbours"))
    assert "uuas" not in fires.scalars
    assert fires.scalars["spearman"] > 0.9
    assert fires.scalars["margin"] > MARGIN > silent.scalars["margin"]


def test_on_the_papers_grammar_position_and_class_leave_no_margin_and_a_note_says_so(caplog):
    summary = evaluate(metric := StructuralProbe(sentences=768), PAPER, network(PAPER))
    assert not metric.onsets() and "has no onset on this language" in caplog.text
    assert summary.scalars["controls/uuas/position_class"] == summary.nulls["layer1/uuas"] == 1
    assert summary.scalars["controls/uuas/position"] == pytest.approx(0.875, abs=0.02)
    assert summary.scalars["margin"] < 0


def test_on_the_papers_grammar_neighbours_position_and_gold_give_the_known_uuas():
    by_shape = {}
    for sentence in choose_sentences(PAPER, "validation", 100, 50, True)[0]:
        by_shape[tuple(sentence.heads)] = distances.dependency_distances(sentence.heads)
    # `V S O` is three times as frequent as each of the three other shapes.
    golds = [gold for heads, gold in by_shape.items() for _ in range(3 if heads[0] < 0 else 1)]
    assert len(golds) == 6

    def uuas(table_for):
        scores = [distances.attachments(table_for(gold)[None], gold) for gold in golds]
        return np.concatenate([found[0] for found, _ in scores]).mean()

    places, longest = np.arange(11), max(golds, key=len)
    gaps = abs(places[:, None] - places)
    assert uuas(lambda gold: gaps[: len(gold), : len(gold)]) == 0.625
    assert uuas(lambda gold: longest[: len(gold), : len(gold)]) == 0.875
    assert uuas(lambda gold: gold) == 1


@pytest.mark.parametrize(
    "stream",
    [Stream(FilteredTree(depth=3), "masked"), Stream(Grammar("arithmetic", context=32))],
)
def test_a_language_without_heads_is_probed_for_leaf_distance(stream):
    metric = StructuralProbe(sentences=60, steps=60)
    summary = evaluate(metric, stream, network(stream, causal=stream.objective != "masked"))
    assert metric.onsets() == [Mechanism("spearman")] * (summary.nulls["spearman"] <= 1 - MARGIN)
    assert summary.nulls["spearman"] > 0.6
    assert summary.scalars["margin"] < MARGIN


@pytest.mark.parametrize(("longest", "lengths"), [(11, [7, 11]), (4, [3])])
def test_spearman_averages_the_lengths_from_five_words_where_there_are_any(longest, lengths):
    metric = StructuralProbe(sentences=120, steps=1, longest=longest)
    summary = evaluate(metric, PAPER, network(PAPER))
    by_length = {length: [] for length in lengths}
    for sentence in metric._test_sentences:
        places, gold = np.arange(len(sentence)), distances.dependency_distances(sentence.heads)
        by_length.get(len(sentence), []).extend(
            spearmanr(abs(places - word), gold[word]).statistic for word in places
        )
    expected = np.mean([np.mean(scores) for scores in by_length.values()])
    assert summary.scalars["controls/spearman/neighbours"] == pytest.approx(expected)


def test_a_probe_that_could_memorise_a_small_treebank_is_scored_on_other_sentences():
    stream = Stream(Treebank(context=18))
    summary = evaluate(StructuralProbe(), stream, network(stream, width=128, causal=False))
    assert summary.scalars["uuas"] < 0.5


def test_a_word_is_the_mean_of_its_tokens_and_padding_is_unseen():
    stream = Stream(Treebank(context=18))
    model, long = network(stream, causal=False), stream.language.list_sentences("validation")[0]
    short = replace(long, tokens=long.tokens[:8], bounds=np.array([[1, 4], [4, 5], [5, 7]]))
    alone = model.run(torch.tensor(short.tokens)[None], "resid_post")["resid_post", 1][0]
    expected = torch.stack([alone[1:4].mean(0), alone[4], alone[5:7].mean(0)])
    torch.testing.assert_close(layer_vectors(model, [1], [short, long])[0, 0, :3], expected)


def test_the_score_does_not_depend_on_the_scale_of_the_activations():
    metric, model = StructuralProbe(sentences=90, steps=40), network(PAPER, norm="none", layers=1)
    for writer in (model.blocks[0].attention.out, model.blocks[0].mlp.out):
        writer.weight.zero_()
        writer.bias.zero_()
    plain = evaluate(metric, PAPER, model).scalars["spearman"]
    for table in (model.embedding, model.position_embedding):
        table *= 4.0 ** torch.arange(-8, 8).div(2, rounding_mode="floor")
    assert evaluate(metric, PAPER, model).scalars["spearman"] == pytest.approx(plain, abs=1e-4)


def test_layers_fitted_in_groups_score_as_when_fitted_together(monkeypatch):
    settings, model = {"sentences": 60, "steps": 10}, network(PAPER, layers=3)
    together = evaluate(StructuralProbe(**settings), PAPER, model)
    monkeypatch.setattr(structural_probe, "MAX_FLOATS", 300_000)
    metric = StructuralProbe(**settings, layers=[2, 0], chunk=7)
    apart = evaluate(metric, PAPER, model)
    assert metric._groups == [[0], [2]]
    assert apart.arrays["spearman"] == pytest.approx(together.arrays["spearman"][::2], abs=1e-3)
    assert apart.scalars["layer2/spearman"] == apart.arrays["spearman"][1]


def test_fitting_leaves_the_random_state_and_the_gradients_alone_and_repeats():
    metric, model = (
        StructuralProbe(sentences=30, steps=5),
        Transformer(PAPER.shape, width=16).eval(),
    )
    metric.check(PAPER, model)
    state = torch.get_rng_state()
    measurement = Measurement(metric, PAPER, model)
    assert measurement(model).scalars == measurement(model).scalars
    assert torch.equal(state, torch.get_rng_state())
    assert all(weight.grad is None for weight in model.parameters())


def test_a_diverged_model_gets_no_uuas():
    model = network(PAPER)
    model.embedding.fill_(torch.nan)
    summary = evaluate(StructuralProbe(sentences=12, steps=2), PAPER, model)
    assert not summary.scalars


@pytest.mark.parametrize(
    ("stream", "settings", "message"),
    [
        (PAPER, {"layers": [2]}, "from 0 to 1"),
        (PAPER, {"sentences": 10**9}, "use fewer"),
        (Stream(Pairs(PAIRS)), {}, "with gold trees"),
        (Stream(FilteredTree(depth=3)), {"tree": "dependency", "sentences": 6}, "dependency"),
    ],
)
def test_what_cannot_apply_is_refused_before_training(stream, settings, message):
    with pytest.raises(UserError, match=message):
        StructuralProbe(**settings).check(stream, network(stream))
