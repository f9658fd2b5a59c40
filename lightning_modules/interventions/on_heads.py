"""What the interventions on chosen attention heads share."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product

import torch
from torch import Tensor

from emergence.errors import require
from emergence.lightning_modules.interventions.intervention import Head, Intervention
from emergence.lightning_modules.model import Model
from emergence.lightning_modules.sites import Address, Edit

UNLIKELY = -1e4
"""A score this low gets no attention, unless the mask leaves nothing else to attend to."""


@dataclass(kw_only=True)
class OnHeads(Intervention):
    """An intervention on the same heads of one or more layers.

    Args:
        layer: A layer, or a list of layers; null is all of them.
        heads: The heads in each of those layers; null is all of them.
    """

    layer: int | list[int] | None = None
    heads: list[int] | None = None

    def layers_in(self, model: Model) -> list[int]:
        """The chosen layers."""
        if self.layer is None:
            return list(range(model.layers))
        return [self.layer] if isinstance(self.layer, int) else list(self.layer)

    def chosen_heads(self, model: Model) -> list[Head]:
        """The chosen heads of every chosen layer."""
        heads = range(model.heads) if self.heads is None else self.heads
        return list(product(self.layers_in(model), heads))

    def check(self, model: Model) -> None:
        for name, chosen, count in (
            ("layer", self.layers_in(model), model.layers),
            ("heads", self.heads, model.heads),
        ):
            require(
                chosen is None or 0 < len(chosen) == len(set(chosen) & set(range(count))),
                f"{name} is {getattr(self, name)}, but the model has {count}, numbered from 0",
            )

    def replacing(
        self, model: Model, site: str, replace: Callable[[Tensor], Tensor]
    ) -> dict[Address, Edit]:
        """Edits that put `replace(value)` in the place of the chosen heads' value at a site."""

        def edit(value: Tensor) -> Tensor:
            chosen = torch.zeros(model.heads, dtype=torch.bool, device=value.device)
            chosen[slice(None) if self.heads is None else self.heads] = True
            chosen = chosen[:, None] if site == "z" else chosen[:, None, None]
            return torch.where(chosen, replace(value), value)

        return {(site, layer): edit for layer in self.layers_in(model)}


def key_offsets(scores: Tensor) -> Tensor:
    """How many places before each query each key stands, [query, key]."""
    places = torch.arange(scores.shape[-1], device=scores.device)
    return places[:, None] - places


def keeping_mask(scores: Tensor, new: Tensor) -> Tensor:
    """Replace attention scores, except where the model has masked them."""
    # Clamp writes scores down to 2 * UNLIKELY, which a later edit must not take for masked ones.
    masked = scores.detach() < UNLIKELY * 4
    return torch.where(masked, -torch.inf, new.to(scores.dtype))
