"""What a model reads, as one value."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from emergence.datamodules.examples import Examples


@dataclass(frozen=True)
class Inputs:
    """A batch of model inputs. It is indexed and moved between devices like a tensor.

    Attributes:
        tokens: Ids, [batch, position].
        prefix: [batch]: in a causal model, this many leading tokens all attend to each other.
    """

    tokens: Tensor
    prefix: Tensor | None = None

    @classmethod
    def from_examples(cls, examples: Examples) -> Self:
        """The inputs of examples from a `Stream`."""
        prefix = examples.windows.latents.get("prefix")
        tokens = torch.as_tensor(examples.inputs)
        return cls(tokens, None if prefix is None else torch.as_tensor(prefix))

    @classmethod
    def from_batch(cls, batch: Mapping[str, Tensor]) -> Self:
        """The inputs of a batch from a `Corpus`."""
        return cls(batch["inputs"], batch.get("prefix"))

    def __len__(self) -> int:
        return len(self.tokens)

    def __getitem__(self, rows: Any) -> Self:
        return type(self)(self.tokens[rows], None if self.prefix is None else self.prefix[rows])

    def to(self, device: torch.device) -> Self:
        """The same inputs on a device."""
        prefix = None if self.prefix is None else self.prefix.to(device)
        return type(self)(self.tokens.to(device), prefix)
