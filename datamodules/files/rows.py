"""Split a table into rows: lists of cells, or for JSON objects, values by their dotted keys."""

import csv
import io
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from emergence.core.settings import flatten
from emergence.datamodules.files.formats import DELIMITERS, SCAN_LINE, Source
from emergence.datamodules.files.lines import (
    MAX_DATA_BYTES,
    fault,
    number_lines,
    open_text,
    read_text,
    require_text,
)
from emergence.datamodules.files.tally import Tally
from emergence.errors import require

Row = list[Any] | dict[str, Any]
Rows = Iterator[tuple[int, Row]]
"""Each row with its line or, in a JSON array, its number."""

_TSV_CELL = re.compile(r'(?: *"(?!\s)((?:[^"]|"")*+)(?<!\s)" *|([^\t\n]*))(\t|\n|\Z)')
"""A spreadsheet quotes some cells. A quote mark that is set off by a space is a word."""


def read_rows(source: Source, tally: Tally) -> Rows:
    """Read the rows that are not blank. A JSON-lines file may be of any size."""
    path, kind = source
    if kind == "jsonl":
        return _json_lines(path, tally)
    if kind == "json":
        return _json_array(path)
    if kind == "parallel":
        return _parallel(path)
    text = _whole_text(path)
    if kind == "scan":
        lines = ((line, each.strip()) for line, each in number_lines(text) if each.strip())
        matches = ((line, SCAN_LINE.fullmatch(each)) for line, each in lines)
        return ((line, list(match.groups()) if match else []) for line, match in matches)
    rows = _tab_separated(text) if kind == "tsv" else _delimited(path, text, DELIMITERS[kind])
    return ((line, cells) for line, cells in rows if "".join(cells).strip())


def _whole_text(path: Path, most_bytes: int | None = None) -> str:
    return require_text(path, 1, read_text(path, most_bytes or MAX_DATA_BYTES))


def _tab_separated(text: str) -> Iterator[tuple[int, list[str]]]:
    if '"' not in text:
        yield from ((line, each.split("\t")) for line, each in number_lines(text))
        return
    line, cells = 1, []
    for match in _TSV_CELL.finditer(text):
        cells.append(match[2] if match[1] is None else match[1].replace('""', '"'))
        if match[3] != "\t":
            yield line, cells
            line, cells = line + 1 + sum(cell.count("\n") for cell in cells), []


def _delimited(path: Path, text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    line = 1
    for cells in reader:
        # The reader would take all that follows an unclosed quote for one cell.
        if cells and "\n" in cells[-1] and text.count('"') % 2 and text.endswith(cells[-1]):
            raise fault(path, line, "a quote is never closed; close it, or write it twice")
        yield line, cells
        line = reader.line_num + 1


def _parallel(path: Path) -> Rows:
    """Pair the lines of a `.src` file with those of the `.tgt` file beside it."""
    name = re.fullmatch(r"(.*)\.(src)(\.gz)?", path.name, re.IGNORECASE)
    if not name:
        raise fault(path, 0, "parallel files are NAME.src and NAME.tgt; give the first of them")
    other = path.with_name(f"{name[1]}.{'TGT' if name[2].isupper() else 'tgt'}{name[3] or ''}")
    sources, targets = (_whole_text(each).strip().split("\n") for each in (path, other))
    require(
        len(sources) == len(targets),
        f"{path} has {len(sources):,} lines and {other} has {len(targets):,}; "
        "give each input its output on the same line",
    )
    for line, cells in enumerate(zip(sources, targets, strict=True), 1):
        # Leaving out one such line would not help: every pair after it might be shifted.
        require(
            bool(cells[0].strip()) == bool(cells[1].strip()),
            f"line {line} is blank in only one of {path} and {other}; remove it from both",
        )
        if cells[0].strip():
            yield line, list(cells)


def read_json(path: Path, most_bytes: int | None = None) -> Any:
    """Parse a file that holds one JSON value."""
    text = _whole_text(path, most_bytes)
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        remedy = "for an object a line, name the file .jsonl" if "Extra" in error.msg else "fix it"
        raise fault(
            path, error.lineno, f"{error.msg} in the JSON, column {error.colno}; {remedy}"
        ) from None
    except (RecursionError, ValueError):
        raise fault(path, 0, "the JSON nests too deeply or has a huge number; fix it") from None


def _json_array(path: Path) -> Rows:
    """Read an array of records, which an object may hold beside other values."""
    content = read_json(path)
    if isinstance(content, dict):
        arrays = [
            key
            for key, value in content.items()
            if value and isinstance(value, list) and isinstance(value[0], dict)
        ]
        if len(arrays) > 1:
            raise fault(
                path, 0, f"it has records under {' and '.join(arrays[:2])}; save each apart"
            )
        content = content[arrays[0]] if arrays else [content]
    return enumerate(map(_row, content if isinstance(content, list) else [content]), 1)


def _json_lines(path: Path, tally: Tally) -> Rows:
    with open_text(path) as file:
        for line, text in enumerate(iter(lambda: file.readline(MAX_DATA_BYTES), ""), 1):
            if not require_text(path, line, text).strip():
                continue
            try:
                row = _row(json.loads(text))
            except (ValueError, RecursionError):
                tally.leave_out(fault(path, line, "the line is not one JSON value; correct it"))
            else:
                yield line, row


def _row(record: Any) -> Row:
    if isinstance(record, dict):
        return dict(flatten(record))
    return record if isinstance(record, list) else [record]
