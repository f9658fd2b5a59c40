"""Work with settings as plain, nested data."""

from argparse import Namespace
from collections.abc import Iterator
from typing import Any


def flatten(settings: dict[str, Any], within: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each nested setting as a dotted name and a value."""
    for key, value in settings.items():
        if isinstance(value, dict) and value:
            yield from flatten(value, f"{within}{key}.")
        else:
            yield f"{within}{key}", value


def short_names(names: list[str]) -> dict[str, str]:
    """Shorten each dotted name to the shortest suffix that distinguishes it from the others."""

    def shorten(name: str) -> str:
        parts = name.split(".")
        endings = (".".join(parts[start:]) for start in reversed(range(len(parts))))
        others = [f".{other}" for other in names if other != name]
        return next((e for e in endings if not any(o.endswith(f".{e}") for o in others)), name)

    return {name: shorten(name) for name in names}


def fill_seeds(settings: Any, seed: int) -> None:
    """Give `seed` to every setting named `seed` that is null, at any depth."""
    if isinstance(settings, Namespace):
        settings = vars(settings)
    if isinstance(settings, dict):
        if settings.get("seed", seed) is None:
            settings["seed"] = seed
        settings = list(settings.values())
    if isinstance(settings, list | tuple):
        for item in settings:
            fill_seeds(item, seed)
