"""The two-layer induction circuit, set by hand."""

from typing import cast

import torch

from emergence.datamodules.examples import Shape
from emergence.lightning_modules.networks.transformer.block import Block
from emergence.lightning_modules.networks.transformer.network import Transformer

SHARPNESS = 40.0


def induction_circuit(shape: Shape) -> Transformer:
    """A previous-token head, then a head that copies what followed the current token before.

    The residual stream holds three one-hot blocks: the token, the token before it, and the
    prediction.
    """
    ids = shape.inputs
    model = Transformer(
        shape, 2, 3 * ids, 1, "none", positions="offset_bias", norm="none", bias=False
    )
    model.eval().requires_grad_(False)
    for weight in model.parameters():
        weight.zero_()
    token, before, prediction = torch.eye(3 * ids).chunk(3)
    first, second = (cast(Block, block).attention for block in model.blocks)
    model.embedding.copy_(token)
    model.head.weight.copy_(SHARPNESS * prediction[: shape.outputs])

    first.offset_bias[0, 1] = SHARPNESS / model.offset_scale
    first.qkv.weight.chunk(3)[2][:ids] = token
    first.out.weight[:, :ids] = before.T

    query, key, value = (rows[:ids] for rows in second.qkv.weight.chunk(3))
    query.copy_(SHARPNESS * (3 * ids) ** 0.5 * token)
    # At position 0 the previous-token head attends to itself. Subtracting the token cancels that
    # false match.
    key.copy_(before - token)
    value.copy_(token)
    second.out.weight[:, :ids] = prediction.T
    return model
