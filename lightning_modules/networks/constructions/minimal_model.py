"""The two-parameter model of Edelman et al. (arXiv 2402.11004)."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from emergence.datamodules.examples import Shape
from emergence.errors import require, require_at_least
from emergence.lightning_modules.model import Model
from emergence.lightning_modules.networks.transformer.positions import offsets
from emergence.lightning_modules.sites import Trace


@dataclass(eq=False, repr=False)
class MinimalModel(Model):
    """A minimal induction model with two parameters: offset scores and a matching matrix.

    Position j attends with the softmax of `offset_scores` (v) and so holds a mix of one-hot
    tokens. Each j up to i then adds `matching[x_i] · mix_j` (W) to the logit of its own token.
    A `matching` of ones gives unigram counts; the identity, with `offset_scores` peaked at 1,
    gives bigram counts. The second step has no softmax, so only the first has sites.

    Args:
        shape: The sizes that the data imposes.
        initial_matching: The initial value of every entry of `matching`.
        offset_rate: The learning rate of `offset_scores`, as a multiple of the optimiser's.
    """

    shape: Shape
    initial_matching: float = 0.01
    offset_rate: float = 100.0

    def __post_init__(self) -> None:
        require(
            self.shape.inputs == self.shape.outputs and not self.shape.root,
            "MinimalModel predicts the next token; set data.objective to next_token",
        )
        require_at_least(0, offset_rate=self.offset_rate)
        nn.Module.__init__(self)
        self.layers, self.heads, self.width, self.causal = 1, 1, self.shape.inputs, True
        self.offset_scores = nn.Parameter(torch.zeros(self.shape.context))
        self.matching = nn.Parameter(torch.ones(self.width, self.width) * self.initial_matching)

    def layer_sites(self, layer: int) -> tuple[str, ...]:
        return ("scores", "pattern")

    def traverse(
        self, tokens: Tensor, trace: Trace, layers: range, allowed: Tensor | None, logits: bool
    ) -> None:
        batch, length = tokens.shape
        require(allowed is None, "MinimalModel takes no attention mask but its own")
        future = torch.ones(length, length, dtype=torch.bool, device=tokens.device).triu(1)
        scores = self.offset_scores[offsets(length, self.shape.context, True, tokens.device)]
        scores = scores.masked_fill(future, -torch.inf)
        if trace.touches("scores", 0) or trace.touches("pattern", 0):
            scores = trace.visit("scores", 0, scores.expand(batch, 1, -1, -1))
            pattern = trace.visit("pattern", 0, scores.softmax(-1))[:, 0]
        else:
            pattern = scores.softmax(-1)
        if logits:
            one_hot = functional.one_hot(tokens, self.width).to(pattern.dtype)
            weights = one_hot @ self.matching @ (pattern @ one_hot).transpose(1, 2)
            trace.logits = weights.tril() @ one_hot

    def parameter_groups(self) -> list[dict[str, Any]]:
        return [
            {"params": [self.matching]},
            {"params": [self.offset_scores], "lr_scale": self.offset_rate},
        ]
