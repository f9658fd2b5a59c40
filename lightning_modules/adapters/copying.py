"""Copy a user's module in the middle of training."""

import copy
import inspect
from types import MethodType
from typing import Any, TypeVar

from torch import Tensor, nn

from emergence.errors import require

Module = TypeVar("Module", bound=nn.Module)


def copy_module(module: Module) -> Module:
    """A deep copy that shares nothing with the original, whatever its last pass left on it."""
    # torch refuses to copy an activation that a submodule has kept, such as its last pattern.
    copies: dict[int, Any] = {
        id(value): value.detach().clone()
        for each in module.modules()
        for kept in vars(each).values()
        for value in _items(kept)
        if isinstance(value, Tensor) and not value.is_leaf
    }
    twin = copy.deepcopy(module, copies)
    for original, each in zip(module.modules(), twin.modules(), strict=True):
        forward = vars(each).get("forward")
        # A function is not copied, so one that has replaced `forward` would run the original.
        if inspect.isfunction(forward) and forward is vars(original)["forward"]:
            method = inspect.unwrap(forward)
            require(
                getattr(method, "__self__", None) is original,
                f"the forward of {type(each).__name__} has been replaced by a function, so the "
                "module cannot be copied to be measured; make that function a method",
            )
            each.forward = MethodType(method.__func__, each)
    return twin


def _items(value: Any) -> Any:
    if isinstance(value, dict):
        return value.values()
    return value if isinstance(value, list | tuple) else [value]
