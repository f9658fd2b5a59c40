"""One network whose settings make it GPT-2, Llama, BERT or attention-only."""

from dataclasses import dataclass
from typing import Any, Literal, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from emergence.datamodules.examples import Shape
from emergence.errors import require, require_at_least
from emergence.lightning_modules.model import FinalNorm, Model
from emergence.lightning_modules.networks.transformer.block import Block, make_norm
from emergence.lightning_modules.networks.transformer.linear import Linear, linear
from emergence.lightning_modules.networks.transformer.positions import sinusoids
from emergence.lightning_modules.sites import HEAD_INPUTS, SITES, Trace

Positions = Literal["learned", "sinusoidal", "rotary", "relative_keys", "offset_bias", "none"]


@dataclass(eq=False, repr=False)
class Transformer(Model):
    """A transformer with read and write sites.

    Args:
        shape: The sizes that the data imposes.
        layers: The number of blocks.
        width: The width of the residual stream.
        heads: Attention heads in each block.
        mlp: The MLP's activation; GPT-2 uses gelu_tanh, and none leaves attention only.
        mlp_width: Hidden units in the MLP; null means four times the width.
        positions: How position is encoded: added to the embedding (learned, sinusoidal), or within
            attention (rotary; relative_keys, a key for each offset; offset_bias, a bias for each
            head and offset).
        causal: Whether a position sees only itself and earlier ones.
        norm: LayerNorm, RMSNorm or none.
        pre_norm: Normalise each sublayer's input and the final residual stream. If false, normalise
            after each residual addition.
        bias: Whether linear maps and LayerNorms have biases. The unembedding never does.
        tied: Use the embedding matrix as the unembedding.
        dropout: The dropout rate on the embedding, the attention pattern and each sublayer's
            output.
        weight_std: Draw linear maps from a normal distribution, scaling those that write to the
            residual stream by 1/sqrt(2 layers), as in GPT-2; null keeps PyTorch's initialisation.
        embedding_std: The initial standard deviation of the token and position embeddings.
        offset_scale: Multiplies the offset bias, so that it learns faster.
        rotary_base: Sets the slowest rotary frequency.
        norm_epsilon: Added to the mean square in each norm.
        layer_drop: In training, the probability that a window skips a block. The first block is
            never skipped, and nothing is rescaled.
        previous_token_bias: A head start for the previous-token head: the initial bias, in logits,
            of head 0 in layer 0 towards the previous token. It needs offset_bias positions.
    """

    shape: Shape
    layers: int = 2
    width: int = 64
    heads: int = 4
    mlp: Literal["gelu", "gelu_tanh", "relu", "swiglu", "none"] = "gelu"
    mlp_width: int | None = None
    positions: Positions = "learned"
    causal: bool = True
    norm: Literal["layer", "rms", "none"] = "layer"
    pre_norm: bool = True
    bias: bool = True
    tied: bool = False
    dropout: float = 0.0
    weight_std: float | None = None
    embedding_std: float = 1.0
    offset_scale: float = 10.0
    rotary_base: float = 10_000.0
    norm_epsilon: float = 1e-5
    layer_drop: float = 0.0
    previous_token_bias: float = 0.0

    def __post_init__(self) -> None:
        self._check()
        nn.Module.__init__(self)
        shape = self.shape
        # The embeddings belong to this module, not to children, so that ZeRO-3 keeps them gathered
        # for the whole pass.
        self.embedding = nn.Parameter(torch.randn(shape.inputs, self.width) * self.embedding_std)
        if self.positions == "learned":
            table = torch.randn(shape.context, self.width) * self.embedding_std
            self.position_embedding = nn.Parameter(table)
        self.blocks = nn.ModuleList(Block(self, layer) for layer in range(self.layers))
        self.last_norm = make_norm(self) if self.pre_norm else nn.Identity()
        if shape.root:
            self.head = Linear(shape.context * self.width, shape.outputs)
        elif not self.tied:
            self.head = Linear(self.width, shape.outputs, bias=False)
        if self.weight_std is not None:
            self._draw_linear_maps(self.weight_std)

    def _check(self) -> None:
        require_at_least(
            1, layers=self.layers, width=self.width, heads=self.heads, mlp_width=self.mlp_width
        )
        require_at_least(0, weight_std=self.weight_std, embedding_std=self.embedding_std)
        for name, rate in {"dropout": self.dropout, "layer_drop": self.layer_drop}.items():
            require(0 <= rate < 1, f"{name} is {rate}; it must be from 0 to below 1")
        require(
            not self.layer_drop or self.layers > 1,
            "layer_drop never skips the first block, so it needs two layers or more",
        )
        require(
            not self.previous_token_bias or (self.positions == "offset_bias" and self.offset_scale),
            "previous_token_bias needs positions: offset_bias, and an offset_scale other than 0",
        )
        require(
            self.width % self.heads == 0,
            f"width is {self.width}, which {self.heads} heads do not divide; "
            "make the width a multiple of the number of heads",
        )
        require(
            self.positions != "rotary" or self.width // self.heads % 2 == 0,
            f"rotary positions need an even width / heads, not {self.width // self.heads}",
        )

    def _draw_linear_maps(self, std: float) -> None:
        for name, module in self.named_modules():
            if isinstance(module, nn.Linear):
                scale = (2 * self.layers) ** -0.5 if name.endswith(".out") else 1.0
                nn.init.normal_(module.weight, std=std * scale)
                if module.bias is not None:
                    nn.init.zeros_(module.bias)

    def layer_sites(self, layer: int) -> tuple[str, ...]:
        absent = ("resid_mid", "mlp_out") if self.mlp == "none" else ()
        return tuple(site for site in SITES + HEAD_INPUTS if site not in absent)

    @property
    def device(self) -> torch.device:
        return self.embedding.device

    def traverse(
        self, tokens: Tensor, trace: Trace, layers: range, allowed: Tensor | None, logits: bool
    ) -> None:
        length = tokens.shape[1]
        residual = functional.embedding(tokens, self.embedding)
        if self.positions == "learned":
            residual = residual + self.position_embedding[:length]
        if self.positions == "sinusoidal":
            residual = residual + sinusoids(length, self.width, tokens.device).to(residual.dtype)
        residual = functional.dropout(residual, self.dropout, self.training)
        for layer in layers:
            output = self.blocks[layer](residual, trace, allowed)
            if self.training and self.layer_drop and layer:
                skipped = torch.rand(len(tokens), 1, 1, device=tokens.device) < self.layer_drop
                output = torch.where(skipped, residual, output)
            residual = output
        if logits:
            trace.logits = self._read_out(self.last_norm(residual))

    def _read_out(self, residual: Tensor) -> Tensor:
        if self.shape.root:
            require(residual.shape[1] == self.shape.context, "a root head reads whole windows only")
            return self.head(residual.flatten(1))[:, None]
        return linear(residual, self.unembedding()) if self.tied else self.head(residual)

    def output_projection(self, layer: int) -> Tensor:
        weight = cast(Block, self.blocks[layer]).attention.out.weight
        return weight.T.unflatten(0, (self.heads, -1))

    def unembedding(self) -> Tensor:
        require(not self.shape.root, "a model with a root head has no unembedding")
        return self.embedding[: self.shape.outputs] if self.tied else self.head.weight

    def final_norm(self) -> FinalNorm:
        require(
            self.pre_norm and self.norm != "none",
            "this needs a pre-norm model with a final norm; set model.network.pre_norm and .norm",
        )
        gain, bias = cast(Tensor, self.last_norm.weight), getattr(self.last_norm, "bias", None)
        return FinalNorm(gain, bias, self.norm_epsilon, centred=self.norm == "layer")

    def activations_per_token(self, on_cpu: bool) -> int:
        hidden = self.mlp_width or 4 * self.width
        mlp = {"none": 0, "relu": hidden, "swiglu": 4 * hidden}.get(self.mlp, 2 * hidden)
        # Each sublayer keeps its input, and its norm's; attention adds queries, keys, values and z.
        sublayers = 1 if self.mlp == "none" else 2
        kept_inputs = sublayers if self.norm == "none" else 2 * sublayers
        layer = (kept_inputs + 3) * self.width + mlp
        # A CPU's fused kernel has no dropout, and no gradient for a bias, so patterns are kept.
        trains_bias = self.positions in ("offset_bias", "relative_keys")
        if on_cpu and (trains_bias or self.dropout):
            layer += self.heads * self.shape.context
        return super().activations_per_token(on_cpu) + self.layers * layer

    def flops_per_token(self) -> float:
        readout = 6 * self.width * self.shape.outputs
        if self.shape.root:  # its head is applied once a window
            return super().flops_per_token() - readout * (self.shape.context - 1)
        return super().flops_per_token() + (readout if self.tied else 0)

    def parameter_groups(self) -> list[dict[str, Any]]:
        """Weight decay applies to the matrices of linear maps alone."""
        maps = {id(module.weight) for module in self.modules() if isinstance(module, nn.Linear)}
        weights = [weight for weight in self.parameters() if weight.requires_grad]
        groups: list[dict[str, Any]] = [
            {"params": [weight for weight in weights if id(weight) in maps]},
            {"params": [weight for weight in weights if id(weight) not in maps], "weight_decay": 0},
        ]
        return [group for group in groups if group["params"]]
