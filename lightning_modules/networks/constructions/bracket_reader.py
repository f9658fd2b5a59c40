"""A hand-set model for `Balancer` strings, whose mechanism may or may not follow the tree."""

from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from emergence.datamodules.examples import Shape
from emergence.datamodules.languages.balancer import CLOSE, OPEN
from emergence.errors import require
from emergence.lightning_modules.model import Model
from emergence.lightning_modules.networks.transformer.network import Transformer
from emergence.lightning_modules.sites import Trace


@dataclass(eq=False, repr=False)
class BracketReader(Model):
    """A hand-set `Balancer` classifier whose one attention head may or may not follow the tree.

    The attention weights are set by rule from the parentheses, and do not sum to 1.

    The residual stream holds a one-hot of position × token, then one column for each key, which the
    head writes to. The label is computed separately from the head, and is always right.

    Args:
        shape: The sizes that `Balancer` imposes under the root objective.
        mechanism: `constituents` attends more to words with which the query shares a smaller
            constituent; tree projections detect this. `ancestors` attends to the `(` of each pair
            around a word; the structural probe detects this. `neighbours` attends by distance
            alone, and `counter` writes the running depth.
    """

    shape: Shape
    mechanism: Literal["constituents", "ancestors", "neighbours", "counter"] = "constituents"

    def __post_init__(self) -> None:
        require(self.shape.root, "BracketReader needs Balancer and data.objective root")
        nn.Module.__init__(self)
        self.layers, self.heads, self.causal = 1, 1, False
        self.width = 3 * self.shape.context
        self.confidence = nn.Parameter(torch.tensor(10.0))

    def layer_sites(self, layer: int) -> tuple[str, ...]:
        return ("resid_pre", "attn_out", "resid_post")

    def traverse(
        self, tokens: Tensor, trace: Trace, layers: range, allowed: Tensor | None, logits: bool
    ) -> None:
        length, context = tokens.shape[1], self.shape.context
        places = torch.arange(length, device=tokens.device)
        steps = torch.where(tokens == OPEN, 1.0, -1.0)
        depths = steps.cumsum(1)
        columns = torch.where(tokens == CLOSE, context + places, places)
        residual = functional.one_hot(columns, self.width).float()
        residual = trace.visit("resid_pre", 0, residual)
        if self.mechanism == "counter":
            weights = (places <= places[:, None]) * steps[:, None]
        elif self.mechanism == "neighbours":
            weights = (0.5 ** (places - places[:, None]).abs()).expand(len(tokens), -1, -1)
        else:
            rule = _ancestors if self.mechanism == "ancestors" else _constituents
            weights = rule(depths, tokens == OPEN)
        weights = weights if allowed is None else weights * allowed
        output = weights.sum(-1, keepdim=True) if self.mechanism == "counter" else weights
        output = functional.pad(output, (2 * context, context - output.shape[-1]))
        trace.visit("resid_post", 0, residual + trace.visit("attn_out", 0, output))
        if logits:
            balanced = (depths.amin(1) >= 0) & (depths[:, -1] == 0)
            trace.logits = self.confidence * functional.one_hot(balanced.long(), 2)[:, None]

    def untrained(self, seed: int = 0) -> Any:
        """A random transformer of this size, since any `BracketReader` has the mechanism."""
        network = Transformer(self.shape, self.layers, self.width, self.heads, causal=False)
        return network.to(self.device).untrained(seed)


def _ancestors(depths: Tensor, opens: Tensor) -> Tensor:
    """Attention weights [batch, query, key]: 1 at each `(` that is still open at the query."""
    places = torch.arange(depths.shape[1], device=depths.device)
    lowest = torch.where(places <= places[:, None], torch.inf, depths.roll(1, 1)[:, None])
    stays_open = lowest.cummin(-1).values >= depths[..., None]
    return (stays_open & opens[..., None] & (places >= places[:, None])).transpose(1, 2).float()


def _constituents(depths: Tensor, opens: Tensor) -> Tensor:
    """Attention weights [batch, query, key] that favour small shared constituents.

    A weight halves with each word in the smallest binary constituent that holds query and key.
    """
    length = depths.shape[1]
    places = torch.arange(length, device=depths.device)
    # A string is split at its shallowest gaps first, and from left to right among equal depths.
    order = (depths * length + places)[:, :-1]
    gaps = places[:-1]
    earlier = order[:, None] < order[..., None]
    first = torch.where(earlier & (gaps < gaps[:, None]), gaps + 1, 0).amax(-1)
    last = torch.where(earlier & (gaps > gaps[:, None]), gaps, length - 1).amin(-1)
    crossed = torch.where(gaps >= places[:, None], (last - first + 1)[:, None], 0).cummax(-1).values
    words = functional.pad(crossed, (1, 0))
    return 0.5 ** (words + words.transpose(1, 2)).float()
