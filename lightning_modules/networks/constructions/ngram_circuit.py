"""A hand-set induction head of any order."""

import math
from typing import cast

import torch
from torch import Tensor

from emergence.datamodules.examples import Shape
from emergence.lightning_modules.networks.transformer.block import Block
from emergence.lightning_modules.networks.transformer.network import Transformer

MARGIN = 20.0
"""The margin by which the attention score of the chosen key beats the runner-up."""


def ngram_circuit(shape: Shape, order: int, layers: int = 2) -> Transformer:
    """Build a model that finds its last `order` tokens earlier, and predicts what followed them.

    Ids and positions are points on circles, two columns each; float32 can distinguish up to about
    200 ids and positions. In layer 0, head j fetches the token j + 1 positions back. In layer 1,
    head 0 matches the query's last tokens against those before each key. Any later layers do
    nothing.
    """
    head_width = max(2 * order + 1, 12)
    model = Transformer(shape, layers, order * head_width, order, mlp="none", norm="none")
    model.requires_grad_(False)
    for weight in model.parameters():
        weight.zero_()
    place, answer, first, one = slice(0, 2), slice(2, 4), 4, 5
    history = [slice(6 + 2 * back, 8 + 2 * back) for back in range(order + 1)]
    id_step, place_step = 2 * math.pi / shape.inputs, math.pi / shape.context
    ids, identity = _circle(shape.inputs, id_step), torch.eye(2)
    model.embedding[:, history[0]], model.embedding[:, one] = ids, 1
    model.position_embedding[:, place] = _circle(shape.context, place_step)
    model.position_embedding[0, first] = 1
    model.head.weight[:, answer] = _sharpness(id_step) * ids[: shape.outputs]

    fetch, match = (cast(Block, block).attention for block in model.blocks[:2])
    query, key, value = fetch.qkv.weight.view(3, order, head_width, -1)
    for head in range(order):
        cos, sin = math.cos((head + 1) * place_step), math.sin((head + 1) * place_step)
        turn_back = torch.tensor([[cos, sin], [-sin, cos]])
        query[head, :2, place] = head_width**0.5 * _sharpness(place_step) * turn_back
        key[head, :2, place] = value[head, :2, history[0]] = identity
        fetch.out.weight.view(-1, order, head_width)[history[head + 1], head, :2] = identity

    query, key, value = match.qkv.weight.view(3, order, head_width, -1)[:, 0]
    scale = head_width**0.5 * _sharpness(id_step)
    for back in range(order):
        query[2 * back : 2 * back + 2, history[back]] = scale * identity
        key[2 * back : 2 * back + 2, history[back + 1]] = identity
    # Position 0 fetches its own token, so it would be mistaken for a token that follows itself.
    query[-1, one], key[-1, first] = scale, -4 * order
    value[:2, history[0]] = match.out.weight[answer, :2] = identity
    return model.eval()


def _circle(points: int, step: float) -> Tensor:
    angles = step * torch.arange(points)
    return torch.stack([angles.cos(), angles.sin()], 1)


def _sharpness(step: float) -> float:
    return MARGIN / (1 - math.cos(step))
