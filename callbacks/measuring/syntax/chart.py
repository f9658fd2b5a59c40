"""Charts of span contextual invariance (SCI): how much a span's vector depends on its context."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from emergence.callbacks.measuring.syntax.batch import SentenceBatch
from emergence.datamodules.sentences import Sentence
from emergence.lightning_modules.inputs import Inputs
from emergence.lightning_modules.model import Model

ROUNDING = 1e-11
"""An SCI below this is float32 rounding error, and would break a flat chart's ties at random."""


def views(thresholds: Sequence[int], layers: int) -> list[tuple[int, int]]:
    """List the (threshold, layer) pairs in which the layer is at or above the threshold."""
    return [(threshold, layer) for threshold in thresholds for layer in range(threshold, layers)]


def reads_ahead(model: Model, sentence: Sentence) -> bool:
    """Whether any word of the sentence sees a later one."""
    return not model.causal or sentence.prefix > sentence.bounds[1, 0]


def span_charts(
    model: Model, sentences: Sequence[Sentence], thresholds: Sequence[int], tokens_at_once: int
) -> list[np.ndarray]:
    """Each sentence's charts [view, first word, last word], for `views(thresholds, layers)`.

    Args:
        model: A model in eval mode.
        sentences: The sentences. They are padded, so similar lengths are fastest.
        thresholds: Each is the first layer in which attention is confined to the span.
        tokens_at_once: The most tokens in one masked pass, though a pass always holds at least one
            input.
    """
    batch = SentenceBatch.of(sentences, model.device)
    before = batch.read(model, "resid_pre", range(max(thresholds) + 1))
    after = batch.read(model, "resid_post", range(model.layers))
    running = _running_sums(batch.members(), after)
    ahead = any(reads_ahead(model, sentence) for sentence in sentences)
    # If no word sees a later one, a single pass that hides the words before a start gives the spans
    # from that start to every end.
    spans = [
        (row, first, last)
        for row, sentence in enumerate(sentences)
        for first in range(len(sentence))
        for last in range(first if ahead else len(sentence) - 1, len(sentence))
    ]
    passes = torch.tensor(spans, device=model.device)
    length, count = batch.tokens.shape[1], len(views(thresholds, model.layers))
    charts = running.new_zeros(len(sentences), batch.words, batch.words, count)
    words = torch.arange(batch.words, device=model.device)
    for part in passes.split(max(1, tokens_at_once // length)):
        rows, first, last = part.unbind(1)
        word = batch.word[rows]
        inside = (word >= first[:, None]) & (word <= last[:, None])
        visible = inside | (batch.real[rows] & (word < 0))
        ends = last[:, None] if ahead else words.clamp(first[:, None], last[:, None])
        summed = (inside[:, None] & (word[:, None] <= ends[..., None])).float()
        usual = running[rows[:, None], ends + 1] - running[rows, first][:, None]
        distances = []
        for threshold in thresholds:
            trace = model.run(
                Inputs(batch.tokens, batch.prefix)[rows],
                "resid_post",
                {("resid_pre", threshold): before[rows, threshold]},
                allowed=visible[:, None].expand(-1, length, -1),
                start=threshold,
                logits=False,
            )
            for layer in range(threshold, model.layers):
                confined = summed @ trace["resid_post", layer].float()
                distances.append(_cosine_distance(usual[:, :, layer], confined.double()))
        charts[rows[:, None], first[:, None], ends] = torch.stack(distances, dim=-1)
    found = charts.masked_fill(charts < ROUNDING, 0).permute(0, 3, 1, 2).cpu().numpy()
    return [
        np.ascontiguousarray(chart[:, : len(sentence), : len(sentence)])
        for chart, sentence in zip(found, sentences, strict=True)
    ]


def _running_sums(members: Tensor, vectors: Tensor) -> Tensor:
    """Prefix sums of the word vectors, [batch, word + 1, layer, width], in float64."""
    by_word = (members[:, None].float() @ vectors.float()).transpose(1, 2)
    return functional.pad(by_word.double().cumsum(1), (0, 0, 0, 0, 1, 0))


def _cosine_distance(first: Tensor, second: Tensor) -> Tensor:
    """Compute 1 - cos in a form that stays precise near 0."""
    gap = functional.normalize(first, dim=-1) - functional.normalize(second, dim=-1)
    return gap.square().sum(-1) / 2
