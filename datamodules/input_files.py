"""Find the settings that name input files."""

import os
from collections.abc import Iterator, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from emergence.core.classes import configured_classes, is_shipped
from emergence.datamodules.language import Language


def file_holders(
    config: Any, groups: Mapping[str, type]
) -> Iterator[tuple[str, type, dict[str, Any]]]:
    """Yield the `configured_classes` of a config, and the variants of its language.

    A metric lists in `language_changes` its settings that map names to changes of the language.
    Those changes may name files too.
    """
    classes = list(configured_classes(config, groups))
    yield from classes
    language = next((kind for holder, kind, _ in classes if holder == "data.language"), Language)
    for holder, kind, settings in classes:
        for setting in getattr(kind, "language_changes", ()):
            for name, changes in (settings.get(setting) or {}).items():
                yield f"{holder}.{setting}.{name}", language, changes


def file_settings(kind: type, settings: dict[str, Any]) -> list[str]:
    """The settings of a class that may name input files.

    A class lists them in `input_files`. In a plug-in language, any other setting counts too if it
    looks like a path; it is an input file if there is a file of that name.
    """
    declared = [name for name in getattr(kind, "input_files", ()) if settings.get(name)]
    if is_shipped(kind) or not issubclass(kind, Language):
        return declared
    return [
        name
        for name, value in settings.items()
        if name in declared or any("." in path or "/" in path for path in paths_in(value))
    ]


def paths_in(value: Any) -> Iterator[str]:
    """Yield the strings in a setting that holds one path, a list of paths or a dict of paths."""
    if isinstance(value, str | PathLike):
        yield str(value)
    elif isinstance(value, list | tuple | dict) and "class_path" not in value:
        for item in value.values() if isinstance(value, dict) else value:
            yield from paths_in(item)


def is_input(kind: type, setting: str, path: Path) -> bool:
    """Whether a setting's file exists. Only a setting in `input_files` may name a folder."""
    # Unlike Path's methods, these return False for a string that is too long to be a file name.
    declared = setting in getattr(kind, "input_files", ())
    return os.path.exists(path) if declared else os.path.isfile(path)  # noqa: PTH110, PTH113
