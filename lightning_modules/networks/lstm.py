"""An LSTM language model, the usual baseline without attention."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from emergence.datamodules.examples import Shape
from emergence.errors import require, require_at_least
from emergence.lightning_modules.model import Model
from emergence.lightning_modules.sites import Trace


@dataclass(eq=False, repr=False)
class Lstm(Model):
    """A stack of LSTM layers. Its only site is `resid_post`, each layer's hidden states.

    Args:
        shape: The sizes that the data imposes.
        layers: The number of LSTM layers.
        width: The size of the embedding and of each layer's output.
        causal: False makes each layer bidirectional, with half of the width for each direction.
        dropout: The dropout rate on the embedding and on each layer's output.
        tied: Whether the embedding is also the unembedding.
    """

    shape: Shape
    layers: int = 2
    width: int = 64
    causal: bool = True
    dropout: float = 0.0
    tied: bool = False

    heads = 0
    takes_mask = False

    def __post_init__(self) -> None:
        require_at_least(1, layers=self.layers, width=self.width)
        require(0 <= self.dropout < 1, f"dropout is {self.dropout}; it must be from 0 to below 1")
        require(
            self.causal or self.width % 2 == 0,
            f"width is {self.width}; a bidirectional LSTM needs an even width",
        )
        nn.Module.__init__(self)
        hidden = self.width if self.causal else self.width // 2
        self.embedding = nn.Parameter(torch.randn(self.shape.inputs, self.width))
        self.blocks = nn.ModuleList(
            nn.LSTM(self.width, hidden, batch_first=True, bidirectional=not self.causal)
            for _ in range(self.layers)
        )
        if self.shape.root:
            self.head = nn.Linear(self.shape.context * self.width, self.shape.outputs)
        elif not self.tied:
            self.head = nn.Linear(self.width, self.shape.outputs, bias=False)

    def layer_sites(self, layer: int) -> tuple[str, ...]:
        return ("resid_post",)

    def traverse(
        self, tokens: Tensor, trace: Trace, layers: range, allowed: Tensor | None, logits: bool
    ) -> None:
        states = functional.embedding(tokens, self.embedding)
        for layer in layers:
            states, _ = self.blocks[layer](functional.dropout(states, self.dropout, self.training))
            states = trace.visit("resid_post", layer, states)
        if logits:
            trace.logits = self._read_out(functional.dropout(states, self.dropout, self.training))

    def _read_out(self, states: Tensor) -> Tensor:
        if self.shape.root:
            require(states.shape[1] == self.shape.context, "a root head reads whole windows only")
            return self.head(states.flatten(1))[:, None]
        return functional.linear(states, self.unembedding()) if self.tied else self.head(states)

    def unembedding(self) -> Tensor:
        require(not self.shape.root, "a model with a root head has no unembedding")
        return self.embedding[: self.shape.outputs] if self.tied else self.head.weight

    def activations_per_token(self, on_cpu: bool) -> int:
        # Each layer keeps its input, its four gates and its cell.
        return super().activations_per_token(on_cpu) + 5 * self.layers * self.width

    def flops_per_token(self) -> float:
        recurrent = sum(weight.numel() for weight in self.blocks.parameters() if weight.ndim == 2)
        return 6 * (recurrent + self.width * self.shape.outputs)
