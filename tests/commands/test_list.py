import json
import re
import subprocess
import sys
from pathlib import Path
from urllib.parse import parse_qs, urlsplit
from urllib.request import ProxyHandler, build_opener

import pytest

import emergence
from emergence.callbacks import Metric
from emergence.commands import fit as fit_command
from emergence.commands import report
from emergence.config.catalogue import KINDS, catalogue
from emergence.datamodules import Language, Pairs, Stream
from emergence.errors import UserError
from emergence.lightning_modules import Intervention
from emergence.reporting.board import COLOUR_GROUPS
from emergence.run.glossary import MEANINGS
from emergence.sweeping.sweep_file import read_sweep
from tests.cases.syntax import PAIRS
from tests.devices.cases import shipped
from tests.runs import fit

DOCS = Path(__file__).parents[2] / "docs"


def test_the_list_has_all_that_ships_with_a_description_and_imports_no_torch():
    code = (
        "import sys; from emergence.__main__ import main; main(); assert 'torch' not in sys.modules"
    )
    shown = subprocess.check_output([sys.executable, "-c", code, "list"], text=True)
    for kind in KINDS:
        for name, description in catalogue(kind).items():
            assert len(description) > 10 and f"\n  {name} " in shown, name
    assert list(catalogue("metrics")) == shipped(Metric)
    assert list(catalogue("interventions")) == shipped(Intervention)
    assert set(shipped(Language)) - {"PairTable"} <= catalogue("languages").keys()


def test_the_manuals_table_has_every_metric():
    rows = re.findall(
        r"^\| \[`(\w+)`", (DOCS / "metrics.md").read_text(encoding="utf-8"), re.MULTILINE
    )
    assert sorted(rows) == shipped(Metric) and MEANINGS.keys() <= set(rows)


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("--metrics.heads=Inductoin", "none of our metrics; try Induction"),
        ("--metrics.heads=hydra", "try Hydra"),
        ("--data.language=Markof", "none of our languages; try Markov"),
        ("--interventions.a=Clam", "try Clamp"),
        ("--model.network=LSTM", "try Lstm"),
    ],
)
def test_a_wrong_name_gets_the_near_ones_of_its_kind(argument, message):
    with pytest.raises(UserError, match=message):
        fit_command.main(["--config=quick", argument])


def test_a_wrong_sweep_gets_sweeps():
    with pytest.raises(UserError, match="no shipped sweep; try base_matrix") as error:
        read_sweep("nope", [])
    assert "quick" not in str(error.value)


def test_a_sample_has_no_padding():
    language = Pairs(PAIRS)
    assert language.show(Stream(language).windows("train", [0]).tokens[0]).count("<eos>") == 1


def test_a_run_ends_on_its_last_loss_and_a_line_for_each_mechanism(tmp_path, capsys):
    metrics = [
        "--metrics.heads=Induction",
        "--metrics.heads.sequences=2",
        "--analysis.figures=false",
    ]
    fit(tmp_path / "sparse", *metrics, "--trainer.log_every_n_steps=50")
    shown = capsys.readouterr().out
    loss = fit(tmp_path / "dense").table.curves()["train/loss"][12]
    assert f"step 12 of 12, loss {loss:.3f}," in shown
    assert "\n\nInduction head: not by step 12\n\nscore " in shown


def test_a_plug_in_is_described_by_its_docstring_and_a_fork_is_drawn_by_its_parent(tmp_path):
    run = fit(tmp_path / "a", "--metrics.mine=tests.plugins.Described")
    emergence.fork(run.path, 5, {"data.language.reliability": 0}, tmp_path / "b", ["tests.plugins"])
    report.main([str(tmp_path)])
    page = (tmp_path / "report/index.html").read_text(encoding="utf-8")
    assert "How often the &lt;top&gt; guess is right." in page and "in the forks" in page
    assert "Documents (context 24; subjects 6;" in page and "optimiser SGD (lr 0.1; mom" in page


def test_watch_leads_to_the_headline_scores_unsmoothed(tmp_path):
    fit(
        tmp_path / "a",
        "--metrics.heads=Induction",
        "--metrics.heads.sequences=2",
        "--trainer.max_steps=1",
    )
    command = [sys.executable, "-m", "emergence", "watch", tmp_path, "--port=0", "--host=127.0.0.1"]
    with subprocess.Popen(
        [*command, "--load_fast=false"], stderr=subprocess.PIPE, text=True
    ) as server:
        try:
            home = next(
                found[0] for line in server.stderr if (found := re.search(r"http://127\S+", line))
            )
            fetch = build_opener(ProxyHandler({})).open
            address = json.loads(re.search(r"replace\((.*)\);", fetch(home).read().decode())[1])
            assert b"tb-webapp" in fetch(home + address.partition("#")[0][2:]).read()
        finally:
            server.terminate()
    query = parse_qs(urlsplit(address).query)
    assert query["smoothing"] == ["0"]
    pinned = [card["tag"] for card in json.loads(query["pinnedCards"][0])]
    assert pinned == ["heads/prefix_matching", "train/loss"]
    names = [
        f"{run}/tensorboard{null}"
        for null in ("", "/null")
        for run in ("x=1,seed=0", "x=1,seed=1", "x=2,seed=0")
    ]
    groups = [re.search(COLOUR_GROUPS, name).groups() for name in names]
    assert [groups.index(each) for each in groups] == [0, 0, 2, 3, 3, 3]
