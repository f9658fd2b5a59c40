"""A hand-set induction circuit that counts bigrams, after Edelman et al. (arXiv 2402.11004)."""

import math
from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from emergence.datamodules.examples import Shape
from emergence.errors import require, require_at_least
from emergence.lightning_modules.model import Model
from emergence.lightning_modules.networks.transformer.block import Block
from emergence.lightning_modules.networks.transformer.network import Transformer
from emergence.lightning_modules.sites import Trace


@dataclass(eq=False, repr=False)
class BigramCounter(Model):
    """A two-layer attention-only `Transformer`, set by hand to follow the bigram strategy.

    The residual stream has three blocks, each as wide as the vocabulary: the token, the token
    before it, and the prediction. Layer 0 fills the second block from the previous position. Layer
    1 attends wherever the second block holds the current token, and averages the tokens there into
    the third. The logits are the logarithm of that block.

    Args:
        shape: The sizes that the data imposes.
        smoothing: Added to each count, through attention to a start token that the sites do not
            show. 0 is the paper's construction, which has no start token: it counts a false
            transition from the first token to itself, and predicts unigram frequencies when nothing
            matches.
        sharpness: The score of a key that is attended to (c).
    """

    shape: Shape
    smoothing: float = 1.0
    sharpness: float = 30.0

    def __post_init__(self) -> None:
        require(
            self.shape.inputs == self.shape.outputs and not self.shape.root,
            "BigramCounter predicts the next token; set data.objective to next_token",
        )
        require_at_least(0, smoothing=self.smoothing)
        require_at_least(1, sharpness=self.sharpness)
        nn.Module.__init__(self)
        symbols = self.shape.inputs
        self.layers, self.heads, self.width, self.causal = 2, 1, 3 * symbols, True
        self.network = Transformer(
            Shape(symbols + 1, symbols, self.shape.context + 1),
            width=self.width,
            heads=1,
            mlp="none",
            positions="relative_keys",
            norm="none",
            bias=False,
            tied=True,
        )
        self._set_weights(symbols)

    @torch.no_grad()
    def _set_weights(self, symbols: int) -> None:
        for weight in self.parameters():
            weight.zero_()
        token, before, prediction = (slice(n * symbols, (n + 1) * symbols) for n in range(3))
        identity, score = torch.eye(symbols), self.sharpness * math.sqrt(self.width)
        embedding = self.network.embedding
        embedding[:symbols, token] = identity
        if self.smoothing:
            # The start token then weighs as much as `smoothing` matches of every symbol.
            embedding[symbols, before] = 1 + math.log(symbols * self.smoothing) / self.sharpness
            embedding[symbols, prediction] = 1 / symbols
        first, second = (cast(Block, block).attention for block in self.network.blocks)
        query, key, value = first.qkv.weight.chunk(3)
        query[0, token] = 1
        first.relative_keys[0, 1, 0] = score
        value[token, token] = first.out.weight[before, token] = identity
        query, key, value = second.qkv.weight.chunk(3)
        query[token, token] = score * identity
        key[token, before] = value[token, token] = value[token, prediction] = identity
        second.out.weight[prediction, token] = identity

    def layer_sites(self, layer: int) -> tuple[str, ...]:
        return self.network.layer_sites(layer)

    def traverse(
        self, tokens: Tensor, trace: Trace, layers: range, allowed: Tensor | None, logits: bool
    ) -> None:
        symbols, hidden = self.shape.inputs, int(self.smoothing > 0)
        tokens = functional.pad(tokens, (hidden, 0), value=symbols)
        if allowed is not None:
            # The start token attends only to itself, and every query may attend to it.
            allowed = functional.pad(allowed, (0, 0, hidden, 0))
            allowed = functional.pad(allowed, (hidden, 0), value=1)
        residual = functional.embedding(tokens, self.network.embedding)
        for layer in range(layers.stop):
            # Skipped layers still run, since the hidden start token has no other source.
            seen = (
                _WithoutStartToken(trace, hidden)
                if layer in layers
                else Trace(self.layer_sites, layers)
            )
            residual = self.network.blocks[layer](residual, seen, allowed)
        if logits:
            prediction = residual[:, hidden:, 2 * symbols :]
            trace.logits = prediction.clamp(min=torch.finfo(residual.dtype).tiny).log()

    def output_projection(self, layer: int) -> Tensor:
        return self.network.output_projection(layer)


class _WithoutStartToken(Trace):
    """Wraps a trace, so that it reads and writes all positions except the first `hidden`."""

    def __init__(self, trace: Trace, hidden: int) -> None:
        self.trace, self.shown = trace, slice(hidden, None)

    def touches(self, site: str, layer: int) -> bool:
        return self.trace.touches(site, layer)

    def visit(self, site: str, layer: int, value: Tensor) -> Tensor:
        square = site in ("scores", "pattern")
        part = (..., self.shown, self.shown) if square else (slice(None), self.shown)
        whole = value.clone()
        whole[part] = self.trace.visit(site, layer, value[part])
        return whole
