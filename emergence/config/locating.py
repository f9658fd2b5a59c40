"""Find the input files that a config names by relative paths."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from emergence.config.arguments import CommandLine
from emergence.core.changes import Timeline
from emergence.core.classes import configured_classes
from emergence.core.digests import content_digest
from emergence.datamodules.files.grammars import shipped
from emergence.datamodules.input_files import file_holders, file_settings, is_input
from emergence.datamodules.languages.grammar import Grammar
from emergence.errors import require


def locate_files(config: Any, groups: Mapping[str, type], line: CommandLine) -> None:
    """Replace the path of each input file that exists by its full path.

    A relative path is looked for beside the config that gives it, then in the current folder.
    """
    for holder, kind, settings in file_holders(config, groups):
        for setting in file_settings(kind, settings):
            settings[setting] = _located(settings[setting], holder, kind, setting, line)


def locate_changed_files(config: dict[str, Any], line: CommandLine) -> Timeline:
    """The command line's changes, in which each input file of a language has its full path."""
    kinds = {name: kind for name, kind, _ in configured_classes(config, {})}

    def located(step: int, name: str, value: Any) -> Any:
        holder, _, setting = name.rpartition(".")
        if setting not in getattr(kinds.get(holder), "input_files", ()):
            return value
        return _located(value, f"changes.{step}.{holder}", kinds[holder], setting, line)

    return {
        step: {name: located(step, name, value) for name, value in settings.items()}
        for step, settings in line.changes.items()
    }


def _located(value: Any, holder: str, kind: type, setting: str, line: CommandLine) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(_located(item, holder, kind, setting, line) for item in value)
    if isinstance(value, dict):
        return {key: _located(item, holder, kind, setting, line) for key, item in value.items()}
    if not isinstance(value, str | Path) or not value:
        return value
    if (issubclass(kind, Grammar) or setting == "grammar") and value in shipped():
        return value
    name, path = f"{holder}.{setting}", Path(os.path.expanduser(value))  # noqa: PTH111
    places = [Path.cwd() / path]
    if home := line.home_of(name, str(value)):
        places.insert(0, home / path)
    existing = [each for each in places if is_input(kind, setting, each)]
    found = list(dict.fromkeys(each.resolve() for each in existing))
    require(
        len(found) < 2 or content_digest(found[0]) == content_digest(found[1]),
        f"{name} is {value}, which names two files that differ: {' and '.join(map(str, found))}; "
        "give the full path of the one that you mean",
    )
    return type(value)(_absolute(existing[0])) if existing else value


def _absolute(path: Path) -> Path:
    # A link to a file is not resolved, because its target may lack the extension that identifies
    # the format.
    return path.resolve() if path.is_dir() else path.parent.resolve() / path.name
