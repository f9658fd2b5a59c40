from itertools import combinations_with_replacement

import numpy as np
import pytest
import torch

from emergence.callbacks.measuring.syntax.brackets import project
from emergence.callbacks.measuring.syntax.chart import span_charts, views
from emergence.datamodules import Shape
from emergence.datamodules.sentences import Sentence
from emergence.lightning_modules import Inputs, Transformer

LAYERS = 3


@pytest.fixture(autouse=True)
def _no_gradients():
    with torch.no_grad():
        yield


def network(**settings):
    return Transformer(Shape(20, 20, 16), LAYERS, width=16, heads=2, **settings).untrained()


def sentence(sizes, start=0, end=0, prefix=False):
    """Words of these sizes in tokens, between start and end tokens."""
    edges = start + np.cumsum([0, *sizes])
    tokens = np.random.default_rng(len(sizes)).integers(20, size=edges[-1] + end)
    bounds = np.column_stack([edges[:-1], edges[1:]])
    return Sentence(tokens, bounds, ["w"] * len(sizes), prefix=len(tokens) * prefix)


def plain_chart(model, sentence, threshold, layer):
    """One whole pass for each span, with the mask written into the attention scores."""
    tokens, prefix = torch.tensor(sentence.tokens)[None], torch.tensor([sentence.prefix])
    usual = model.run(Inputs(tokens, prefix), "resid_post")["resid_post", layer][0]
    chart = np.zeros((len(sentence), len(sentence)))
    for first, last in combinations_with_replacement(range(len(sentence)), 2):
        low, high = sentence.bounds[first, 0], sentence.bounds[last, 1]
        hidden = torch.zeros(len(usual), len(usual))
        hidden[:, sentence.bounds[0, 0] : low] = hidden[:, high : sentence.bounds[-1, 1]] = -1e9
        write = {("scores", at): hidden.add for at in range(threshold, LAYERS)}
        confined = model.run(Inputs(tokens, prefix), "resid_post", write)["resid_post", layer][0]
        sums = [vectors[low:high].double().sum(0) for vectors in (usual, confined)]
        chart[first, last] = 1 - torch.cosine_similarity(*sums, dim=0)
    return chart


@pytest.mark.parametrize(
    ("settings", "framing"),
    [
        ({"causal": True}, {}),
        ({"causal": True, "positions": "rotary"}, {"start": 1, "end": 1}),
        ({"causal": True, "positions": "offset_bias"}, {"start": 1, "end": 1, "prefix": True}),
        ({"causal": False, "pre_norm": False}, {"start": 1, "end": 2}),
        ({"causal": False}, {}),
    ],
)
def test_cached_and_batched_charts_equal_one_plain_pass_for_each_span(settings, framing):
    model, thresholds = network(**settings), [2, 0, 1]
    sentences = [sentence([1, 1, 1], **framing), sentence([2, 1, 3, 1], **framing)]
    found = span_charts(model, sentences, thresholds, tokens_at_once=40)
    for each, charts in zip(sentences, found, strict=True):
        for view, chart in zip(views(thresholds, LAYERS), charts, strict=True):
            np.testing.assert_allclose(chart, plain_chart(model, each, *view), atol=1e-6)
            assert chart.max() > 1e-3


@pytest.mark.parametrize("causal", [False, True])
def test_the_whole_sentence_is_invariant_and_in_a_causal_model_each_prefix(causal):
    (charts,) = span_charts(network(causal=causal), [sentence([1, 2, 1, 1], 1, 1)], [0, 1], 99)
    assert (charts[:, 0, -1] == 0).all()
    assert ((charts[:, 0, :-1] == 0) == causal).all()


@pytest.mark.parametrize(("causal", "inputs"), [(True, 8), (False, 36)])
def test_a_causal_chart_takes_a_pass_for_each_word_and_passes_are_bounded(causal, inputs):
    model, sizes = network(causal=causal), []
    model.blocks[-1].register_forward_pre_hook(lambda _, given: sizes.append(len(given[0])))
    span_charts(model, [sentence([1] * 8)], [0], tokens_at_once=24)
    assert sum(sizes) == 1 + inputs
    assert max(sizes) == 3


def test_a_model_whose_positions_never_mix_has_a_zero_chart_and_score():
    model = network(causal=False)
    for block in model.blocks:
        block.attention.out.weight.zero_()
    (charts,) = span_charts(model, [sentence([1] * 7)], [0, 1], 99)
    assert not charts.any()
    assert not project(charts, False)[1].any()


def test_greedy_search_separates_the_blocks_that_attention_keeps_to():
    block_of = torch.tensor([0, 0, 0, 1, 1, 2, 2, 2, 2, 3, 3])
    model = network(causal=False, norm="none")
    # The last four columns name the block. No layer writes to them, and every head matches them.
    model.embedding[:, 12:] = 0
    model.position_embedding[:11, 12:] = torch.eye(4)[block_of]
    for block in model.blocks:
        for writer in (block.attention.out, block.mlp.out):
            writer.weight[12:], writer.bias[12:] = 0, 0
        for first in range(0, 32, 8):
            block.attention.qkv.weight[first : first + 4] = 20 * torch.eye(16)[12:]
            block.attention.qkv.bias[first : first + 4] = 0
    chart = span_charts(model, [sentence([1] * 11)], [0], 999)[0][-1]
    starts, ends = [0, 3, 5, 9], [2, 4, 8, 10]
    for first, last in combinations_with_replacement(range(11), 2):
        assert (chart[first, last] == 0) == (first in starts and last in ends)
    assert project(chart[None], False)[0][0][starts, ends].all()
