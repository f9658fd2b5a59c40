"""Show the samples and statistics of a config's language or of a file of data."""

import argparse
import json
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from emergence.config.arguments import expand
from emergence.config.data import build
from emergence.core.waiting import announcing
from emergence.datamodules.description import describe, oracle_losses
from emergence.datamodules.files.formats import (
    GRAMMARS,
    PAIRS,
    TABLES,
    TEXTS,
    extension,
    find_sources,
)
from emergence.datamodules.files.grammars import shipped
from emergence.datamodules.files.lines import printable
from emergence.datamodules.files.pairs import MINIMAL_PAIR_ROLES, PAIR_ROLES, read_minimal_pairs
from emergence.datamodules.files.tables import Layout, first_row, has_titles
from emergence.datamodules.files.tally import Tally
from emergence.datamodules.files.text_files import TEXT_ROLES
from emergence.datamodules.statistics import TOKENS
from emergence.errors import require, require_at_least

MAX_TOKENS = 1 << 24

SETTING = re.compile(r"--(config|seed_everything|\w+\.[^=]*)(=|$)")
TRAINING_ONLY = (
    *("model", "trainer", "metrics", "analysis", "checkpoint", "stop", "run_dir"),
    *("changes", "interventions"),
)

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
    options = _parser().parse_args([other for other in line.arguments if not SETTING.match(other)])
    require_at_least(0, samples=options.samples)
    require(1 <= options.tokens <= MAX_TOKENS, f"--tokens must be from 1 to {MAX_TOKENS:,}")
    if options.file is not None:
        require(
            Path(options.file).suffix.lower() not in (".yaml", ".yml"),
            f"{options.file} is a config, not data; use --config {options.file}",
        )
        require(
            not line.configs,
            f"give a file or --config; for both, use --data.language.path {options.file}",
        )
        if not (language := _language_of(options.file, dict(line.given))):
            layout = Layout(dict(line.given).get("data.language.format"))
            return _show_minimal_pairs(options.file, layout, options.json)
        line = expand(arguments, on_top_of={"data": {"language": language}})
    elif not line.sets("data.language"):
        line = expand(["--config", "quick", *arguments])
    line.arguments = list(filter(SETTING.match, line.arguments))
    stream = build(line.without(TRAINING_ONLY)).stream
    with announcing("measuring the language"):
        description = describe(stream, options.tokens, options.samples)
    # Checking a file must be quick, so the oracles' losses are skipped. A grammar's
    # report has exact figures instead.
    description["oracles"] = oracle_losses(stream) if options.file is None else {}
    print(json.dumps(description, indent=2) if options.json else "\n".join(_lines(description)))


def _language_of(file: str, given: dict[str, Any]) -> dict[str, Any] | None:
    """The language that reads a file, as a config gives it. Minimal pairs have none."""
    kind = given.get("data.language")
    if kind is None:
        if file in shipped() or extension(Path(file)) in (".fcfg", ".irtg"):
            return {"class_path": "Grammar", "init_args": {"path": file}}
        accepted = list(dict.fromkeys([*GRAMMARS, *PAIRS, *TEXTS]))
        source, *_ = find_sources(file, accepted, given.get("data.language.format"))
        titles = first_row(source) if source.format in TABLES else []
        if has_titles(titles, MINIMAL_PAIR_ROLES):
            return None
        text = "data.language.field" in given or source.format == "text"
        if text or (has_titles(titles, TEXT_ROLES) and not has_titles(titles, PAIR_ROLES)):
            kind = "Text"
        else:
            kind = "Grammar" if source.format in GRAMMARS else "Pairs"
    if kind == "Text":  # A short file has too few tokens for the usual share to fill a window.
        return {"class_path": kind, "init_args": {"files": file, "held_out": 0.5, "context": 16}}
    return {"class_path": kind, "init_args": {"path": file}}


def _show_minimal_pairs(file: str, layout: Layout, as_json: bool) -> None:
    tally, counts = Tally(file, "minimal pairs"), Counter[str]()
    for condition, pair in read_minimal_pairs(file, layout, tally):
        tally.keep(pair.first, pair.second)
        counts[condition] += 1
    tally.report()
    rows = (f"{count:8,}  {printable(name)}" for name, count in counts.items())
    print(
        json.dumps({"conditions": counts}) if as_json else "\n".join(["   pairs  condition", *rows])
    )


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "emergence inspect",
        description=__doc__,
        epilog="--config NAME, --data.* and --seed_everything work as in fit, whose other "
        "settings are ignored. With no language given, it starts from quick.",
        allow_abbrev=False,
    )
    parser.add_argument(
        "file", nargs="?", help="a grammar, treebank, pairs or text, or a shipped grammar"
    )
    parser.add_argument("--json", action="store_true", help="print JSON, for scripts")
    parser.add_argument("--samples", type=int, default=3, help="windows to show (%(default)s)")
    parser.add_argument("--tokens", type=int, default=TOKENS, help="to measure (%(default)s)")
    parser.add_argument("--run_dir", help=argparse.SUPPRESS)
    return parser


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
        optimal = ", Bayes-optimal: the entropy" if oracle["bayes_optimal"] else ""
        yield _row(name, oracle["loss"], f"± {oracle['standard_error']:.4f}{optimal}")


def _section(title: str, items: list[str]) -> Iterator[str]:
    if items:
        yield f"\n{title}"
    yield from (f"  {printable(item)}" for item in items)


def _row(label: str, value: float | str, note: str = "") -> str:
    if isinstance(value, str):
        shown = printable(value)
    else:
        shown = f"{value:,.0f}" if value == int(value) else f"{value:,.4f}"
    return f"  {label.replace('_', ' '):28}{shown:>10}  {note}".rstrip()
