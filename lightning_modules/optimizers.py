"""Optimisers as plain data, for checkpoints and for a run's identity."""

import inspect
import pkgutil
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from torch.optim import Optimizer

from emergence.core.classes import class_path, describe, require_trusted
from emergence.errors import require


def describe_optimizer(optimizer: Optimizer) -> dict[str, Any]:
    """An optimiser's class and settings, as a config gives them."""
    accepted = inspect.signature(type(optimizer)).parameters
    settings = {name: value for name, value in optimizer.defaults.items() if name in accepted}
    return {"class_path": class_path(type(optimizer)), "init_args": describe(settings)}


def rebuild_optimizer(description: Mapping[str, Any]) -> Callable[[Iterable], Optimizer]:
    """Return a function that makes the described optimiser. It looks up the class when called."""

    def make(weights: Iterable) -> Optimizer:
        path = description["class_path"]
        require_trusted(path, None)
        kind = pkgutil.resolve_name(path)
        require(isinstance(kind, type) and issubclass(kind, Optimizer), f"{path} is no optimiser")
        return kind(weights, **description["init_args"])

    return make
