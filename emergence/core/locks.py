"""Locks between processes.

These are POSIX record locks. The system drops one when its holder dies, honours it over NFS, and
does not pass it on to forked loader workers.
"""

import errno
import math
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from emergence.errors import UserError

_HELD_ELSEWHERE = (errno.EACCES, errno.EAGAIN)


class LockedError(UserError):
    """Another process holds a lock."""


@contextmanager
def locked(path: Path, patience: float = math.inf) -> Iterator[int]:
    """Hold the lock on a file, and yield its descriptor. Give up after `patience` seconds."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
    try:
        deadline = time.monotonic() + patience
        while not _acquire(descriptor, path):
            if time.monotonic() >= deadline:
                raise LockedError(f"{path} is locked by another process")
            time.sleep(0.1)
        yield descriptor
    finally:
        os.close(descriptor)


def _acquire(descriptor: int, path: Path) -> bool:
    try:
        os.lockf(descriptor, os.F_TLOCK, 0)
    except OSError as error:
        if error.errno in _HELD_ELSEWHERE:
            return False
        raise UserError(
            f"{path.parent} cannot be locked ({error.strerror}); use a file system that has locks"
        ) from None
    return True


def is_locked(path: Path) -> bool:
    """Whether another process holds the lock. Asking does not take it."""
    try:
        with path.open("rb") as file:
            os.lockf(file.fileno(), os.F_TEST, 0)
    except OSError as error:
        return error.errno in _HELD_ELSEWHERE
    return False
