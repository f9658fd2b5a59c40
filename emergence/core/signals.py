"""Requests to stop. A handler only takes note; training acts on it between optimiser steps."""

import signal
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from types import FrameType

STOPPING = (signal.SIGUSR1, signal.SIGINT, signal.SIGTERM)

_received: set[int] = set()


def _note(number: int, frame: FrameType | None) -> None:
    if number == signal.SIGINT and number in _received:
        raise KeyboardInterrupt  # a second Ctrl-C does not wait
    _received.add(number)


def catch(number: int) -> None:
    """Take note of this signal from now on."""
    signal.signal(number, _note)


def received() -> signal.Signals | None:
    """The most final signal so far, if there was one."""
    return most_final(_received)


def most_final(numbers: Collection[int]) -> signal.Signals | None:
    """The last of `STOPPING` that is among these signals, if any is."""
    return next((number for number in reversed(STOPPING) if number in numbers), None)


@contextmanager
def catching() -> Iterator[None]:
    """Take note of all the stopping signals, and afterwards handle them as before."""
    previous = {number: signal.signal(number, _note) for number in STOPPING}
    try:
        yield
    finally:
        _received.clear()
        for number, handler in previous.items():
            signal.signal(number, handler)
