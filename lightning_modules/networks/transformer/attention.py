"""Multi-head attention: fused, unless its scores or pattern are asked for."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn
from torch.nn import functional

from emergence.lightning_modules.networks.transformer.linear import Linear, is_stacked
from emergence.lightning_modules.networks.transformer.positions import offsets, rotate
from emergence.lightning_modules.sites import Trace

if TYPE_CHECKING:
    from emergence.lightning_modules.networks.transformer.network import Transformer


class Attention(nn.Module):
    """One layer's attention heads.

    `qkv` stacks the query, key and value maps. Within each, the rows are grouped by head.
    """

    def __init__(self, network: "Transformer", layer: int) -> None:
        super().__init__()
        self.layer, self.heads, self.causal = layer, network.heads, network.causal
        self.positions, self.context = network.positions, network.shape.context
        self.dropout, self.rotary_base = network.dropout, network.rotary_base
        self.offset_scale = network.offset_scale
        self.head_width = network.width // network.heads
        self.qkv = Linear(network.width, 3 * network.width, bias=network.bias)
        self.out = Linear(network.width, network.width, bias=network.bias)
        rows = self.context if self.causal else 2 * self.context - 1
        if self.positions == "offset_bias":
            bias = torch.zeros(self.heads, rows)
            if layer == 0 and network.previous_token_bias:
                bias[0, 1:2] = network.previous_token_bias / self.offset_scale
            self.offset_bias = nn.Parameter(bias)
        if self.positions == "relative_keys":
            keys = torch.randn(self.heads, rows, self.head_width) * (network.weight_std or 0.02)
            self.relative_keys = nn.Parameter(keys)

    def forward(self, residual: Tensor, trace: Trace, allowed: Tensor | None) -> Tensor:
        batch, length, _ = residual.shape
        projected = self.qkv(residual).view(batch, length, 3, self.heads, self.head_width)
        query, key, value = (part.transpose(1, 2) for part in projected.unbind(2))
        if self.positions == "rotary":
            query, key = rotate(query, self.rotary_base), rotate(key, self.rotary_base)
        query, key, value = trace.visit_head_inputs(self.layer, query, key, value)
        dropout = self.dropout if self.training else 0.0
        explicit = trace.touches("scores", self.layer) or trace.touches("pattern", self.layer)
        # In a stack, the CPU has no fused kernel, and each run must draw its own dropout.
        explicit = explicit or (is_stacked(query) and (query.is_cpu or dropout > 0))
        bias = self._bias(query, allowed, needed=explicit)
        # The CPU's fused kernel has no gradient for a bias, and its fallback is slower than this.
        if explicit or (bias is not None and bias.requires_grad and bias.is_cpu):
            scores = (query * self.head_width**-0.5) @ key.transpose(-1, -2)
            scores = trace.visit("scores", self.layer, scores if bias is None else scores + bias)
            pattern = trace.visit("pattern", self.layer, scores.softmax(-1, dtype=torch.float32))
            mixed = functional.dropout(pattern.to(value.dtype), dropout) @ value
        else:
            mixed = functional.scaled_dot_product_attention(
                query, key, value, bias, dropout, is_causal=self.causal and bias is None
            )
        return self.out(trace.visit("z", self.layer, mixed.transpose(1, 2)).flatten(2))

    def _bias(self, query: Tensor, allowed: Tensor | None, needed: bool) -> Tensor | None:
        """Build the bias that is added to the scaled scores, including the mask."""
        length, device = query.shape[2], query.device
        if self.positions == "offset_bias":
            rows = offsets(length, self.context, self.causal, device)
            bias = (self.offset_scale * self.offset_bias)[None, :, rows].to(query.dtype)
        elif self.positions == "relative_keys":
            rows = offsets(length, self.context, self.causal, device)
            by_offset = (query * self.head_width**-0.5) @ self.relative_keys.transpose(-1, -2)
            bias = by_offset.gather(-1, rows.expand(*query.shape[:2], -1, -1))
        elif allowed is not None or (needed and self.causal):
            bias = query.new_zeros(1, 1, length, length)
        else:
            return None
        if allowed is None and self.causal:
            allowed = torch.ones(1, length, length, dtype=torch.bool, device=device).tril()
        return bias if allowed is None else torch.where(allowed[:, None], bias, -torch.inf)
