"""A transformers model with the same activation sites as our own networks."""

import json
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self, cast

import torch
from torch import Tensor, nn

from emergence.datamodules.examples import Shape
from emergence.datamodules.files.hub import import_extra, load_tokenizer
from emergence.errors import require
from emergence.lightning_modules.adapters.huggingface.attention import (
    IMPLEMENTATION,
    Visit,
    attend,
    soft_cap,
)
from emergence.lightning_modules.adapters.huggingface.families import (
    FAMILIES,
    Family,
    Sublayer,
    longest_context,
    size_for_data,
)
from emergence.lightning_modules.adapters.huggingface.pretrained import (
    fresh_network,
    pretrained_network,
    read_config,
)
from emergence.lightning_modules.model import FinalNorm, Model
from emergence.lightning_modules.sites import HEAD_INPUTS, SITES, Trace


@dataclass(eq=False, repr=False)
class HuggingFace(Model):
    """A transformers model: GPT-2, GPT-NeoX, Llama, Mistral, Qwen, OLMo, Gemma, BERT or RoBERTa.

    Args:
        shape: The sizes that the data imposes.
        name: A hub name or a folder. If it is null, the model is built from `config` alone.
        revision: A branch, tag or commit on the hub.
        pretrained: Whether to start from the named model's weights. Otherwise the weights are
            random, and the data sets the vocabulary and the context.
        config: Settings that replace those in the model's `config.json`. With no name, they must
            include `model_type`.
        mask_id: The id that the model reads at a masked position. If it is null, a pretrained model
            reads its tokenizer's mask token, and any other model reads the id after the last word.
    """

    input_files: ClassVar[tuple[str, ...]] = ("name",)

    shape: Shape
    name: str | None = None
    revision: str | None = None
    pretrained: bool = True
    config: dict[str, Any] = field(default_factory=dict)
    mask_id: int | None = None

    def __post_init__(self) -> None:
        nn.Module.__init__(self)
        require(self.name or self.config, "HuggingFace needs a name, or a config with a model_type")
        require(not self.shape.root, "HuggingFace has no root head; use next_token or masked")
        config = read_config(self.name, self.revision, self.config)
        self.layers, self.heads = config.num_hidden_layers, config.num_attention_heads
        self._model_type = config.model_type
        self.width, self.causal = config.hidden_size, self._family.causal
        self.parallel = self._family.parallel(config)
        if self.name is not None and self.pretrained:
            self._load_pretrained(self.name, config)
            return
        # A config that `settings` wrote already has the right sizes.
        if "transformers_version" not in self.config:
            size_for_data(config, self.shape.inputs, self.shape.context)
        self._build_untrained(config)

    @classmethod
    def from_pretrained(cls, name: str, revision: str | None = None) -> Self:
        """Load a published model with its own vocabulary and context, in eval mode."""
        config = read_config(name, revision, {})
        shape = Shape(config.vocab_size, config.vocab_size, longest_context(config))
        return cls(shape, name, revision).eval().requires_grad_(False)

    @property
    def _family(self) -> Family:
        # Looked up each time, because a family holds lambdas and a model must be picklable.
        return FAMILIES[self._model_type]

    def _build_untrained(self, config: Any) -> None:
        self.network = fresh_network(config)
        self._use_our_attention()

    def _load_pretrained(self, name: str, config: Any) -> None:
        shape, longest = self.shape, longest_context(config)
        require(
            shape.context <= longest,
            f"the context is {shape.context}, but {name} reads at most {longest} tokens",
        )
        if not shape.inputs == shape.outputs == config.vocab_size and self.mask_id is None:
            self._match_vocabulary(name, config.vocab_size)
        if torch.get_default_device().type == "meta":
            # Tensors on the meta device have sizes and no values, so there is nothing to load.
            self._build_untrained(config)
            return
        self.network = pretrained_network(name, self.revision, config)
        tokens = torch.arange(min(8, shape.context))[None] % shape.outputs
        with torch.no_grad():
            expected = self.network(tokens, use_cache=False).logits[..., : shape.outputs]
            self._use_our_attention()
            error = (self(tokens) - expected).abs().max()
        require(
            error <= 1e-3 * expected.abs().max(),
            f"{name} is not supported: its logits and the adapter's differ by {error:.3g}",
        )
        self.train()

    def _match_vocabulary(self, name: str, rows: int) -> None:
        """Check that the data has the model's vocabulary, and find the id of its mask token.

        The embedding has `rows` rows, which may be more than the tokenizer has ids.
        """
        words, masked = self.shape.outputs, self.shape.inputs > self.shape.outputs
        tokenizer = load_tokenizer(name, self.revision)
        if masked and tokenizer.mask_token_id == words:
            return
        require(
            words in (len(tokenizer), rows),
            f"the language has {words:,} ids, but {name} was trained on {len(tokenizer):,}; "
            "use its tokenizer, or set pretrained to false",
        )
        require(
            words <= rows,
            f"the tokenizer of {name} has {words:,} ids, but the model embeds only {rows:,}; "
            "use a copy of the tokenizer without the extra ids",
        )
        if masked:
            self.mask_id = tokenizer.mask_token_id
            require(self.mask_id is not None, f"{name} has no mask token; use next_token")

    def _use_our_attention(self) -> None:
        import_extra().AttentionInterface.register(IMPLEMENTATION, attend)
        self.network.config._attn_implementation = IMPLEMENTATION

    def settings(self) -> dict[str, Any]:
        """The full config in place of the name, so that loading a snapshot needs no download."""
        config = json.loads(self.network.config.to_json_string(use_diff=False))
        return {**super().settings(), "name": None, "revision": None, "config": config}

    def layer_sites(self, layer: int) -> tuple[str, ...]:
        return tuple(
            site for site in SITES + HEAD_INPUTS if not (site == "resid_mid" and self.parallel)
        )

    @property
    def device(self) -> torch.device:
        return self.network.device

    def _block(self, layer: int) -> nn.Module:
        return self.network.base_model.get_submodule(self._family.blocks)[layer]

    def traverse(
        self, tokens: Tensor, trace: Trace, layers: range, allowed: Tensor | None, logits: bool
    ) -> None:
        family, base = self._family, self.network.base_model
        if self.mask_id is not None:
            tokens = tokens.masked_fill(tokens == self.shape.outputs, self.mask_id)
        residual = family.embed(base, tokens)
        rotary = family.rotary(base, residual)
        for layer in layers:
            block, visit = self._block(layer), Visit(trace, layer, allowed)
            before = trace.visit("resid_pre", layer, residual)
            output = _sublayer_output(
                block, family.attention, before, attention_mask=None, visit=visit, **rotary[layer]
            )
            output = trace.visit("attn_out", layer, output)
            residual = _normalize(block, family.attention.sum_norm, before + output)
            if not self.parallel:
                residual = trace.visit("resid_mid", layer, residual)
            output = _sublayer_output(block, family.mlp, before if self.parallel else residual)
            output = trace.visit("mlp_out", layer, output)
            residual = _normalize(block, family.mlp.sum_norm, residual + output)
            residual = trace.visit("resid_post", layer, residual)
        if logits:
            head = self.network.get_submodule(family.head)
            uncapped = head(_normalize(base, family.last_norm, residual))[..., : self.shape.outputs]
            trace.logits = soft_cap(uncapped, family.logit_cap(self.network.config))

    def output_projection(self, layer: int) -> Tensor:
        require(
            self._family.attention.output_norm is None,
            f"{self._model_type} applies a norm to the attention's output, so the map from z to "
            "the residual stream is not linear, and its heads have no output projections",
        )
        module = self._block(layer).get_submodule(self._family.projection)
        # GPT-2's Conv1D stores the transpose of the matrix that nn.Linear stores.
        weight = module.weight.T if isinstance(module, nn.Linear) else cast(Tensor, module.weight)
        return weight.unflatten(0, (self.heads, -1))

    def unembedding(self) -> Tensor:
        require(
            self._family.linear_head,
            f"{self._model_type} has no unembedding: its head is an MLP, not a linear map",
        )
        require(
            self._family.logit_cap(self.network.config) is None,
            f"this {self._model_type} model has no unembedding: it soft-caps its logits, so they "
            "are not a linear map of the final norm's output",
        )
        return self.network.get_output_embeddings().weight[: self.shape.outputs]

    def final_norm(self) -> FinalNorm:
        family = self._family
        require(family.last_norm, f"this needs a pre-norm model, which {self._model_type} is not")
        norm = self.network.base_model.get_submodule(family.last_norm)
        weight = getattr(norm, "weight", torch.ones(self.width, device=self.device))
        gain, bias = weight + family.gain_offset, getattr(norm, "bias", None)
        return FinalNorm(gain, bias, family.epsilon(self.network.config), family.centred)

    def flops_per_token(self) -> float:
        # The base class assumes that the heads together are as wide as the residual stream.
        head_width = getattr(self.network.config, "head_dim", None) or self.width // self.heads
        extra_width = self.heads * head_width - self.width
        return super().flops_per_token() + 12 * self.layers * extra_width * self.shape.context

    def parameter_groups(self) -> list[dict[str, Any]]:
        """Weight decay applies only to the matrices of linear maps, as in `Transformer`."""
        linear = (nn.Linear, import_extra("transformers.pytorch_utils").Conv1D)
        maps = {id(module.weight) for module in self.modules() if isinstance(module, linear)}
        # A head that is tied to the embedding shares its weight, which is not decayed.
        maps -= {id(module.weight) for module in self.modules() if isinstance(module, nn.Embedding)}
        weights = [weight for weight in self.parameters() if weight.requires_grad]
        groups: list[dict[str, Any]] = [
            {"params": [weight for weight in weights if id(weight) in maps]},
            {"params": [weight for weight in weights if id(weight) not in maps], "weight_decay": 0},
        ]
        return [group for group in groups if group["params"]]


def _normalize(parent: nn.Module, path: str | None, values: Tensor) -> Tensor:
    """Apply the norm at this path, if there is one."""
    return values if path is None else parent.get_submodule(path)(values)


def _sublayer_output(
    block: nn.Module, sublayer: Sublayer, residual: Tensor, **arguments: Any
) -> Tensor:
    """What the sublayer adds to the residual stream. The arguments go to its first module."""
    first, *rest = map(block.get_submodule, sublayer.steps)
    output = first(_normalize(block, sublayer.norm, residual), **arguments)
    # An attention module returns its output and its pattern.
    output = output[0] if isinstance(output, tuple) else output
    for step in rest:
        output = step(output)
    return _normalize(block, sublayer.output_norm, output)
