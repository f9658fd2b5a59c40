"""Choose how many batches to accumulate, so that each fits in a device's memory."""

import numpy as np
import torch
from torch import Tensor

from emergence.datamodules.corpus import Corpus
from emergence.lightning_modules.inputs import Inputs
from emergence.lightning_modules.model import Model, seeded

SETTING = "accumulate_grad_batches"

USABLE_SHARE = 0.75
"""The rest is for CUDA's context, NCCL, the backward pass's temporaries and fragmentation."""

LOOSEST_BOUND = 8
"""A network's lower bound on its activations is taken to be within this factor of the truth."""


def choose_accumulation(network: Model, data: Corpus, ranks: int, memory: int, state: float) -> int:
    """The least accumulation that divides a rank's batch and fits.

    It is a function of the sizes alone, so that all ranks choose the same.

    Args:
        network: The model, on the CPU.
        data: The corpus.
        ranks: The number of ranks.
        memory: The bytes of a rank's device.
        state: The bytes of the weights, their gradients and the optimiser's state there.
    """
    windows, room = data.batch_size // ranks, USABLE_SHARE * memory - state
    bound = 4 * data.language.context * network.activations_per_token(on_cpu=True)
    if LOOSEST_BOUND * bound * windows <= room:
        return 1
    each = bytes_per_window(network, data)
    divisors = (n for n in range(1, windows + 1) if windows % n == 0)
    return next((n for n in divisors if windows // n * each <= room), windows)


def bytes_per_window(network: Model, data: Corpus) -> int:
    """What a window's training pass keeps, measured in float32 on the CPU. A GPU keeps no more."""
    weights, kept = {weight.data_ptr() for weight in network.parameters()}, {}

    def count(tensor: Tensor) -> Tensor:
        storage = tensor.untyped_storage()
        if storage.data_ptr() not in weights:
            kept[storage.data_ptr()] = storage
        return tensor

    inputs = Inputs.from_examples(data.examples("validation", np.arange(1)))
    with (
        seeded(0),
        torch.enable_grad(),
        torch.autograd.graph.saved_tensors_hooks(count, lambda t: t),
    ):
        logits = network(inputs)
    # The logits, their log probabilities and the gradients of both are alive together.
    return sum(storage.nbytes() for storage in kept.values()) + 4 * logits.nbytes
