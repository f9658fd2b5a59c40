"""Read input-output pairs: a `.tsv` file like COGS, or `.src` and `.tgt` files like PCFG SET."""

import re
from collections.abc import Iterator
from pathlib import Path

from emergence.errors import UserError, require

MAX_BYTES = 256 << 20

Pair = tuple[list[str], list[str]]
"""The words of an input and of its output."""

_QUOTED = re.compile(r'"(?! )((?:[^"]|"")*)(?<! )"')
_QUOTED_TAB = re.compile(r'(?:[^\t]*\t)?"(?!\s)(?:[^"\t]|"")*\t(?:[^"]|"")*(?<!\s)"(?:\t|$)')
_INPUT_TITLES = {"input", "inputs", "source", "src", "sentence", "question"}
_OUTPUT_TITLES = {"output", "outputs", "target", "tgt", "logical form", "logical_form", "answer"}


def read_pairs(path: str | Path) -> list[Pair]:
    """Read all the pairs of a file, splitting words at white space."""
    return [pair for _, pair in numbered_pairs(path)]


def numbered_pairs(path: str | Path) -> Iterator[tuple[int, Pair]]:
    """Iterate over (line number, pair) for each pair of a file."""
    path = Path(path).expanduser()
    kind = path.suffix.lower()
    require(
        kind in (".tsv", ".src"),
        f"{path}: pairs are read from a .tsv file (input, tab, output), or from a .src file with a "
        ".tgt file beside it; give one of those",
    )
    return _from_columns(path) if kind == ".tsv" else _from_two_files(path)


def _lines(path: Path) -> list[tuple[int, str]]:
    """The lines that are not blank, with their numbers."""
    try:
        require(
            path.stat().st_size <= MAX_BYTES,
            f"{path} is above the limit of {MAX_BYTES >> 20} MiB; use a part of it",
        )
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}; check the path") from None
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    require("\0" not in text, f"{path} is not UTF-8 text; save it as UTF-8")
    lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    require(lines, f"{path} is empty; put one pair on each line")
    return lines


def _from_columns(path: Path) -> Iterator[tuple[int, Pair]]:
    lines = _lines(path)
    require(
        not _has_row_numbers(lines),
        f"{path}: the first column numbers the rows, and would be read as the input; remove it",
    )
    for index, (number, line) in enumerate(lines):
        require(
            not _QUOTED_TAB.match(line),
            f"{path}:{number}: a quoted cell holds a tab; replace the tab by a space",
        )
        source, _, rest = line.partition("\t")
        source, target = _unquoted(source), _unquoted(rest.partition("\t")[0])
        require(
            source and target,
            f"{path}:{number}: expected an input, one tab and an output; correct or remove it",
        )
        require(
            index or source.lower() not in _INPUT_TITLES or target.lower() not in _OUTPUT_TITLES,
            f"{path}:{number}: this is a header, and every line must be a pair; remove it",
        )
        yield number, (source.split(), target.split())


def _has_row_numbers(lines: list[tuple[int, str]]) -> bool:
    """Whether the first of three or more columns counts from 0 or 1, perhaps under a header."""
    rows = lines[1:]
    return len(rows) > 1 and any(
        all(
            line.startswith(f"{count}\t") and line.strip().count("\t") > 1
            for count, (_, line) in enumerate(rows, second)
        )
        for second in range(3)
    )


def _unquoted(cell: str) -> str:
    """Remove the quotes that spreadsheets put around a cell that contains a comma.

    A quote mark that is set off by spaces is a word, and is kept.
    """
    quoted = _QUOTED.fullmatch(cell.strip())
    return (quoted[1].replace('""', '"') if quoted else cell).strip()


def _from_two_files(path: Path) -> Iterator[tuple[int, Pair]]:
    other = path.with_suffix(".TGT" if path.suffix.isupper() else ".tgt")
    sources, targets = _lines(path), _lines(other)
    require(
        len(sources) == len(targets),
        f"{path} has {len(sources):,} lines of text and {other} has {len(targets):,}; "
        "give each input one output, and none that is empty",
    )
    shift = targets[0][0] - sources[0][0]
    for (number, source), (target_number, target) in zip(sources, targets, strict=True):
        require(
            target_number - number == shift,
            f"{path}:{number} would be paired with {other}:{target_number}, since only one of them "
            "has a blank line above; remove the blank lines",
        )
        yield number, (source.split(), target.split())
