"""Work out the memory and the disk that a run needs, and refuse what cannot fit in memory."""

from collections.abc import Callable, Mapping
from itertools import count
from typing import Any

import torch
from torch.nn.modules.module import register_module_parameter_registration_hook

from emergence.core.gpus import gpu_memory
from emergence.core.memory import host_memory, require_memory
from emergence.datamodules.corpus import Corpus
from emergence.datamodules.examples import Shape
from emergence.errors import require
from emergence.lightning_modules.model import Model, seeded
from emergence.run.schedule import Schedule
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


def device_memory(allocation: Allocation) -> int:
    """The bytes of a rank's device."""
    if allocation.accelerator == "cpu":
        return host_memory() // (allocation.ranks // allocation.nodes)
    return gpu_memory()


def _weights(network: Model) -> int:
    return sum(weight.numel() for weight in network.parameters())


def _moments(settings: Mapping[str, Any]) -> int:
    """How many numbers the optimiser keeps for each weight, at least."""
    model = settings["model"]
    return 2 if "Adam" in str(model["optimizer"]) and not model["freeze"] else 0


def state_bytes(network: Model, allocation: Allocation, settings: Mapping[str, Any]) -> float:
    """What a rank's device holds between steps, for a run with this resolved config."""
    stage, ranks = allocation.zero_stage, allocation.ranks
    # Each pair is the bytes per weight, and the ZeRO stage from which they are sharded. The pairs
    # are for the weight itself, its gradient and the optimiser's state.
    parts = [(4, 3), (0 if settings["model"]["freeze"] else 4, 2), (4 * _moments(settings), 1)]
    each = sum(size / ranks if stage >= first else size for size, first in parts)
    if settings.get("metrics") and settings["analysis"]["live"]:
        each += 4  # the copy that is measured
    return each * _weights(network)


def check_weights_fit(network: Model, allocation: Allocation, settings: Mapping[str, Any]) -> None:
    """Refuse a model, or a sketch of one, whose state exceeds the host's or a device's memory."""
    weights, state = _weights(network), state_bytes(network, allocation, settings)
    # Rank 0 writes a snapshot from two more copies of the weights, on the host.
    local_ranks = allocation.ranks // allocation.nodes
    on_host = 8 * weights + (local_ranks * state if allocation.accelerator == "cpu" else 0)
    what, remedy = f"a model of {weights:,} weights", "lower model.network.width or .layers"
    require_memory(on_host, what, remedy)
    require_memory(state, what, remedy, device_memory(allocation))


def check_batch_fits(
    network: Model, data: Corpus, allocation: Allocation, settings: Mapping[str, Any]
) -> None:
    """Refuse a batch whose activations exceed the memory of a rank's device."""
    trainer, on_cpu = settings["trainer"], allocation.accelerator == "cpu"
    windows = data.batch_size // (allocation.ranks * trainer["accumulate_grad_batches"])
    kept = network.width if settings["model"]["freeze"] else network.activations_per_token(on_cpu)
    size = 2 if "16" in str(trainer["precision"]) else 4
    require_memory(
        state_bytes(network, allocation, settings) + windows * data.language.context * kept * size,
        f"a batch of {windows:,} windows of {data.language.context:,} tokens",
        "raise trainer.accumulate_grad_batches or set it to auto, or lower data.batch_size or the "
        "context",
        device_memory(allocation),
    )


def disk_bytes(network: Model, settings: Mapping[str, Any], step: int) -> float:
    """A lower bound on what a run will yet write from this step: its snapshots and checkpoints."""
    schedule, saving = Schedule(**settings["analysis"]), settings["checkpoint"]
    last, stride = settings["trainer"]["max_steps"], schedule.snapshots
    snapshots = schedule.count(last, stride) - (schedule.count(step, stride) if step else 0)
    # A new checkpoint is written before an old one is deleted.
    checkpoints = 1 + (0 if step else saving["keep"]) + sum(at > step for at in saving["at"] or ())
    checkpoints = min(checkpoints, last - step)
    return 4 * _weights(network) * (snapshots + checkpoints * (1 + _moments(settings)))
