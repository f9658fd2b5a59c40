"""A linear map that is quick on a CPU."""

import torch
from torch import Tensor, nn
from torch.nn import functional

IMAGES = 16
"""On one thread, torch hands a 1 × 1 convolution to oneDNN only from this batch size up."""

FEWEST_PRODUCTS = 1 << 23
"""Below this many multiplications, oneDNN's set-up costs more than it saves."""


def is_stacked(tensor: Tensor) -> bool:
    """Whether `torch.func.vmap` is running the network on several models' weights at once."""
    return not torch.compiler.is_compiling() and torch._C._functorch.is_batchedtensor(tensor)


def linear(vectors: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`functional.linear`, computed as a 1 × 1 convolution where that is faster.

    torch gives a float32 matrix product to MKL, which on AMD processors reaches half the speed of
    the oneDNN kernels that a convolution gets.
    """
    outputs, inputs = weight.shape
    if (
        vectors.is_cpu
        and vectors.numel() % (IMAGES * inputs) == 0
        and vectors.numel() * outputs >= FEWEST_PRODUCTS
        and not (
            torch.is_autocast_enabled("cpu") or torch.compiler.is_compiling() or is_stacked(weight)
        )
    ):
        images = vectors.reshape(IMAGES, -1, 1, inputs).permute(0, 3, 1, 2)
        mapped = functional.conv2d(images, weight[:, :, None, None], bias)
        return mapped.permute(0, 2, 3, 1).reshape(*vectors.shape[:-1], outputs)
    return functional.linear(vectors, weight, bias)


class Linear(nn.Linear):
    """An `nn.Linear` that computes its output with `linear`."""

    def forward(self, vectors: Tensor) -> Tensor:
        return linear(vectors, self.weight, self.bias)
