"""Say what a long wait is for."""

import _thread
import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

FIRST_SECONDS = 4.0
LATER_SECONDS = 30.0

_RANKS = ("RANK", "LOCAL_RANK", "SLURM_PROCID")


@contextmanager
def announcing(work: str) -> Iterator[None]:
    """Print a line such as `preparing the metric oracle (4 s so far)` while slow work lasts."""
    done, began = threading.Event(), time.monotonic()

    def announce() -> None:
        pause = FIRST_SECONDS
        while not done.wait(pause):
            print(f"{work} ({time.monotonic() - began:,.0f} s so far)", file=sys.stderr, flush=True)
            pause = LATER_SECONDS

    if all(os.environ.get(name, "0") == "0" for name in _RANKS):
        # `Thread.start` would wait for the thread to run, which is slow when every core is busy.
        _thread.start_new_thread(announce, ())
    try:
        yield
    finally:
        done.set()
