"""Prepare command lines and config files for the parser. Nothing here imports torch."""

import json
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Any

from emergence.config.catalogue import config_files, suggest
from emergence.core.changes import Timeline, read_changes
from emergence.core.classes import describe
from emergence.core.settings import flatten
from emergence.core.yaml_files import EXPONENT, load_yaml, parse_number, read_config
from emergence.errors import require

_HOLDS_CLASS = re.compile(r"data\.language|model\.(network|optimizer)|(metrics|interventions)\.\w+")
_MISREAD_NUMBER = re.compile(r"(\[|\{\s*\w+:).*(?:(?<![\w.])0\d|\d,\d{3}|switches)", re.DOTALL)
_CLASS = re.compile(r"([A-Za-z_]\w*\.)*[A-Z]\w*")


def find_config(name: str, kind: str = "configs") -> Path:
    """Find a file by its path, or a shipped one of `configs` or `sweeps` by its name."""
    if (path := Path(name).expanduser()).exists() and not path.is_dir():
        return path
    short = name.removeprefix("configs/").removesuffix(".yaml")
    short, shipped = short.removeprefix(f"{kind}/"), config_files(kind)
    require(
        short in shipped,
        f"{name} is no file and no shipped {kind[:-1]}; try {suggest(short, shipped)}",
    )
    return shipped[short]


@dataclass
class CommandLine:
    """Arguments made ready for jsonargparse.

    Attributes:
        arguments: The arguments, with each config's content in place of its name, and numbers such
            as `1e4` written as integers.
        configs: The config files, in order.
        given: Each dotted name that a config or an argument sets, with its value, in order.
        changes: The changes that the configs and arguments give, merged.
    """

    arguments: list[str] = field(default_factory=list)
    configs: list[Path] = field(default_factory=list)
    given: list[tuple[str, Any]] = field(default_factory=list)
    changes: Timeline = field(default_factory=dict)
    _homes: list[Path | None] = field(default_factory=list)
    _classes: dict[str, str] = field(
        default_factory=lambda: {"model.network": "Transformer", "model.optimizer": "AdamW"}
    )

    def without(self, groups: Collection[str]) -> "CommandLine":
        """The same command line without the settings of these top-level groups."""

        def wanted(name: str) -> bool:
            return name.partition(".")[0] not in groups

        arguments = []
        for argument in self.arguments:
            option, _, value = argument.partition("=")
            if option == "--config" and value:
                kept = {name: item for name, item in json.loads(value).items() if wanted(name)}
                arguments.append(f"--config={json.dumps(kept)}")
            elif wanted(option[2:]):
                arguments.append(argument)
        places = [place for place, (name, _) in enumerate(self.given) if wanted(name)]
        given, homes = [self.given[n] for n in places], [self._homes[n] for n in places]
        return CommandLine(
            arguments, self.configs, given, self.changes if wanted("changes") else {}, homes
        )

    def sets(self, name: str) -> bool:
        """Whether this setting itself, or its class, is given."""
        return any(key in (name, f"{name}.class_path") for key, _ in self.given)

    def home_of(self, name: str, path: str) -> Path | None:
        """The folder of the file that last gave this path to a setting, if a file gave it."""
        for (key, value), home in zip(reversed(self.given), reversed(self._homes), strict=True):
            short, long = sorted(
                (f"{key.replace('.init_args', '').rstrip('+')}.", f"{name}."), key=len
            )
            if long.startswith(short) and path in str(value):
                return home
        return None

    def add_config(self, settings: dict[str, Any], home: Path | None = None) -> None:
        """Append a config's settings, from a file in `home` if that is given."""
        settings = _as_meant(settings)
        if "changes" in settings:
            self.add_changes(settings["changes"], home)
        rest = {name: value for name, value in settings.items() if name != "changes"}
        self.add(f"--config={json.dumps(rest, default=str)}", rest, home)

    def add_changes(self, given: Any, home: Path | None) -> None:
        """Add changes to the earlier ones, from a file in `home` if that is given."""
        given = _as_meant(given)
        self.changes = read_changes(given, self.changes)
        for step, settings in read_changes(given).items():
            self.given += [(f"changes.{step}.{name}", value) for name, value in settings.items()]
            self._homes += [home] * len(settings)

    def add(self, argument: str, settings: dict[str, Any], home: Path | None = None) -> None:
        """Append an argument that gives these settings, from a file in `home` if that is given.

        A class that replaces another starts from its own defaults. Otherwise jsonargparse would
        pass it the old class's settings, such as AdamW's weight decay to SGD.
        """
        for key, value in flatten(settings):
            self.given.append((key, value))
            self._homes.append(home)
            holder = key.removesuffix(".class_path")
            if (
                _HOLDS_CLASS.fullmatch(holder)
                and isinstance(value, str)
                and _CLASS.fullmatch(value)
            ):
                name = value.rpartition(".")[2]
                if self._classes.get(holder, name) != name:
                    self.arguments.append(f"--{holder}:discard={value}")
                self._classes[holder] = name
        self.arguments.append(argument)


def _as_meant(value: Any, name: str = "") -> Any:
    """Undo YAML's reading of `control: none` as a word, and of `switches: 110010` as a number."""
    if isinstance(value, dict):
        return {key: _as_meant(item, str(key)) for key, item in value.items()}
    setting = name.rpartition(".")[2]
    if setting == "control" and value in ("none", "None"):
        return None
    return str(value) if setting == "switches" and type(value) is int else value


def _as_typed(option: str, text: str) -> str:
    """Rewrite an argument's value where jsonargparse would not read it as a config is read."""
    if EXPONENT.match(text):
        return str(parse_number(text))
    if _MISREAD_NUMBER.match(text):
        return json.dumps(_as_meant(load_yaml(text.encode(), option)))
    return "null" if _as_meant(text, option) is None else text


def expand(
    arguments: list[str],
    on_top_of: dict[str, Any] | None = None,
    homes: Mapping[str, Path] | None = None,
) -> CommandLine:
    """Read the configs that the arguments name.

    Args:
        arguments: The command line.
        on_top_of: Settings that come before all others.
        homes: For an argument that comes from a file, such as a sweep's, that file's folder.
    """
    line, rest = CommandLine(), list(arguments)
    if on_top_of:
        line.add_config(on_top_of)
    while rest:
        argument = rest.pop(0)
        option, joined, value = argument.partition("=")
        has_value = joined or (rest and not rest[0].startswith("--"))
        if not (option == "-c" or option.startswith("--")) or not has_value:
            line.arguments.append(argument)
        elif option in ("-c", "--config"):
            line.configs.append(find_config(value if joined else rest.pop(0)))
            line.add_config(read_config(line.configs[-1]), line.configs[-1].absolute().parent)
        elif option.partition(".")[0] == "--changes":
            changes = load_yaml((value if joined else rest.pop(0)).encode(), option)
            for key in reversed(option.split(".", 2)[1:]):  # as in --changes.200.data.control
                changes = {key: changes}
            line.add_changes(changes, (homes or {}).get(argument))
        elif "." in option or option == "--seed_everything":
            value = value if joined else rest.pop(0)
            value = _as_typed(option, value)
            given = None if value == "null" else value
            if _HOLDS_CLASS.fullmatch(option[2:]) and value.startswith("{"):
                given = load_yaml(value.encode(), option)
            line.add(f"{option}={value}", {option[2:]: given}, (homes or {}).get(argument))
        else:
            line.arguments.append(argument)
    return line


def split_overrides(arguments: list[str]) -> tuple[list[str], list[str]]:
    """Separate a command's own arguments from those of `emergence fit`, as `--name=value`."""
    own, overrides, rest = [], [], list(arguments)
    while rest:
        word = rest.pop(0)
        option, joined, _ = word.partition("=")
        if option.startswith("--") and ("." in option or option in ("--config", "--changes")):
            require(joined or rest, f"{option} needs a value")
            overrides.append(word if joined else f"{word}={rest.pop(0)}")
        else:
            own.append(word)
    return own, overrides


def as_text(value: Any) -> str:
    """Format a setting's value for a command line."""
    return str(value) if isinstance(value, str | PurePath) else json.dumps(value, default=str)


def as_arguments(settings: Mapping[str, Any]) -> list[str]:
    """Turn settings with dotted names into arguments. A group such as `data` may be nested."""
    arguments = []
    for name, value in settings.items():
        if isinstance(value, Mapping) and "." not in name:
            arguments += as_arguments({f"{name}.{key}": item for key, item in value.items()})
        else:
            whole = isinstance(value, float) and value.is_integer()  # such as 1e4 for a count
            arguments.append(f"--{name}={as_text(int(value) if whole else describe(value))}")
    return arguments
