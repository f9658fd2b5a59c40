"""Refuse work that cannot fit in memory, before any of it is allocated."""

import os
from functools import cache
from pathlib import Path

import psutil

from emergence.errors import require

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


@cache
def host_memory() -> int:
    """The memory that this job may use, in bytes: the machine's, or a container or SLURM limit."""
    limits = [psutil.virtual_memory().total]
    for path in map(Path, _CONTAINER_LIMITS):
        if path.exists() and (limit := path.read_text().strip()).isdigit():
            limits.append(int(limit))
    if megabytes := int(os.environ.get("SLURM_MEM_PER_NODE", 0)):
        limits.append(megabytes << 20)
    return min(limits)


def require_memory(needed: float, what: str, remedy: str, available: int | None = None) -> None:
    """Refuse work that needs more bytes than are `available` (by default, the host's memory).

    `needed` should be a lower bound, so that no work that would fit is refused.
    """
    available = available or host_memory()
    require(
        needed <= available,
        f"{what} would take at least {needed / 1e9:,.1f} GB of memory, and there is "
        f"{available / 1e9:,.1f} GB; {remedy}",
    )
