"""Score where heads attend: repeated sequences, their controls, and the choice of the best head."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from emergence.callbacks.measuring.prompts import words
from emergence.datamodules.language import Language
from emergence.lightning_modules.interventions.intervention import Head
from emergence.lightning_modules.model import Model
from emergence.run.summary import Summary

LONGEST_PERIOD = 50


class BestHead(NamedTuple):
    """The highest of the heads' scores, its null, and the head that is furthest above its own."""

    score: float
    null: float
    head: Head

    def record(self, summary: Summary, name: str) -> None:
        """Add it to a summary under this name."""
        summary.scalars[name], summary.nulls[name] = self.score, self.null
        summary.heads[name] = [self.head]


def free_heads(model: Model, batch: int) -> Tensor:
    """Rows [batch, layer, head] that are true at the heads which may count as the best."""
    return model.free_heads().expand(batch, -1, -1)


def argmax_head(values: np.ndarray, free: np.ndarray) -> Head:
    """The free head with the highest value. Both arrays are [layer, head]."""
    layer, head = np.unravel_index(np.where(free, values, -np.inf).argmax(), values.shape)
    return int(layer), int(head)


def best_head(scores: np.ndarray, controls: np.ndarray | float, free: np.ndarray) -> BestHead:
    """Choose among the free heads, of which there must be one. The arrays are [layer, head].

    The score exceeds the null by the largest lead of any head over its own control. So the null is
    the best head's control, unless that head hides a weaker one that has the mechanism.
    """
    leads, highest = scores - controls, scores[free].max()
    head = argmax_head(leads, free)
    null = controls if isinstance(controls, float) else highest - leads[head]
    return BestHead(float(highest), float(null), head)


def nearby_attention(pattern: Tensor, first: int) -> Tensor:
    """The mean attention 0, 1 and 2 places back, from the queries from `first` on: [..., 3]."""
    queries = torch.arange(first, pattern.shape[-1], device=pattern.device)[:, None]
    keys = queries - torch.arange(3, device=pattern.device)
    return (pattern[..., queries, keys] * (keys >= 0)).mean(-2)


def previous_token_head(nearby: np.ndarray, free: np.ndarray) -> BestHead:
    """The best previous-token score and its null, from `nearby_attention` [layer, head, 3].

    A head's control is its attention on either side of the previous token, so that a preference for
    recent tokens does not count.
    """
    return best_head(nearby[..., 1], nearby[..., [0, 2]].max(-1), free)


def default_period(language: Language) -> int:
    """The longest period, up to `LONGEST_PERIOD`, that the context and the vocabulary allow."""
    return min(LONGEST_PERIOD, language.context // 2, len(words(language)))


def draw_distinct(
    language: Language, rng: np.random.Generator, sequences: int, period: int
) -> np.ndarray:
    """Draw sequences of distinct ids, [sequence, period], as the first halves of repeats."""
    pool = words(language)
    return np.array([rng.choice(pool, period, replace=False) for _ in range(sequences)])


def unmatched(ids: np.ndarray, language: Language, rng: np.random.Generator) -> np.ndarray:
    """Build the control for repeats of ids [sequence, period], as [sequence, 2 * period].

    The first half's ids are rotated within each word class, so every place keeps its class and no
    longer matches the second half. Words that are alone in their class form one class together.
    """
    pool, classes = words(language), language.word_classes()
    labels = np.zeros(len(pool), int) if classes is None else classes[pool]
    _, labels, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    labels[sizes[labels] == 1] = -1
    rotated = ids.copy()
    for label in np.unique(labels):
        members = pool[labels == label]
        shifts = rng.integers(1, max(len(members), 2), size=(len(ids), 1))
        moved = members[(members.searchsorted(ids) + shifts) % len(members)]
        rotated = np.where(np.isin(ids, members), moved, rotated)
    return np.concatenate([rotated, ids], axis=1)
