"""Where each supported architecture keeps its parts."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from emergence.errors import require

Embedded = tuple[Tensor, dict[str, Any]]
"""The first residual stream, and the arguments that tell each attention module of position."""


@dataclass(frozen=True)
class Sublayer:
    """Attention or an MLP, as paths within a block.

    Attributes:
        norm: Before the sublayer or, in a post-norm model, after the sum.
        steps: The modules that make its output, in order.
    """

    norm: str
    steps: tuple[str, ...]


@dataclass(frozen=True)
class Family:
    """An architecture, as paths of modules.

    Attributes:
        embed: Takes the base model and the tokens.
        blocks: Within the base model.
        attention: Its first step is the module that calls the attention function.
        mlp: The other sublayer.
        projection: The map from the heads to the residual stream, within a block.
        last_norm: Within the base model; a post-norm model has none.
        head: What makes the logits, within the whole model.
        causal: Whether it predicts the next token, not masked ones.
        centred: Whether its norms subtract the mean.
        epsilon: Reads the norms' epsilon from the config.
    """

    embed: Callable[[Any, Tensor], Embedded]
    blocks: str
    attention: Sublayer
    mlp: Sublayer
    projection: str
    last_norm: str | None
    epsilon: Callable[[Any], float]
    head: str = "lm_head"
    causal: bool = True
    centred: bool = True


def _positions(tokens: Tensor) -> Tensor:
    return torch.arange(tokens.shape[1], device=tokens.device)[None]


def _rotary(base: Any, stream: Tensor) -> Embedded:
    return stream, {"position_embeddings": base.rotary_emb(stream, _positions(stream))}


_LLAMA = Family(
    embed=lambda base, tokens: _rotary(base, base.embed_tokens(tokens)),
    blocks="layers",
    attention=Sublayer("input_layernorm", ("self_attn",)),
    mlp=Sublayer("post_attention_layernorm", ("mlp",)),
    projection="self_attn.o_proj",
    last_norm="norm",
    epsilon=lambda config: config.rms_norm_eps,
    centred=False,
)

FAMILIES = {
    "gpt2": Family(
        embed=lambda base, tokens: (base.drop(base.wte(tokens) + base.wpe(_positions(tokens))), {}),
        blocks="h",
        attention=Sublayer("ln_1", ("attn",)),
        mlp=Sublayer("ln_2", ("mlp",)),
        projection="attn.c_proj",
        last_norm="ln_f",
        epsilon=lambda config: config.layer_norm_epsilon,
    ),
    "gpt_neox": Family(
        embed=lambda base, tokens: _rotary(base, base.emb_dropout(base.embed_in(tokens))),
        blocks="layers",
        attention=Sublayer("input_layernorm", ("attention", "post_attention_dropout")),
        mlp=Sublayer("post_attention_layernorm", ("mlp", "post_mlp_dropout")),
        projection="attention.dense",
        last_norm="final_layer_norm",
        epsilon=lambda config: config.layer_norm_eps,
    ),
    "llama": _LLAMA,
    # OLMo's epsilon is fixed in transformers' code, and is in no config.
    "olmo": replace(_LLAMA, epsilon=lambda config: 1e-5, centred=True),
    "bert": Family(
        embed=lambda base, tokens: (base.embeddings(input_ids=tokens), {}),
        blocks="encoder.layer",
        attention=Sublayer(
            "attention.output.LayerNorm",
            ("attention.self", "attention.output.dense", "attention.output.dropout"),
        ),
        mlp=Sublayer("output.LayerNorm", ("intermediate", "output.dense", "output.dropout")),
        projection="attention.output.dense",
        last_norm=None,
        epsilon=lambda config: config.layer_norm_eps,
        head="cls",
        causal=False,
    ),
}

_UNSUPPORTED = ("add_cross_attention", "is_decoder", "quantization_config", "auto_map")


def family_of(config: dict[str, Any], source: str) -> Family:
    """The family of a `config.json`, or a refusal that names what is not supported."""
    kind = config.get("model_type")
    require(
        kind in FAMILIES,
        f"{source} has the architecture {kind!r}, which is not supported; "
        f"model_type must be one of {', '.join(FAMILIES)}",
    )
    family = FAMILIES[str(kind)]
    for setting in _UNSUPPORTED:
        harmless = setting == "is_decoder" and family.causal
        require(
            harmless or not config.get(setting),
            f"{source} sets {setting}, which is not supported: use a plain {kind} model",
        )
    return family
