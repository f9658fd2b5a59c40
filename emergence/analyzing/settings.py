"""The data and metrics of a run's config and a command line, built without trusting the config."""

import importlib
import json
from dataclasses import dataclass, fields
from typing import Any

import yaml
from jsonargparse import ArgumentParser, Namespace

from emergence.callbacks.measuring.metric import Metric
from emergence.config.arguments import allow_plugins, expand, instantiate, parse
from emergence.config.cli import metric_names
from emergence.core.exports import import_all
from emergence.core.settings import fill_seeds
from emergence.datamodules.stream import Stream
from emergence.errors import UserError, require
from emergence.run.folder import RunFolder


@dataclass
class Settings:
    """What is measured, and on what.

    Attributes:
        stream: The data. Its language has yet to be built or restored.
        metrics: By the names under which they log.
        config: The same as plain data, with the seeds filled in.
    """

    stream: Stream
    metrics: dict[str, Metric]
    config: dict[str, Any]


def trust(modules: list[str]) -> None:
    """Import the user's own files, so that a run's config and snapshots may name their classes."""
    for module in modules:
        allow_plugins()
        try:
            importlib.import_module(module)
        except ModuleNotFoundError as error:
            raise UserError(f"--trust {module}: {error}; run this where {module}.py is") from None


def stream_settings(config: dict[str, Any]) -> dict[str, Any]:
    """The part of a config's `data` that says what the examples are."""
    names = [item.name for item in fields(Stream)]
    return {name: value for name, value in config["data"].items() if name in names}


def build(base: dict[str, Any], arguments: list[str], trusted: list[str]) -> Settings:
    """Apply a command line to a config. If it adds metrics, the config's own are left out."""
    given = expand(arguments).given
    adds = any(name.startswith("metrics.") and value is not None for name, value in given)
    kept = {"data": stream_settings(base)}
    own = {name: metric for name, metric in (base.get("metrics") or {}).items() if metric}
    if own and not adds:
        kept["metrics"] = own
    _check_classes(kept, trusted)
    for package in ("datamodules.languages", "callbacks.metrics"):
        import_all(f"emergence.{package}")
    first = f"--config={json.dumps(kept)}"
    line = expand(arguments, on_top_of=kept)
    parser = ArgumentParser(prog="emergence analyze", exit_on_error=False)
    parser.add_argument("--config", action="config")
    parser.add_class_arguments(Stream, "data")
    for name in metric_names(line):
        parser.add_argument(f"--metrics.{name}", type=Metric | None)
    if arguments:
        # Alone first: a class that it names in short form must not be sought in this folder.
        parse(parser, [first])
        allow_plugins()
    parsed = parse(parser, line.arguments)
    fill_seeds(parsed, base["seed_everything"])
    config = yaml.safe_load(parser.dump(parsed, skip_unset=False))
    built = instantiate(parser, parsed)
    metrics = vars(built.get("metrics") or Namespace())
    return Settings(
        built.data,
        {name: metric for name, metric in metrics.items() if metric is not None},
        {"seed_everything": base["seed_everything"], **config},
    )


def run_stream(folder: RunFolder, trusted: list[str]) -> Stream:
    """The data that a run was trained on, with the grammar that it kept."""
    stream = build(folder.config() | {"metrics": None}, [], trusted).stream
    stream.language.restore(folder.language())
    return stream


def _check_classes(settings: Any, trusted: list[str]) -> None:
    """Importing runs code, so a config from elsewhere does not get to choose what is imported."""
    if isinstance(settings, dict):
        module = str(settings.get("class_path", "")).rpartition(".")[0]
        require(
            module.partition(".")[0] in ("", "emergence") or module in trusted,
            f"the run's config names {settings.get('class_path')}; "
            f"add --trust {module} to run that code",
        )
        settings = list(settings.values())
    if isinstance(settings, list):
        for item in settings:
            _check_classes(item, trusted)
