"""One layer: attention, then an MLP, each around the residual stream."""

from typing import TYPE_CHECKING

from torch import Tensor, nn
from torch.nn import functional

from emergence.lightning_modules.networks.transformer.attention import Attention
from emergence.lightning_modules.networks.transformer.linear import Linear
from emergence.lightning_modules.sites import Trace

if TYPE_CHECKING:
    from emergence.lightning_modules.networks.transformer.network import Transformer


def make_norm(network: "Transformer") -> nn.Module:
    """The norm that the settings name."""
    if network.norm == "layer":
        return nn.LayerNorm(network.width, network.norm_epsilon, bias=network.bias)
    if network.norm == "rms":
        return nn.RMSNorm(network.width, network.norm_epsilon)
    return nn.Identity()


class Mlp(nn.Module):
    """The feed-forward sublayer. Under SwiGLU, `up` outputs the gate and then the value."""

    def __init__(self, network: "Transformer") -> None:
        super().__init__()
        self.kind = network.mlp
        hidden = network.mlp_width or 4 * network.width
        up_width = 2 * hidden if self.kind == "swiglu" else hidden
        self.up = Linear(network.width, up_width, network.bias)
        self.out = Linear(hidden, network.width, network.bias)

    def forward(self, residual: Tensor) -> Tensor:
        hidden = self.up(residual)
        if self.kind == "swiglu":
            gate, value = hidden.chunk(2, dim=-1)
            return self.out(functional.silu(gate) * value)
        if self.kind == "relu":
            return self.out(functional.relu(hidden))
        approximate = "tanh" if self.kind == "gelu_tanh" else "none"
        return self.out(functional.gelu(hidden, approximate=approximate))


class Block(nn.Module):
    """Attention and, unless the network has none, an MLP."""

    def __init__(self, network: "Transformer", layer: int) -> None:
        super().__init__()
        self.layer, self.pre_norm = layer, network.pre_norm
        self.dropout = nn.Dropout(network.dropout)
        self.attention_norm = make_norm(network)
        self.attention = Attention(network, layer)
        self.mlp_norm = make_norm(network) if network.mlp != "none" else nn.Identity()
        self.mlp = Mlp(network) if network.mlp != "none" else None

    def forward(self, residual: Tensor, trace: Trace, allowed: Tensor | None) -> Tensor:
        residual = trace.visit("resid_pre", self.layer, residual)
        source = self.attention_norm(residual) if self.pre_norm else residual
        output = self.dropout(self.attention(source, trace, allowed))
        residual = residual + trace.visit("attn_out", self.layer, output)
        residual = residual if self.pre_norm else self.attention_norm(residual)
        if self.mlp is not None:
            residual = trace.visit("resid_mid", self.layer, residual)
            output = self.dropout(self.mlp(self.mlp_norm(residual) if self.pre_norm else residual))
            residual = residual + trace.visit("mlp_out", self.layer, output)
            residual = residual if self.pre_norm else self.mlp_norm(residual)
        return trace.visit("resid_post", self.layer, residual)
