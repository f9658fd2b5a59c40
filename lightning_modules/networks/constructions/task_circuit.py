"""A hand-set model that infers the task of a `Tasks` prompt."""

from typing import cast

import torch
from torch import nn

from emergence.datamodules.languages.tasks import Tasks
from emergence.datamodules.stream import Stream
from emergence.lightning_modules.networks.transformer.block import Block, Mlp
from emergence.lightning_modules.networks.transformer.network import Transformer

SHARP = 30.0


def task_circuit(language: Tasks, portable: bool = True) -> Transformer:
    """Build a model whose head 1.0 outputs a function vector.

    Layer 0 fetches each answer's input and votes for the tasks that fit the pair. Head 1.0 averages
    the votes into a tally, and the MLP after it outputs each task's answer, weighted by that task's
    tally.

    Args:
        language: The language whose tasks the model knows.
        portable: If false, head 1.1 erases any tally that earlier layers wrote. The model answers
            in context just as well, but no vector added after a layer can set its task.
    """
    shape, answers = Stream(language).shape, torch.as_tensor(language.tables["answers"])
    ids, tasks = shape.inputs, language.tasks
    sizes = [ids, ids, ids, tasks, tasks]
    token, previous, output, vote, tally = torch.arange(sum(sizes)).split(sizes)
    head_width = -(-sum(sizes) // 2)
    model = Transformer(
        shape,
        width=2 * head_width,
        heads=2,
        mlp="relu",
        mlp_width=answers.numel(),
        positions="offset_bias",
        norm="none",
        offset_scale=SHARP,
    ).requires_grad_(False)
    for weight in model.parameters():
        weight.zero_()
    model.embedding[:, token] = torch.eye(ids)
    model.head.weight[:, output] = SHARP * torch.eye(ids)

    def move(layer: int, head: int, source: torch.Tensor, to: torch.Tensor, sign: int) -> None:
        attention = cast(Block, model.blocks[layer]).attention
        columns = head * head_width + torch.arange(len(source))
        attention.qkv.weight[2 * model.width + columns, source] = 1
        attention.out.weight[to, columns] = sign

    def gate(layer: int, first: torch.Tensor, second: torch.Tensor, to: torch.Tensor) -> None:
        """Set an MLP unit for each task and input to copy `first` to `to` if `second` is 1."""
        mlp, units = cast(Mlp, model.blocks[layer].mlp), torch.arange(answers.numel())
        mlp.up.weight[units, first] = mlp.up.weight[units, second] = 1
        mlp.out.weight[to, units] = 1
        nn.init.constant_(mlp.up.bias, -1)

    task, word = torch.cartesian_prod(torch.arange(tasks), torch.arange(language.words)).T
    cast(Block, model.blocks[0]).attention.offset_bias[0, 1] = 1
    move(0, 0, token, previous, 1)
    gate(0, previous[word], token[answers[task, word]], vote[task])
    move(1, 0, vote, tally, 1)
    gate(1, tally[task], token[word], output[answers[task, word]])
    if not portable:
        cast(Block, model.blocks[1]).attention.offset_bias[1, 0] = 1
        move(1, 1, tally, tally, -1)
    return model.eval()
