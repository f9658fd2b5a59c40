"""Wrap any module that maps token ids to logits as a model that metrics can measure."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import asdict
from functools import partial
from itertools import chain
from typing import Any, Self, cast

import torch
from torch import Tensor, nn

from emergence.core.digests import digest
from emergence.datamodules.examples import Shape
from emergence.errors import UserError, require
from emergence.lightning_modules.adapters.copying import copy_module
from emergence.lightning_modules.adapters.hooks import find_places, submodule
from emergence.lightning_modules.inputs import Inputs
from emergence.lightning_modules.model import FinalNorm, Model, seeded
from emergence.lightning_modules.sites import SITES, Trace

SQUARE_SITES = ("scores", "pattern")


class Adapter(Model):
    """A user's module behind the `Model` contract. It shares the module's weights.

    The logits are enough for the oracles and the other behavioural metrics. The remaining metrics
    need sites to be named. Everything that is named is checked on construction, with a few random
    tokens.

    Args:
        module: Maps ids [batch, position] to logits [batch, position, output]. They may come first
            in a tuple, or as the attribute `logits`.
        shape: The data's shape.
        sites: The place of each site, such as `{"resid_post": "blocks.{layer}"}`. A place is a
            submodule's first output; `PATH:input` is its input, and `PATH:1` its second output. A
            list gives each layer's place, with None where a layer lacks the site.
        heads: The number of heads, which is needed if `z` is named without `scores` or `pattern`.
        unembedding: The path of the `nn.Linear` that gives the logits.
        final_norm: The path of the LayerNorm or RMSNorm before it, in a pre-norm model.
        causal: Whether a position sees only earlier ones; by default, this is tested.
        untrained: Makes a newly initialised module, for the nulls. By default, a copy has its
            parameters reset, and those that no submodule resets are shuffled.
    """

    def __init__(
        self,
        module: nn.Module,
        shape: Shape,
        sites: Mapping[str, str | Sequence[str | None]] | None = None,
        heads: int | None = None,
        unembedding: str | None = None,
        final_norm: str | None = None,
        causal: bool | None = None,
        untrained: Callable[[], nn.Module] | None = None,
    ) -> None:
        super().__init__()
        require(isinstance(module, nn.Module), "Adapter takes a torch.nn.Module first")
        require(isinstance(shape, Shape), "Adapter takes the data's shape second: data.shape")
        module = getattr(module, "_orig_mod", module)  # what torch.compile has wrapped
        self.module, self.shape, self._make_untrained = module, shape, untrained
        self._unembedding, self._final_norm = unembedding, final_norm
        self._places = find_places(module, sites or {})
        self.layers = 1 + max((layer for _, layer in self._places), default=0)
        self.heads, self.width = heads or 0, 0
        generator = torch.Generator().manual_seed(0)
        # Three windows, so that no axis of an activation is easily taken for the batch.
        tokens = torch.randint(shape.inputs, (3, shape.context), generator=generator)
        with _evaluating(module), torch.no_grad(), seeded(0):
            tokens = tokens.to(self.device)
            logits, activations = self._trial_pass(tokens)
            self._check_shapes(activations, len(tokens))
            self.causal = self._looks_causal(tokens, logits) if causal is None else causal
            self._check_read_out(activations, logits)
        self.takes_mask = "scores" in self.sites and self._places["scores", 0].writable
        # Read the sizes now, because ZeRO-3 will empty the parameters. Memory addresses vary, so
        # they are removed from the repr.
        sizes = (f"{name} {list(weight.shape)}" for name, weight in module.named_parameters())
        self._architecture = digest(re.sub(r"0x[0-9a-f]+", "", repr(module)), *sizes)

    def run(self, inputs: Tensor | Inputs, *arguments: Any, **options: Any) -> Trace:
        """Run the module. It takes only ids, so it reads a prefix like any other tokens."""
        tokens = inputs.tokens if isinstance(inputs, Inputs) else inputs
        return super().run(tokens, *arguments, **options)

    def _logits(self, tokens: Tensor) -> Tensor:
        # Compiled code would not call the hooks, and would be compiled anew for each metric.
        training_compiled = torch.compiler.is_compiling()
        with nullcontext() if training_compiled else torch.compiler.set_stance("force_eager"):
            output = self.module(tokens)
        logits = getattr(
            output, "logits", output[0] if isinstance(output, tuple | list) else output
        )
        if isinstance(logits, Tensor) and self.shape.root and logits.ndim == 2:
            logits = logits[:, None]
        expected = (len(tokens), 1 if self.shape.root else tokens.shape[1], self.shape.outputs)
        found = list(logits.shape) if isinstance(logits, Tensor) else type(logits).__name__
        require(
            found == list(expected),
            f"{type(self.module).__name__} must map ids {list(tokens.shape)} to logits "
            f"[batch, position, output] = {list(expected)}, and gave {found}; wrap it in a module "
            "that does",
        )
        return cast(Tensor, logits)

    def _trial_pass(self, tokens: Tensor) -> tuple[Tensor, dict[tuple[str, int], Tensor]]:
        """Run one pass, and return its logits and sites. Each site must be reached exactly once."""
        activations, calls = {}, Counter[tuple[str, int]]()

        def keep(address: tuple[str, int], value: Tensor) -> Tensor:
            activations[address] = value.clone()
            calls[address] += 1
            return value

        with ExitStack() as hooks:
            for address, place in self._places.items():
                hooks.enter_context(place.hook(self.module, partial(keep, address)))
            logits = self._logits(tokens)
        for address, place in self._places.items():
            require(
                calls[address] == 1,
                f"the site {address[0]}: a pass calls {place.path} {calls[address]} times; name a "
                "submodule that is called once",
            )
        return logits, activations

    def _check_shapes(self, activations: dict[tuple[str, int], Tensor], batch: int) -> None:
        """Infer the number of heads and the width, and refuse a site whose shape disagrees."""
        length = self.shape.context
        for (site, _), value in activations.items():
            if site in SQUARE_SITES and value.ndim == 4:
                self.heads = self.heads or value.shape[1]
            elif site != "z":
                self.width = self.width or value.shape[-1]
        for (site, layer), value in activations.items():
            if site in SQUARE_SITES:
                axes = "[batch, head, query, key]"
                fits = value.shape == (batch, self.heads, length, length)
            elif site == "z":
                require(self.heads, "the site z needs the number of heads; give Adapter heads=...")
                axes = "[batch, position, head × head width]"
                fits = value.shape[:2] == (batch, length) and value[0, 0].numel() % self.heads == 0
            else:
                axes, fits = "[batch, position, width]", value.shape == (batch, length, self.width)
            path = self._places[site, layer].path
            require(fits, f"the site {site} must be {axes}, but {path} gives {list(value.shape)}")
            require(
                site != "pattern" or (value.min() >= 0 and (value.sum(-1) - 1).abs().max() < 0.02),
                f"the site pattern must sum to 1 over the keys, and {path} does not; name the "
                "place after the softmax",
            )

    def _looks_causal(self, tokens: Tensor, logits: Tensor) -> bool:
        if self.shape.root or self.shape.inputs != self.shape.outputs:
            return False
        half = self.shape.context // 2
        changed = torch.cat([tokens[:, :half], (tokens[:, half:] + 1) % self.shape.outputs], dim=1)
        return _close(self._logits(changed)[:, :half], logits[:, :half], 1e-5)

    def _check_read_out(self, activations: dict[tuple[str, int], Tensor], logits: Tensor) -> None:
        if self._unembedding is None:
            require(self._final_norm is None, "final_norm needs unembedding to be named too")
            return
        head = submodule(self.module, self._unembedding, "unembedding")
        require(
            isinstance(head, nn.Linear) and head.out_features == self.shape.outputs,
            f"unembedding: {self._unembedding} is no nn.Linear with {self.shape.outputs} outputs",
        )
        if self._final_norm is None:
            return
        residual = activations.get(("resid_post", self.layers - 1))
        if residual is None:
            raise UserError("final_norm needs the site resid_post to be named too")
        norm = self.final_norm()
        require(norm.gain.shape == (self.width,), f"final_norm: {self._final_norm} is no norm")
        if norm.centred:
            residual = residual - residual.mean(-1, keepdim=True)
        normed = (
            norm.gain * residual / (residual.square().mean(-1, keepdim=True) + norm.epsilon).sqrt()
        )
        require(
            _close(head(normed if norm.bias is None else normed + norm.bias), logits, 1e-3),
            f"the logits are not {self._unembedding}({self._final_norm}(the last resid_post)); "
            "name other submodules, or leave final_norm out",
        )
        self._check_residual_sums(activations)

    def _check_residual_sums(self, activations: dict[tuple[str, int], Tensor]) -> None:
        """Naming a final norm claims a pre-norm model, whose sublayers' outputs must add up."""
        for layer in range(self.layers):
            named = {site: value for (site, at), value in activations.items() if at == layer}
            if named.keys() >= {"resid_pre", "attn_out", "resid_post"}:
                total = named["resid_pre"] + named["attn_out"] + named.get("mlp_out", 0)
                require(
                    _close(total, named["resid_post"], 1e-3),
                    f"in layer {layer}, resid_pre + attn_out + mlp_out is not resid_post; name "
                    "mlp_out if there is an MLP, or leave final_norm out",
                )

    def layer_sites(self, layer: int) -> tuple[str, ...]:
        return tuple(site for site in SITES if (site, layer) in self._places)

    def require_sites(self, *sites: str) -> None:
        try:
            super().require_sites(*sites)
        except UserError as error:
            raise UserError(f"{error}; name them in Adapter(..., sites=...)") from None

    def traverse(
        self, tokens: Tensor, trace: Trace, layers: range, allowed: Tensor | None, logits: bool
    ) -> None:
        def visit(site: str, layer: int, value: Tensor) -> Tensor:
            if site == "scores" and allowed is not None:
                value = value.masked_fill(~allowed[:, None], -torch.inf)
            shown = value.flatten(2).unflatten(2, (self.heads, -1)) if site == "z" else value
            # A copy, since the module may go on to change its activation in place.
            kept = shown.clone()
            result = trace.visit(site, layer, kept)
            require(
                result is kept or self._places[site, layer].writable,
                f"the site {site} is a further output of its submodule, and can only be read",
            )
            return value if result is kept else result.reshape(value.shape).clone()

        # The whole module always runs. A pass that starts at a later layer overwrites that layer's
        # input, so the earlier layers have no effect.
        with ExitStack() as hooks:
            for (site, layer), place in self._places.items():
                masked = site == "scores" and allowed is not None and layer in layers
                if masked or trace.touches(site, layer):
                    hooks.enter_context(place.hook(self.module, partial(visit, site, layer)))
            output = self._logits(tokens)
        if logits:
            trace.logits = output

    def output_projection(self, layer: int) -> Tensor:
        place = self._places.get(("z", layer))
        projection = (
            self.module.get_submodule(place.path) if place and place.output is None else None
        )
        if not isinstance(projection, nn.Linear):
            raise UserError(
                "it needs each layer's output projection; name the site z as the input of that "
                "nn.Linear, such as blocks.{layer}.attention.out:input"
            )
        return projection.weight.T.unflatten(0, (self.heads, -1))

    def unembedding(self) -> Tensor:
        if self._unembedding is None:
            raise UserError("it needs the unembedding; name it in Adapter(..., unembedding=...)")
        return self.module.get_parameter(f"{self._unembedding}.weight")

    def final_norm(self) -> FinalNorm:
        if self._final_norm is None:
            raise UserError("it needs the final norm; name it in Adapter(..., final_norm=...)")
        norm = submodule(self.module, self._final_norm, "final_norm")
        gain = getattr(norm, "weight", None)
        gain = torch.ones(self.width, device=self.device) if gain is None else gain
        # By default, torch's RMSNorm takes the precision's own epsilon.
        default = torch.finfo(gain.dtype).eps if isinstance(norm, nn.RMSNorm) else 1e-5
        epsilon = getattr(norm, "eps", None) or default
        centred = "rms" not in type(norm).__name__.lower()
        return FinalNorm(gain, getattr(norm, "bias", None), epsilon, centred)

    @property
    def device(self) -> torch.device:
        return next(chain(self.parameters(), self.buffers(), [torch.empty(0)])).device

    def settings(self) -> dict[str, Any]:
        """Settings that distinguish this network from others. They cannot rebuild it."""
        return {"shape": asdict(self.shape), "architecture": self._architecture}

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> Self:
        raise UserError(
            "these are the weights of your own module, which only you can build; use "
            "load_model(run, into=Adapter(...)), or give load_from_checkpoint network=Adapter(...)"
        )

    def untrained(self, seed: int = 0) -> Self:
        fresh = copy_module(self)
        with seeded(seed), torch.no_grad():
            if self._make_untrained is not None:
                fresh.module = self._make_untrained()
            else:
                _reinitialise(fresh.module.cpu())
        return fresh.to(self.device).float().eval().requires_grad_(False)


@contextmanager
def _evaluating(module: nn.Module) -> Iterator[None]:
    """Put a module in eval mode, and afterwards put each submodule back as it was."""
    modes = [(each, each.training) for each in module.modules()]
    module.eval()
    try:
        yield
    finally:
        for each, training in modes:
            each.training = training


def _close(actual: Tensor, expected: Tensor, tolerance: float) -> bool:
    tolerance = max(tolerance, 8 * torch.finfo(expected.dtype).eps)
    return bool((actual - expected).abs().max() <= tolerance * expected.abs().max())


def _reinitialise(module: nn.Module) -> None:
    """Shuffle all parameters, which keeps only their scale, then reset those that can be reset."""
    for weight in module.parameters():
        weight.copy_(weight.flatten()[torch.randperm(weight.numel())].view_as(weight))
    for each in module.modules():
        if callable(reset := getattr(each, "reset_parameters", None)):
            reset()
