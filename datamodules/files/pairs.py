"""Read input-output pairs, such as those of COGS, SCAN and PCFG SET, and minimal pairs."""

import os
import re
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

from emergence.datamodules.files.formats import PAIRS, TABLES, Paths, Source, find_sources, listed
from emergence.datamodules.files.lines import fault
from emergence.datamodules.files.tables import Layout, Role, read_table
from emergence.datamodules.files.tally import Tally

PAIR_ROLES = (
    Role("input", ("inputs", "source", "src", "sentence", "question", "command", "commands")),
    Role(
        "output", ("outputs", "target", "tgt", "logical form", "logical_form", "answer", "actions")
    ),
    Role("prefix", required=False, positional=False),
)
MINIMAL_PAIR_ROLES = (
    Role("good", ("sentence_good", "good_sentence", "grammatical")),
    Role("bad", ("sentence_bad", "bad_sentence", "ungrammatical")),
    Role("condition", ("uid",), required=False),
)

_SPLIT = re.compile(r"(?<![a-z])(train|dev|val|valid|validation|test|gen)(?![a-z])")


class Pair(NamedTuple):
    """Two texts, with single spaces between their words, and where they stand."""

    first: str
    second: str
    source: str = ""
    line: int = 0


def _spaced(text: str) -> str:
    # JSON can spell a decomposed accent by an escape, so normalising the file's text is not enough.
    return " ".join(unicodedata.normalize("NFC", text).split())


def pair_sources(paths: Paths, layout: Layout) -> list[Source]:
    """The files of pairs that a setting names."""
    return find_sources(paths, PAIRS, layout.format, layout.format_setting)


def pairs_of(source: Source, layout: Layout, tally: Tally) -> Iterator[Pair]:
    """Read a file's inputs and outputs. A column titled `prefix` belongs to the input."""
    for line, (first, second, prefix) in read_table(source, PAIR_ROLES, layout, tally):
        yield Pair(_spaced(f"{prefix} {first}"), _spaced(second), str(source.path), line)


def read_pairs(paths: Paths, layout: Layout | None = None) -> Iterator[Pair]:
    """Read the pairs of one split, and then report what was read."""
    layout, names = layout or Layout(), listed(paths)
    sources, tally = pair_sources(paths, layout), Tally(", ".join(names), "pairs")
    files = [str(path.absolute()) for path, _ in sources]
    below = len(os.path.commonpath(files)) if files else 0
    splits = {name for file in files for name in _SPLIT.findall(file[below:].lower())[-1:]}
    if len(splits) > 1 and len(sources) > len(names):
        problem = f"the folder holds the splits {' and '.join(sorted(splits))}"
        raise fault(tally.source, 0, f"{problem}; give one file, and the others under splits")
    for source in sources:
        for pair in pairs_of(source, layout, tally):
            tally.keep(pair.first, pair.second)
            yield pair
    tally.report()


def read_minimal_pairs(paths: Paths, layout: Layout, tally: Tally) -> Iterator[tuple[str, Pair]]:
    """Read each pair's condition, and its good and bad sentence.

    A file with no column for the condition is one condition, which is named after the file.
    """
    for source in find_sources(paths, TABLES, layout.format):
        own_name = source.path.name.partition(".")[0]
        for line, (good, bad, condition) in read_table(source, MINIMAL_PAIR_ROLES, layout, tally):
            yield condition or own_name, Pair(_spaced(good), _spaced(bad), str(source.path), line)
