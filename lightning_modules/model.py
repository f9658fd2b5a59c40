"""The contract between networks and metrics."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, fields
from typing import TYPE_CHECKING, Any, Self

import torch
from torch import Tensor, nn

from emergence.core.classes import class_path, describe
from emergence.datamodules.examples import Shape
from emergence.errors import UserError, require
from emergence.lightning_modules.inputs import Inputs
from emergence.lightning_modules.sites import HEAD_INPUTS, SITES, Address, Edit, Trace

if TYPE_CHECKING:
    from emergence.lightning_modules.interventions.intervention import Intervention


@dataclass(frozen=True)
class FinalNorm:
    """The norm before the unembedding: `gain * x / sqrt(mean(x²) + epsilon) + bias`.

    If `centred` is true, the mean of x is subtracted first.
    """

    gain: Tensor
    bias: Tensor | None
    epsilon: float
    centred: bool


class Model(nn.Module, ABC):
    """A network whose activations can be read and replaced by name.

    Subclasses are `@dataclass(eq=False, repr=False)` with `shape` as their first field, so that a
    snapshot can rebuild them from their settings.

    Attributes:
        shape: The sizes that the data imposes.
        layers: The number of blocks.
        heads: The number of attention heads in each block, or 0 if the model has none.
        width: The size of the residual stream.
        causal: Whether a position sees only itself and earlier ones.
        takes_mask: Whether a pass can be told which positions may attend to which. If not,
            a prefix is read in the same way as any other tokens.
        parallel: Whether a block's MLP reads the block's input, and so not its attention's output.
        interventions: The interventions in force. Every pass makes their edits.
    """

    shape: Shape
    layers: int
    heads: int
    width: int
    causal: bool
    takes_mask: bool = True
    parallel: bool = False
    interventions: tuple["Intervention", ...] = ()

    @abstractmethod
    def layer_sites(self, layer: int) -> tuple[str, ...]:
        """The sites of one layer."""

    @property
    def sites(self) -> tuple[str, ...]:
        """The sites that every layer has."""
        declared = [self.layer_sites(layer) for layer in range(self.layers)]
        return tuple(
            site for site in SITES + HEAD_INPUTS if all(site in sites for sites in declared)
        )

    def require_sites(self, *sites: str) -> None:
        """Raise a `UserError` that names those of the sites that some layer lacks."""
        missing = [site for site in sites if site not in self.sites]
        require(
            not missing,
            f"it needs the site{'s' if len(missing) > 1 else ''} {' and '.join(missing)} in "
            f"every layer, and this {type(self).__name__} has {', '.join(self.sites) or 'none'}",
        )

    @abstractmethod
    def traverse(
        self, tokens: Tensor, trace: Trace, layers: range, allowed: Tensor | None, logits: bool
    ) -> None:
        """Run the layers, passing each site through `trace.visit`, and set `trace.logits`."""

    def run(
        self,
        inputs: Tensor | Inputs,
        read: Address | Iterable[Address] = (),
        write: Mapping[Address, Edit] | None = None,
        *,
        allowed: Tensor | None = None,
        start: int = 0,
        stop: int | None = None,
        logits: bool = True,
    ) -> Trace:
        """Run the model, reading and replacing activations.

        Args:
            inputs: Token ids [batch, position], or `Inputs`.
            read: The sites to keep.
            write: Replacements for sites.
            allowed: Booleans [batch, query, key], true where attention is allowed. It narrows the
                model's own mask, and a position may always attend to itself.
            start: The first layer to run; above 0, `write` must give its `resid_pre`.
            stop: The layer to stop before.
            logits: Whether to compute `logits`, when the last layer runs.
        """
        inputs = inputs if isinstance(inputs, Inputs) else Inputs(inputs)
        tokens, length = inputs.tokens, inputs.tokens.shape[1]
        require(
            length <= self.shape.context,
            f"the input has {length} tokens, but the model's context is {self.shape.context}",
        )
        layers = range(start, self.layers if stop is None else stop)
        require(
            0 <= layers.start < layers.stop <= self.layers,
            f"start={start}, stop={stop} is no range within {self.layers} layers",
        )
        require(
            start == 0 or ("resid_pre", start) in (write or {}),
            f"a pass that starts at layer {start} must write ('resid_pre', {start})",
        )
        require(
            allowed is None or self.takes_mask,
            f"this {type(self).__name__} cannot take an attention mask",
        )
        standing = [each.edits(self) for each in self.interventions]
        trace = Trace(self.layer_sites, layers, read, write, standing)
        mask = self._mask(length, inputs.prefix, allowed) if self.takes_mask else None
        self.traverse(tokens, trace, layers, mask, logits and layers.stop == self.layers)
        return trace

    def _mask(self, length: int, prefix: Tensor | None, allowed: Tensor | None) -> Tensor | None:
        """The full attention mask [batch, query, key], or None if the model's own is enough."""
        if allowed is None and prefix is None:
            return None
        keys = torch.arange(length, device=self.device)
        mask = ((keys <= keys[:, None]) | (not self.causal))[None]
        if prefix is not None:
            mask = mask | (keys < prefix[:, None, None])
        return mask if allowed is None else mask & (allowed | (keys == keys[:, None]))

    def forward(self, inputs: Tensor | Inputs) -> Tensor:
        """The logits."""
        return self.run(inputs).logits

    def free_heads(self) -> Tensor:
        """Booleans [layer, head], false for each head that an intervention overrides."""
        free = torch.ones(self.layers, self.heads, dtype=torch.bool, device=self.device)
        for each in self.interventions:
            for head in each.overridden_heads(self):
                free[head] = False
        return free

    def output_projection(self, layer: int) -> Tensor:
        """The map from each head's `z` to the residual stream: [head, head width, width]."""
        raise UserError(f"{type(self).__name__} has no output projections")

    def unembedding(self) -> Tensor:
        """The matrix that maps the final residual stream to logits: [output, width]."""
        raise UserError(f"{type(self).__name__} has no unembedding")

    def final_norm(self) -> FinalNorm:
        """The last norm of a model whose sublayers' outputs add up to its residual stream."""
        raise UserError(f"{type(self).__name__} is not a pre-norm model")

    def parameter_groups(self) -> list[dict[str, Any]]:
        """Groups for the optimiser. `lr_scale` in a group multiplies its rate."""
        return [{"params": [weight for weight in self.parameters() if weight.requires_grad]}]

    def activations_per_token(self, on_cpu: bool) -> int:
        """A lower bound on the activations that a training pass stores for each input token."""
        # The logits, their log-probabilities and the gradient of those are alive together.
        return self.layers * self.width + (0 if self.shape.root else 3 * self.shape.outputs)

    def flops_per_token(self) -> float:
        """The FLOPs of a training step's matrix products, counting attention as unmasked."""
        maps = (m for m in self.modules() if not isinstance(m, nn.Embedding))
        weights = (getattr(module, "weight", None) for module in maps)
        products = sum(w.numel() for w in weights if w is not None and w.ndim == 2)
        return 6 * products + 12 * self.layers * self.width * self.shape.context

    @property
    def device(self) -> torch.device:
        """The device that holds the weights."""
        return next(iter(self.state_dict().values())).device

    def settings(self) -> dict[str, Any]:
        """The constructor's arguments, as JSON holds them."""
        given = {item.name: getattr(self, item.name) for item in fields(self)}  # type: ignore[arg-type]
        return {**given, "shape": asdict(self.shape)}

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> Self:
        """Build a model with new weights from the result of `settings`."""
        return cls(**{**settings, "shape": Shape(**settings["shape"])})

    def description(self) -> dict[str, Any]:
        """The class and its settings, as `model.network` in a config gives them."""
        settings = {name: value for name, value in self.settings().items() if name != "shape"}
        return {"class_path": class_path(type(self)), "init_args": describe(settings)}

    def untrained(self, seed: int = 0) -> Self:
        """A freshly initialised model of the same settings, in eval mode: a metric's null."""
        with seeded(seed):
            fresh = self.from_settings(self.settings())
        return fresh.to(self.device).eval().requires_grad_(False)


@contextmanager
def seeded(seed: int, device: torch.device | None = None) -> Iterator[None]:
    """Draw from generators with this seed, and leave the caller's as they were."""
    gpus = [device] if device is not None and device.type == "cuda" else []
    with torch.random.fork_rng(devices=gpus):
        reseed(seed, device)
        yield


def reseed(seed: int, device: torch.device | None = None) -> None:
    """Seed the CPU's generator and one GPU's. `torch.manual_seed` would seed every backend."""
    torch.default_generator.manual_seed(seed)
    if device is not None and device.type == "cuda":
        torch.cuda.default_generators[device.index or 0].manual_seed(seed)
