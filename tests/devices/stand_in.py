"""A stand-in for a GPU: python -m tests.devices.stand_in RESULTS.json [CASE ...]

Its tensors wrap CPU tensors, and it refuses to mix the two, as CUDA does. Registering it affects
the whole process, so the cases run in a process of their own.
"""

import json
import sys
import traceback
from pathlib import Path

import torch
from lightning.pytorch.accelerators import CPUAccelerator
from lightning.pytorch.strategies import SingleDeviceStrategy
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

from tests.devices import cases

NAME = "standin"
aten = torch.ops.aten
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}


class Remote(torch.Tensor):
    """A tensor on the stand-in device."""

    def __new__(cls, held):
        layout = {"strides": held.stride(), "storage_offset": held.storage_offset()}
        self = cls._make_wrapper_subclass(
            cls, held.shape, **layout, dtype=held.dtype, device=f"{NAME}:0"
        )
        self.held = held
        return self

    __torch_function__ = torch._C._disabled_torch_function_impl

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        return _dispatch(operator, args, kwargs or {})

    def tolist(self):
        return self.held.tolist()


def _dispatch(operator, args, kwargs):
    tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
    remote, target = any(isinstance(each, Remote) for each in tensors), kwargs.get("device")
    if not remote and getattr(target, "type", None) != NAME:
        return operator(*args, **kwargs)
    copies = operator.overloadpacket is aten.copy_
    # CUDA takes indices and scalars from the CPU.
    if operator.overloadpacket in INDEXING and isinstance(args[0], Remote):
        tensors = args[2:3]
    if (
        remote
        and not copies
        and any(each.ndim and not isinstance(each, Remote) for each in tensors)
    ):
        raise RuntimeError(f"{operator} was given tensors on two devices")
    on_cpu = kwargs | ({"device": torch.device("cpu")} if target else {})
    held_args, held_kwargs = tree_map_only(Remote, lambda each: each.held, (args, on_cpu))
    result = operator(*held_args, **held_kwargs)
    if copies:
        return args[0]
    if target and target.type == "cpu":
        return result
    return return_and_correct_aliasing(
        operator, args, kwargs, tree_map_only(torch.Tensor, Remote, result)
    )


class Factories(TorchDispatchMode):
    """Catches the operators that make a tensor on the device out of none."""

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        return _dispatch(operator, args, kwargs or {})


class Literals(TorchFunctionMode):
    """Catches the functions that copy Python's or NumPy's data without calling an operator."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        if function in (torch.tensor, torch.as_tensor) and (device := kwargs.pop("device", None)):
            return function(*args, **kwargs).to(device)
        if function is torch.Tensor.new_tensor:
            return torch.tensor(args[1]).to(args[0])
        if function in (torch.Tensor.__getitem__, torch.Tensor.__setitem__):
            index = args[1] if isinstance(args[1], tuple) else (args[1],)
            index = tuple(torch.tensor(each) if isinstance(each, list) else each for each in index)
            values = (
                torch.as_tensor(each, dtype=args[0].dtype)
                if isinstance(each, int | float)
                else each
                for each in args[2:]
            )
            return (
                function(args[0], index, *values)
                if isinstance(args[0], Remote)
                else function(*args)
            )
        if function is torch.lstm:  # Off the CPU, it needs a kernel that only CUDA has.
            return _dispatch(aten.lstm.input, args, kwargs)
        return function(*args, **kwargs)


class Accelerator(CPUAccelerator):
    def setup_device(self, device):
        pass


class Strategy(SingleDeviceStrategy):
    def teardown(self):
        """Leave the weights where they are."""


def main():
    _setup_privateuseone_for_python_backend(NAME)
    getattr(torch, NAME).get_amp_supported_dtype = lambda: [torch.bfloat16]
    cases.PLACES[NAME] = lambda device: {"accelerator": Accelerator(), "strategy": Strategy(device)}
    failures = {}
    for name, case in (cases.CASES | {"planted": cases.planted_mismatch}).items():
        if sys.argv[2:] and name not in sys.argv[2:]:
            continue
        try:
            expected = case(torch.device("cpu"))
            with Factories(), Literals():
                found = case(torch.device(NAME, 0))
            cases.assert_agree(found, expected, 1e-3)
            failures[name] = None
        except Exception:
            failures[name] = traceback.format_exc()
    Path(sys.argv[1]).write_text(json.dumps(failures))


if __name__ == "__main__":
    main()
