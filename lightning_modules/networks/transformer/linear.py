"""A linear map that is quick on a CPU."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.grad import conv2d_weight

IMAGES = 16
"""On one thread, torch hands a 1 × 1 convolution to oneDNN only from this batch size up."""

FEWEST_PRODUCTS = 1 << 23
"""Below this many multiplications, oneDNN's set-up costs more than it saves."""

CONVOLUTION_IS_FASTER = (
    torch.backends.cpu.get_cpu_capability() == "AVX512"
    and torch.backends.mkl.is_available()
    and (cpus := Path("/proc/cpuinfo")).exists()
    and "AuthenticAMD" in cpus.read_text()
)
"""torch gives a float32 product to MKL, which does not use an AMD processor's AVX-512, and a
convolution to oneDNN, which does. On any other processor the product is at least as fast. The
choice is not made by timing, since a run must compute the same bits each time."""


def is_stacked(tensor: Tensor) -> bool:
    """Whether `torch.func.vmap` is running the network on several models' weights at once."""
    return not torch.compiler.is_compiling() and torch._C._functorch.is_batchedtensor(tensor)


def linear(vectors: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`functional.linear`, computed as a 1 × 1 convolution where that is faster."""
    outputs, inputs = weight.shape
    if (
        CONVOLUTION_IS_FASTER
        and vectors.is_cpu
        and vectors.numel() % (IMAGES * inputs) == 0
        and vectors.numel() * outputs >= FEWEST_PRODUCTS
        and not (torch.is_autocast_enabled("cpu") or is_stacked(weight))
    ):
        if not torch.compiler.is_compiling():
            return _convolve(vectors, weight, bias)
        mapped = _opaque(vectors, weight)
        return mapped if bias is None else mapped + bias
    return functional.linear(vectors, weight, bias)


def _images(vectors: Tensor) -> Tensor:
    return vectors.reshape(IMAGES, -1, 1, vectors.shape[-1]).permute(0, 3, 1, 2)


def _convolve(vectors: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    mapped = functional.conv2d(_images(vectors), weight[:, :, None, None], bias)
    return mapped.permute(0, 2, 3, 1).reshape(*vectors.shape[:-1], len(weight))


# The compiler would turn the convolution back into a product. It leaves these operators as they
# are, and still fuses the work between them.
@torch.library.custom_op("emergence::linear", mutates_args=())
def _opaque(vectors: Tensor, weight: Tensor) -> Tensor:
    return _convolve(vectors, weight).contiguous()


@torch.library.custom_op("emergence::linear_weight_gradient", mutates_args=())
def _weight_gradient(vectors: Tensor, gradient: Tensor) -> Tensor:
    shape = gradient.shape[-1], vectors.shape[-1]
    found = conv2d_weight(_images(vectors), (*shape, 1, 1), _images(gradient))
    return found.reshape(shape).contiguous()


def _backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
    vectors, weight = context.saved_tensors
    return _opaque(gradient, weight.T.contiguous()), _weight_gradient(vectors, gradient)


_opaque.register_fake(lambda vectors, weight: vectors.new_empty(*vectors.shape[:-1], len(weight)))
_weight_gradient.register_fake(lambda x, gradient: x.new_empty(gradient.shape[-1], x.shape[-1]))
_opaque.register_autograd(
    _backward, setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs)
)


class Linear(nn.Linear):
    """An `nn.Linear` that computes its output with `linear`."""

    def forward(self, vectors: Tensor) -> Tensor:
        return linear(vectors, self.weight, self.bias)
