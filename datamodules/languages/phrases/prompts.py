"""Task prompts in which the task is an inventory from the pool."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from emergence.datamodules.languages.phrases.sampler import PADDING


@dataclass
class PhrasePrompts:
    """Each phrase is a pair: its first word is the input, and the rest is the answer.

    A prompt is some whole phrases and the first word of another, so it is how a document of that
    inventory could begin. No two of an inventory's phrases begin alike, so the task determines the
    answer to a bare query.

    Attributes:
        pool: The inventories' words, [task, phrase, place].
    """

    pool: np.ndarray

    def pair_counts(self) -> list[int]:
        return [len(inventory) for inventory in self.pool]

    def prompt(
        self, task: int, inputs: Sequence[int], answers: Sequence[int], query: int
    ) -> list[int]:
        inventory = self.pool[task]
        examples = inventory[list(answers)]
        examples[:, 0] = inventory[list(inputs), 0]
        return [*examples[examples != PADDING].tolist(), int(inventory[query, 0])]

    def answer(self, task: int, pair: int) -> int:
        return int(self.pool[task, pair, 1])
