"""Put a report's tables, figures and page into its folder."""

import io
import re
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import chain
from pathlib import Path

from matplotlib import rc_context

from emergence.onsets import timed_scores
from emergence.reporting import curves, maps, overlays, page, sheets
from emergence.reporting.charts import STYLE, Chart
from emergence.reporting.circuits import circuit_charts
from emergence.reporting.files import check_ours, replace_report
from emergence.reporting.findings import findings, onset_summary
from emergence.reporting.heads import head_chart
from emergence.reporting.law_fits import SweptLaw, law_sheet
from emergence.reporting.methods import methods
from emergence.reporting.relations import relation_chart, relation_sheet, relations
from emergence.reporting.runs import definitions_of
from emergence.reporting.sheets import Found, Sheet
from emergence.reporting.verdicts import Verdict, verdict_sheet
from emergence.run.glossary import Meaning, axis_labels, headlines, meanings
from emergence.run.study import Study

COMPARISON = ("comparison", "verdict", "value", "low", "high", "seeds", "quantity", "note")
DIFFERENCE = ("condition", "against", "quantity", "verdict", "value", "low", "high", "note")
MOST_OPENING_ROWS = 12


class _Files(dict[str, bytes]):
    """A report's files by name. Adding a sheet or a chart gives its part of the page."""

    def add(self, sheet: Sheet, **contents: bytes) -> list[str]:
        """Add the sheet's CSV and any other forms of it, under a name that no other sheet has."""
        stem = re.sub(r"[^a-z0-9_]+", "-", sheet.name.lower()).strip("-")[:120]
        while f"{stem}.csv" in self:
            stem += "-"
        contents["csv"] = sheet.as_csv().encode()
        named = {f"{stem}.{suffix}": content for suffix, content in contents.items()}
        self.update(named)
        return list(named)

    def tables(self, *some: Sheet) -> list[str]:
        """Add each sheet that has rows, folded under its title."""
        return [
            page.folded(each.title, [page.table(each, self.add(each))])
            for each in some
            if each.rows
        ]

    def figures(self, charts: Iterable[Chart]) -> dict[str, str]:
        """Add charts, and return their parts of the page by the names of their PNG files."""
        parts = {}
        for chart in charts:
            saved = {}
            for kind in ("png", "pdf"):
                chart.figure.savefig(buffer := io.BytesIO(), format=kind)
                chart.figure.set_layout_engine("none")
                saved[kind] = buffer.getvalue()
            names = self.add(chart.sheet, **saved)
            parts[names[0]] = page.figure(chart.sheet, names, saved["png"])
        return parts


def _differences(
    sheet: Sheet, found: Found, leading: Mapping[str, Meaning], files: list[str]
) -> list[str]:
    """The rows of the sheet that compare headline onsets, in words."""
    titles = {each.label: each.title for each in found}
    names = {
        f"onset ratio: {s}": f"ratio of onsets: {each.mechanism}" for s, each in leading.items()
    }
    names |= {
        f"last score, difference: {s}": f"difference in the last {each.quantity}"
        for s, each in leading.items()
    }
    rows = [
        row
        | {"quantity": names[row["quantity"]]}
        | {side: titles.get(row[side], row[side]) for side in ("condition", "against")}
        for row in sheet.rows
        if row["quantity"] in names
    ]
    rest = len(rows) - MOST_OPENING_ROWS
    more = f" {rest:,} more rows are under All tables." if rest > 0 else ""
    opening = replace(sheet, rows=rows[:MOST_OPENING_ROWS], caption=sheet.caption + more)
    return [page.heading(sheet.title, 3), page.table(opening, files, DIFFERENCE)] if rows else []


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
        notes: What a reader should know of the runs.
        study: What else to draw.
        verdicts: Where the study's comparisons stand.

    Returns:
        The figure that the study names, if the runs gave it.
    """
    check_ours(folder, ["index.html", "runs.csv"])  # before the slow drawing
    files, conditions = _Files(), list(found)
    timed = list(dict.fromkeys(timed_scores(rule for each in found for rule in each.rules)))
    scores = list(dict.fromkeys(asked + timed))
    words = meanings(definitions_of(conditions), [*scores, *study.scores])
    labels = axis_labels(words)
    grouped = headlines({score: words[score] for score in timed})
    leading = {score: words[score] for score in grouped}
    having = {
        name: [own[name] for own in found.values() if name in own]
        for name in dict.fromkeys(chain(*found.values()))
    }
    # The first score that emerged anywhere is the one that the report is about.
    main = next((s for s in leading if any(each.found for each in having.get(s, ()))), None)
    related = relations(conditions, study.relate)

    with rc_context(STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        chosen = files.figures(
            chain(
                curves.headline_chart(found, study.headline, words),
                overlays.one_axis_chart(found, study.headline),
                relation_chart(related, labels),
                maps.law_chart(laws),
            )
        )
        stages = files.figures(overlays.stage_charts(found))
        own_curves = {s: files.figures(curves.score_chart(found, s, words[s])) for s in scores}
        own_maps = {
            name: files.figures(
                chain(
                    maps.onset_chart(own, words[name].mechanism if name in words else None),
                    maps.onset_map(own),
                )
            )
            for name, own in having.items()
        }
        score_maps = files.figures(
            chart for score in asked for chart in maps.score_map(conditions, score, labels[score])
        )
        together = files.figures(overlays.mechanisms_chart(found, leading))
        heads = files.figures(chain(head_chart(conditions, home), circuit_charts(conditions, home)))
        forked = main or next(iter(scores), None)
        forks = files.figures(
            curves.fork_chart(found, home, forked, words[forked]) if forked else ()
        )
    groups = [chosen, *own_curves.values(), stages, *own_maps.values()]
    groups += [score_maps, together, heads, forks]
    wanted = [f"{study.figure}.png", *forks, *own_curves.get(main or "", ()), *chain(*groups)]
    central = next((name for name in wanted if any(name in each for each in groups)), "")
    opening = [each.pop(central) for each in groups if central in each]

    def mechanism(score: str) -> list[str]:
        meaning = words[score]
        null = f" The null is {meaning.null}." if meaning.null else ""
        return [
            page.heading(meaning.mechanism, 3),
            page.paragraph(f"{meaning.measures}{null} It is logged as {score}.".strip()),
            *([page.table(onset_summary(having[score]), [])] if score in having else []),
            *own_curves[score].values(),
            page.folded("Each run's onset", list(own_maps.pop(score, {}).values())),
        ]

    parts = [page.paragraph(each, "finding") for each in findings(found, leading, verdicts)]
    parts += [*opening, *(page.paragraph(note, "small") for note in notes)]
    differences, planned = sheets.differences(found, scores), verdict_sheet(verdicts)
    tables = files.tables(planned, sheets.onsets(found), law_sheet(laws), relation_sheet(related))
    tables += files.tables(sheets.order(found), differences, sheets.last_scores(conditions, scores))
    tables += files.tables(sheets.settings(conditions), sheets.each_run(conditions))
    if verdicts:
        parts += [
            page.heading(planned.title, 3),
            page.table(planned, ["comparisons.csv"], COMPARISON),
        ]
    else:
        parts += _differences(differences, found, leading, ["differences.csv"])
    mechanisms = []
    for score, others in grouped.items():
        mechanisms += mechanism(score)
        title = f"Related scores: {'; '.join(words[each].mechanism for each in others)}"
        mechanisms.append(page.folded(title, [part for each in others for part in mechanism(each)]))
    onsets = [part for own in own_maps.values() for part in own.values()]
    sections = {
        "The study's figures": [*chosen.values(), *score_maps.values()],
        "Mechanisms": mechanisms + list(together.values()),
        "Stages": [*stages.values(), page.folded("Each run's onsets", onsets)],
        "Other scores": [part for s in scores if s not in timed for part in own_curves[s].values()],
        "Heads and circuits": list(heads.values()),
        "Forks": list(forks.values()),
        "All tables": tables,
        "Methods": [page.paragraph(methods(conditions, leading))],
    }
    for title, own in sections.items():
        parts += [page.heading(title), *own] if any(own) else []
    files["index.html"] = page.page(home.resolve().name, parts).encode()
    replace_report(folder, files)
    return folder / central if central == f"{study.figure}.png" else None
