"""Turn a folder of runs into onsets with intervals, figures and one HTML page."""

import argparse
import difflib
import os
from collections import Counter
from dataclasses import replace
from itertools import chain
from pathlib import Path

from emergence.core.disk import explaining_full_disk
from emergence.core.waiting import announcing
from emergence.errors import UserError, require

MOST_LINES = 60


def _output_folder(home: Path, given: Path | None) -> Path:
    output = given.expanduser() if given else home / "report"
    remedy = "give --output another folder"
    require(
        given or not output.is_symlink(),
        f"{output} is a symbolic link, and nothing is written through one; {remedy}",
    )
    nearest = next(
        path for path in (output.absolute(), *output.absolute().parents) if path.exists()
    )
    require(nearest.is_dir(), f"{nearest} is a file; {remedy}")
    require(os.access(nearest, os.W_OK, effective_ids=True), f"{nearest} is read-only; {remedy}")
    return output


def _parse(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser("emergence report", description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("folder", metavar="DIR", type=Path, help="a run, or a folder of runs")
    add("--output", metavar="FOLDER", type=Path, help="by default, DIR/report")
    add(
        "--scores",
        nargs="+",
        default=[],
        metavar="NAME",
        help="names in metrics.csv to show, besides the sweep's and those that have an onset",
    )
    add("--headline", nargs="+", default=[], metavar="NAME", help="scores to draw in one figure")
    add(
        "--relate",
        nargs=2,
        action="append",
        default=[],
        metavar="NAME",
        help="two scores to correlate across seeds and steps; it may be given several times",
    )
    return parser.parse_args(arguments)


def main(arguments: list[str]) -> None:
    """Run `emergence report`. It only reads the runs, so they may still be training."""
    options = _parse(arguments)
    # These import SciPy and matplotlib, which --help does not need.
    from emergence.reporting.estimates import emergences, in_words
    from emergence.reporting.law_fits import swept_laws
    from emergence.reporting.runs import folder_of, group, shown
    from emergence.reporting.verdicts import judge
    from emergence.reporting.writing import write_report
    from emergence.run.reading import read_runs
    from emergence.sweeping.folder import SweepFolder

    home = options.folder.expanduser()
    output = _output_folder(home, options.output)
    manifest = SweepFolder(home).manifest()
    asked = list(dict.fromkeys(options.scores + manifest.scores))
    study = replace(manifest.study, relate=manifest.study.relate + options.relate)
    if options.headline:
        study = replace(study, headline={n: n for n in options.headline}, figure="headline")
    wanted = list(dict.fromkeys(asked + study.scores))
    with announcing("reading the runs"):
        runs, unreadable = read_runs(home, wanted)
    missing = [n for n in wanted if not any(n in run.curves or n in run.onsets for run in runs)]
    for name in set(missing) & set(chain(options.scores, options.headline, *options.relate)):
        close = difflib.get_close_matches(name, folder_of(runs[0], home).table.curves())
        raise UserError(
            f"no run has logged {name}" + (f"; try {', '.join(close)}" if close else "")
        )
    conditions, repeats = group(runs)
    laws, reasons = swept_laws(conditions)
    found = {condition: emergences(condition) for condition in conditions}
    by_folder = {run.name: run for run in runs}
    by_cell = {cell: by_folder[at] for cell, at in manifest.folders().items() if at in by_folder}
    verdicts = [judge(name, each, by_cell) for name, each in study.comparisons.items()]

    statuses = ", ".join(f"{n:,} {status}" for status, n in Counter(r.status for r in runs).items())
    notes = [f"{len(runs):,} run(s) in {len(conditions):,} condition(s): {statuses}.", *reasons]
    notes += [f"{name} is left out: it repeats {other}." for name, other in repeats.items()]
    notes += [f"{name} is left out: {reason}." for name, reason in unreadable.items()]
    notes += [f"No run has logged {name}." for name in missing]
    if waiting := set(manifest.folders().values()) - by_folder.keys() - unreadable.keys():
        notes.append(f"{len(waiting):,} run(s) of the sweep have not begun.")
    with (
        explaining_full_disk(output, "make room, or give --output another folder"),
        announcing("drawing the report"),
    ):
        figure = write_report(output, home, found, asked, laws, notes, study, verdicts)

    lines = [*map(shown, notes), *map(str, verdicts)]
    for condition, mechanisms in found.items():
        if mechanisms:
            lines += ["", condition.title]
        width = max(map(len, mechanisms), default=0)
        for each in mechanisms.values():
            step = f"{each.step:,.0f}" if each.step else ""
            interval, count = in_words(each.interval), ""
            if each.sound:
                _, low, high = each.share
                count = f"in {len(each.found)} of {len(each.sound)} ({low:.0%} to {high:.0%})"
            line = f"  {each.name:{width}} {step:>9}  {interval:26} {count:24}  {each.note}"
            lines.append(shown(line).rstrip())
    more = ["...; the rest is in onsets.csv"] if len(lines) > MOST_LINES else []
    print(*lines[:MOST_LINES], *more, "", output / "index.html", sep="\n")
    if study.figure:
        print(figure or shown(f"The runs give no figure named {study.figure}."))
