"""The training step of several models at once, through `torch.func.vmap`."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.func import functional_call, vmap
from torch.nn import functional
from torch.optim import Optimizer
from torch.overrides import TorchFunctionMode

from emergence.datamodules.corpus import Batch
from emergence.datamodules.examples import IGNORED
from emergence.lightning_modules.language_model import LanguageModel, batch_sums, summed_loss

ALIGNMENT = 64
"""Each run's row is padded to a multiple of this, so that the CPU's vectorised kernels treat it
alike wherever it stands in the stack."""


class Stack:
    """A copy of several modules' weights and optimiser states, with a row for each module.

    Each parameter group is one matrix, so the optimiser and the clipping take a few operators
    whatever the number of runs. A step has static shapes, and reads no value from the device.

    Args:
        modules: The modules, on their device. They must be at the same step.
        optimizers: Their own optimisers.
        clipping: The most that the norm of each one's gradient may be.
        bf16: Whether the pass is in mixed precision.
    """

    def __init__(
        self,
        modules: Sequence[LanguageModel],
        optimizers: Sequence[Optimizer],
        clipping: float | None,
        bf16: bool,
    ) -> None:
        self._modules, self._optimizers = modules, optimizers
        self._clipping, self._bf16 = clipping, bf16
        self._network, first = modules[0].network, optimizers[0]
        self._groups = [group["params"] for group in first.param_groups]
        self._matrices = [
            torch.stack([_row(own.param_groups[number]["params"]) for own in optimizers])
            for number in range(len(self._groups))
        ]
        groups = zip(first.param_groups, self._matrices, strict=True)
        self.optimizer = modules[0].make_optimizer(
            [own | {"params": [matrix]} for own, matrix in groups]
        )
        names = {id(weight): name for name, weight in self._network.named_parameters()}
        self._weights: dict[str, Tensor] = {}
        for number, (weights, matrix) in enumerate(zip(self._groups, self._matrices, strict=True)):
            matrix.grad = torch.zeros_like(matrix)
            views = zip(weights, _views(matrix, weights), _views(matrix.grad, weights), strict=True)
            for weight, value, gradient in views:
                leaf = self._weights[names[id(weight)]] = value.requires_grad_()
                leaf.grad = gradient
            states = [
                [own.state[w] for w in own.param_groups[number]["params"]] for own in optimizers
            ]
            self.optimizer.state[matrix] = {
                key: torch.stack([_row([state[key] for state in own]) for own in states])
                if value.ndim
                else value.clone()
                for key, value in states[0][0].items()
                if value is not None
            }
        device = self._matrices[0].device
        drops = getattr(self._network, "dropout", 0) or getattr(self._network, "layer_drop", 0)
        self._generators = [torch.Generator(device) for _ in modules] if drops else []

    def step(self, batch: Batch, step: int, logged: bool = False) -> Tensor:
        """Take the update that follows `step` others, on a batch whose first axis is the run.

        Returns:
            Each run's summed loss [run, 1] or, if `logged`, all its `batch_sums` [run, 3].
        """
        self._modules[0].set_rates(self.optimizer, step)
        for generator, module in zip(self._generators, self._modules, strict=False):
            generator.manual_seed(module.dropout_seed(step, 0))

        def loss(weights: dict[str, Tensor], own: Batch) -> tuple[Tensor, Tensor]:
            with _OwnNoise(self._generators, own["inputs"]) if self._generators else nullcontext():
                total, logits = summed_loss(partial(functional_call, self._network, weights), own)
            sums = batch_sums(total, logits, own) if logged else total.detach()[None]
            return total / (own["targets"] != IGNORED).sum().clamp(min=1), sums

        with torch.autocast(batch["inputs"].device.type, torch.bfloat16, self._bf16):
            losses, sums = vmap(loss, randomness="different")(self._weights, batch)
        losses.sum().backward()
        gradients = [matrix.grad for matrix in self._matrices if matrix.grad is not None]
        if self._clipping:
            of_groups = torch.stack([each.norm(dim=1) for each in gradients], 1)
            factors = (self._clipping / (of_groups.norm(dim=1, keepdim=True) + 1e-6)).clamp(max=1)
            for each in gradients:
                each.mul_(factors)
        self.optimizer.step()
        self.optimizer.zero_grad(set_to_none=False)
        return sums

    @torch.no_grad()
    def write_back(self) -> None:
        """Copy each row to its own module and optimiser."""
        for number, (shapes, matrix) in enumerate(zip(self._groups, self._matrices, strict=True)):
            state = self.optimizer.state[matrix]
            values = {key: _views(each, shapes) for key, each in state.items() if each.ndim}
            for place, stacked in enumerate(_views(matrix, shapes)):
                weights = [own.param_groups[number]["params"][place] for own in self._optimizers]
                for row, (own, weight) in enumerate(zip(self._optimizers, weights, strict=True)):
                    weight.copy_(stacked[row])
                    own.state[weight] = {
                        key: (values[key][place][row] if key in values else each).clone()
                        for key, each in state.items()
                    }
            for own in self._optimizers:
                own.param_groups[number]["lr"] = self.optimizer.param_groups[number]["lr"]


def _row(tensors: list[Tensor]) -> Tensor:
    row = torch.cat([tensor.detach().ravel() for tensor in tensors])
    return functional.pad(row, (0, -len(row) % ALIGNMENT))


def _views(matrix: Tensor, like: list[Tensor]) -> list[Tensor]:
    """The inverse of `_row` for each row: a view [run, ...] for each tensor."""
    sizes = [tensor.numel() for tensor in like]
    parts = matrix[:, : sum(sizes)].split(sizes, 1)
    return [part.unflatten(1, each.shape).detach() for part, each in zip(parts, like, strict=True)]


class _OwnNoise(TorchFunctionMode):
    """Draws each run's dropout from its own generator. `vmap` would draw all from one."""

    def __init__(self, generators: list[torch.Generator], batched: Tensor) -> None:
        super().__init__()
        self._generators, self._batched = generators, batched

    def __torch_function__(
        self, function: Callable, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if function is functional.dropout and kwargs["p"] and kwargs["training"]:
            kept = 1 - kwargs["p"]
            mask = self._noise(args[0].shape, Tensor.bernoulli_, kept)
            return args[0] * mask.to(args[0].dtype) / kept
        if function is torch.rand:
            return self._noise(args, Tensor.uniform_)
        return function(*args, **kwargs)

    def _noise(self, shape: Sequence[int], fill: Callable, *arguments: float) -> Tensor:
        def draw() -> Tensor:
            noise = torch.empty(len(self._generators), *shape, device=self._batched.device)
            for row, generator in zip(noise, self._generators, strict=True):
                fill(row, *arguments, generator=generator)
            return noise

        return _Drawn.apply(self._batched, draw)


class _Drawn(torch.autograd.Function):
    """Under `vmap`, calls a function that returns a row for each run."""

    @staticmethod
    def forward(batched: Tensor, draw: Callable[[], Tensor]) -> Tensor:
        raise NotImplementedError("it is called under vmap alone")

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        """Noise has no gradient."""

    @staticmethod
    def vmap(
        info: Any, in_dims: Any, batched: Tensor, draw: Callable[[], Tensor]
    ) -> tuple[Tensor, int]:
        return draw(), 0
