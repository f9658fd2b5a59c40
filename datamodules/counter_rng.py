"""A counter-based generator (SplitMix64) for compiled samplers.

Sample `index` of a stream starts from a hash of the stream's key and the index, so it is the same
whichever rank, worker or restart draws it. A state is a uint64 array of one element.
"""

import hashlib

import numpy as np
from numba import njit

_STEP = np.uint64(0x9E3779B97F4A7C15)


def make_key(*parts: object) -> int:
    """Hash the parts into a 63-bit key, as in `make_key(seed, "validation")`."""
    digest = hashlib.blake2b("\0".join(map(str, parts)).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little") >> 1


@njit(cache=True)
def _mix(value: np.uint64) -> np.uint64:
    value = (value ^ (value >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    value = (value ^ (value >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return value ^ (value >> np.uint64(31))


@njit(cache=True)
def start(key: int, index: int) -> np.ndarray:
    """The state from which sample `index` of stream `key` is drawn."""
    state = np.empty(1, np.uint64)
    state[0] = _mix(_mix(np.uint64(key)) + _mix((np.uint64(index) + np.uint64(1)) * _STEP))
    return state


@njit(cache=True, inline="always")
def uniform(state: np.ndarray) -> float:
    """A number in [0, 1), with 53 random bits."""
    state[0] += _STEP
    return float(np.int64(_mix(state[0]) >> np.uint64(11))) * 2.0**-53


@njit(cache=True, inline="always")
def below(state: np.ndarray, bound: int) -> int:
    """A uniform integer in 0..bound-1."""
    return int(uniform(state) * bound)


@njit(cache=True, inline="always")
def choose(state: np.ndarray, cumulative: np.ndarray) -> int:
    """Draw an index, given cumulative weights. An index of weight 0 is never drawn."""
    point = uniform(state) * cumulative[-1]
    low, high = 0, len(cumulative) - 1
    while low < high:
        middle = (low + high) // 2
        if cumulative[middle] > point:
            high = middle
        else:
            low = middle + 1
    return low


@njit(cache=True)
def shuffle(state: np.ndarray, values: np.ndarray) -> None:
    """Put the values in a uniformly random order, in place."""
    for last in range(len(values) - 1, 0, -1):
        other = below(state, last + 1)
        values[last], values[other] = values[other], values[last]
