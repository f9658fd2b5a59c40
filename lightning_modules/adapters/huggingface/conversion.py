"""Convert our `Transformer` to a transformers model that computes the same function."""

from typing import Any, cast

import torch
from torch import Tensor, nn

from emergence.errors import require
from emergence.lightning_modules.adapters.huggingface.pretrained import fresh_network, read_config
from emergence.lightning_modules.networks.transformer.block import Block
from emergence.lightning_modules.networks.transformer.network import Transformer
from emergence.lightning_modules.networks.transformer.positions import sinusoids

Weights = dict[str, Tensor]

_ACTIVATIONS = {"gelu": "gelu", "gelu_tanh": "gelu_new", "relu": "relu", "none": "gelu"}


def to_transformers(model: Transformer) -> Any:
    """Build the equivalent GPT-2, GPT-NeoX or Llama, in eval mode.

    Parts that the model lacks, such as biases or MLPs, become weights of zero. If there is no
    equivalent, a `UserError` names the setting at fault.
    """
    require(not model.shape.root, "data.objective is root, which transformers has no model for")
    _require_one_of(model, "causal", True)
    _require_one_of(model, "pre_norm", True)
    _require_one_of(model, "positions", "learned", "sinusoidal", "rotary", "none")
    _require_one_of(model, "norm", "layer", "rms")
    if model.norm == "rms":
        _require_one_of(model, "positions", "rotary", given="norm")
        _require_one_of(model, "mlp", "swiglu", "none", given="norm")
        settings, weights = _llama(model)
    else:
        _require_one_of(model, "mlp", *_ACTIVATIONS, given="norm")
        settings, weights = _gpt_neox(model) if model.positions == "rotary" else _gpt2(model)
    shared = {
        "vocab_size": model.shape.inputs,
        "max_position_embeddings": model.shape.context,
        "hidden_size": model.width,
        "num_hidden_layers": model.layers,
        "num_attention_heads": model.heads,
        "tie_word_embeddings": model.tied,
        "bos_token_id": None,
        "eos_token_id": None,
    }
    network = fresh_network(read_config(None, None, shared | settings))
    network.load_state_dict(weights | {"lm_head.weight": model.unembedding()})
    return network.eval()


def _require_one_of(
    model: Transformer, setting: str, *values: object, given: str | None = None
) -> None:
    value = getattr(model, setting)
    beside = f" beside {given}: {getattr(model, given)}" if given else ""
    require(
        value in values,
        f"model.network.{setting} is {str(value).lower()}, which has no equivalent in "
        f"transformers{beside}; export takes {', '.join(map(str, values)).lower()}",
    )


def _weight_and_bias(module: Any) -> tuple[Tensor, Tensor]:
    bias = getattr(module, "bias", None)
    return module.weight, module.weight.new_zeros(len(module.weight)) if bias is None else bias


def _mlp_width(model: Transformer) -> int:
    return 1 if model.mlp == "none" else model.mlp_width or 4 * model.width


def _block_weights(model: Transformer, layer: int) -> list[tuple[Tensor, Tensor]]:
    """The weight and bias of each module in a block.

    The order is the attention's norm, `qkv` and `out`, and then the MLP's norm, `up` and `out`.
    """
    block, width = cast(Block, model.blocks[layer]), model.width
    modules: list[nn.Module] = [block.attention_norm, block.attention.qkv, block.attention.out]
    if block.mlp is not None:
        return list(map(_weight_and_bias, [*modules, block.mlp_norm, block.mlp.up, block.mlp.out]))
    # The stand-in MLP has one unit, to which Llama gives a gate row as well.
    up_rows = 2 if model.norm == "rms" else 1
    return [
        *map(_weight_and_bias, modules),
        (torch.ones(width), torch.zeros(width)),
        (torch.zeros(up_rows, width), torch.zeros(up_rows)),
        (torch.zeros(width, 1), torch.zeros(width)),
    ]


def _state_entries(prefix: str, parts: dict[str, tuple[Tensor, Tensor]]) -> Weights:
    return {
        f"{prefix}.{name}.{kind}": tensor
        for name, pair in parts.items()
        for kind, tensor in zip(("weight", "bias"), pair, strict=True)
    }


def _gpt2(model: Transformer) -> tuple[dict[str, Any], Weights]:
    table = torch.zeros(model.shape.context, model.width)
    if model.positions == "learned":
        table = model.position_embedding
    if model.positions == "sinusoidal":
        table = sinusoids(model.shape.context, model.width, model.device)
    weights: Weights = {"transformer.wte.weight": model.embedding, "transformer.wpe.weight": table}
    weights |= _state_entries("transformer", {"ln_f": _weight_and_bias(model.last_norm)})
    names = ("ln_1", "attn.c_attn", "attn.c_proj", "ln_2", "mlp.c_fc", "mlp.c_proj")
    for layer in range(model.layers):
        # GPT-2's Conv1D stores the transpose of the matrix that nn.Linear stores.
        parts = [(weight.t(), bias) for weight, bias in _block_weights(model, layer)]
        weights |= _state_entries(f"transformer.h.{layer}", dict(zip(names, parts, strict=True)))
    settings = {
        "model_type": "gpt2",
        "n_inner": _mlp_width(model),
        "activation_function": _ACTIVATIONS[model.mlp],
        "layer_norm_epsilon": model.norm_epsilon,
        **dict.fromkeys(("embd_pdrop", "attn_pdrop", "resid_pdrop"), model.dropout),
    }
    return settings, weights


def _gpt_neox(model: Transformer) -> tuple[dict[str, Any], Weights]:
    weights: Weights = {"gpt_neox.embed_in.weight": model.embedding}
    weights |= _state_entries("gpt_neox", {"final_layer_norm": _weight_and_bias(model.last_norm)})
    names = ["input_layernorm", "attention.query_key_value", "attention.dense"]
    names += ["post_attention_layernorm", "mlp.dense_h_to_4h", "mlp.dense_4h_to_h"]
    # GPT-NeoX keeps each head's query, key and value together.
    order = torch.arange(3 * model.width).view(3, model.heads, -1).transpose(0, 1).flatten()
    for layer in range(model.layers):
        parts = _block_weights(model, layer)
        parts[1] = parts[1][0][order], parts[1][1][order]
        weights |= _state_entries(f"gpt_neox.layers.{layer}", dict(zip(names, parts, strict=True)))
    settings = {
        "model_type": "gpt_neox",
        "intermediate_size": _mlp_width(model),
        "hidden_act": _ACTIVATIONS[model.mlp],
        "layer_norm_eps": model.norm_epsilon,
        "use_parallel_residual": False,
        "rope_parameters": _rope_parameters(model) | {"partial_rotary_factor": 1.0},
        **dict.fromkeys(("attention_dropout", "hidden_dropout"), model.dropout),
    }
    return settings, weights


def _llama(model: Transformer) -> tuple[dict[str, Any], Weights]:
    weights: Weights = {
        "model.embed_tokens.weight": model.embedding,
        "model.norm.weight": _weight_and_bias(model.last_norm)[0],
    }
    names = [f"self_attn.{name}_proj" for name in "qkvo"]
    names += [f"mlp.{name}_proj" for name in ("gate", "up", "down")]
    for layer in range(model.layers):
        first_norm, qkv, out, second_norm, up, down = _block_weights(model, layer)
        maps = [*_split(qkv, 3), out, *_split(up, 2), down]
        prefix = f"model.layers.{layer}"
        named = _state_entries(prefix, dict(zip(names, maps, strict=True)))
        weights |= {key: named[key] for key in named if model.bias or key.endswith("weight")}
        weights[f"{prefix}.input_layernorm.weight"] = first_norm[0]
        weights[f"{prefix}.post_attention_layernorm.weight"] = second_norm[0]
    settings = {
        "model_type": "llama",
        "intermediate_size": _mlp_width(model),
        "rms_norm_eps": model.norm_epsilon,
        "rope_parameters": _rope_parameters(model),
        "attention_bias": model.bias,
        "mlp_bias": model.bias,
        "attention_dropout": model.dropout,
    }
    return settings, weights


def _split(stacked: tuple[Tensor, Tensor], count: int) -> list[tuple[Tensor, Tensor]]:
    return list(zip(stacked[0].chunk(count), stacked[1].chunk(count), strict=True))


def _rope_parameters(model: Transformer) -> dict[str, Any]:
    return {"rope_type": "default", "rope_theta": float(model.rotary_base)}
