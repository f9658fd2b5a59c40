"""A hand-set model that looks at nothing but the current token."""

import numpy as np
import torch

from emergence.datamodules.examples import Shape
from emergence.lightning_modules.networks.transformer.network import Transformer

LEAST_PROBABILITY = 1e-30


def bigram_circuit(shape: Shape, table: np.ndarray) -> Transformer:
    """Build a model from next-token weights [input, output]. Its two layers do nothing."""
    model = Transformer(shape, 2, shape.inputs, 1, mlp="none", positions="none", norm="none")
    model.requires_grad_(False)
    for weight in model.parameters():
        weight.zero_()
    model.embedding.copy_(torch.eye(shape.inputs))
    model.head.weight.copy_(torch.as_tensor(np.log(np.maximum(table, LEAST_PROBABILITY)).T))
    return model.eval()
