"""A hand-set model with a known amount of self-repair."""

from typing import cast

import torch

from emergence.datamodules.examples import Shape
from emergence.lightning_modules.networks.transformer.block import Block
from emergence.lightning_modules.networks.transformer.network import Transformer

SHARP = 30.0
DIVISOR = 1e4
"""Each norm has this gain, and its square as epsilon, which makes the norm nearly the identity."""


def backup_circuit(shape: Shape, repair: float) -> Transformer:
    """Build a model that predicts the previous token, and whose layer 1 backs up layer 0.

    Head 0.0 writes the answer, with a larger magnitude for a higher id. Head 1.0 writes `repair`
    times the same, and head 1.1 subtracts `repair` times what is already written. Layer 1 therefore
    has no net effect until layer 0 is ablated, and then restores that share of the loss.
    """
    ids = shape.inputs
    model = Transformer(
        shape,
        width=2 * ids,
        heads=2,
        mlp="none",
        positions="offset_bias",
        norm="rms",
        offset_scale=SHARP,
        norm_epsilon=DIVISOR**2,
    ).requires_grad_(False)
    for name, weight in model.named_parameters():
        weight.fill_(DIVISOR if "norm" in name else 0)
    token, answer = slice(0, ids), slice(ids, 2 * ids)
    model.embedding[:, token] = torch.linspace(1, 3, ids).diag()
    model.head.weight[:, answer] = torch.eye(shape.outputs, ids)
    for layer, head, back, source, gain in (
        (0, 0, 1, token, 1.0),
        (1, 0, 1, token, repair),
        (1, 1, 0, answer, -repair),
    ):
        attention = cast(Block, model.blocks[layer]).attention
        attention.offset_bias[head, back] = 1
        attention.qkv.weight.view(3, 2, ids, -1)[2, head, :, source] = torch.eye(ids)
        attention.out.weight.view(-1, 2, ids)[answer, head] = gain * torch.eye(ids)
    return model.eval()
