"""Check that the GPUs which a job was given can be used, and compute on them in true float32."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from emergence.errors import UserError

OLDER_BUILD = "install an older build, as with TORCH=cu126 ./bootstrap"


def were_allocated() -> bool:
    """Whether SLURM, another scheduler or the user has given this process any GPU."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is not None:
        return visible not in ("", "-1", "NoDevFiles")
    return os.environ.get("SLURM_GPUS_ON_NODE", "0") != "0"


def usable_gpus(cpu_option: str) -> int:
    """Count the GPUs, and refuse to fall back on the CPU if there are some that cannot be used.

    This initialises CUDA, which a process that is to fork must not do.

    Args:
        cpu_option: The option by which a user says that the CPU is meant.
    """
    count = torch.cuda.device_count()
    if problem := _problem(count):
        raise UserError(f"{problem}; or, if the CPU is meant, give {cpu_option}")
    return count


def _problem(count: int) -> str | None:
    if not (count or were_allocated()):
        return None
    if not torch.backends.cuda.is_built():
        return (
            f"GPUs were allocated, but torch {torch.__version__} is built for the CPU alone; "
            "in the checkout, run: TORCH=cuda ./bootstrap"
        )
    build = f"this torch, which is built for CUDA {torch.version.cuda}"
    try:
        # Under a driver that is too old, the GPUs are still counted.
        torch.cuda.init()
    except RuntimeError as error:
        reason = " ".join(str(error).split()).partition(". ")[0]
        if "too old" in reason or "insufficient" in reason:
            return f"the NVIDIA driver is too old for {build} ({reason}); {OLDER_BUILD}"
        return f"GPUs were allocated, but CUDA does not start ({reason}); check nvidia-smi there"
    built = [int(name[3:].rstrip("af")) for name in torch.cuda.get_arch_list() if name[:3] == "sm_"]
    for device in range(count):
        major, minor = torch.cuda.get_device_capability(device)
        if 10 * major + minor < min(built, default=0):
            return f"the {torch.cuda.get_device_name(device)} is too old for {build}; {OLDER_BUILD}"
    return None


def gpu_memory() -> int:
    """The bytes of the smallest GPU."""
    devices = map(torch.cuda.get_device_properties, range(torch.cuda.device_count()))
    return min(device.total_memory for device in devices)


@contextmanager
def true_float32() -> Iterator[None]:
    """Turn off TF32, which keeps 10 bits of a product's inputs, and which cuDNN uses by default."""
    backends, cudnn = torch.backends, torch.backends.cudnn
    switches: list[Any] = [backends.cuda.matmul, cudnn.conv, cudnn.rnn, backends.mkldnn.matmul]  # type: ignore[attr-defined]
    before = [switch.fp32_precision for switch in switches]
    try:
        for switch in switches:
            switch.fp32_precision = "ieee"
        yield
    finally:
        for switch, precision in zip(switches, before, strict=True):
            switch.fp32_precision = precision
