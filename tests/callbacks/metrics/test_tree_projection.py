import io

import pytest
import torch

from emergence.callbacks import TreeProjection, evaluate
from emergence.callbacks.metrics.tree_projection import RANK_GAP_MARGIN
from emergence.datamodules import (
    Balancer,
    Documents,
    FilteredTree,
    Markov,
    Pairs,
    RecursiveDocuments,
    Stream,
)
from emergence.errors import UserError
from emergence.lightning_modules import BracketReader, Transformer
from emergence.onsets import MARGIN, Mechanism
from tests.cases.syntax import PAIRS

BRACKETS = Stream(Balancer(), "root")
CLAUSES = Stream(RecursiveDocuments(context=40, subjects=4, verbs=4, objects=4, connectors=2))


def network(stream, **settings):
    return Transformer(stream.shape, width=16, heads=2, **settings).untrained(seed=1)


def read(mechanism):
    return evaluate(TreeProjection(), BRACKETS, BracketReader(BRACKETS.shape, mechanism))


def test_attention_that_follows_constituents_gives_the_gold_trees():
    summary = read("constituents")
    assert summary.scalars["f1"] == summary.scalars["f1_whole"] == 1
    assert summary.nulls["f1"] < 0.4
    assert summary.scalars["rank_gap"] == pytest.approx(0.178, abs=0.02)
    assert summary.nulls["rank_gap"] == 0
    assert 3 * summary.errors["rank_gap"] < RANK_GAP_MARGIN
    assert summary.scalars["sci"] < summary.nulls["sci"]


def test_attention_by_nearness_stays_at_the_nulls():
    summary = read("neighbours")
    assert summary.scalars["f1"] <= summary.nulls["f1"]
    assert summary.scalars["rank_gap"] <= summary.nulls["rank_gap"]


def test_a_counter_has_a_high_score_and_f1_and_no_rank_gap():
    counter, parser = read("counter").scalars, read("constituents").scalars
    assert counter["score"] > 10 * parser["score"]
    assert counter["f1"] > 0.8
    assert counter["rank_gap"] < 0


def test_a_model_that_chunks_words_by_another_rule_than_the_trees_stays_at_the_null():
    class Chunking(BracketReader):
        """It attends by the constituents of a string that it is not given."""

        def run(self, inputs, *rest, **options):
            order = (inputs.tokens * 2 ** torch.arange(16)).sum(1) % len(others)
            return super().run(others[order], *rest, **options)

    others = torch.as_tensor(BRACKETS.windows("train", range(97)).tokens)
    summary = evaluate(TreeProjection(), BRACKETS, Chunking(BRACKETS.shape))
    assert summary.scalars["rank_gap"] > 2 * RANK_GAP_MARGIN
    assert summary.scalars["rank_gap"] < summary.nulls["rank_gap"] + RANK_GAP_MARGIN


def test_an_untrained_model_stays_at_the_nulls_in_every_layer():
    summary = evaluate(TreeProjection(sentences=128), CLAUSES, network(CLAUSES))
    for view in ("threshold0/layer0/", "threshold0/layer1/", "threshold1/layer1/", ""):
        assert summary.scalars[f"{view}f1"] < summary.nulls[f"{view}f1"] + MARGIN
        assert summary.scalars[f"{view}rank_gap"] < summary.nulls[f"{view}rank_gap"] + 0.01
    assert summary.scalars["f1"] == summary.scalars["threshold0/layer1/f1"]


def test_the_untrained_control_is_the_score_of_that_model():
    metric = TreeProjection(sentences=8, thresholds=[1, 0])
    scalars = evaluate(metric, CLAUSES, network(CLAUSES).untrained()).scalars
    assert scalars["score"] == scalars["controls/score/untrained"]
    assert scalars["score"] == scalars["threshold1/layer1/score"]


def test_f1_cannot_beat_its_null_where_every_gold_tree_is_balanced_and_is_not_timed():
    stream = Stream(FilteredTree(depth=3), "masked")
    metric = TreeProjection(sentences=4, search="exact")
    summary = evaluate(metric, stream, network(stream, causal=False))
    assert summary.nulls["f1"] == summary.scalars["controls/f1/balanced"] == 1
    assert summary.scalars["score_per_split"] == pytest.approx(summary.scalars["score"] / 7)
    assert metric.onsets() == [Mechanism("rank_gap", margin=0.05)]


def test_results_do_not_depend_on_chunks():
    model = network(CLAUSES)
    whole = evaluate(TreeProjection(sentences=12), CLAUSES, model)
    parts = evaluate(TreeProjection(sentences=12, chunk=5, tokens_at_once=1), CLAUSES, model)
    assert parts.scalars == pytest.approx(whole.scalars, rel=1e-4)


def test_the_share_of_long_sentences_is_reported():
    stream = Stream(Documents(context=16))
    metric = TreeProjection(sentences=400, longest=7, thresholds=[1], chunk=400)
    assert evaluate(metric, stream, network(stream)).scalars["left_out"] == pytest.approx(
        1 / 6, abs=0.04
    )


def test_pairs_are_scored_in_both_directions_with_no_gold_trees_and_drawn_as_text(tmp_path):
    path = tmp_path / "odd.tsv"
    path.write_text("$\\x{$ <b> c d\tx\nd c b\ty\n")
    stream = Stream(Pairs(PAIRS, {"odd": str(path)}))
    metric = TreeProjection(split="odd", search="exact")
    summary = evaluate(metric, stream, network(stream))
    assert summary.arrays["chart"][0, 0] > 0
    assert "f1" not in summary.scalars
    assert not metric.onsets()
    trees = summary.figures["trees"]()
    assert "$\\x{$" in [text.get_text() for text in trees.axes[0].texts]
    for figure in (trees, summary.figures["chart"]()):
        figure.savefig(io.BytesIO())


def test_a_diverged_model_gets_no_f1():
    model = network(CLAUSES)
    model.embedding.fill_(torch.nan)
    summary = evaluate(TreeProjection(sentences=4), CLAUSES, model)
    assert not summary.scalars


@pytest.mark.parametrize(
    ("stream", "settings", "message"),
    [
        (CLAUSES, {"thresholds": [2]}, "confines nothing"),
        (CLAUSES, {"thresholds": []}, "give distinct layers"),
        (CLAUSES, {"search": "exact"}, "left-branching"),
        (CLAUSES, {"longest": 10_000}, "from 3 to 512"),
        (BRACKETS, {"longest": 8}, "16 to 16 words; raise longest"),
        (Stream(Markov()), {"sentences": 2}, "needs whole sentences"),
    ],
)
def test_what_cannot_apply_is_refused_before_training(stream, settings, message):
    with pytest.raises(UserError, match=message):
        TreeProjection(**settings).check(stream, network(stream))
