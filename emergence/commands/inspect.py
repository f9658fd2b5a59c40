"""Show the samples and statistics of a config's language or of a grammar file."""

import argparse
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jsonargparse import ArgumentParser

from emergence.config.arguments import allow_plugins, expand, instantiate, parse
from emergence.core.exports import import_all
from emergence.core.settings import fill_seeds
from emergence.datamodules.description import describe, oracle_losses
from emergence.datamodules.statistics import TOKENS
from emergence.datamodules.stream import Stream
from emergence.errors import require, require_at_least

MAX_TOKENS = 1 << 24

SETTING = re.compile(r"--(config|seed_everything|\w+\.[^=]*)(=|$)")
TRAINING_ONLY = ("model", "trainer", "metrics", "analysis", "checkpoint", "stop", "run_dir")
LOADER_ONLY = ("batch_size", "workers")

NOTES = {
    "frequency": "of the second half's tokens came earlier in the window",
    "reliability": "of those are followed by a token that followed them before",
    "unigram_entropy": "nats",
    "zipf_exponent": "0 is flat, 1 is Zipf's law",
    "sentence_length": "words, in sentences that a window holds whole",
}


def main(arguments: list[str]) -> None:
    """Print the description, as text or as JSON."""
    line = expand(arguments)
    settings = [argument for argument in line.arguments if SETTING.match(argument)]
    options = _parser().parse_args([other for other in line.arguments if other not in settings])
    require_at_least(0, samples=options.samples)
    require(1 <= options.tokens <= MAX_TOKENS, f"--tokens must be from 1 to {MAX_TOKENS:,}")
    if options.file is not None:
        require(
            Path(options.file).suffix.lower() not in (".yaml", ".yml"),
            f"{options.file} is a config, not a grammar; use --config {options.file}",
        )
        require(
            not any(setting.startswith("--config") for setting in settings),
            f"give a grammar file or --config; for both, use --data.language.path {options.file}",
        )
        language = {"class_path": "Grammar", "init_args": {"path": options.file}}
        settings.insert(0, f"--config={json.dumps({'data': {'language': language}})}")
    elif not line.sets("data.language"):
        settings = expand(["--config", "quick"]).arguments + settings
    stream = _stream(settings)
    description = describe(stream, options.tokens, options.samples)
    # A grammar file is being checked, which must be quick; its report has exact figures instead.
    description["oracles"] = oracle_losses(stream) if options.file is None else {}
    print(json.dumps(description, indent=2) if options.json else "\n".join(_lines(description)))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "emergence inspect",
        description=__doc__,
        epilog="--config NAME, --data.* and --seed_everything work as in fit, whose other "
        "settings are ignored. With no language given, it starts from quick.",
        allow_abbrev=False,
    )
    parser.add_argument("file", nargs="?", help="a grammar file, or a shipped grammar's name")
    parser.add_argument("--json", action="store_true", help="print JSON, for scripts")
    parser.add_argument("--samples", type=int, default=3, help="windows to show (%(default)s)")
    parser.add_argument("--tokens", type=int, default=TOKENS, help="to measure (%(default)s)")
    parser.add_argument("--run_dir", help=argparse.SUPPRESS)
    return parser


def _stream(settings: list[str]) -> Stream:
    """The data that `fit` would train on with these settings."""
    allow_plugins()
    import_all("emergence.datamodules.languages")
    parser = ArgumentParser(prog="emergence inspect", exit_on_error=False)
    parser.add_argument("--config", action="config")
    parser.add_argument("--seed_everything", type=int, default=0)
    parser.add_class_arguments(Stream, "data")
    for name in LOADER_ONLY:
        parser.add_argument(f"--data.{name}", type=int)
    config = parse(parser, list(_without_training(settings)))
    for name in LOADER_ONLY:
        del config.data[name]
    fill_seeds(config, config.seed_everything)
    return instantiate(parser, config).data


def _without_training(settings: list[str]) -> Iterator[str]:
    for setting in settings:
        option, _, value = setting.partition("=")
        if option == "--config" and value:
            items = json.loads(value).items()
            kept = {key: item for key, item in items if key.split(".")[0] not in TRAINING_ONLY}
            yield f"--config={json.dumps(kept)}"
        elif option[2:].split(".")[0] not in TRAINING_ONLY:
            yield setting


def _lines(description: dict[str, Any]) -> Iterator[str]:
    control = f" ({description['control']} control)" if description["control"] else ""
    yield (
        f"{description['language']}{control}: {description['vocabulary']:,} ids, "
        f"windows of {description['context']:,} tokens"
    )
    for label, value in description["report"].items():
        if isinstance(value, list):
            yield from _section(label.replace("_", " ").capitalize(), value)
        else:
            yield _row(label, value)
    yield from _section("Samples", description["samples"])
    yield f"\nMeasured on {description['windows']:,} training windows"
    statistics = description["statistics"]
    for name, value in statistics.items():
        null = statistics.get(f"{name}/null")
        if not name.endswith("/null"):
            shuffled = "" if null is None else f" ({null:.3f} if shuffled)"
            yield _row(name, value, NOTES.get(name, "") + shuffled)
    for name, length in description["sentence_lengths"].items():
        yield _row(f"  {name}", length)
    shares = (f"{word} {share:.3f}" for word, share in description["commonest"])
    yield from _section("Commonest words", [", ".join(shares)])
    if description["oracles"]:
        yield "\nOracles' held-out loss, in nats a target"
    for name, oracle in description["oracles"].items():
        optimal = oracle["bayes_optimal"] * ", Bayes-optimal: the entropy"
        yield _row(name, oracle["loss"], f"± {oracle['standard_error']:.4f}{optimal}")


def _section(title: str, items: list[str]) -> Iterator[str]:
    if items:
        yield f"\n{title}"
    yield from (f"  {_printable(item)}" for item in items)


def _row(label: str, value: float | str, note: str = "") -> str:
    if isinstance(value, str):
        shown = _printable(value)
    else:
        shown = f"{value:,.0f}" if value == int(value) else f"{value:,.4f}"
    return f"  {label.replace('_', ' '):28}{shown:>10}  {note}".rstrip()


def _printable(text: str) -> str:
    """Words come from users' files, and a terminal would obey the control characters in them."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)
