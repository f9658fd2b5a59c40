"""Put a report's tables, figures and page into its folder."""

import io
import re
import warnings
from collections.abc import Iterator
from pathlib import Path

from matplotlib import rc_context

from emergence.core.atomic import replacing
from emergence.onsets import Mechanism
from emergence.reporting import curves, maps, page, sheets
from emergence.reporting.charts import STYLE, Chart
from emergence.reporting.laws import SweptLaw, law_sheet
from emergence.reporting.sheets import Found, Sheet

LISTING = ".written"
"""The files of the last report, so that a figure which no longer applies does not linger."""


def _charts(
    found: Found, asked: list[str], scores: list[str], laws: list[SweptLaw]
) -> Iterator[Chart]:
    conditions = list(found)
    yield from curves.mechanisms_chart(conditions)
    yield from curves.stage_charts(conditions)
    yield from maps.law_chart(laws)
    for score in asked:
        yield from maps.score_map(conditions, score)
    for score in scores:
        yield from curves.score_chart(conditions, score)
    for name in dict.fromkeys(name for mechanisms in found.values() for name in mechanisms):
        having = [mechanisms[name] for mechanisms in found.values() if name in mechanisms]
        yield from maps.onset_chart(having)
        yield from maps.onset_map(having)


class _Files:
    def __init__(self, folder: Path) -> None:
        self.folder, self.names = folder, list[str]()

    def add(self, sheet: Sheet, **contents: bytes) -> list[str]:
        """The sheet's CSV and any other forms of it, under a name that no other has."""
        stem = re.sub(r"[^a-z0-9_]+", "-", sheet.name.lower()).strip("-")[:120]
        while f"{stem}.csv" in self.names:
            stem += "-"
        contents["csv"] = sheet.as_csv().encode()
        return [self.write(f"{stem}.{suffix}", content) for suffix, content in contents.items()]

    def write(self, name: str, content: bytes) -> str:
        with replacing(self.folder / name) as temporary:
            temporary.write_bytes(content)
        self.names.append(name)
        return name


def _saved(chart: Chart) -> dict[str, bytes]:
    contents = {}
    for kind in ("png", "pdf"):
        chart.figure.savefig(buffer := io.BytesIO(), format=kind)
        chart.figure.set_layout_engine("none")
        contents[kind] = buffer.getvalue()
    return contents


def write_report(
    folder: Path,
    found: Found,
    asked: list[str],
    laws: list[SweptLaw],
    notes: list[str],
) -> None:
    """Replace the last report, and leave any other file in the folder alone.

    Args:
        folder: Where it goes.
        found: Each condition's mechanisms.
        asked: Scores to show, besides those that have an onset.
        laws: Any that were fitted.
        notes: For the top of the page.
    """
    files, conditions = _Files(folder), list(found)
    timed = [rule.score for each in found for rule in each.rules if isinstance(rule, Mechanism)]
    scores = list(dict.fromkeys(asked + timed))

    def tables(*some: Sheet) -> list[str]:
        return [page.table_section(sheet, files.add(sheet)) for sheet in some if sheet.rows]

    sections = tables(sheets.onsets(found), law_sheet(laws))
    with rc_context(STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        for chart in _charts(found, asked, scores, laws):
            saved = _saved(chart)
            names = files.add(chart.sheet, **saved)
            sections.append(page.figure_section(chart.sheet, names, saved["png"]))
    sections += tables(sheets.order(found), sheets.differences(found, scores))
    sections += tables(sheets.last_scores(conditions, scores))
    sections += tables(sheets.settings(conditions), sheets.each_run(conditions))
    files.write("index.html", page.page(folder.resolve().parent.name, notes, sections).encode())
    listing = folder / LISTING
    before = listing.read_text(encoding="utf-8").split() if listing.exists() else []
    for path in folder.iterdir():
        if path.name in before and path.name not in files.names:
            path.unlink()
    files.write(LISTING, "\n".join(files.names).encode())
