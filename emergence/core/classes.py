"""Classes as configs name them: `{class_path: module.Name, init_args: {...}}`."""

import inspect
import pkgutil
import sys
from argparse import Namespace
from collections.abc import Collection, Iterator, Mapping
from dataclasses import MISSING, fields, is_dataclass
from os import PathLike
from typing import Any

from emergence.errors import UserError

PUBLIC_PACKAGES = ("emergence.callbacks", "emergence.datamodules", "emergence.lightning_modules")


def class_path(kind: type) -> str:
    """The shortest dotted path to a class, which stays the same when its file moves."""
    parts = kind.__module__.split(".")
    for end in range(1, len(parts)):
        if getattr(sys.modules.get(package := ".".join(parts[:end])), kind.__name__, None) is kind:
            return f"{package}.{kind.__name__}"
    return f"{kind.__module__}.{kind.__qualname__}"


def is_shipped(kind: type) -> bool:
    """Whether a class is ours, and not a plug-in."""
    return kind.__module__.startswith("emergence.")


def require_trusted(path: str, trusted: Collection[str] | None) -> None:
    """Refuse a class that a stored file names, unless it is ours or its module is trusted.

    Importing a module runs its code, so a file from elsewhere must not choose what is imported.

    Args:
        path: The class's dotted path.
        trusted: The modules that the user has named. None trusts every module that is already
            imported.
    """
    module = path.rpartition(".")[0]
    if module in PUBLIC_PACKAGES or module in (sys.modules if trusted is None else trusted):
        return
    remedy = f"import {module} first" if trusted is None else f"add --trust {module}"
    raise UserError(f"the run names the class {path}; if you trust that code, {remedy}")


def describe(value: Any) -> Any:
    """Convert a value to plain config data. A dataclass becomes its class and its settings."""
    if is_dataclass(value) and not isinstance(value, type):
        settings = {item.name: getattr(value, item.name) for item in fields(value) if item.init}
        return {"class_path": class_path(type(value)), "init_args": describe(settings)}
    if isinstance(value, Mapping):
        return {str(key): describe(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(describe, value))
    if hasattr(value, "tolist"):
        return value.tolist()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, PathLike):
        return str(value)
    # Anything else is described by its name alone, since its repr may hold a memory address.
    return class_path(value if hasattr(value, "__qualname__") else type(value))


def configured_classes(
    config: Any, groups: Mapping[str, type], name: str = ""
) -> Iterator[tuple[str, type, dict[str, Any]]]:
    """Yield each class in a parsed config, with its dotted name and its editable settings.

    Args:
        config: Plain data or a parser's namespace. The classes that it names are imported, so they
            must be trusted.
        groups: The class of each top-level group that has no `class_path`, such as `data`.
        name: The dotted name of `config` itself.
    """
    settings = vars(config) if isinstance(config, Namespace) else config
    if isinstance(settings, list):
        settings = dict(enumerate(settings))
    if not isinstance(settings, dict):
        return
    kind = groups.get(name)
    if isinstance(path := settings.get("class_path"), str):
        arguments = settings.get("init_args") or {}
        settings = vars(arguments) if isinstance(arguments, Namespace) else arguments
        # A class that is defined in a function cannot be found by its path.
        kind = None if "<locals>" in path else pkgutil.resolve_name(path)
    if isinstance(kind, type):
        yield name, kind, settings
    for key, value in settings.items():
        yield from configured_classes(value, groups, f"{name}.{key}".lstrip("."))


def default_settings(kind: type) -> dict[str, Any]:
    """The defaults of a class's settings, as a config would give them."""
    defaults = {
        name: parameter.default
        for name, parameter in inspect.signature(kind).parameters.items()
        if parameter.default is not parameter.empty
    }
    for item in fields(kind) if is_dataclass(kind) else ():
        if item.init and item.default_factory is not MISSING:
            defaults[item.name] = item.default_factory()
    return describe(defaults)
