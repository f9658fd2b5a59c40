"""The data that passes from a language to a model: windows, examples and their sizes."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

Objective = Literal["next_token", "masked", "root"]

END = "<eos>"
"""The word that follows each sentence of a grammar, and each line of words."""

IGNORED = -100
"""The target at a position that has no loss."""


@dataclass
class Windows:
    """A batch of token windows, with whatever is known of how they were made.

    Metrics and objectives know these latents, each [batch, context] unless stated:

    - `sentence`: the sentence's number in its window; -1 at end tokens, at padding and in a
      sentence that the window cuts.
    - `head`: the position of the word's head in the dependency tree; -1 at a root.
    - `leaf_depth`, `join_depth`: the constituency tree, as each word's depth below the sentence's
      root and the depth of the lowest node above both it and the next word.
    - `root` [batch]: the label of the root objective.
    - `targets`: next-token targets, where they are not simply the window shifted by one.
    - `maskable`: false where the masked objective must not hide the token, such as a start token.
    - `prefix` [batch]: how many leading tokens see each other in both directions.
    """

    tokens: np.ndarray
    latents: dict[str, np.ndarray] = field(default_factory=dict)


@dataclass
class Examples:
    """Windows turned into the inputs and targets of an objective.

    Attributes:
        inputs: What the model reads, [batch, context]. The mask token is the id after the last.
        targets: [batch, context], or [batch, 1] for the root objective; `IGNORED` where unscored.
        windows: The windows before any masking.
    """

    inputs: np.ndarray
    targets: np.ndarray
    windows: Windows


@dataclass(frozen=True)
class Shape:
    """The sizes that data imposes on a model.

    Attributes:
        inputs: How many ids the model reads.
        outputs: How many ids or labels it predicts.
        context: The longest input, in tokens.
        root: Whether it predicts one label per window, instead of one token per position.
    """

    inputs: int
    outputs: int
    context: int
    root: bool = False
