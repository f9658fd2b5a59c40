"""List and import the modules of a package."""

import importlib
import pkgutil


def module_names(package: str) -> list[str]:
    """List the modules in a package, without importing them."""
    return [found.name for found in pkgutil.iter_modules(importlib.import_module(package).__path__)]


def import_all(package: str) -> None:
    """Import all modules below a package, so that a config may use their classes' bare names."""
    for found in pkgutil.walk_packages(importlib.import_module(package).__path__, f"{package}."):
        importlib.import_module(found.name)
