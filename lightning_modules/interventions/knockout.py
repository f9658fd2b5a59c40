"""Knocking out the output of heads or MLPs."""

from dataclasses import dataclass
from typing import Literal

import torch

from emergence.errors import require
from emergence.lightning_modules.interventions.intervention import Head
from emergence.lightning_modules.interventions.on_heads import OnHeads
from emergence.lightning_modules.model import Model
from emergence.lightning_modules.sites import Address, Edit


@dataclass(kw_only=True)
class Knockout(OnHeads):
    """Sets the output of chosen heads or MLPs to zero.

    Args:
        output: Whether to zero the chosen heads, or the chosen layers' MLPs.
    """

    output: Literal["heads", "mlp"] = "heads"

    def check(self, model: Model) -> None:
        require(self.output in ("heads", "mlp"), f"output is {self.output!r}; use heads or mlp")
        model.require_sites("z" if self.output == "heads" else "mlp_out")
        require(self.output == "heads" or self.heads is None, "an MLP has no heads; leave them out")
        super().check(model)

    def edits(self, model: Model) -> dict[Address, Edit]:
        if self.output == "heads":
            return self.replacing(model, "z", torch.zeros_like)
        # The weights stay in the graph, since DDP waits for a gradient of each.
        return {("mlp_out", layer): torch.Tensor.zero_ for layer in self.layers_in(model)}

    def overridden_heads(self, model: Model) -> list[Head]:
        return self.chosen_heads(model) if self.output == "heads" else []
