"""Command lines and config files as people write them. Nothing here imports torch."""

import difflib
import json
import re
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from jsonargparse import ArgumentError, ArgumentParser, Namespace

from emergence.core.settings import flatten
from emergence.core.yaml_files import EXPONENT, load_yaml, parse_number, read_config
from emergence.errors import UserError, require

SHIPPED = Path(__file__).parent.with_name("configs").resolve()
_HOLDS_CLASS = re.compile(r"data\.language|model\.(network|optimizer)|metrics\.\w+")
_CLASS = re.compile(r"([A-Za-z_]\w*\.)*[A-Z]\w*")


def find_config(name: str) -> Path:
    """A config file by its path, or a shipped one by its name: `quick`, `strategy/ddp`."""
    if Path(name).exists() and not Path(name).is_dir():
        return Path(name)
    short = name.removeprefix("configs/").removesuffix(".yaml")
    shipped = {str(p.relative_to(SHIPPED).with_suffix("")): p for p in SHIPPED.rglob("*.yaml")}
    close = difflib.get_close_matches(short, shipped, 3) or sorted(
        n for n in shipped if "/" not in n
    )
    require(short in shipped, f"{name} is no file and no shipped config; try {', '.join(close)}")
    return shipped[short]


@dataclass
class CommandLine:
    """Arguments made ready for jsonargparse.

    Attributes:
        arguments: With each config's content in place of its name, and `1e4` as an integer.
        configs: The config files, in order.
        given: Each dotted name that a config or an argument sets, with its value, in order.
    """

    arguments: list[str] = field(default_factory=list)
    configs: list[Path] = field(default_factory=list)
    given: list[tuple[str, Any]] = field(default_factory=list)
    _classes: dict[str, str] = field(
        default_factory=lambda: {"model.network": "Transformer", "model.optimizer": "AdamW"}
    )

    def sets(self, name: str) -> bool:
        """Whether this setting itself, or its class, is given."""
        return any(key in (name, f"{name}.class_path") for key, _ in self.given)

    def add(self, argument: str, settings: dict[str, Any]) -> None:
        """Append an argument that gives these settings.

        A class that replaces another starts from its own defaults. jsonargparse would hand it the
        other's, such as AdamW's weight decay to SGD.
        """
        for key, value in flatten(settings):
            self.given.append((key, value))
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


def expand(arguments: list[str], on_top_of: dict[str, Any] | None = None) -> CommandLine:
    """Read the configs that the arguments name, after any settings that they change."""
    line, rest = CommandLine(), list(arguments)
    if on_top_of:
        line.add(f"--config={json.dumps(on_top_of)}", on_top_of)
    while rest:
        argument = rest.pop(0)
        option, joined, value = argument.partition("=")
        has_value = joined or (rest and not rest[0].startswith("--"))
        if not (option == "-c" or option.startswith("--")) or not has_value:
            line.arguments.append(argument)
        elif option in ("-c", "--config"):
            line.configs.append(find_config(value if joined else rest.pop(0)))
            settings = read_config(line.configs[-1])
            line.add(f"--config={json.dumps(settings, default=str)}", settings)
        elif "." in option or option == "--seed_everything":
            value = value if joined else rest.pop(0)
            value = str(parse_number(value)) if EXPONENT.match(value) else value
            given = None if value == "null" else value
            if _HOLDS_CLASS.fullmatch(option[2:]) and value.startswith("{"):
                given = load_yaml(value.encode(), option)
            line.add(f"{option}={value}", {option[2:]: given})
        else:
            line.arguments.append(argument)
    return line


def allow_plugins() -> None:
    """Let `class_path` name a class in a file of the current folder, after installed packages."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))


def parse(parser: ArgumentParser, arguments: list[str]) -> Namespace:
    """Parse with a parser that has `exit_on_error=False`, and fail in one line."""
    try:
        return parser.parse_args(arguments)
    except ArgumentError as error:
        raise UserError(one_line(str(error))) from None


def instantiate(parser: ArgumentParser, config: Namespace) -> Namespace:
    """Build the classes of a parsed config, and pass on their own refusals unwrapped."""
    try:
        return parser.instantiate(config)
    except (ValueError, TypeError) as error:
        cause: BaseException | None = error
        while cause is not None and not isinstance(cause, UserError):
            cause = cause.__cause__ or cause.__context__
        raise cause or UserError(one_line(str(error))) from None


def one_line(message: str) -> str:
    """A jsonargparse message without its lists of types and copies of the input."""
    noise = (
        "Given value",
        "Subtypes:",
        "Errors:",
        "Does not validate",
        "- Expected a <class 'None",
    )
    lines = [line.strip() for line in message.splitlines()]
    kept = [line.removeprefix("- ") for line in lines if line and not line.startswith(noise)]
    return " ".join(dict.fromkeys(kept))
