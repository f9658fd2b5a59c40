"""The structural probe, after Hewitt and Manning (NAACL 2019)."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from emergence.callbacks.measuring.figures import lines
from emergence.callbacks.measuring.metric import Metric, Rows, Summary
from emergence.callbacks.measuring.nulls import on_untrained
from emergence.callbacks.measuring.standard_errors import REFITS
from emergence.callbacks.measuring.syntax import distances
from emergence.callbacks.measuring.syntax.probe import (
    ProbeBatch,
    centred,
    fit_maps,
    squared_distances,
)
from emergence.callbacks.measuring.syntax.settings import are_distinct_layers, sentence_limits
from emergence.callbacks.measuring.syntax.word_vectors import (
    MAX_FEATURES,
    Reader,
    control_readers,
    layer_vectors,
)
from emergence.datamodules.sentences import SHORTEST, Sentence, choose_sentences
from emergence.datamodules.stream import Stream
from emergence.errors import require, require_at_least
from emergence.lightning_modules.model import Model
from emergence.onsets import MARGIN, Mechanism, Stages

logger = logging.getLogger(__name__)

MAX_FLOATS = 1 << 28
"""The most floats held in memory for fitting (1 GiB). Layers are fitted in groups within it."""

SCORES = ("spearman", "uuas", "long_edges")
BATCH = 32
FEWEST_SENTENCES = 6

EDGES = 36_000
"""With this many edges in all trees, three standard errors of `long_edges` are near its margin."""

LONG = 3
"""An edge is long if its ends are at least this many words apart."""

RANKED_WORDS = 5
"""The fewest words for a sentence to count in Spearman, as in Hewitt and Manning.

In shorter sentences, each word's zero distance to itself inflates the correlation.
"""


@dataclass
class StructuralProbe(Metric):
    """How well a linear map of each layer's word vectors gives distances in the syntax tree.

    `uuas` is the share of gold dependency edges in the minimum spanning tree of the predicted
    distances, and `spearman` is the rank correlation of predicted and gold distances. Most edges
    join neighbours, so what is timed is `long_edges`: that share among the edges between words
    three or more apart. Each is reported for its best layer, on sentences that the probe was not
    fitted on. The null is the best of the controls: linear distance in the sentence, or the same
    probe fitted on an untrained model, on position, on position × word class, or on that with the
    previous word's class or with running counts of the classes.

    Args:
        sentences: How many to use; null takes about 40,000 words of them. Two thirds fit the probe,
            and the rest score it.
        longest: Longer sentences, in words, are left out; `left_out` is their share.
        tree: Which tree's distances to fit; null uses dependency trees if the language has heads. A
            constituency tree has no edges between words, and so no `uuas`.
        layers: The blocks whose output is probed; null probes all.
        rank: The rank of the linear map, capped at the model's width.
        steps: Adam steps, each on 32 sentences.
        split: Which split the sentences come from.
        chunk: Scored sentences in one pass.
        stride: Measure at every `stride`-th scheduled step, and at the first and last.
    """

    sentences: int | None = None
    longest: int = 50
    tree: Literal["dependency", "constituency"] | None = None
    layers: list[int] | None = None
    rank: int = 32
    steps: int = 200
    split: str = "validation"
    chunk: int = 32
    stride: int = 2

    version = 2

    def check(self, stream: Stream, model: Model) -> None:
        require_at_least(FEWEST_SENTENCES, sentences=self.sentences)
        require_at_least(1, rank=self.rank, steps=self.steps)
        model.require_sites("resid_post")
        self._layers = sorted(range(model.layers) if self.layers is None else self.layers)
        require(
            are_distinct_layers(self._layers, model.layers),
            f"layers is {self.layers}; give distinct layers from 0 to {model.layers - 1}",
        )
        choose = partial(choose_sentences, stream, self.split, longest=self.longest)
        tree = self.tree
        if tree is None:
            sample, _ = choose(32, causal=model.causal)
            tree = "dependency" if any(s.heads is not None for s in sample) else "constituency"
        self._dependency = tree == "dependency"
        count, edges = sentence_limits(self.sentences, EDGES)
        chosen, self._left_out = choose(
            count,
            causal=model.causal,
            tree="heads" if self._dependency else "leaf_depth",
            edges=edges,
        )
        require(
            len(chosen) >= FEWEST_SENTENCES,
            f"it needs {FEWEST_SENTENCES} sentences of {SHORTEST} to {self.longest} words, "
            f"and found {len(chosen)}; give more, or raise longest",
        )
        cut = 2 * len(chosen) // 3
        self._fit_sentences = sorted(chosen[:cut], key=len)
        self._test_sentences = sorted(chosen[cut:], key=len)
        width = max(model.width, MAX_FEATURES)
        floats = sum(len(sentence) * (width + len(sentence)) for sentence in self._fit_sentences)
        require(
            floats <= MAX_FLOATS,
            f"{len(chosen):,} sentences could take over 1 GiB for one probe's vectors; use fewer",
        )
        size = MAX_FLOATS // floats
        self._groups = [self._layers[at : at + size] for at in range(0, len(self._layers), size)]

    def _score_controls(self, untrained: Model) -> dict[str, np.ndarray]:
        """Each control's scores on each test sentence, under the names `CONTROL/SCORE`."""
        sentences = self._test_sentences
        parts = [sentences[at : at + self.chunk] for at in range(0, len(sentences), self.chunk)]
        read, maps = partial(layer_vectors, untrained, self._layers), self.fit(untrained)
        controls = {"untrained": [self._score(part, _predict(read, maps, part)) for part in parts]}
        for name, reader in control_readers(self._fit_sentences, untrained.device).items():
            maps = self._fit(reader)
            controls[name] = [self._score(part, _predict(reader, maps, part)) for part in parts]
        controls["neighbours"] = [self._score(part, _linear_distances(part)) for part in parts]
        return {
            f"{name}/{score}": np.concatenate([part[score] for part in rows])
            for name, rows in controls.items()
            for score in rows[0]
        }

    def prepare(self, stream: Stream, model: Model) -> dict[str, np.ndarray]:
        self._gold = {
            each: self._distances(each) for each in self._fit_sentences + self._test_sentences
        }
        count = len(self._test_sentences)
        self._controls: dict[str, dict[str, np.ndarray]] = {}
        for label, rows in on_untrained(self, stream, model, self._score_controls).items():
            control, _, score = label.partition("/")
            self._controls.setdefault(control, {})[score] = rows
        self._words = np.array([len(sentence) for sentence in self._test_sentences])
        levels = [
            each.get(self._headline) for each in self._control_means(np.arange(count), 0).values()
        ]
        self._can_emerge = all(level is not None and level.max() <= 1 - MARGIN for level in levels)
        if not self._can_emerge:
            cause = "the trees have no long edges" if levels[0] is None else "a control is near 1"
            logger.warning("note: StructuralProbe has no onset on this language, since %s", cause)
        return {"index": np.arange(count)}

    def _distances(self, sentence: Sentence) -> np.ndarray:
        if self._dependency:
            assert sentence.heads is not None
            return distances.dependency_distances(sentence.heads)
        assert sentence.leaf_depth is not None and sentence.join_depth is not None
        return distances.leaf_distances(sentence.leaf_depth, sentence.join_depth)

    def _fit(self, read: Reader) -> Tensor:
        batches = []
        for first in range(0, len(self._fit_sentences), BATCH):
            part = self._fit_sentences[first : first + BATCH]
            vectors = read(part)
            gold = np.zeros((len(part), vectors.shape[2], vectors.shape[2]), np.float32)
            for table, sentence in zip(gold, part, strict=True):
                table[: len(sentence), : len(sentence)] = self._gold[sentence]
            present = _present(part, vectors.device)
            batches.append(ProbeBatch(centred(vectors, present), vectors.new_tensor(gold), present))
        return fit_maps(batches, self.rank, self.steps, REFITS)

    def fit(self, model: Model) -> Tensor:
        """Each probed layer's linear map and its refits, [layer, fit, width, rank]."""
        return torch.cat([self._fit(partial(layer_vectors, model, some)) for some in self._groups])

    def measure(self, model: Model, inputs: Rows, maps: Tensor) -> Rows:
        part = [self._test_sentences[index] for index in inputs["index"].tolist()]
        read = partial(layer_vectors, model, self._layers)
        return self._score(part, _predict(read, maps, part)) | inputs

    def _score(self, part: Sequence[Sentence], predicted: np.ndarray) -> Rows:
        """Score padded distances [probe, fit, sentence, word, word] as [sentence, fit, probe].

        For `uuas` and `long_edges` there is a last axis: the edges found, and the edges in all.
        """
        probes, predicted = len(predicted), np.concatenate(predicted.swapaxes(0, 1))
        words = np.array([len(sentence) for sentence in part])
        spearman = np.zeros((len(part), len(predicted)))
        edges = np.zeros((2, *spearman.shape, 2))
        for length in np.unique(words):
            rows = np.flatnonzero(words == length).tolist()
            tables = predicted[:, rows, :length, :length]
            gold = np.stack([self._gold[part[row]] for row in rows])
            # A diverged model's distances still give a tree, but a meaningless one.
            finite = np.isfinite(tables).all((2, 3))
            spearman[rows] = np.where(finite, distances.spearman(tables, gold), np.nan).T
            for place, row in enumerate(rows if self._dependency else ()):
                found, apart = distances.attachments(
                    tables[:, place], gold[place], part[row].punctuation
                )
                for counts, kind in zip(edges, (found, found[:, apart >= LONG]), strict=True):
                    counts[row, :, 0], counts[row, :, 1] = kind.sum(1), kind.shape[1]
        scores = {"spearman": spearman, "uuas": edges[0], "long_edges": edges[1]}
        return {
            name: torch.as_tensor(each).unflatten(1, (-1, probes)) for name, each in scores.items()
        }

    def _means(self, rows: Mapping[str, np.ndarray], words: np.ndarray) -> dict[str, np.ndarray]:
        """Average each score over the corpus, [probe]. `spearman` weights all lengths equally."""
        weights = (words >= min(RANKED_WORDS, words.max())) / np.bincount(words)[words]
        means = {"spearman": weights @ rows["spearman"] / weights.sum()}
        for name in ("uuas", "long_edges"):
            found, edges = rows[name].sum(0).T
            if edges.all():
                means[name] = found / edges
        return means

    def _control_means(self, index: np.ndarray, fit: int) -> dict[str, dict[str, np.ndarray]]:
        return {
            control: self._means(
                {name: rows[name][index, fit] for name in SCORES}, self._words[index]
            )
            for control, rows in self._controls.items()
        }

    @property
    def _headline(self) -> str:
        return "long_edges" if self._dependency else "spearman"

    def summarize_scalars(self, rows: Mapping[str, Tensor], maps: Tensor, fit: int = 0) -> Summary:
        index = rows["index"].numpy()
        own = self._means({name: rows[name][:, fit].numpy() for name in SCORES}, self._words[index])
        control_means = self._control_means(index, fit)
        summary = Summary(
            {"left_out": self._left_out}, arrays={"layers": np.array(self._layers), **own}
        )
        for name, scores in own.items():
            controls = {
                control: float(means[name].max()) for control, means in control_means.items()
            }
            labels = [name, *(f"layer{layer}/{name}" for layer in self._layers)]
            summary.scalars |= zip(labels, map(float, [scores.max(), *scores]), strict=True)
            summary.scalars |= {f"controls/{name}/{key}": level for key, level in controls.items()}
            summary.nulls |= dict.fromkeys(labels, max(controls.values()))
        name = "uuas" if self._dependency else "spearman"
        summary.scalars["margin"] = summary.scalars[name] - summary.nulls[name]
        summary.nulls["margin"] = 0.0
        return summary

    def summarize(self, rows: Rows, maps: Tensor) -> Summary:
        if not rows["spearman"].isfinite().all():
            return Summary()
        summary = self.summarize_scalars(rows, maps)
        summary.refits = [self.summarize_scalars(rows, maps, 1 + refit) for refit in range(REFITS)]
        name = self._headline if self._headline in summary.scalars else "uuas"
        curve = np.full(self._layers[-1] + 1, np.nan)
        curve[self._layers] = summary.arrays[name]
        curves = {"model": curve, "best control": np.full_like(curve, summary.nulls[name])}
        if len(curve) == len(self._layers) > 1:
            summary.figures["layers"] = lambda: lines(curves, "layer", name)
        return summary

    def onsets(self) -> list[Mechanism | Stages]:
        return [Mechanism(self._headline)] if self._can_emerge else []


def _present(part: Sequence[Sentence], device: torch.device) -> Tensor:
    words = torch.tensor([len(sentence) for sentence in part], device=device)
    return torch.arange(int(words.max()), device=device) < words[:, None]


def _predict(read: Reader, maps: Tensor, part: Sequence[Sentence]) -> np.ndarray:
    vectors = centred(read(part), _present(part, maps.device))
    return squared_distances(vectors.double(), maps.double()).cpu().numpy()


def _linear_distances(part: Sequence[Sentence]) -> np.ndarray:
    """Distances along the sentence, whose spanning tree links neighbours."""
    places = np.arange(max(map(len, part)), dtype=np.float64)
    return np.tile(abs(places[:, None] - places), (1, 1 + REFITS, len(part), 1, 1))
