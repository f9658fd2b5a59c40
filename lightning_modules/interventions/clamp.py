"""Clamping an attention pattern, after Singh et al. (arXiv 2404.07129)."""

from dataclasses import dataclass
from typing import Literal, get_args

import torch
from torch import Tensor

from emergence.errors import require
from emergence.lightning_modules.interventions.intervention import Head
from emergence.lightning_modules.interventions.on_heads import (
    UNLIKELY,
    OnHeads,
    keeping_mask,
    key_offsets,
)
from emergence.lightning_modules.model import Model
from emergence.lightning_modules.sites import Address, Edit

Pattern = Literal["previous_token", "self", "uniform"]


@dataclass(kw_only=True)
class Clamp(OnHeads):
    """Imposes an attention pattern on chosen heads. Their queries and keys then get no gradient.

    Args:
        pattern: Attend to the previous token, to the query's own token, or equally to every token
            that the query may see. A query with no previous token attends to itself.
    """

    pattern: Pattern = "previous_token"

    def check(self, model: Model) -> None:
        model.require_sites("scores")
        require(
            self.pattern in get_args(Pattern),
            f"pattern is {self.pattern!r}; use {', '.join(get_args(Pattern))}",
        )
        super().check(model)

    def _scores(self, scores: Tensor) -> Tensor:
        offsets = key_offsets(scores)
        if self.pattern == "uniform":
            return keeping_mask(scores, torch.zeros_like(offsets))
        imposed = torch.where(offsets == 0, UNLIKELY, 2 * UNLIKELY)
        if self.pattern == "previous_token":
            imposed = imposed.masked_fill(offsets == 1, 0)
        return keeping_mask(scores, imposed)

    def edits(self, model: Model) -> dict[Address, Edit]:
        return self.replacing(model, "scores", self._scores)

    def overridden_heads(self, model: Model) -> list[Head]:
        return self.chosen_heads(model)
