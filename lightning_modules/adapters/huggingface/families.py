"""The supported transformers architectures, each described by the paths of its modules."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from emergence.errors import require

NO_PADDING = -1
"""A padding id that no token has, for an architecture whose padding id cannot be None."""


@dataclass(frozen=True)
class Sublayer:
    """Attention or an MLP. Each path is within a block, and a norm that is absent is None.

    Attributes:
        norm: The norm of the sublayer's input.
        steps: The modules that compute its output, in order.
        output_norm: The norm of that output, before it is added to the residual stream.
        sum_norm: The norm of the residual stream after the addition, in a post-norm model.
    """

    norm: str | None
    steps: tuple[str, ...]
    output_norm: str | None = None
    sum_norm: str | None = None


def _position_ids(sequences: Tensor) -> Tensor:
    return torch.arange(sequences.shape[1], device=sequences.device)[None]


def _no_rotary(base: Any, residual: Tensor) -> list[dict[str, Any]]:
    return [{}] * base.config.num_hidden_layers


def _shared_rotary(base: Any, residual: Tensor) -> list[dict[str, Any]]:
    rotation = base.rotary_emb(residual, _position_ids(residual))
    return [{"position_embeddings": rotation}] * base.config.num_hidden_layers


def _rotary_by_layer_type(base: Any, residual: Tensor) -> list[dict[str, Any]]:
    """Layers with a sliding window rotate at other frequencies than layers without one."""
    kinds, positions = base.config.layer_types, _position_ids(residual)
    rotations = {kind: base.rotary_emb(residual, positions, kind) for kind in set(kinds)}
    return [{"position_embeddings": rotations[kind]} for kind in kinds]


@dataclass(frozen=True)
class Family:
    """One architecture: where its modules are, and how it differs from the others.

    Query and key norms, sliding windows and the soft cap on attention scores need no entry.
    transformers' attention modules apply the norms, and pass the other two to `attend`.

    Attributes:
        embed: Maps the base model and the tokens to the first layer's residual stream.
        blocks: The path of the list of blocks, within the base model.
        attention: The attention sublayer. Its first step calls the attention function.
        mlp: The MLP sublayer.
        projection: The path of the linear map that combines the heads, within a block.
        last_norm: The path of the final norm, within the base model. A post-norm model has none.
        epsilon: Reads the norms' epsilon from the config.
        rotary: Maps the base model and the residual stream to the rotary arguments of each
            layer's attention module.
        head: The path of the module that computes the logits, within the whole model.
        linear_head: Whether that module is one matrix, and not an MLP.
        causal: Whether the model predicts the next token, and not masked tokens.
        centred: Whether its norms subtract the mean.
        gain_offset: What its norms add to their weight to get their gain.
        parallel: Reads from the config whether attention and the MLP take the same input.
        logit_cap: Reads the soft cap on the logits from the config, or None if there is none.
        positions_follow_padding: Whether position ids start at the padding id plus 1, and not at 0.
        unsupported: Settings that this family is refused with, beyond those of every family.
    """

    embed: Callable[[Any, Tensor], Tensor]
    blocks: str
    attention: Sublayer
    mlp: Sublayer
    projection: str
    last_norm: str | None
    epsilon: Callable[[Any], float]
    rotary: Callable[[Any, Tensor], list[dict[str, Any]]] = _no_rotary
    head: str = "lm_head"
    linear_head: bool = True
    causal: bool = True
    centred: bool = True
    gain_offset: float = 0.0
    parallel: Callable[[Any], bool] = lambda config: False
    logit_cap: Callable[[Any], float | None] = lambda config: None
    positions_follow_padding: bool = False
    unsupported: tuple[str, ...] = ()


_LLAMA = Family(
    embed=lambda base, tokens: base.embed_tokens(tokens),
    blocks="layers",
    attention=Sublayer("input_layernorm", ("self_attn",)),
    mlp=Sublayer("post_attention_layernorm", ("mlp",)),
    projection="self_attn.o_proj",
    last_norm="norm",
    epsilon=lambda config: config.rms_norm_eps,
    rotary=_shared_rotary,
    centred=False,
)

# Gemma's `embed_tokens` itself multiplies the embeddings by the square root of the width.
_GEMMA = replace(_LLAMA, gain_offset=1.0, unsupported=("use_bidirectional_attention",))

_GEMMA2 = replace(
    _GEMMA,
    attention=Sublayer("input_layernorm", ("self_attn",), output_norm="post_attention_layernorm"),
    mlp=Sublayer("pre_feedforward_layernorm", ("mlp",), output_norm="post_feedforward_layernorm"),
    logit_cap=lambda config: config.final_logit_softcapping,
)

_BERT = Family(
    embed=lambda base, tokens: base.embeddings(input_ids=tokens),
    blocks="encoder.layer",
    attention=Sublayer(
        None,
        ("attention.self", "attention.output.dense", "attention.output.dropout"),
        sum_norm="attention.output.LayerNorm",
    ),
    mlp=Sublayer(
        None, ("intermediate", "output.dense", "output.dropout"), sum_norm="output.LayerNorm"
    ),
    projection="attention.output.dense",
    last_norm=None,
    epsilon=lambda config: config.layer_norm_eps,
    head="cls",
    linear_head=False,
    causal=False,
    unsupported=("is_decoder",),
)

FAMILIES = {
    "gpt2": Family(
        embed=lambda base, tokens: base.drop(base.wte(tokens) + base.wpe(_position_ids(tokens))),
        blocks="h",
        attention=Sublayer("ln_1", ("attn",)),
        mlp=Sublayer("ln_2", ("mlp",)),
        projection="attn.c_proj",
        last_norm="ln_f",
        epsilon=lambda config: config.layer_norm_epsilon,
    ),
    "gpt_neox": Family(
        embed=lambda base, tokens: base.emb_dropout(base.embed_in(tokens)),
        blocks="layers",
        attention=Sublayer("input_layernorm", ("attention", "post_attention_dropout")),
        mlp=Sublayer("post_attention_layernorm", ("mlp", "post_mlp_dropout")),
        projection="attention.dense",
        last_norm="final_layer_norm",
        epsilon=lambda config: config.layer_norm_eps,
        rotary=_shared_rotary,
        parallel=lambda config: config.use_parallel_residual,
    ),
    "llama": _LLAMA,
    # transformers loads a Mistral config that has `layer_types` as another architecture, Ministral.
    "mistral": replace(_LLAMA, unsupported=("layer_types",)),
    "qwen2": _LLAMA,
    "qwen3": _LLAMA,
    # OLMo's epsilon is fixed in transformers' code, and its config does not hold it.
    "olmo": replace(_LLAMA, epsilon=lambda config: 1e-5, centred=True),
    "olmo2": replace(
        _LLAMA,
        attention=Sublayer(None, ("self_attn",), output_norm="post_attention_layernorm"),
        mlp=Sublayer(None, ("mlp",), output_norm="post_feedforward_layernorm"),
    ),
    "gemma": _GEMMA,
    "gemma2": _GEMMA2,
    # transformers' Gemma 3 accepts a soft cap on attention scores, but never applies it.
    "gemma3_text": replace(
        _GEMMA2,
        rotary=_rotary_by_layer_type,
        unsupported=(*_GEMMA2.unsupported, "attn_logit_softcapping"),
    ),
    "bert": _BERT,
    "roberta": replace(_BERT, head="lm_head", positions_follow_padding=True),
}

_UNSUPPORTED = ("add_cross_attention", "quantization_config", "auto_map")


def family_of(config: dict[str, Any], source: str) -> Family:
    """The family of a `config.json`. Raises a `UserError` that names what is not supported."""
    kind = config.get("model_type")
    require(
        kind in FAMILIES,
        f"{source} has the architecture {kind!r}, which is not supported; "
        f"model_type must be one of {', '.join(FAMILIES)}",
    )
    family = FAMILIES[str(kind)]
    for setting in (*_UNSUPPORTED, *family.unsupported):
        require(
            not config.get(setting),
            f"{source} sets {setting}, which is not supported; use a {kind} model without it",
        )
    require(
        not family.causal or config.get("is_causal", True),
        f"{source} turns is_causal off, which is not supported; use a causal {kind} model",
    )
    return family


def longest_context(config: Any) -> int:
    """The most tokens that a model with this transformers config can read at once."""
    if not FAMILIES[config.model_type].positions_follow_padding:
        return config.max_position_embeddings
    require(
        config.pad_token_id is not None,
        f"a {config.model_type} model counts positions from its pad_token_id, which is null; "
        "set it in the model's config",
    )
    return config.max_position_embeddings - config.pad_token_id - 1


def size_for_data(config: Any, vocabulary: int, context: int) -> None:
    """Set the sizes in the config of a model that is trained from scratch."""
    config.vocab_size, config.max_position_embeddings = vocabulary, context
    # The embedding of a padding id is never trained, and in our data that id may be a word.
    config.pad_token_id = config.bos_token_id = config.eos_token_id = None
    if FAMILIES[config.model_type].positions_follow_padding:
        # With this id, positions start at 0 and no token is skipped. torch takes -1 to mean the
        # last row of both embedding tables and never trains it, so each table gets a spare row.
        config.pad_token_id = NO_PADDING
        config.vocab_size, config.max_position_embeddings = vocabulary + 1, context + 1
