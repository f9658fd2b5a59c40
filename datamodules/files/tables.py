"""Choose a table's columns, by their titles or as the user says, and read their cells."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

from emergence.datamodules.files.formats import TABLES, Source
from emergence.datamodules.files.lines import fault, quoted
from emergence.datamodules.files.listing import show_some
from emergence.datamodules.files.rows import Row, read_rows
from emergence.datamodules.files.tally import Tally

HEAD_ROWS = 200
"""The columns are chosen by this many rows."""

_INDEX_TITLES = {"id", "idx", "index", "uid", "no", "no.", "#", "row", "unnamed: 0"}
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
    header_line = 0
    if any(isinstance(row, dict) for _, row in head):
        keys = _keys(path, [row for _, row in head if isinstance(row, dict)], roles, layout)
    elif head and source.format in TABLES:
        # Rows above the first full one, such as a caption, are left out below.
        full = [(line, row) for line, row in head if sum(map(bool, row)) >= len(needed)] or head
        keys, has_header = _positions(path, [row for _, row in full], roles, layout)
        header_line = full[0][0] if has_header else 0
        if not has_header and layout.header is None:
            tally.remark = " (if that is a header, set header to true)"
    keys = [*keys, *[None] * (len(roles) - len(keys))]
    # A comma that is not quoted would cut a cell short, and shift the later ones.
    widths = [len(row) for _, row in head]
    widest = (
        max(widths, key=widths.count) if head and source.format in ("csv", "semicolons") else None
    )
    for line, row in chain(head, rows):
        if line == header_line:
            continue
        cells = [_cell(row, key) for key in keys]
        if widest and any(islice(row, widest, None)):
            tally.leave_out(fault(path, line, "the row has too many cells; put its text in quotes"))
        elif all(cells[: len(needed)]):
            yield line, cells
        else:
            message = f"the row has no {needed[cells.index('')]}; correct or remove it"
            tally.leave_out(fault(path, line, message))


def has_titles(source: Source, roles: Sequence[Role]) -> bool:
    """Whether a table's first row has a known title for each required role."""
    _, row = next(read_rows(source, Tally(source.path, "rows")), (0, list[str]()))
    return all(_matches(list(map(str, row)), role) for role in roles if role.required)


def _cell(row: Row, key: Any) -> str:
    """A cell's text, or "" if it is missing or is not text."""
    if isinstance(row, dict):
        value = row.get(key)
    else:
        value = row[key] if isinstance(key, int) and key < len(row) else None
    if isinstance(value, list) and all(isinstance(word, str | int) for word in value):
        value = " ".join(map(str, value))
    text = str(value).strip() if isinstance(value, str | int | float) else ""
    return text if text.isascii() or not _SURROGATE.search(text) else ""


def _keys(path: Path, rows: list[dict[str, Any]], roles: Sequence[Role], layout: Layout) -> list:
    """The key of each role in JSON objects."""
    titles = list(dict.fromkeys(key for row in rows for key in row))
    places = _given(path, titles, roles, layout) or _by_title(path, titles, roles, layout)
    texts = [at for at, key in enumerate(titles) if isinstance(rows[0].get(key), str)]
    if not places and len(roles) == len(texts) == 1:
        places = list(texts)
    if not places:
        raise _ask(path, f"its fields are {show_some(titles)}", roles, layout)
    return [None if at is None else titles[at] for at in places]


def _positions(
    path: Path, rows: list[Row], roles: Sequence[Role], layout: Layout
) -> tuple[Sequence[int | None], bool]:
    """The column of each role, and whether the first row is a header."""
    titles = [str(cell).strip() for cell in rows[0]]
    while titles and not titles[-1] and len(titles) > 1:
        titles.pop()
    needed = sum(role.required for role in roles)
    spare = len(titles) > needed
    numbered = spare and _are_row_ids([_cell(row, 0) for row in rows[1:]])
    indexed = spare and (titles[0].lower() in _INDEX_TITLES or (numbered and not titles[0]))
    header = layout.header
    if header is None:
        known = all(_matches(titles, role) for role in roles if role.required)
        header = known or indexed or any(not str(each).isdecimal() for each in layout.columns or ())
    places = _given(path, titles, roles, layout, titled=header)
    if header and not places:
        places = _by_title(path, titles, roles, layout)
    if not places:
        first = int(header and indexed)
        if numbered and not first:
            raise _ask(path, "its first column seems to number the rows", roles, layout)
        if needed == 1 and len(titles) > first + 1:
            raise _ask(path, f"it has {len(titles)} columns", roles, layout)
        places = [first + at if role.positional else None for at, role in enumerate(roles)]
    return places, header


def _are_row_ids(cells: list[str]) -> bool:
    """Whether the cells are distinct numbers, perhaps after one prefix, as in `q1` and `q2`."""
    prefixes = {match and match[1] for match in (re.fullmatch(r"(\S*?)\d+", c) for c in cells)}
    return len(set(cells)) == len(cells) > 1 and len(prefixes) == 1 and None not in prefixes


def _matches(titles: list[str], role: Role) -> list[int]:
    """The columns with a title of this role. Its own name and an unnested key come first."""
    ranks = {
        at: (title.count("."), name != role.name)
        for at, title in enumerate(titles)
        if (name := title.rpartition(".")[2].strip().lower()) in (role.name, *role.titles)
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
