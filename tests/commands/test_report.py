import csv
import os
import re
import shutil
import subprocess
import sys
from itertools import product

import numpy as np
import pytest
from matplotlib.colors import same_color

from emergence.commands import forecast, report
from emergence.errors import UserError
from emergence.onsets import Mechanism
from emergence.reporting import curves, maps, overlays
from emergence.reporting.estimates import emergences
from emergence.reporting.law_fits import law_sheet, swept_laws
from emergence.reporting.runs import group
from emergence.reporting.scaling_law import PUBLISHED
from emergence.run.folder import RunFolder
from emergence.run.glossary import meanings
from emergence.run.reading import read_runs
from tests.synthetic import NEVER, SCORE, emergence, write_run

HOSTILE = "=1+1</td><script>$\\frac$"


def table(folder, name):
    with (folder / "report" / f"{name}.csv").open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def grid(tmp_path_factory):
    home = tmp_path_factory.mktemp("grid")
    for frequency, reliability, seed in product((0.1, 0.9), (0.1, 0.9), range(3)):
        onset = (
            100 * 1.2**seed / (frequency * reliability) if frequency + reliability > 0.5 else NEVER
        )
        path = home / "nested" / f"{frequency}-{reliability}-{seed}"
        onsets = {SCORE: onset, "recall": 5 * onset}
        write_run(path, onsets, seed, frequency=frequency, reliability=reliability)
    shutil.copytree(path, home / "a copy")
    code = (
        "import sys; from emergence.__main__ import main; main(); assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code, "report", home], check=True)
    return home


def test_onsets_are_grouped_by_what_differs_and_censored_ones_are_kept(grid):
    rows = [row for row in table(grid, "onsets") if row["mechanism"] == SCORE]
    assert [(r["frequency"], r["reliability"], r["runs"], r["censored"]) for r in rows] == [
        ("0.1", "0.1", "3", "3"),
        ("0.1", "0.9", "3", "0"),
        ("0.9", "0.1", "3", "0"),
        ("0.9", "0.9", "3", "0"),
    ]
    assert (rows[0]["step"], rows[0]["note"]) == ("", "not by step 10,000")
    low, step, high, tokens = (
        float(rows[3][n]) for n in ("step_low", "step", "step_high", "tokens")
    )
    assert low < 120 / 0.81 < high
    assert step == pytest.approx(120 / 0.81, rel=0.06) and tokens == pytest.approx(step * 16 * 64)


def test_the_order_the_differences_and_the_frontier_are_those_that_were_planted(grid):
    order = {(row["first"], row["then"], row["verdict"]) for row in table(grid, "order")}
    assert order == {(SCORE, "recall", "in this order")}
    rows = [r for r in table(grid, "differences") if r["quantity"] == f"onset ratio: {SCORE}"]
    assert [row["verdict"] for row in rows] == ["earlier"] * 4
    cells = table(grid, "map-induction-prefix_matching")
    assert [row["frontier"] for row in cells] == ["false", "true", "true", "false"]


def test_each_figure_comes_in_three_forms_and_is_inside_the_page(grid):
    pictures = list((grid / "report").glob("*.png"))
    page = (grid / "report" / "index.html").read_text()
    assert page.count('src="data:image/png') == page.count("src=") == len(pictures) > 4
    assert all(p.with_suffix(kind).stat().st_size for p in pictures for kind in (".pdf", ".csv"))
    assert "is left out: it repeats" in page


def test_published_models_that_were_measured_alike_are_separate_conditions(tmp_path):
    for name in ("small", "large"):
        write_run(tmp_path / name, {SCORE: 500}, seed=0)
        RunFolder(tmp_path / name).update(published={"name": f"them/{name}"})
    conditions, repeats = group(read_runs(tmp_path, [])[0])
    assert [each.label for each in conditions] == ["model=them/large", "model=them/small"]
    assert not repeats


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    home = tmp_path_factory.mktemp("awkward")
    cases = {
        "good": [500, 550, 600],
        "half": [400, 450, 500, 550, 600, *[NEVER] * 5],
        "late": [(2500, 5700), 3000, 9000],
        "none": [NEVER] * 3,
        "withdrawn": [100, 110, 120],
    }
    for case, steps in cases.items():
        for seed, step in enumerate(steps):
            rules = {SCORE: {"withdrawn": case == "withdrawn", "published": 0.37}}
            rules["tree"] = {"margin": 0.05}
            onsets = {SCORE: step, "tree": NEVER if case in ("none", "late") else 2000 * 1.1**seed}
            write_run(home / f"{case}{seed}", onsets, seed, rules=rules, per_decade=20, case=case)
    report.main([str(home)])
    return home


def by_case(folder, name, column="mechanism"):
    return {row["case"]: row for row in table(folder, name) if row[column] == SCORE}


def test_only_sound_mechanisms_that_emerged_as_one_group_are_ordered_or_compared(awkward):
    assert [row["case"] for row in table(awkward, "order")] == ["good"]
    rows = [r for r in table(awkward, "differences") if r["quantity"] == f"onset ratio: {SCORE}"]
    verdicts = {r["condition"]: r["verdict"] for r in rows if r["against"] == "case=good"}
    assert verdicts["case=half"] == verdicts["case=withdrawn"] == "not compared"
    assert verdicts["case=none"] == "later"
    assert not any(r["value"] + r["low"] + r["high"] for r in rows if "withdrawn" in r["note"])


def test_the_table_of_onsets_counts_each_kind_of_run_and_shows_a_split(awkward):
    rows = by_case(awkward, "onsets")
    names = ("runs", "emerged", "censored", "faded", "unconfirmed", "faults")
    assert [rows["late"][name] for name in names] == ["3", "2", "1", "1", "1", "0"]
    assert [rows["withdrawn"][name] for name in names] == ["3", "0", "0", "0", "0", "3"]
    half = rows["half"]
    assert (half["step"], half["split"], half["share"]) == ("", "true", "0.5")
    assert float(half["share_low"]) == pytest.approx(0.187, abs=1e-3)
    assert "5 emerged at step 400 to 600, and 5 had not by step 10,000" in half["note"]
    scores = by_case(awkward, "scores", "score")
    assert "seeds split" in scores["half"]["note"]
    assert (scores["good"]["null"], scores["withdrawn"]["null"]) == ("0.02", "")


def test_each_run_has_its_onsets_status_and_published_crossing(awkward):
    rows = {row["run"]: row for row in table(awkward, "runs") if row["mechanism"] == SCORE}
    assert rows["late0"]["onset_status"] == "emerged, and faded at step 6,310"
    assert rows["late2"]["onset_status"].startswith("too late") and not rows["late2"]["step"]
    assert "withdrawn" in rows["withdrawn0"]["onset_status"]
    assert float(rows["withdrawn0"]["step"]) == pytest.approx(100, rel=0.02)
    # The curve is half way up, at 0.37, a factor of 6 ** (0.08 ln 10) after its onset.
    assert float(rows["good0"]["published"]) == pytest.approx(500 * 1.391, rel=0.01)
    assert rows["good0"]["status"] == "finished"
    assert "no standard error" in rows["good0"]["caveat"]


def test_the_chart_of_all_mechanisms_has_the_margin_of_each(awkward):
    found = {each: emergences(each) for each in group(read_runs(awkward, [])[0])[0]}
    (chart,) = overlays.mechanisms_chart(found, meanings({}, [SCORE, "tree"]))
    levels = [
        {line.get_ydata()[0] for line in axes.lines if same_color(line.get_color(), "0.6")}
        for axes in chart.figure.axes
    ]
    assert levels == [{0.05, 0.1}] * 4 + [{0.05}]
    assert {text.get_text() for text in chart.figure.legends[0].texts} == {
        f"{SCORE} (margin 0.1)",
        f"{SCORE} (withdrawn null)",
        "tree (margin 0.05)",
    }
    margins = {(row["score"], row["margin"]) for row in chart.sheet.rows}
    assert margins == {(SCORE, 0.1), (SCORE, None), ("tree", 0.05)}


def test_the_chart_of_onsets_draws_nothing_beyond_the_evaluated_steps():
    (chart,) = maps.onset_chart([emergence([300, 3000]), emergence([500, 1000])])
    steps = np.concatenate([line.get_xdata() for line in chart.figure.axes[0].lines])
    assert (np.nanmin(steps), np.nanmax(steps)) == (1, 10_000)


def test_a_map_with_a_withdrawn_cell_has_no_frontier():
    found = []
    for frequency, reliability in product((0.1, 0.9), repeat=2):
        each = emergence([500], rule=Mechanism("x", withdrawn=frequency == reliability == 0.1))
        each.condition.values.update(frequency=frequency, reliability=reliability)
        found.append(each)
    (chart,) = maps.onset_map(found)
    assert "frontier" not in chart.sheet.columns and not chart.figure.axes[0].lines


def test_the_law_leaves_out_faults_and_marks_faded_runs(tmp_path, capsys):
    for batch, context in product((8, 128), (256, 1024)):
        onset = float(PUBLISHED.onset(batch, context)) / 10
        for seed, step in enumerate([onset, (onset * 1.1, onset * 8), 3]):
            path, rules = tmp_path / f"{batch}-{context}-{seed}", {SCORE: {"withdrawn": seed == 2}}
            write_run(
                path, {SCORE: step}, seed, 20_000, "finished", batch, rules=rules, context=context
            )
    laws, notes = swept_laws(group(read_runs(tmp_path, [])[0])[0])
    row = law_sheet(laws).rows[1]
    assert (row["runs"], row["faded"], row["faults"]) == (8, 4, 4)
    assert row["fitted"] == pytest.approx(PUBLISHED.batch_exponent, abs=0.03)
    assert "leaves out 4 runs" in notes[0] and "faded in 4 runs" in notes[1]
    forecast.main(["--batch_size=1", "--context=1", f"--sweep={tmp_path}"])
    assert "after step 20,000. No bound is given outside" in capsys.readouterr().out
    for path in tmp_path.glob("*-[01]"):
        shutil.rmtree(path)
    with pytest.raises(UserError, match="run emergence analyze"):
        forecast.main(["--batch_size=8", "--context=256", f"--sweep={tmp_path}"])


def test_names_stay_text_and_an_old_figure_goes_but_a_users_file_stays(tmp_path):
    write_run(tmp_path / "a", {"../" + HOSTILE: 100}, 0, path_=HOSTILE)
    write_run(tmp_path / "@b", {"old": 100}, 0, last_step=300, status="running", path_="_b")
    report.main([str(tmp_path)])
    assert "<script>" not in (tmp_path / "report" / "index.html").read_text()
    rows = table(tmp_path, "runs")
    assert (rows[0]["path_"], rows[1]["run"]) == (f"'{HOSTILE}", "'@b")
    assert "1 run not finished" in table(tmp_path, "onsets")[1]["note"]
    assert (tmp_path / "report" / "curve-old.pdf").exists()
    (tmp_path / "report" / "mine.pdf").touch()
    shutil.rmtree(tmp_path / "@b")
    report.main([str(tmp_path)])
    assert not list(tmp_path.glob("report/*old*")) and (tmp_path / "report" / "mine.pdf").exists()


def test_a_run_that_has_logged_nothing_is_listed(tmp_path):
    write_run(tmp_path / "a", {SCORE: 100}, 0, status="running")
    (tmp_path / "a" / "metrics.csv").unlink()
    report.main([str(tmp_path)])
    assert [(row["run"], row["last_step"]) for row in table(tmp_path, "runs")] == [("a", "0")]


def test_a_folder_with_no_runs_and_a_misspelt_score_are_refused(tmp_path, grid):
    with pytest.raises(UserError, match="holds no runs"):
        report.main([str(tmp_path)])
    with pytest.raises(UserError, match="try recall"):
        report.main([str(grid), "--scores", "recal"])


def test_the_law_and_a_forecast_come_back_from_curves_that_follow_it(tmp_path, capsys):
    for batch, context, seed in product((8, 32, 128), (64, 256, 1024), range(3)):
        onset = float(PUBLISHED.onset(batch, context)) * 1.1 ** (seed - 1)
        path = tmp_path / f"{batch}-{context}-{seed}"
        write_run(path, {SCORE: onset}, seed, 28_000, batch_size=batch, context=context)
    report.main([str(tmp_path)])
    rows = {row["quantity"]: row for row in table(tmp_path, "law")}
    assert int(rows["intercept"]["censored"]) == 3
    assert int(rows["intercept"]["unconfirmed"]) == 3
    for name in ("batch_exponent", "context_exponent"):
        assert float(rows[name]["fitted"]) == pytest.approx(
            float(rows[name]["published"]), abs=0.04
        )
    assert 0 < float(rows["held_out_error"]["fitted"]) < 0.2
    capsys.readouterr()
    # The last is within both ranges, but every run near it was censored.
    for batch, context, outside in ((32, 512, False), (256, 64, True), (9, 70, True)):
        forecast.main([f"--batch_size={batch}", f"--context={context}", f"--sweep={tmp_path}"])
        assert ("extrapolates" in capsys.readouterr().out) == outside


def test_a_forecast_from_the_published_law_says_when_it_extrapolates(capsys, grid):
    forecast.main(["--batch_size=16", "--context=1024"])
    shown = capsys.readouterr().out
    assert "step 2,798" in shown and "extrapolates" not in shown
    forecast.main(["--batch_size=100000", "--context=8"])
    assert "extrapolates" in capsys.readouterr().out
    with pytest.raises(UserError, match="several batch sizes"):
        forecast.main(["--batch_size=1", "--context=8", f"--sweep={grid}"])


def test_the_page_opens_with_the_finding_a_figure_and_the_comparison(grid):
    page = (grid / "report/index.html").read_text()
    opening = page[: page.index("<h2>")]
    assert opening.count("<img") == opening.count("<table") == 1
    assert opening.index("<img") < opening.index("Do the conditions differ?")
    assert "With frequency 0.1, reliability 0.1, it emerged in none of 3 runs." in opening
    step = float(table(grid, "onsets")[-2]["step"])
    assert (
        f"reliability 0.9, it emerged in 3 of 3 runs, at a median step of {step:.0f} (" in opening
    )
    methods = page.partition("<h2>Methods")[2]
    assert "Each condition had 3 runs (seeds: 0, 1 and 2)" in methods and "by 3 standard" in methods


def test_a_condition_has_one_colour_and_its_onset_is_marked_with_its_interval(awkward):
    found = {each: emergences(each) for each in group(read_runs(awkward, [])[0])[0]}
    good, colours = next(iter(found)), set()
    for score, meaning in meanings({}, [SCORE, "tree"]).items():
        (chart,) = curves.score_chart(found, score, meaning)
        axes, each = chart.figure.axes[0], found[good][score]
        mark = next(line for line in axes.lines if line.get_marker() == "v")
        ends = [line.get_xdata()[1] for line in axes.lines if line.get_marker() == "|"][:2]
        assert (mark.get_xdata()[0], *ends) == (each.step, *each.interval)
        assert axes.get_xlim()[0] > 10
        colours.add(tuple(mark.get_color()))
    assert len(colours) == 1


def test_a_mechanism_that_does_not_last_has_no_median_among_runs_without_it():
    each = emergence(
        [(250, 700), (260, 700), (300, 700), NEVER, NEVER], last_step=1200, per_decade=20
    )
    assert (each.step, each.interval, len(each.found)) == (None, (None, None), 3)
    assert "did not last" in each.note


CHECK_LAYOUT = """<script>onload = () => {
document.querySelectorAll("details").forEach(each => each.open = true);
const faults = [...document.querySelectorAll("body *")].filter(each =>
    each.getBoundingClientRect().right > document.documentElement.clientWidth
    || (each.clientWidth && each.scrollWidth > each.clientWidth + 1)
    || (getComputedStyle(each).overflow != "visible" && each.scrollHeight > each.clientHeight + 1)
    || (each.tagName == "IMG" && !each.naturalWidth));
document.title = `faults ${faults.length} images ${document.images.length}` }</script>"""


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_in_a_browser_no_text_is_clipped_and_no_image_is_broken(awkward, tmp_path):
    def faults(page):
        # The page's own policy forbids scripts, such as the one that checks it.
        page = page.replace(
            "default-src 'none';", "default-src 'none'; script-src 'unsafe-inline';"
        )
        (tmp_path / "page.html").write_text(page + CHECK_LAYOUT, encoding="utf-8")
        command = ["chromium", "--headless", "--disable-gpu", "--disable-quic", "--no-first-run"]
        command += [
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
        ]
        command += ["--no-sandbox"] * (os.geteuid() == 0) + [f"--user-data-dir={tmp_path}/profile"]
        command += ["--window-size=1280,900", "--dump-dom", (tmp_path / "page.html").as_uri()]
        shown = subprocess.run(command, capture_output=True, text=True, timeout=200).stdout
        count, images = map(int, re.search(r"<title>faults (\d+) images (\d+)", shown).groups())
        assert images > 4
        return count

    page = (awkward / "report/index.html").read_text(encoding="utf-8")
    assert faults(page) == 0
    assert faults(page.replace("base64,iV", "base64,AA", 1)) == 1
    assert faults(page + "<style>td { white-space: nowrap }</style>") > 0
