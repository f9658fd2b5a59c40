"""The data and metrics of a config, for the commands that do not train."""

import importlib
from collections.abc import Collection
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any

from jsonargparse import ArgumentParser

from emergence.config.arguments import CommandLine, expand
from emergence.config.parsing import add_metrics, allow_plugins, instantiate, parse, trusting_only
from emergence.core.settings import fill_seeds
from emergence.datamodules.stream import Stream
from emergence.errors import UserError, require
from emergence.run.definition import LOADER_SETTINGS

if TYPE_CHECKING:
    from emergence.callbacks.measuring.metric import Metric


@dataclass
class DataAndMetrics:
    """The metrics to measure, and the data to measure them on.

    Attributes:
        stream: The data. Its language has yet to be built or restored.
        metrics: The metrics, by the names under which they log.
        config: The settings of both, as plain data.
    """

    stream: Stream
    metrics: dict[str, "Metric"]
    config: dict[str, Any]


def _parse(line: CommandLine) -> tuple[ArgumentParser, Any, dict[str, Any]]:
    require(not line.changes, "changes apply to training alone; leave them out")
    parser = ArgumentParser(prog="emergence", exit_on_error=False)
    parser.add_argument("--config", action="config")
    parser.add_argument("--seed_everything", type=int, default=0)
    parser.add_class_arguments(Stream, "data")
    for name in LOADER_SETTINGS:  # A config for fit has these too.
        parser.add_argument(f"--data.{name}", type=int | None)
    if any(name.startswith("metrics.") for name, _ in line.given):
        add_metrics(parser, line)
    parsed, config = parse(parser, line, {})
    for name in LOADER_SETTINGS:
        del parsed.data[name], config["data"][name]
    return parser, parsed, config


def build(line: CommandLine) -> DataAndMetrics:
    """Build the data and metrics from the user's own command line and configs."""
    allow_plugins()
    parser, parsed, config = _parse(line)
    fill_seeds(parsed, parsed.seed_everything)
    built = instantiate(parser, parsed)
    return DataAndMetrics(built.data, built.metrics, config)


def build_stored(
    stored: dict[str, Any], arguments: list[str], trusted: Collection[str]
) -> DataAndMetrics:
    """Apply a command line to a stored config. Any metrics that it adds replace the stored ones.

    The stored config may be somebody else's, so it can name classes of `trusted` modules only.
    """
    given = expand(arguments).given
    adds = any(name.startswith("metrics.") and value is not None for name, value in given)
    names = [item.name for item in fields(Stream)]
    data = {name: value for name, value in stored["data"].items() if name in names}
    kept = {"seed_everything": stored["seed_everything"], "data": data}
    if stored.get("metrics") and not adds:
        kept["metrics"] = stored["metrics"]
    with trusting_only(trusted):
        *_, resolved = _parse(expand([], on_top_of=kept))
    return build(expand(arguments, on_top_of=resolved))


def trust(modules: Collection[str]) -> None:
    """Import the user's own files, so that a run's config and snapshots may name their classes."""
    for module in modules:
        allow_plugins()
        try:
            importlib.import_module(module)
        except ModuleNotFoundError as error:
            raise UserError(f"--trust {module}: {error}; run this where {module}.py is") from None
