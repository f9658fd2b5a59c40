"""Refuse a model or a batch that cannot fit in memory, before the model is built."""

from collections.abc import Callable, Mapping
from itertools import count
from typing import Any

import torch
from torch.nn.modules.module import register_module_parameter_registration_hook

from emergence.core.memory import host_memory, require_memory
from emergence.datamodules.corpus import Corpus
from emergence.datamodules.examples import Shape
from emergence.errors import require
from emergence.lightning_modules.model import Model, seeded
from emergence.training.allocation import Allocation

MAX_TENSORS = 10_000
"""The most weight tensors in a network. A transformer's layer has about a dozen."""


def sketch(network: Callable[[Shape], Model], shape: Shape) -> Model | None:
    """Build the network on the meta device, where weights have sizes but take no memory.

    Returns:
        The network, or None if building it needs real values, as a hand-set one does.
    """
    tensors = count(1)

    def count_tensor(*_: object) -> None:
        require(
            next(tensors) <= MAX_TENSORS,
            f"model.network has over {MAX_TENSORS:,} weight tensors, which is the limit; "
            "give it fewer layers",
        )

    try:
        with (
            register_module_parameter_registration_hook(count_tensor),
            torch.device("meta"),
            seeded(0),
        ):
            return network(shape)
    except RuntimeError as error:
        require("overflow" not in str(error), "model.network is too large to be built; narrow it")
        return None


def check_memory(
    network: Model, data: Corpus, allocation: Allocation, settings: Mapping[str, Any]
) -> None:
    """Refuse a run whose weights or activations exceed the memory of a rank's device.

    Args:
        network: The model, or a sketch of it.
        data: The corpus.
        allocation: The processes.
        settings: The run's resolved config.
    """
    trainer, trained = settings["trainer"], not settings["model"]["freeze"]
    moments = 2 if "Adam" in str(settings["model"]["optimizer"]) else 0
    on_cpu, stage, ranks = allocation.accelerator == "cpu", allocation.zero_stage, allocation.ranks
    weights = sum(weight.numel() for weight in network.parameters())
    # Each pair is the bytes per weight, and the ZeRO stage from which they are sharded. The pairs
    # are for the weight itself, its gradient and the optimiser's state.
    parts = [(4, 3), (4, 2), (4 * moments, 1)] if trained else [(4, 3)]
    state = weights * sum(size / ranks if stage >= first else size for size, first in parts)
    if settings.get("metrics") and settings["analysis"]["live"]:
        state += 4 * weights  # the copy that is measured
    # Rank 0 writes a snapshot from two more copies of the weights, on the host.
    local_ranks = ranks // allocation.nodes
    on_host = 8 * weights + (local_ranks * state if on_cpu else 0)
    what, remedy = f"a model of {weights:,} weights", "lower model.network.width or .layers"
    require_memory(on_host, what, remedy)
    available = host_memory() // local_ranks if on_cpu else _gpu_memory()
    require_memory(state, what, remedy, available)
    windows = data.batch_size // (ranks * trainer["accumulate_grad_batches"])
    kept = network.activations_per_token(on_cpu) if trained else network.width
    require_memory(
        state
        + windows * data.language.context * kept * (2 if "16" in str(trainer["precision"]) else 4),
        f"a batch of {windows:,} windows of {data.language.context:,} tokens",
        "raise trainer.accumulate_grad_batches, or lower data.batch_size or the context",
        available,
    )


def _gpu_memory() -> int:
    devices = map(torch.cuda.get_device_properties, range(torch.cuda.device_count()))
    return max(device.total_memory for device in devices)
