"""Tree projections, after Murty, Sharma, Andreas and Manning (arXiv 2211.01288)."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from emergence.callbacks.measuring.figures import heat_maps
from emergence.callbacks.measuring.metric import Metric, Rows, Summary
from emergence.callbacks.measuring.nulls import on_untrained
from emergence.callbacks.measuring.syntax import brackets
from emergence.callbacks.measuring.syntax.chart import reads_ahead, span_charts, views
from emergence.callbacks.measuring.syntax.drawing import Drawn, draw_trees
from emergence.callbacks.measuring.syntax.settings import are_distinct_layers, sentence_limits
from emergence.datamodules.sentences import choose_sentences
from emergence.datamodules.stream import Stream
from emergence.errors import require, require_at_least
from emergence.lightning_modules.model import Model
from emergence.onsets import Mechanism, Stages

logger = logging.getLogger(__name__)

RESULTS = ("rank_gap", "score", "score_per_split", "f1", "f1_whole")
IN_EVERY_VIEW = ("rank_gap", "score", "f1")

RANK_GAP_MARGIN = 0.05
"""A perfect chart of 16 words scores about twice this, and so would miss the usual 0.1."""

EDGES = 960
"""With this many edges in all trees, three standard errors of the rank gap are below its margin."""

SHUFFLES = 4
DRAWN = 3
DRAWN_WORDS = 12
"""The figures show the sentences that are nearest to this length."""


@dataclass
class TreeProjection(Metric):
    """How tree-like a model's computation is, and how near its trees are to the gold ones.

    A span's contextual invariance (SCI) is 1 - cos between its summed vectors in two passes: an
    ordinary one, and one in which attention is confined to the span from a threshold layer on. A
    sentence is split recursively where the two parts have the least SCI, and `score` sums how much
    each split improves on a random one. `f1` leaves out the whole sentence's bracket, and
    `f1_whole` counts it. These names refer to the first threshold and the last layer; the other
    pairs are logged under `thresholdT/layerL/`.

    Any noisy chart has a high `score`, so `rank_gap` is what is timed. It is how much lower the
    chosen spans rank, among the spans of their length, than those chosen from a shuffled chart. It
    is positive if spans of low SCI nest in one another. They also do in a model that has learned
    only bigrams, so the null includes the share of the gap that the gold trees do not account for.
    Without gold trees there is no onset.

    Args:
        sentences: How many to average over; null takes about 1,000 words of them.
        longest: Longer sentences, in words, are left out; `left_out` is their share.
        thresholds: Each is the first layer in which attention is confined; null tries every layer
            in turn.
        search: Split greedily from the top, or find the tree of least total SCI.
        split: Which split the sentences come from.
        tokens_at_once: Tokens in one confined pass, which bounds its memory.
        chunk: Sentences whose ordinary pass is held in memory at once.
        stride: Measure at every `stride`-th scheduled step, and at the first and last.
    """

    sentences: int | None = None
    longest: int = 32
    thresholds: list[int] | None = None
    search: Literal["greedy", "exact"] = "greedy"
    split: str = "validation"
    tokens_at_once: int = 2048
    chunk: int = 16
    stride: int = 2

    version = 2

    def check(self, stream: Stream, model: Model) -> None:
        require_at_least(1, sentences=self.sentences, tokens_at_once=self.tokens_at_once)
        model.require_sites("resid_pre", "resid_post")
        require(model.takes_mask, "it confines attention to a span, which needs the site scores")
        self._thresholds = list(range(model.layers)) if self.thresholds is None else self.thresholds
        require(
            are_distinct_layers(self._thresholds, model.layers),
            f"thresholds is {self.thresholds}; give distinct layers from 0 to {model.layers - 1}, "
            "since a higher one confines nothing",
        )
        count, edges = sentence_limits(self.sentences, EDGES)
        chosen, self._left_out = choose_sentences(
            stream, self.split, count, self.longest, model.causal, edges=edges
        )
        self._sentences = sorted(chosen, key=len)
        require(
            self.search == "greedy" or all(reads_ahead(model, each) for each in chosen),
            "in a causal model the exact search gives the left-branching tree whatever was "
            "learned; set search to greedy",
        )

    def prepare(self, stream: Stream, model: Model) -> dict[str, np.ndarray]:
        self._views = views(self._thresholds, model.layers)
        self._headline = self._views.index((self._thresholds[0], model.layers - 1))
        self._words = np.array([len(sentence) for sentence in self._sentences])
        self._gold = {
            index: brackets.gold_tree(sentence.join_depth)
            for index, sentence in enumerate(self._sentences)
            if sentence.join_depth is not None
        }
        if not self._gold:
            logger.warning(
                "note: TreeProjection has no onset, since the language has no gold trees"
            )
        self._shapes = np.zeros((len(self._sentences), len(brackets.SHAPES)))
        for index, gold in self._gold.items():
            self._shapes[index] = brackets.shared_brackets(brackets.baseline_trees(len(gold)), gold)
        indices = np.arange(len(self._sentences))
        self._drawn = np.argsort(abs(self._words - DRAWN_WORDS), kind="stable")[:DRAWN]

        def untrained_rows(untrained: Model) -> dict[str, np.ndarray]:
            parts = torch.as_tensor(indices).split(self.chunk)
            chunks = [self.measure(untrained, {"index": part}) for part in parts]
            return {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}

        self._untrained = on_untrained(self, stream, model, untrained_rows)
        return {"index": indices}

    def measure(self, model: Model, inputs: Rows) -> Rows:
        indices = inputs["index"].tolist()
        sentences = [self._sentences[index] for index in indices]
        charts = span_charts(model, sentences, self._thresholds, self.tokens_at_once)
        rows = [
            self._score(index, chart, reads_ahead(model, sentence))
            for index, chart, sentence in zip(indices, charts, sentences, strict=True)
        ]
        return {name: torch.as_tensor(np.stack([row[name] for row in rows])) for name in rows[0]}

    def _score(self, index: int, charts: np.ndarray, ahead: bool) -> dict[str, np.ndarray]:
        """Score one sentence in each view, and keep its chart if the figures show it."""
        words, exact, rng = charts.shape[-1], self.search == "exact", np.random.default_rng(index)
        # A prefix's SCI is 0 in every causal model. Shuffling those zeros would give the null a
        # variance that the chart itself does not have.
        mixed = [brackets.shuffled(charts, rng, keep_prefixes=not ahead) for _ in range(SHUFFLES)]
        stacked = np.concatenate([charts, *mixed])
        trees, scores = brackets.project(stacked, exact)
        ranks = brackets.mean_ranks(stacked, trees).reshape(-1, len(charts))
        shared: np.ndarray = np.zeros(len(trees))
        if index in self._gold:
            shared = brackets.shared_brackets(trees, self._gold[index])
        shared, scores = shared.reshape(-1, len(charts)), scores.reshape(-1, len(charts))
        below_root = 2 * words - 2
        kept = np.zeros((self._words[self._drawn].max(),) * 2)
        if index in self._drawn:
            kept[:words, :words] = charts[self._headline]
        return {
            "index": np.array(index),
            "rank_gap": ranks[1:].mean(0) - ranks[0],
            "score": scores[0],
            "score/shuffled": scores[1:].mean(0),
            "shared": shared[0],
            "shared/shuffled": shared[1:].mean(0),
            "sci": (charts * trees[: len(charts)]).sum((1, 2)) / below_root,
            "sci/random": (charts * brackets.random_splits(words)).sum((1, 2)) / below_root,
            "chart": kept,
        }

    def _means(self, rows: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Average each result over the corpus, [view]. `f1/shapes` is by baseline shape instead."""
        means = {name: rows[name].mean(0) for name in ("sci", "sci/random")}
        indices = rows["index"]
        parsed, lengths = np.isin(indices, list(self._gold)), self._words[indices]
        means["rank_gap"] = np.average(rows["rank_gap"], axis=0, weights=lengths - 2)
        for control in ("", "/shuffled"):
            scores = rows[f"score{control}"]
            means[f"score{control}"] = scores.mean(0)
            means[f"score_per_split{control}"] = (scores / (lengths[:, None] - 1)).mean(0)
        shared = {
            "": rows["shared"],
            "/shuffled": rows["shared/shuffled"],
            "/shapes": self._shapes[indices],
        }
        for control, counts in shared.items() if parsed.any() else ():
            for name, whole in (("f1", False), ("f1_whole", True)):
                means[name + control] = brackets.bracket_f1(counts[parsed], lengths[parsed], whole)
        return means

    def _controls(
        self, name: str, means: dict[str, np.ndarray], untrained: dict[str, np.ndarray]
    ) -> dict[str, np.ndarray]:
        """The controls that a result is compared with, each [view]."""
        controls = {"untrained": untrained[name]}
        if name != "rank_gap":
            controls["shuffled"] = means[f"{name}/shuffled"]
        for shape, level in zip(brackets.SHAPES, means.get(f"{name}/shapes", ()), strict=False):
            controls[shape] = np.full(len(self._views), level)
        return controls

    def _labels(self, name: str) -> dict[str, int]:
        """The names that a result is logged under, each with its view."""
        labels = {name: self._headline}
        if name in IN_EVERY_VIEW:
            for view, (threshold, layer) in enumerate(self._views):
                labels[f"threshold{threshold}/layer{layer}/{name}"] = view
        return labels

    def summarize_scalars(self, rows: Mapping[str, Tensor]) -> Summary:
        own = {name: rows[name].numpy() for name in rows if name != "chart"}
        means, headline = self._means(own), self._headline
        untrained = self._means({name: self._untrained[name][own["index"]] for name in own})
        if not np.isfinite(means["score"]).all():
            return Summary()
        summary = Summary(
            scalars={"sci": float(means["sci"][headline]), "left_out": self._left_out},
            nulls={"sci": float(means["sci/random"][headline])},
            arrays={"views": np.array(self._views), **means},
        )
        for name in (name for name in RESULTS if name in means):
            controls = self._controls(name, means, untrained)
            # A shuffled chart outscores a perfect one, so it is no null for the score.
            levels = list(controls.values()) if name.startswith("f1") else [untrained[name]]
            nulls = summary.arrays[f"{name}/null"] = np.max(levels, axis=0, initial=0)
            if name == "rank_gap" and "f1" in means:
                nulls = summary.arrays["rank_gap/null"] = np.maximum(nulls, _unexplained(means))
            for control, values in controls.items() if name in IN_EVERY_VIEW else ():
                summary.scalars[f"controls/{name}/{control}"] = float(values[headline])
            for label, view in self._labels(name).items():
                summary.scalars[label] = float(means[name][view])
                summary.nulls[label] = float(nulls[view])
        return summary

    def summarize(self, rows: Rows) -> Summary:
        summary = self.summarize_scalars(rows)
        if summary.scalars:
            summary.arrays = {name.replace("/", "_"): each for name, each in summary.arrays.items()}
            self._illustrate(summary, rows["chart"].numpy())
        return summary

    def _illustrate(self, summary: Summary, kept: np.ndarray) -> None:
        drawn: list[Drawn] = []
        charts = [kept[row, : self._words[row], : self._words[row]].copy() for row in self._drawn]
        for index, chart in zip(self._drawn, charts, strict=True):
            trees = {"projected": brackets.project(chart[None], self.search == "exact")[0][0]}
            if index in self._gold:
                trees["gold"] = self._gold[index]
            drawn.append((self._sentences[index].words, trees))
        upper = np.where(np.tri(len(charts[0]), k=-1), np.nan, charts[0])
        summary.arrays["chart"] = upper
        summary.figures["trees"] = lambda: draw_trees(drawn)
        summary.figures["chart"] = lambda: heat_maps(
            {"SCI": upper}, "last word", "first word", None
        )

    def onsets(self) -> list[Mechanism | Stages]:
        return [Mechanism("rank_gap", margin=RANK_GAP_MARGIN)] if self._gold else []


def _unexplained(means: Mapping[str, np.ndarray]) -> np.ndarray:
    """The part of the rank gap that gold trees do not explain: all at chance F1, none at 1."""
    chance = means["f1/shuffled"]
    agreement = (means["f1"] - chance) / np.maximum(1 - chance, 1e-9)
    return means["rank_gap"] * (1 - agreement.clip(0))
