"""Choose a table's columns, by their titles or as the user says, and read their cells."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from statistics import mode
from typing import Any, NamedTuple

from emergence.datamodules.files.formats import DELIMITERS, TABLES, Source
from emergence.datamodules.files.lines import fault, quoted
from emergence.datamodules.files.listing import show_some
from emergence.datamodules.files.rows import Row, read_rows
from emergence.datamodules.files.tally import Tally

HEAD_ROWS = 200
"""The columns are chosen by this many rows."""

_ID_TITLES = {"id", "idx", "uid", "unnamed: 0"}
_NUMBER_TITLES = {"", "index", "no", "no.", "#", "row"}
"""These may also be the input of a first pair, so they count only above row numbers."""

_SURROGATE = re.compile("[\ud800-\udfff]")


class Role(NamedTuple):
    """A column that a reader wants.

    Attributes:
        name: What the column holds, and its most usual title.
        titles: Its other titles, in lower case.
        required: Whether every table has it. The required roles come first.
        positional: Whether a table with no known titles has it in the next column.
    """

    name: str
    titles: tuple[str, ...] = ()
    required: bool = True
    positional: bool = True


@dataclass(frozen=True)
class Layout:
    """What the user has said of a table. The content decides whatever is None.

    Attributes:
        format: The file's format.
        columns: The column of each role, by its title or its number from 1.
        header: Whether the first row holds titles.
        format_setting: The name of the setting that gives `format`, for messages.
        columns_setting: The name of the setting that gives `columns`.
    """

    format: str | None = None
    columns: Sequence[str | int] | None = None
    header: bool | None = None
    format_setting: str = "format"
    columns_setting: str = "columns"


def read_table(
    source: Source, roles: Sequence[Role], layout: Layout, tally: Tally
) -> Iterator[tuple[int, list[str]]]:
    """Yield each row's line, and its cell for each role. An optional role may have ""."""
    path, rows = source.path, read_rows(source, tally)
    head = list(islice(rows, HEAD_ROWS))
    needed = [role.name for role in roles if role.required]
    keys: Sequence[Any] = [0, 1]
    header_line, header, width = 0, None, 0
    if any(isinstance(row, dict) for _, row in head):
        keys = _keys(path, [row for _, row in head if isinstance(row, dict)], roles, layout)
    elif head and source.format in TABLES:
        if len(needed) > 1 and all(len(row) < 2 for _, row in head):
            problem = f"read as {source.format}, no row has both {' and '.join(needed)}"
            raise fault(path, 0, f"{problem}; add the column, or set {layout.format_setting}")
        # Rows above the first full one, such as a caption, are left out below.
        full = [(line, row) for line, row in head if sum(map(bool, row)) >= len(needed)] or head
        titles = _titles([row for _, row in full], roles, layout)
        keys, has_header = _positions(path, titles, [row for _, row in full[1:]], roles, layout)
        if has_header:
            header_line, header = full[0]
        elif layout.header is None:
            tally.remark = " (if that is a header, set header to true)"
        # A comma that is not quoted would cut a cell short, and shift the later ones.
        if source.format in DELIMITERS:
            width = max(len(titles), len(header)) if header else mode(len(row) for _, row in head)
    keys = [*keys, *[None] * (len(roles) - len(keys))]
    for line, row in chain(head, rows):
        if line <= header_line or row == header:
            if line != header_line:
                tally.dropped["captions and repeated headers"] += 1
            continue
        cells = [_cell(row, key) for key in keys]
        if width and any(cell.strip() for cell in islice(row, width, None)):
            tally.leave_out(fault(path, line, "the row has too many cells; put its text in quotes"))
        elif all(cells[: len(needed)]):
            yield line, cells
        elif (
            len(roles) == 1 and isinstance(blank := _value(row, keys[0]), str) and not blank.strip()
        ):
            tally.dropped["blank texts"] += 1  # Exports of WikiText have one for each blank line.
        else:
            message = f"the row has no {needed[cells.index('')]}; correct or remove it"
            tally.leave_out(fault(path, line, message))


def first_row(source: Source) -> list[str]:
    """The cells or keys of a table's first row below any caption, which may be its titles."""
    rows = islice(read_rows(source, Tally(source.path, "rows")), HEAD_ROWS)
    head = [list(map(str, row)) for _, row in rows]
    return next((row for row in head if len(row) > 1), head[0] if head else [])


def has_titles(titles: list[str], roles: Sequence[Role]) -> bool:
    """Whether a row has a known title for each required role."""
    return all(_matches(titles, role) for role in roles if role.required)


def _value(row: Row, key: Any) -> Any:
    if isinstance(row, dict):
        return row.get(key)
    return row[key] if isinstance(key, int) and key < len(row) else None


def _cell(row: Row, key: Any) -> str:
    """A cell's text, or "" if it is missing or is not text."""
    value = _value(row, key)
    if isinstance(value, float) and math.isnan(value):  # Python writes a missing cell so.
        return ""
    if isinstance(value, list) and all(isinstance(word, str | int) for word in value):
        value = " ".join(map(str, value))
    text = str(value).strip() if isinstance(value, str | int | float) else ""
    return text if text.isascii() or not _SURROGATE.search(text) else ""


def _keys(path: Path, rows: list[dict[str, Any]], roles: Sequence[Role], layout: Layout) -> list:
    """The key of each role in JSON objects."""
    titles = list(dict.fromkeys(key for row in rows for key in row))
    places = _given(path, titles, roles, layout) or _by_title(path, titles, roles, layout)
    texts = [
        at
        for at, key in enumerate(titles)
        if isinstance(rows[0].get(key), str | list) and key.lower() not in _ID_TITLES
    ]
    if not places and len(roles) == len(texts) == 1:
        places = list(texts)
    if not places:
        raise _ask(path, f"its fields are {show_some(titles)}", roles, layout)
    return [None if at is None else titles[at] for at in places]


def _titles(rows: list[Row], roles: Sequence[Role], layout: Layout) -> list[str]:
    """The first row's cells, each at the place of the column that it would name."""
    titles = [str(cell).strip() for cell in rows[0]]
    while len(titles) > 1 and not titles[-1]:
        titles.pop()
    # R's `write.table` numbers the rows, and leaves that column out of the header.
    wider = all(_cell(row, len(titles)) for row in rows[1:])
    if wider and _are_row_ids(rows[1:], 0) and (layout.header or has_titles(titles, roles)):
        return ["", *titles]
    return titles


def _positions(
    path: Path, titles: list[str], rows: list[Row], roles: Sequence[Role], layout: Layout
) -> tuple[Sequence[int | None], bool]:
    """The column of each role, and whether `titles`, the row above `rows`, is a header."""
    needed = sum(role.required for role in roles)
    indices = 0
    for title in map(str.lower, titles[:-needed]):
        # Tables that were joined repeat their row numbers.
        numbered = rows and all(_cell(row, indices)[-1:].isdecimal() for row in rows)
        if title not in _ID_TITLES and not (numbered and title in _NUMBER_TITLES):
            break
        indices += 1
    header = layout.header
    if header is None:
        named = any(not str(each).isdecimal() for each in layout.columns or ())
        header = has_titles(titles, roles) or indices > 0 or named
    places = _given(path, titles, roles, layout, titled=header)
    if header and not places:
        places = _by_title(path, titles, roles, layout)
    if not places:
        first = indices if header else 0
        if not first and len(titles) > needed and _are_row_ids(rows, 0):
            raise _ask(path, "its first column seems to number the rows", roles, layout)
        if needed == 1 and len(titles) > first + 1:
            raise _ask(path, f"it has {len(titles)} columns", roles, layout)
        places = [first + at if role.positional else None for at, role in enumerate(roles)]
        for role, place in zip(roles[:needed], places, strict=False):
            if header and (found := _matches(titles, role)) and place not in found:
                raise _ask(path, f"only the {role.name} has a known title", roles, layout)
    return places, header


def _are_row_ids(rows: list[Row], column: int) -> bool:
    """Whether a column has distinct numbers, perhaps after one prefix, as in `q1` and `q2`."""
    cells = [_cell(row, column) for row in rows]
    prefixes = {cell.rstrip("0123456789") for cell in cells}
    numbered = all(cell[-1:].isdecimal() and " " not in cell for cell in cells)
    return numbered and len(set(cells)) == len(cells) > 1 and len(prefixes) == 1


def _matches(titles: list[str], role: Role) -> list[int]:
    """The columns with a title of this role. Its own name and an unnested key come first."""
    ranks = {
        at: (title.count("."), name != role.name)
        for at, title in enumerate(titles)
        if (name := title.rpartition(".")[2].strip().removeprefix("# ").lower())
        in (role.name, *role.titles)
    }
    return [at for at, rank in ranks.items() if rank == min(ranks.values())]


def _by_title(
    path: Path, titles: list[str], roles: Sequence[Role], layout: Layout
) -> list[int | None]:
    """The column of each role by its known titles, or an empty list if one is lacking."""
    found = [_matches(titles, role) for role in roles]
    if not all(places for places, role in zip(found, roles, strict=True) if role.required):
        return []
    for places, role in zip(found, roles, strict=True):
        if len(places) > 1:
            choices = " or ".join(titles[at] for at in places)
            raise _ask(path, f"the {role.name} could be {choices}", roles, layout)
    return [places[0] if places else None for places in found]


def _given(
    path: Path, titles: list[str], roles: Sequence[Role], layout: Layout, titled: bool = True
) -> list[int | None]:
    """The columns that the user has chosen, if any."""
    if not layout.columns:
        return []
    if not sum(role.required for role in roles) <= len(layout.columns) <= len(roles):
        raise _ask(path, f"{len(layout.columns)} columns are given", roles, layout)
    places: list[int | None] = []
    for column in layout.columns:
        name, own = str(column), Role(str(column).lower())
        if titled and isinstance(column, str) and name in titles:
            places.append(titles.index(name))
        elif name.isdecimal() and 1 <= int(name) <= len(titles):
            places.append(int(name) - 1)
        elif titled and len(alike := _matches(titles, own)) == 1:
            places += alike
        else:
            problem = f"there is no column {column!r} in {show_some(map(quoted, titles))}"
            raise _ask(path, problem, roles, layout)
    rest = (_matches(titles, role) if titled else [] for role in roles[len(places) :])
    return places + [found[0] if len(found) == 1 else None for found in rest]


def _ask(path: Path, problem: str, roles: Sequence[Role], layout: Layout) -> Exception:
    names = [role.name for role in roles if role.required]
    example = "2" if len(names) == 1 else "'[2, 3]'"
    return fault(
        path,
        0,
        f"{problem}; give the {' and the '.join(names)} in {layout.columns_setting}, by title or "
        f"by number from 1, such as {example}",
    )
