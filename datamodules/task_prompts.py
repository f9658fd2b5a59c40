"""The `task_prompts` attribute that a language needs for function vectors to be measured on it."""

from collections.abc import Sequence
from typing import Protocol


class TaskPrompts(Protocol):
    """Tasks, each a list of input-answer pairs with distinct inputs. Pairs are named by index."""

    def pair_counts(self) -> list[int]:
        """How many pairs each task has."""

    def prompt(
        self, task: int, inputs: Sequence[int], answers: Sequence[int], query: int
    ) -> list[int]:
        """The ids of a prompt that ends just before the answer to the pair `query`.

        Its i-th example has the input of the pair `inputs[i]` and the answer of `answers[i]`.
        """

    def answer(self, task: int, pair: int) -> int:
        """The first id of a pair's answer."""
