"""Parse a command line and build its classes, in the same way for every command."""

import re
import sys
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import yaml
from jsonargparse import ArgumentError, ArgumentParser, Namespace, _typehints

from emergence.config.arguments import CommandLine
from emergence.config.catalogue import CLASSES, catalogue, suggest
from emergence.config.locating import locate_files
from emergence.core.classes import class_path, require_trusted
from emergence.core.exports import import_all, module_names
from emergence.errors import UserError, require
from emergence.run.table import check_name

NAMED = ("metrics", "interventions")
"""The groups of a config in which the user gives each entry a name."""

_KINDS = {"data.language": "languages", "model.network": "networks"}


def allow_plugins() -> None:
    """Let `class_path` name a class in the current folder. Installed packages take precedence."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))


@contextmanager
def trusting_only(modules: Collection[str]) -> Iterator[None]:
    """Let the parser resolve our own classes and those of these modules, and no others.

    A config can spell a class in many ways, but jsonargparse imports them all through one function,
    which is patched here. Its own allowlist is unsuitable, because it lasts for the rest of the
    process.
    """
    import_object, refusals = _typehints.import_object, []

    def import_if_trusted(path: str, *rest: Any, **named: Any) -> Any:
        try:
            # A class that is given by its bare name arrives with the path of its defining module.
            module, _, name = str(path).rpartition(".")
            kind = vars(sys.modules[module]).get(name) if module in sys.modules else None
            if "." in str(path) and module not in modules:
                require_trusted(class_path(kind) if isinstance(kind, type) else path, modules)
        except UserError as refusal:
            refusals.append(refusal)
            raise
        return import_object(path, *rest, **named)

    with patch.object(_typehints, "import_object", import_if_trusted):
        try:
            yield
        except UserError as error:
            # jsonargparse buries the refusal in a list of all the types that it tried.
            raise next(iter(refusals), error) from None


def add_metrics(parser: ArgumentParser, line: CommandLine) -> None:
    """Add an argument for each name that the command line gives under `metrics`."""
    # Imported late, because `emergence inspect` does not need torch.
    from emergence.callbacks.measuring.metric import Metric

    add_named(parser, line, "metrics", Metric, "emergence.callbacks.metrics")


def add_named(
    parser: ArgumentParser, line: CommandLine, group: str, base: type, package: str
) -> None:
    """Add an argument for each name that the command line gives under one of the `NAMED` groups."""
    import_all(package)
    title = f"{group.capitalize()}: --{group}.NAME CLASS adds one, =null removes it"
    arguments = parser.add_argument_group(title)
    given = [(key.split(".")[1], value) for key, value in line.given if key.startswith(f"{group}.")]
    defined = {name for name, value in given if value is not None}
    for name in dict.fromkeys(name for name, _ in given):
        check_name(name, group)
        require(
            name in defined or name in module_names(package),
            f"{group}.{name} is no {group[:-1]} of this run; it has "
            f"{', '.join(sorted(defined)) or 'none'}",
        )
        arguments.add_argument(f"--{group}.{name}", type=base | None)


def parse(
    parser: ArgumentParser, line: CommandLine, groups: Mapping[str, type]
) -> tuple[Namespace, dict[str, Any]]:
    """Parse with a parser that has `exit_on_error=False`, and fail in one line.

    Args:
        parser: The parser.
        line: The command line.
        groups: The class of each top-level group whose own settings may name files.

    Returns:
        The parsed config, in which each input file has its full path, and a copy as plain data.
    """
    import_all("emergence.datamodules.languages")
    try:
        parsed = parser.parse_args(line.arguments)
    except ArgumentError as error:
        raise UserError(_unknown_class(line, str(error)) or one_line(str(error))) from None
    locate_files(parsed, groups, line)
    config = yaml.safe_load(parser.dump(parsed, skip_unset=False))
    # Drop the names of removed metrics, which would be refused if this config were used again.
    for group in NAMED:
        if kept := {name: each for name, each in config.pop(group, {}).items() if each}:
            config[group] = kept
    return parsed, config


def _unknown_class(line: CommandLine, message: str) -> str | None:
    """Name the class that the parser could not find, if that is its error, and the near ones."""
    for key, name in line.given:
        holder = key.removesuffix(".class_path")
        kind = _KINDS.get(holder) or (holder.count(".") == 1 and holder.partition(".")[0])
        bare = isinstance(name, str) and name.isidentifier() and name in message
        unknown = kind in CLASSES and bare and "dot import path" in message
        if unknown and name not in (known := catalogue(str(kind))):
            return (
                f"{holder}: {name} is none of our {kind}; try {suggest(name, known)}, or name a "
                "class of your own as MODULE.CLASS"
            )
    return None


def instantiate(parser: ArgumentParser, parsed: Namespace) -> Namespace:
    """Build the classes of a parsed config. A `UserError` that one raises is passed on unwrapped.

    Each of the `NAMED` groups becomes a dict, without the entries that were removed.
    """
    try:
        built = parser.instantiate(parsed)
    except (ValueError, TypeError) as error:
        cause: BaseException | None = error
        while cause is not None and not isinstance(cause, UserError):
            cause = cause.__cause__ or cause.__context__
        raise cause or UserError(one_line(str(error))) from None
    for group in NAMED:
        named = dict((built.get(group) or Namespace()).items())
        vars(built)[group] = {name: each for name, each in named.items() if each is not None}
    return built


def one_line(message: str) -> str:
    """Shorten a jsonargparse message by dropping its lists of types and copies of the input."""
    noise = (
        "Given value",
        "Subtypes:",
        "Errors:",
        "Does not validate",
        "- Expected a <class 'None",
    )
    lines = [line.strip() for line in message.splitlines()]
    kept = [line.removeprefix("- ") for line in lines if line and not line.startswith(noise)]
    text = " ".join(dict.fromkeys(kept))
    if re.search(r"Given value: [Nn]one$", message, re.MULTILINE) and "NoneType" in message:
        return f"{text}; for no value, write null"
    if "<class 'str'>" in text and re.search(r"(?m)value: (\d[\d.]*|True|False)$", message):
        return f"{text}; if it is text, put it in quotes"
    return text
