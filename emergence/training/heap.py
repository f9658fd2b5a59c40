"""Keeps freed memory in the process."""

import ctypes
import sys

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3


def keep_freed_memory() -> None:
    """By default glibc returns a step's activations to the kernel, and the next step faults every
    page in again, which can take a third of its time on a CPU.
    """
    if sys.platform != "linux":
        return
    library = ctypes.CDLL("libc.so.6")
    library.mallopt(M_MMAP_THRESHOLD, 32 << 20)  # the most that it accepts
    library.mallopt(M_TRIM_THRESHOLD, 1 << 30)
