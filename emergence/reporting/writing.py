"""Put a report's tables, figures and page into its folder."""

import io
import re
import warnings
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from matplotlib import rc_context

from emergence.onsets import timed_scores
from emergence.reporting import curves, maps, page, sheets
from emergence.reporting.charts import STYLE, Chart
from emergence.reporting.circuits import circuit_charts
from emergence.reporting.files import check_ours, replace_report
from emergence.reporting.law_fits import SweptLaw, law_sheet
from emergence.reporting.relations import relation_chart, relation_sheet, relations
from emergence.reporting.sheets import Found, Sheet
from emergence.reporting.verdicts import Verdict, verdict_sheet
from emergence.run.study import Study


def _charts(
    found: Found, asked: list[str], scores: list[str], laws: list[SweptLaw]
) -> Iterator[Chart]:
    conditions = list(found)
    yield from curves.mechanisms_chart(found)
    yield from curves.stage_charts(found)
    yield from maps.law_chart(laws)
    for score in asked:
        yield from maps.score_map(conditions, score)
    for score in scores:
        yield from curves.score_chart(found, score)
    for name in dict.fromkeys(name for mechanisms in found.values() for name in mechanisms):
        having = [mechanisms[name] for mechanisms in found.values() if name in mechanisms]
        yield from maps.onset_chart(having)
        yield from maps.onset_map(having)


def _add(files: dict[str, bytes], sheet: Sheet, **contents: bytes) -> list[str]:
    """Add the sheet's CSV and any other forms of it, under a name that no other sheet has."""
    stem = re.sub(r"[^a-z0-9_]+", "-", sheet.name.lower()).strip("-")[:120]
    while f"{stem}.csv" in files:
        stem += "-"
    contents["csv"] = sheet.as_csv().encode()
    named = {f"{stem}.{suffix}": content for suffix, content in contents.items()}
    files |= named
    return list(named)


def _saved(chart: Chart) -> dict[str, bytes]:
    contents = {}
    for kind in ("png", "pdf"):
        chart.figure.savefig(buffer := io.BytesIO(), format=kind)
        chart.figure.set_layout_engine("none")
        contents[kind] = buffer.getvalue()
    return contents


def write_report(
    folder: Path,
    home: Path,
    found: Found,
    asked: list[str],
    laws: list[SweptLaw],
    notes: list[str],
    study: Study,
    verdicts: list[Verdict],
) -> Path | None:
    """Replace the last report, and leave any other file in the folder alone.

    Args:
        folder: The folder to write the report to.
        home: The folder that the runs were read from, which gives the page its title.
        found: Each condition's mechanisms.
        asked: Scores to show, besides those that have an onset.
        laws: The scaling laws that were fitted.
        notes: Sentences for the top of the page.
        study: What else to draw.
        verdicts: Where the study's comparisons stand.

    Returns:
        The figure that the study names, if the runs gave it.
    """
    check_ours(folder, ["index.html", "runs.csv"])  # before the slow drawing
    files, conditions = dict[str, bytes](), list(found)
    timed = timed_scores(rule for each in found for rule in each.rules)
    scores = list(dict.fromkeys(asked + timed))

    def tables(*some: Sheet) -> list[str]:
        return [page.table_section(sheet, _add(files, sheet)) for sheet in some if sheet.rows]

    sections = tables(verdict_sheet(verdicts), sheets.onsets(found), law_sheet(laws))
    related, central = relations(conditions, study.relate), None
    chosen = chain(
        curves.headline_charts(found, study.headline),
        relation_chart(related),
        circuit_charts(conditions, home),
    )
    with rc_context(STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        for chart in chain(chosen, _charts(found, asked, scores, laws)):
            saved = _saved(chart)
            names = _add(files, chart.sheet, **saved)
            section = page.figure_section(chart.sheet, names, saved["png"])
            if f"{study.figure}.png" in names:
                central = folder / f"{study.figure}.png"
                sections.insert(0, section)
            else:
                sections.append(section)
    sections += tables(relation_sheet(related))
    sections += tables(sheets.order(found), sheets.differences(found, scores))
    sections += tables(sheets.last_scores(conditions, scores))
    sections += tables(sheets.settings(conditions), sheets.each_run(conditions))
    files["index.html"] = page.page(home.resolve().name, notes, sections).encode()
    replace_report(folder, files)
    return central
