"""Locks between processes, and between their threads.

These are POSIX record locks. The system drops one when its holder dies, honours it over NFS, and
does not pass it on to forked loader workers.
"""

import errno
import os
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from emergence.errors import UserError

_HELD_ELSEWHERE = (errno.EACCES, errno.EAGAIN)


_thread_locks: dict[tuple[int, Path], threading.Lock] = {}
"""A thread lock for each file, because a POSIX lock does not exclude its holder's own threads."""


class LockedError(UserError):
    """A lock is held. The message is what its holder wrote in the file, if anything."""


def _thread_lock(path: Path) -> threading.Lock:
    return _thread_locks.setdefault((os.getpid(), path.resolve()), threading.Lock())


@contextmanager
def locked(path: Path, patience: float = threading.TIMEOUT_MAX) -> Iterator[int]:
    """Hold the lock on a file, and yield its descriptor. Give up after `patience` seconds."""
    deadline, thread_lock = time.monotonic() + patience, _thread_lock(path)
    with ExitStack() as held:
        if not thread_lock.acquire(timeout=patience):
            raise LockedError("this process")
        held.callback(thread_lock.release)
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
        held.callback(os.close, descriptor)
        while not _acquire(descriptor, path):
            if time.monotonic() >= deadline:
                raise LockedError(os.pread(descriptor, 200, 0).decode(errors="replace"))
            time.sleep(0.1)
        yield descriptor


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
    """Whether the lock is held. This check does not take the lock."""
    if _thread_lock(path).locked():
        return True  # Closing the file here would drop this process's lock.
    try:
        with path.open("rb") as file:
            os.lockf(file.fileno(), os.F_TEST, 0)
    except OSError as error:
        return error.errno in _HELD_ELSEWHERE
    return False
