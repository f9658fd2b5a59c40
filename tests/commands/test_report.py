import csv
import shutil
import subprocess
import sys
from itertools import product

import pytest

from emergence.commands import forecast, report
from emergence.errors import UserError
from emergence.reporting.scaling_law import PUBLISHED
from tests.synthetic import SCORE, write_run

NEVER = 1e9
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
        write_run(path, {SCORE: onset}, seed, 16_000, batch_size=batch, context=context)
    report.main([str(tmp_path)])
    rows = {row["quantity"]: row for row in table(tmp_path, "law")}
    assert int(rows["intercept"]["censored"]) == 3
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
