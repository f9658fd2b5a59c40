"""`metrics.csv`: one row for each step and name."""

import csv
import io
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from emergence.core.atomic import replacing
from emergence.errors import DamagedError, require

RESERVED_NAMES = ("train", "speed", "language", "config")


def check_name(name: str, group: str = "metrics") -> None:
    """Refuse a name that cannot begin a logged name, or cannot name a folder in `metrics/`."""
    whose = "a metric's" if group == "metrics" else "an intervention's"
    require(
        re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name) and name not in RESERVED_NAMES,
        f"{group}.{name}: {whose} name is a word, and none of {', '.join(RESERVED_NAMES)}",
    )


class Row(NamedTuple):
    """A value after `step` optimiser steps, in which `tokens` tokens were read."""

    step: int
    tokens: int
    name: str
    value: float

    @property
    def metric(self) -> str:
        """The first part of the name: a metric's name, or one of `RESERVED_NAMES`."""
        return self.name.partition("/")[0]


def curves_of(rows: Iterable[Row]) -> dict[str, dict[int, float]]:
    """Each name's value at each step."""
    curves: dict[str, dict[int, float]] = defaultdict(dict)
    for row in rows:
        curves[row.name][row.step] = row.value
    return dict(curves)


class Table:
    """The file `metrics.csv`. Rows are appended, so a crash can truncate only the last line."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def append(self, rows: Iterable[Row]) -> None:
        """Add rows in one write. After a crash, call `keep` first, to drop any truncated line."""
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows(rows)
        with self.path.open("a", encoding="utf-8", newline="") as file:
            file.write(("" if file.tell() else ",".join(Row._fields) + "\n") + text.getvalue())

    def rows(self) -> Iterator[Row]:
        """Yield every complete row, in the order in which they were written."""
        if not self.path.exists():
            return
        with self.path.open(encoding="utf-8", newline="") as file:
            reader = csv.reader(line for line in file if line.endswith("\n"))
            try:
                next(reader, None)
                for step, tokens, name, value in filter(None, reader):
                    yield Row(int(step), int(tokens), name, float(value))
            except (ValueError, csv.Error):
                raise DamagedError(
                    f"{self.path}:{reader.line_num}: expected step,tokens,name,value; "
                    "mend or remove the line"
                ) from None

    def curves(self) -> dict[str, dict[int, float]]:
        """Each name's value at each step."""
        return curves_of(self.rows())

    def replace(self, rows: Iterable[Row]) -> None:
        """Replace the whole file."""
        with replacing(self.path) as temporary:
            Table(temporary).append(rows)

    def keep(self, wanted: Callable[[Row], bool]) -> None:
        """Drop a truncated last line, and the rows that are not wanted."""
        self.replace(filter(wanted, self.rows()))

    def sync(self) -> None:
        """Wait until the rows are on disk."""
        with self.path.open("ab") as file:
            os.fsync(file.fileno())
