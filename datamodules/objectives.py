"""Turn windows into inputs and targets: the next token, masked tokens or the root's label."""

import numpy as np
from numba import njit

from emergence.datamodules.counter_rng import below, start
from emergence.datamodules.examples import IGNORED, Examples, Windows


def next_token(windows: Windows) -> Examples:
    """Each position predicts the one after it; the last has no target."""
    targets = windows.latents.get("targets")
    if targets is None:
        targets = np.full_like(windows.tokens, IGNORED)
        targets[:, :-1] = windows.tokens[:, 1:]
    return Examples(windows.tokens, targets, windows)


def masked(windows: Windows, masks: int, mask_id: int, key: int, indices: np.ndarray) -> Examples:
    """Hide `masks` distinct uniform positions of each window, and predict only those."""
    hidden = _hide(key, indices, windows.tokens.shape[1], masks)
    hidden &= windows.latents.get("maskable", True)
    inputs = np.where(hidden, mask_id, windows.tokens)
    return Examples(inputs, np.where(hidden, windows.tokens, IGNORED), windows)


def root(windows: Windows) -> Examples:
    """Each window predicts its label."""
    return Examples(windows.tokens, windows.latents["root"].astype(np.int64)[:, None], windows)


@njit(cache=True)
def _hide(key: int, indices: np.ndarray, context: int, masks: int) -> np.ndarray:
    hidden = np.zeros((len(indices), context), np.bool_)
    for row, index in enumerate(indices):
        state = start(key, index)
        # Floyd's algorithm draws a uniform subset with one random number per member.
        for last in range(context - masks, context):
            position = below(state, last + 1)
            hidden[row, last if hidden[row, position] else position] = True
    return hidden
