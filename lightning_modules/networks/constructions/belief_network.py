"""Belief propagation on a full tree, as one attention head and one product in each layer."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from emergence.datamodules.examples import Shape
from emergence.datamodules.languages.filtered_tree.language import checked_transitions
from emergence.errors import require
from emergence.lightning_modules.model import Model, seeded
from emergence.lightning_modules.networks.transformer.network import Transformer
from emergence.lightning_modules.sites import SITES, Trace

SHARPNESS = 100.0


@dataclass(eq=False, repr=False)
class BeliefNetwork(Model):
    """A hand-set encoder that runs exact belief propagation on a `FilteredTree`.

    It has `depth` layers, and its output is the oracle bp0 under the masked or root objective.

    Layer h - 1 attends uniformly to the positions whose lowest common ancestor with the query has
    height h. It reads their belief about their own ancestor of height h - 1, which is the sibling
    of the query's. Its feed-forward step multiplies exactly, where an MLP would approximate.

    The residual stream holds the position's bits as ±1, then a block for each height: the sibling's
    belief [symbol], the belief about the ancestor [symbol], and the likelihood of the other leaves
    below that ancestor together with this leaf's symbol [ancestor, symbol]. Nothing is overwritten,
    since subtracting an old value would round small probabilities to 0.

    Args:
        shape: The sizes that a `FilteredTree` imposes under the masked or root objective.
        transitions: P(left b, right c | parent a) as [a][b][c], or reference.
    """

    shape: Shape
    transitions: list[list[list[float]]] | Literal["reference"] = "reference"

    def __post_init__(self) -> None:
        nn.Module.__init__(self)
        tensor = checked_transitions(self.transitions)
        self.transitions, self.symbols = tensor.tolist(), len(tensor)
        self.layers, self.heads, self.causal = self.shape.context.bit_length() - 1, 1, False
        require(
            self.shape.context == 2**self.layers > 1
            and (self.shape.inputs, self.shape.outputs) == (self.symbols + 1, self.symbols),
            f"BeliefNetwork needs a FilteredTree of {self.symbols} symbols, "
            "under the masked or root objective",
        )
        self._block = self.symbols * (2 + self.symbols)
        self.width = self.layers + (self.layers + 1) * self._block
        self.rules: Tensor
        self.register_buffer("rules", torch.as_tensor(tensor, dtype=torch.get_default_dtype()))

    def layer_sites(self, layer: int) -> tuple[str, ...]:
        return SITES

    def _parts(self, residual: Tensor, height: int) -> tuple[Tensor, ...]:
        """Views of one height's sibling, belief and likelihood."""
        block = residual.narrow(-1, self.layers + height * self._block, self._block)
        sibling, belief, likelihood = block.split([self.symbols] * 2 + [self.symbols**2], dim=-1)
        return sibling, belief, likelihood.unflatten(-1, (self.symbols, self.symbols))

    def _embed(self, tokens: Tensor) -> Tensor:
        require(tokens.shape[1] == self.shape.context, "BeliefNetwork reads whole windows only")
        residual = self.rules.new_zeros(*tokens.shape, self.width)
        positions = torch.arange(self.shape.context, device=tokens.device)
        residual[..., : self.layers] = 2 * (positions[:, None] >> positions[: self.layers] & 1) - 1
        seen = functional.one_hot(tokens, self.symbols + 1)
        _, belief, likelihood = self._parts(residual, 0)
        belief.copy_(seen[..., :-1] + seen[..., -1:])
        likelihood.copy_(torch.eye(self.symbols))
        return residual

    def _attend(self, residual: Tensor, layer: int, trace: Trace, allowed: Tensor | None) -> Tensor:
        keys = residual[..., layer : self.layers]
        queries = torch.cat([-keys[..., :1], keys[..., 1:]], dim=-1)
        scores = SHARPNESS * queries @ keys.mT
        scores = scores if allowed is None else scores.where(allowed, -torch.inf)
        scores = trace.visit("scores", layer, scores[:, None])
        pattern = trace.visit("pattern", layer, scores.softmax(-1))
        mixed = trace.visit(
            "z", layer, (pattern[:, 0] @ self._parts(residual, layer)[1])[:, :, None]
        )
        output = torch.zeros_like(residual)
        self._parts(output, layer + 1)[0].copy_(mixed[:, :, 0])
        return output

    def _multiply(self, residual: Tensor, layer: int) -> Tensor:
        _, belief, likelihood = self._parts(residual, layer)
        sibling = self._parts(residual, layer + 1)[0]
        step = torch.where(
            residual[..., layer, None, None] < 0,
            torch.einsum("abc,...c->...ab", self.rules, sibling),
            torch.einsum("abc,...b->...ac", self.rules, sibling),
        )
        output = torch.zeros_like(residual)
        products = (step @ belief[..., None])[..., 0], step @ likelihood
        for part, product in zip(self._parts(output, layer + 1)[1:], products, strict=True):
            part.copy_(functional.normalize(product.flatten(2), 1, -1, 1e-37).view_as(product))
        return output

    def traverse(
        self, tokens: Tensor, trace: Trace, layers: range, allowed: Tensor | None, logits: bool
    ) -> None:
        residual = self._embed(tokens)
        for layer in layers:
            residual = trace.visit("resid_pre", layer, residual)
            attended = trace.visit("attn_out", layer, self._attend(residual, layer, trace, allowed))
            residual = trace.visit("resid_mid", layer, residual + attended)
            product = trace.visit("mlp_out", layer, self._multiply(residual, layer))
            residual = trace.visit("resid_post", layer, residual + product)
        if logits:
            _, belief, likelihood = self._parts(residual, self.layers)
            trace.logits = (belief[:, :1] if self.shape.root else likelihood.sum(-2)).log()

    def untrained(self, seed: int = 0) -> Transformer:  # type: ignore[override]
        """A random transformer of the same size, since hand-set weights have no earlier state."""
        with seeded(seed):
            twin = Transformer(self.shape, self.layers, self.width, heads=1, causal=False)
        return twin.to(self.device).eval().requires_grad_(False)
