"""A transformers model behind the same read and write sites as our own network."""

import json
from dataclasses import dataclass, field
from typing import Any, Self, cast

import torch
from torch import Tensor, nn

from emergence.datamodules.examples import Shape
from emergence.datamodules.files.hub import import_extra, load_tokenizer
from emergence.errors import require
from emergence.lightning_modules.adapters.huggingface.attention import IMPLEMENTATION, Visit, attend
from emergence.lightning_modules.adapters.huggingface.families import FAMILIES, Sublayer
from emergence.lightning_modules.adapters.huggingface.pretrained import (
    fresh_network,
    pretrained_network,
    read_config,
)
from emergence.lightning_modules.model import FinalNorm, Model
from emergence.lightning_modules.sites import SITES, Trace


@dataclass(eq=False, repr=False)
class HuggingFace(Model):
    """A GPT-2, GPT-NeoX, Llama, OLMo or BERT model of transformers.

    Args:
        shape: The sizes that the data imposes.
        name: A hub name or a folder; null builds the model from `config` alone.
        revision: A branch, tag or commit on the hub.
        pretrained: Start from the named model's weights. Otherwise they are drawn anew, and the
            data sets the vocabulary and the context.
        config: Settings that replace those of its `config.json`; with no name, `model_type` too.
        mask_id: The id that a masked position reads; null is the tokenizer's under pretrained
            weights, and otherwise the id after the last word.
    """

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
        self.width, self.causal = config.hidden_size, FAMILIES[config.model_type].causal
        self._kind = config.model_type
        self._parallel = self._kind == "gpt_neox" and config.use_parallel_residual
        if self.name is not None and self.pretrained:
            self._load(self.name, config)
        else:
            self._draw(config)

    @classmethod
    def from_pretrained(cls, name: str, revision: str | None = None) -> Self:
        """A published model with its own vocabulary and context, in eval mode."""
        config = read_config(name, revision, {})
        shape = Shape(config.vocab_size, config.vocab_size, config.max_position_embeddings)
        return cls(shape, name, revision).eval().requires_grad_(False)

    def _draw(self, config: Any) -> None:
        # A config that `settings` wrote has its sizes already.
        if "transformers_version" not in self.config:
            config.vocab_size = self.shape.inputs
            config.max_position_embeddings = self.shape.context
            # The embedding of a padding id is never trained, and here that id may be a word.
            config.pad_token_id = config.bos_token_id = config.eos_token_id = None
        self.network = fresh_network(config)
        self._open_sites()

    def _load(self, name: str, config: Any) -> None:
        shape, longest = self.shape, config.max_position_embeddings
        require(
            shape.context <= longest,
            f"the context is {shape.context}, but {name} reads at most {longest} tokens",
        )
        if not shape.inputs == shape.outputs == config.vocab_size and self.mask_id is None:
            self._fit_vocabulary(name, config.vocab_size)
        self.network = pretrained_network(name, self.revision, config)
        tokens = torch.arange(min(8, shape.context))[None] % shape.outputs
        with torch.no_grad():
            own = self.network(tokens, use_cache=False).logits[..., : shape.outputs]
            self._open_sites()
            error = (self(tokens) - own).abs().max()
        require(
            error <= 1e-3 * own.abs().max(),
            f"{name} is not supported: its logits and the adapter's differ by {error:.3g}",
        )
        self.train()

    def _fit_vocabulary(self, name: str, rows: int) -> None:
        """Embeddings may be padded past the tokenizer's last id, and hold the mask token's row."""
        words, masked = self.shape.outputs, self.shape.inputs > self.shape.outputs
        tokenizer = load_tokenizer(name, self.revision)
        if masked and tokenizer.mask_token_id == words:
            return
        require(
            words in (len(tokenizer), rows) and words <= rows,
            f"the language has {words:,} ids, but {name} was trained on {len(tokenizer):,}; "
            "use its tokenizer, or set pretrained to false",
        )
        if masked:
            self.mask_id = tokenizer.mask_token_id
            require(self.mask_id is not None, f"{name} has no mask token; use next_token")

    def _open_sites(self) -> None:
        import_extra().AttentionInterface.register(IMPLEMENTATION, attend)
        self.network.config._attn_implementation = IMPLEMENTATION

    def settings(self) -> dict[str, Any]:
        """The whole architecture and no name, so that a snapshot is rebuilt with no download."""
        config = json.loads(self.network.config.to_json_string(use_diff=False))
        return {**super().settings(), "name": None, "revision": None, "config": config}

    def layer_sites(self, layer: int) -> tuple[str, ...]:
        return tuple(site for site in SITES if not (site == "resid_mid" and self._parallel))

    @property
    def device(self) -> torch.device:
        return self.network.device

    def _block(self, layer: int) -> nn.Module:
        return self.network.base_model.get_submodule(FAMILIES[self._kind].blocks)[layer]

    def traverse(
        self, tokens: Tensor, trace: Trace, layers: range, allowed: Tensor | None, logits: bool
    ) -> None:
        family, base = FAMILIES[self._kind], self.network.base_model
        if self.mask_id is not None:
            tokens = tokens.masked_fill(tokens == self.shape.outputs, self.mask_id)
        stream, positions = family.embed(base, tokens)
        for layer in layers:
            arguments = {**positions, "attention_mask": None, "visit": Visit(trace, layer, allowed)}
            before = trace.visit("resid_pre", layer, stream)
            output = self._sublayer(family.attention, layer, before, arguments)
            stream = self._add(
                family.attention, layer, before, trace.visit("attn_out", layer, output)
            )
            if not self._parallel:
                stream = trace.visit("resid_mid", layer, stream)
            output = self._sublayer(family.mlp, layer, before if self._parallel else stream, {})
            stream = self._add(family.mlp, layer, stream, trace.visit("mlp_out", layer, output))
            stream = trace.visit("resid_post", layer, stream)
        if logits:
            stream = base.get_submodule(family.last_norm)(stream) if family.last_norm else stream
            scores = self.network.get_submodule(family.head)(stream)
            trace.logits = scores[..., : self.shape.outputs]

    def _sublayer(
        self, parts: Sublayer, layer: int, stream: Tensor, arguments: dict[str, Any]
    ) -> Tensor:
        block = self._block(layer)
        if FAMILIES[self._kind].last_norm:
            stream = block.get_submodule(parts.norm)(stream)
        first, *rest = map(block.get_submodule, parts.steps)
        # An attention module returns its pattern too.
        output = first(stream, **arguments)[0] if arguments else first(stream)
        for step in rest:
            output = step(output)
        return output

    def _add(self, parts: Sublayer, layer: int, stream: Tensor, output: Tensor) -> Tensor:
        if FAMILIES[self._kind].last_norm:
            return stream + output
        return self._block(layer).get_submodule(parts.norm)(stream + output)

    def output_projection(self, layer: int) -> Tensor:
        module = self._block(layer).get_submodule(FAMILIES[self._kind].projection)
        # GPT-2's Conv1D keeps its matrix the other way round.
        weight = module.weight.T if isinstance(module, nn.Linear) else cast(Tensor, module.weight)
        return weight.unflatten(0, (self.heads, -1))

    def unembedding(self) -> Tensor:
        require(self.causal, "BERT has no unembedding: its head is an MLP, not a linear map")
        return self.network.get_output_embeddings().weight[: self.shape.outputs]

    def final_norm(self) -> FinalNorm:
        family = FAMILIES[self._kind]
        require(family.last_norm, f"this needs a pre-norm model, which {self._kind} is not")
        norm = self.network.base_model.get_submodule(family.last_norm)
        gain = getattr(norm, "weight", torch.ones(self.width, device=self.device))
        epsilon = family.epsilon(self.network.config)
        return FinalNorm(gain, getattr(norm, "bias", None), epsilon, family.centred)

    def parameter_groups(self) -> list[dict[str, Any]]:
        """Weight decay applies to the matrices of linear maps alone, as in `Transformer`."""
        tables = {id(part.weight) for part in self.modules() if isinstance(part, nn.Embedding)}
        decayed: list[Tensor] = []
        others: list[Tensor] = []
        for weight in filter(lambda weight: weight.requires_grad, self.parameters()):
            # ZeRO-3 flattens a parameter, and keeps its shape here.
            matrix = len(getattr(weight, "ds_shape", weight.shape)) > 1
            (decayed if matrix and id(weight) not in tables else others).append(weight)
        groups: list[dict[str, Any]] = [{"params": decayed}, {"params": others, "weight_decay": 0}]
        return [group for group in groups if group["params"]]
