"""The attention function that transformers' modules call, with our sites in it."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from emergence.lightning_modules.sites import Trace

IMPLEMENTATION = "emergence"


@dataclass
class Visit:
    """One layer's part in a pass. transformers hands it through to `attend`."""

    trace: Trace
    layer: int
    allowed: Tensor | None


def attend(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    *,
    scaling: float,
    visit: Visit,
    dropout: float = 0.0,
    **unused: Any,
) -> tuple[Tensor, None]:
    """Mix values [batch, head, position, head width] into `z`: fused, unless a site is wanted."""
    trace, layer, causal = visit.trace, visit.layer, bool(module.is_causal)
    allowed = None if visit.allowed is None else visit.allowed[:, None]
    if (group := query.shape[1] // key.shape[1]) > 1:
        key, value = key.repeat_interleave(group, dim=1), value.repeat_interleave(group, dim=1)
    if trace.touches("scores", layer) or trace.touches("pattern", layer):
        scores = (query @ key.transpose(-1, -2)) * scaling
        if allowed is None and causal:
            allowed = torch.ones(scores.shape[-2:], dtype=torch.bool, device=scores.device).tril()
        if allowed is not None:
            scores = torch.where(allowed, scores, -torch.inf)
        scores = trace.visit("scores", layer, scores)
        pattern = trace.visit("pattern", layer, scores.softmax(-1, dtype=torch.float32))
        mixed = functional.dropout(pattern.to(value.dtype), dropout) @ value
    else:
        mixed = functional.scaled_dot_product_attention(
            query, key, value, allowed, dropout, is_causal=causal and allowed is None, scale=scaling
        )
    return trace.visit("z", layer, mixed.transpose(1, 2)), None
