"""Forbidding attention at an offset."""

from dataclasses import dataclass

import torch
from torch import Tensor

from emergence.errors import require
from emergence.lightning_modules.interventions.on_heads import (
    UNLIKELY,
    OnHeads,
    keeping_mask,
    key_offsets,
)
from emergence.lightning_modules.model import Model
from emergence.lightning_modules.sites import Address, Edit


@dataclass(kw_only=True)
class Forbid(OnHeads):
    """Keeps heads from attending at an offset, wherever they have another token to attend to.

    Args:
        offset: How many places before the query, or a list of such offsets. The previous token is
            at 1, and in a model that is not causal the next one is at -1.
    """

    offset: int | list[int] = 1

    @property
    def _offsets(self) -> list[int]:
        return [self.offset] if isinstance(self.offset, int) else list(self.offset)

    def check(self, model: Model) -> None:
        model.require_sites("scores")
        most = model.shape.context - 1
        least = 0 if model.causal else -most
        require(
            self._offsets and all(least <= offset <= most for offset in self._offsets),
            f"offset is {self.offset}, but this model attends at offsets from {least} to {most}",
        )
        super().check(model)

    def _scores(self, scores: Tensor) -> Tensor:
        offsets = key_offsets(scores)
        forbidden = torch.isin(offsets, offsets.new_tensor(self._offsets))
        return keeping_mask(scores, scores.masked_fill(forbidden, UNLIKELY))

    def edits(self, model: Model) -> dict[Address, Edit]:
        return self.replacing(model, "scores", self._scores)
