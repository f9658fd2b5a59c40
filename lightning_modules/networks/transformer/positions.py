"""Fixed functions of position."""

import torch
from torch import Tensor


def angles(length: int, width: int, base: float, device: torch.device) -> Tensor:
    """The angle of each position at each frequency, [position, width / 2].

    It is computed in float32, because bf16 cannot distinguish large positions.
    """
    frequencies = 1.0 / base ** (torch.arange(0, width, 2, device=device).float() / width)
    return torch.arange(length, device=device).float()[:, None] * frequencies


def sinusoids(length: int, width: int, device: torch.device) -> Tensor:
    """Sines in the even columns and cosines in the odd, [position, width]."""
    angle = angles(length, width, 10_000.0, device)
    return torch.stack([angle.sin(), angle.cos()], dim=-1).flatten(1)[:, :width]


def rotate(vectors: Tensor, base: float) -> Tensor:
    """Apply rotary positions to [..., position, head width]; column i pairs with i + width / 2."""
    angle = angles(vectors.shape[-2], vectors.shape[-1], base, vectors.device)
    cos, sin = angle.cos().to(vectors.dtype), angle.sin().to(vectors.dtype)
    first, second = vectors.chunk(2, dim=-1)
    return torch.cat([first * cos - second * sin, second * cos + first * sin], dim=-1)


def offsets(length: int, context: int, causal: bool, device: torch.device) -> Tensor:
    """The row of an offset table for each [query, key].

    Row d is for a key d positions back. Keys ahead count from the table's end, as negative indices
    do; a causal table has no rows for them.
    """
    position = torch.arange(length, device=device)
    distance = position[:, None] - position
    return distance.clamp(min=0) if causal else distance % (2 * context - 1)
