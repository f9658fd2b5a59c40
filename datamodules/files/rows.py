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

_TSV_CELL = r'(?: *"(?!\s){quoted}(?<![ \t])" *|([^\t\n]*))(\t|\n|\Z)'
"""Only some writers of TSV quote cells, so a quote mark that is set off by a space is a word."""

_QUOTED = r'((?:[^"]|"")*+)'
_QUOTED_WITHIN_ROW = r'((?:[^"\t]|"")*+(?:[^"\n]|"")*+)'
"""No line ends after a tab, so a quotation that opens in one row cannot swallow many."""

_NEXT_ROW = re.compile(r"\n[^\t\n]+\t")
"""A line inside a quoted cell that could also be a row of its own."""


def read_rows(source: Source, tally: Tally) -> Rows:
    """Read the rows that are not blank. A JSON-lines file may be of any size."""
    path, kind = source
    if kind == "jsonl" and not _opens_array(path):
        return _json_lines(path, tally)
    if kind in ("json", "jsonl"):
        return _json_array(path)
    if kind == "parallel":
        return _parallel(path)
    text = _whole_text(path)
    if kind == "scan":
        lines = ((line, each.strip()) for line, each in number_lines(text) if each.strip())
        matches = ((line, SCAN_LINE.fullmatch(each)) for line, each in lines)
        return ((line, list(match.groups()) if match else []) for line, match in matches)
    if kind == "tsv":
        rows = _tab_separated(path, text, tally)
    else:
        rows = _delimited(path, text, DELIMITERS[kind])
    return ((line, cells) for line, cells in rows if "".join(cells).strip())


def _whole_text(path: Path, most_bytes: int | None = None) -> str:
    return require_text(path, 1, read_text(path, most_bytes or MAX_DATA_BYTES))


def _tab_separated(path: Path, text: str, tally: Tally) -> Iterator[tuple[int, list[str]]]:
    if '"' not in text:
        yield from ((line, each.split("\t")) for line, each in number_lines(text))
        return
    regular = len({each.count("\t") for each in text.split("\n") if each.strip()}) == 1
    cell = _TSV_CELL.format(quoted=_QUOTED_WITHIN_ROW if regular else _QUOTED)
    line, cells = 1, []
    for match in re.finditer(cell, text):
        inside, plain, end = match.groups("")
        cells.append(plain or inside.replace('""', '"'))
        if end != "\t":
            if regular and any(map(_NEXT_ROW.search, cells)):
                problem = "a quotation runs into the next line, so this may be one row or two"
                tally.leave_out(fault(path, line, f"{problem}; save the table as CSV"))
            else:
                yield line, cells
            line, cells = line + 1 + "".join(cells).count("\n"), []


def _delimited(path: Path, text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    line = 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error:
        remedy = "put the whole cell in quotes, and write each quote inside it twice"
        raise fault(path, line, f"a quote is never closed at a cell's end; {remedy}") from None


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


def _opens_array(path: Path) -> bool:
    with open_text(path) as file:
        return bool(re.match(r"\s*\[\s*\{", file.read(100)))


def _json_array(path: Path) -> Rows:
    content = read_json(path)
    records = _records_in(path, content) if isinstance(content, dict) else content
    return enumerate(map(_row, records if isinstance(records, list) else [records]), 1)


def _records_in(path: Path, content: dict[str, Any]) -> list:
    """The records of a JSON object: an array in it, or a table in any of pandas' orientations."""
    lists = {key: value for key, value in content.items() if value and isinstance(value, list)}
    arrays = [key for key, value in lists.items() if isinstance(value[0], dict)]
    if len(arrays) > 1:
        raise fault(path, 0, f"it has records under {' and '.join(arrays[:2])}; save each apart")
    if arrays:
        return lists[arrays[0]]
    if {"columns", "data"} <= lists.keys() and all(isinstance(row, list) for row in lists["data"]):
        return [dict(zip(map(str, lists["columns"]), row, strict=False)) for row in lists["data"]]
    if len(lists) == len(content):
        if len(set(map(len, lists.values()))) > 1:
            raise fault(path, 0, "its arrays differ in length; save it as an array of records")
        return [dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True)]
    if not all(isinstance(value, dict) for value in content.values()):
        return [content]
    if not all(key.isdecimal() for value in content.values() for key in value):
        return list(content.values())
    rows: dict[str, dict[str, Any]] = {}
    for title, column in content.items():
        for index, cell in column.items():
            rows.setdefault(index, {})[title] = cell
    return list(rows.values())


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
