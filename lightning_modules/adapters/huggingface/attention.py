"""The attention function that transformers' modules call, which exposes our attention sites."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from emergence.errors import require
from emergence.lightning_modules.sites import Trace

IMPLEMENTATION = "emergence"


@dataclass
class Visit:
    """What `attend` needs to know about the current pass. transformers passes it on unchanged.

    Attributes:
        trace: The record of the pass.
        layer: The layer that is running.
        allowed: The mask [batch, query, key], which includes causality but no sliding window.
            None means the module's own mask.
    """

    trace: Trace
    layer: int
    allowed: Tensor | None


def soft_cap(values: Tensor, cap: float | None) -> Tensor:
    """Squash values smoothly into (-cap, cap), or leave them as they are if `cap` is None."""
    return values if cap is None else cap * torch.tanh(values / cap)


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
    sliding_window: int | None = None,
    softcap: float | None = None,
    **unused: Any,
) -> tuple[Tensor, None]:
    """Compute `z` from queries, keys and values [batch, head, position, head width].

    It uses the fused kernel unless the scores are soft-capped, or the pass reads or writes `scores`
    or `pattern`. The `scores` site holds the scores after the cap. A sliding window of n lets a
    query see itself and the n - 1 keys before it, and within a prefix also the n - 1 after it.
    """
    trace, layer, causal = visit.trace, visit.layer, bool(module.is_causal)
    if (group := query.shape[1] // key.shape[1]) > 1:
        key, value = key.repeat_interleave(group, dim=1), value.repeat_interleave(group, dim=1)
    query, key, value = trace.visit_head_inputs(layer, query, key, value)
    traced = trace.touches("scores", layer) or trace.touches("pattern", layer)
    fused = softcap is None and not traced
    length = query.shape[2]
    windowed = sliding_window is not None and sliding_window < length
    allowed = None if visit.allowed is None else visit.allowed[:, None]
    # The fused kernel is faster when it is given no mask and applies the causal one itself.
    if allowed is None and causal and (windowed or not fused):
        allowed = torch.ones(length, length, dtype=torch.bool, device=query.device).tril()
    if sliding_window is not None and windowed:
        require(sliding_window > 0, f"sliding_window is {sliding_window}; set it to 1 or more")
        nearby = torch.ones(length, length, dtype=torch.bool, device=query.device)
        nearby = nearby.triu(1 - sliding_window).tril(sliding_window - 1)
        allowed = nearby if allowed is None else allowed & nearby
    if fused:
        mixed = functional.scaled_dot_product_attention(
            query, key, value, allowed, dropout, is_causal=causal and allowed is None, scale=scaling
        )
    else:
        scores = soft_cap((query @ key.transpose(-1, -2)) * scaling, softcap)
        if allowed is not None:
            scores = torch.where(allowed, scores, -torch.inf)
        scores = trace.visit("scores", layer, scores)
        pattern = trace.visit("pattern", layer, scores.softmax(-1, dtype=torch.float32))
        mixed = functional.dropout(pattern.to(value.dtype), dropout) @ value
    return trace.visit("z", layer, mixed.transpose(1, 2)), None
