"""Signals that request a stop. A handler records them, and training acts between steps."""

import signal
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from types import FrameType

STOPPING = (signal.SIGUSR1, signal.SIGINT, signal.SIGTERM)

_received: set[int] = set()


def _record(number: int, frame: FrameType | None) -> None:
    if number == signal.SIGINT and number in _received:
        raise KeyboardInterrupt  # A second Ctrl-C stops at once.
    _received.add(number)


def catch(number: int) -> None:
    """Record this signal from now on, in place of its usual handling."""
    signal.signal(number, _record)


def received() -> signal.Signals | None:
    """The most final signal received so far, or None if there was none."""
    return most_final(_received)


def most_final(numbers: Collection[int]) -> signal.Signals | None:
    """Of these signals, return the one that comes last in `STOPPING`, or None."""
    return next((number for number in reversed(STOPPING) if number in numbers), None)


class Stopped(BaseException):
    """A stopping signal has arrived while there was nothing to save."""


@contextmanager
def raising() -> Iterator[None]:
    """Raise `Stopped` at any stopping signal, also for one that has been recorded before."""

    def stop(number: int, frame: FrameType | None) -> None:
        _received.add(number)
        raise Stopped

    previous = {number: signal.signal(number, stop) for number in STOPPING}
    try:
        if _received:
            raise Stopped
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def forget() -> None:
    """Forget the signals received so far, once they have been acted on."""
    _received.clear()


@contextmanager
def catching() -> Iterator[None]:
    """Record all the stopping signals, and restore their previous handlers on exit."""
    previous = {number: signal.signal(number, _record) for number in STOPPING}
    try:
        yield
    finally:
        forget()
        for number, handler in previous.items():
            signal.signal(number, handler)
