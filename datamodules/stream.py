"""The examples of each split. It imports no torch, so commands that do not train can use it."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import get_args

import numpy as np

from emergence.core.memory import require_memory
from emergence.datamodules import objectives
from emergence.datamodules.control import SAMPLE_TOKENS, Control, FlatControl
from emergence.datamodules.counter_rng import make_key
from emergence.datamodules.examples import Examples, Objective, Shape, Windows
from emergence.datamodules.language import Language
from emergence.errors import require, require_at_least

TRAIN = "train"
MAX_TRAIN_SIZE = 200_000_000
MAX_CONTEXT = 1 << 20
CHECKED_TOKENS = 1 << 22
"""Before more tokens than this are drawn at once, one window is drawn to check that they fit."""


@dataclass
class Stream:
    """An endless sequence of examples for each split.

    Args:
        language: The language that generates the windows.
        objective: What the model predicts.
        masks: The number of positions hidden in each window, under the masked objective.
        train_size: Train on this many fixed windows, reshuffled each pass; null never repeats.
        seed: Seeds the samples.
        control: Train on a flat control, which has only the language's vocabulary, its lengths and
            its unigram or bigram statistics. Every other split still comes from the language
            itself.
    """

    language: Language
    objective: Objective = "next_token"
    masks: int = 1
    train_size: int | None = None
    seed: int | None = None
    control: Control | None = None

    def __post_init__(self) -> None:
        context = self.language.context
        require(2 <= context <= MAX_CONTEXT, f"context is {context}; use 2 to {MAX_CONTEXT:,}")
        require_at_least(1, masks=self.masks, train_size=self.train_size)
        require(self.masks <= context, f"masks is {self.masks}, but a window has {context} tokens")
        require(
            (self.train_size or 0) <= MAX_TRAIN_SIZE,
            f"train_size is above the limit of {MAX_TRAIN_SIZE:,}; null streams fresh windows",
        )
        require(
            self.control in (None, *get_args(Control)),
            f"control is {self.control!r}; use unigram, bigram or null",
        )
        require(
            self.control is None or self.objective != "root",
            "a control has no root label; set data.objective to next_token or masked",
        )

    @property
    def shape(self) -> Shape:
        """The sizes of a model for this stream."""
        words, context = len(self.language.vocabulary), self.language.context
        if self.objective == "next_token":
            return Shape(words, words, context)
        if self.objective == "masked":
            return Shape(words + 1, words, context)
        require(
            self.language.labels,
            f"{type(self.language).__name__} has no root labels; "
            "set data.objective to next_token or masked",
        )
        # The mask token keeps its row, so that masked pretraining carries over.
        return Shape(words + 1, self.language.labels or 0, context, root=True)

    def check_counts(self, **counts: int) -> None:
        """Refuse any of the named numbers of examples that is below 1, or cannot fit in memory."""
        require_at_least(1, **counts)
        for name, count in counts.items():
            # An example holds at least its inputs and its targets, at 8 bytes an id.
            needed = 16 * count * self.language.context
            require_memory(needed, f"{name} is {count:,}, which", f"lower {name} or the context")

    def key(self, *purpose: object) -> int:
        """The key of a separate random stream for this purpose, determined by the sample seed."""
        return make_key("samples", self.seed or 0, *purpose)

    def rng(self, *purpose: object) -> np.random.Generator:
        """A generator for a metric's fixed inputs."""
        return np.random.default_rng(self.key("generator", *purpose))

    def windows(self, split: str, indices: np.ndarray) -> Windows:
        """A split's windows. Any name is a split, and no two share a random stream."""
        indices = np.asarray(indices, dtype=np.int64)
        if split == TRAIN and self.train_size is not None:
            passes, places = np.divmod(indices, self.train_size)
            indices = np.empty_like(indices)
            for number in np.unique(passes):
                order = _order(self.key("order", number), self.train_size)
                indices[passes == number] = order[places[passes == number]]
        windows = self._draw(split, indices)
        if split == TRAIN and self.control is not None:
            return self._flat_control.redraw(windows, self.key("control"), indices)
        return windows

    def _draw(self, split: str, indices: np.ndarray) -> Windows:
        language, key = self.language.for_split(split), self.key("windows", split)
        if len(indices) * language.context > CHECKED_TOKENS:
            one = language.draw(key, indices[:1])
            size = sum(array.nbytes for array in (one.tokens, *one.latents.values()))
            what = f"{len(indices):,} windows of {language.context:,} tokens"
            require_memory(len(indices) * size, what, "ask for fewer, or shorten the context")
        return language.draw(key, indices)

    @cached_property
    def _flat_control(self) -> FlatControl:
        assert self.control is not None
        windows = min(-(-SAMPLE_TOKENS // self.language.context), self.train_size or SAMPLE_TOKENS)
        batches = np.array_split(np.arange(windows), min(windows, 32))
        return FlatControl(
            self.language, self.control, (self._draw(TRAIN, batch) for batch in batches)
        )

    def examples(self, split: str, indices: np.ndarray) -> Examples:
        """A split's windows, as the objective presents them."""
        indices = np.asarray(indices, dtype=np.int64)
        windows = self.windows(split, indices)
        if self.objective == "next_token":
            return objectives.next_token(windows)
        if self.objective == "root":
            return objectives.root(windows)
        mask_id = len(self.language.vocabulary)
        return objectives.masked(windows, self.masks, mask_id, self.key("masks", split), indices)


@lru_cache(maxsize=2)
def _order(key: int, size: int) -> np.ndarray:
    return np.random.default_rng(key).permutation(np.arange(size, dtype=np.int32))
