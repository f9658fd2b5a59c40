"""A colleague's folder runs no code, and nothing of the user's is overwritten."""

import json
import shutil

import pytest
import yaml
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from emergence import read_metrics
from emergence.commands import analyze, export, report
from emergence.errors import UserError
from emergence.lightning_modules import load_model
from emergence.run.folder import RunFolder
from tests.runs import Job, contents, edit, fit, read_only, report_table

LOSS = ["--metrics.loss=Validation", "--metrics.loss.windows=4"]
THEIRS = {"class_path": "theirs.Name"}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return fit(tmp_path_factory.mktemp("trained") / "run")


@pytest.fixture
def run(trained, home):
    (home / "theirs.py").write_text("open('ran', 'w')")
    (home / "mine.py").write_text("from tests.plugins import Norm, Ragged")
    return RunFolder(shutil.copytree(trained.path, home / "runs/a"))


def store(run, config, run_format):
    """Put a config where a folder of this format keeps it."""
    record = run.record() | {"format": run_format, "identity": {"config": config}}
    (run.path / "run.json").write_text(json.dumps(record))
    (run.path / "config.yaml").write_text(yaml.safe_dump(config))


@pytest.mark.parametrize("run_format", [1, 2])
@pytest.mark.parametrize(
    ("group", "settings"),
    [
        ("metrics", {"x": "theirs.Name"}),
        ("metrics", {"x": THEIRS}),
        ("metrics", {"x": json.dumps(THEIRS)}),
        ("metrics", {"x": "nested.yaml"}),
        ("metrics", {"x.class_path": "theirs.Name"}),
        ("metrics", {"x": "theirs.Name.attribute"}),
        ("data", {"language": "theirs.Name"}),
        (
            "data",
            {"language": {"class_path": "Mixture", "init_args": {"parts": {"a": "theirs.Name"}}}},
        ),
    ],
    ids=range(8),
)
def test_no_spelling_of_a_class_imports_an_untrusted_module(run, home, group, settings, run_format):
    (home / "nested.yaml").write_text(json.dumps(THEIRS))
    config = run.config()
    config[group] |= settings
    store(run, config, run_format)
    for trusted in ([], ["--trust=mine"], ["--trust=mine", "--device=cpu", "--data.masks=1"]):
        with pytest.raises(UserError, match=r"add --trust theirs|nested\.yaml"):
            analyze.main(["runs/a", *trusted])
    assert not (home / "ran").exists()


@pytest.mark.parametrize("name", ["tests.plugins.Norm", "Norm"])
def test_trusting_a_module_does_not_trust_those_that_it_imports(run, name):
    store(run, run.config() | {"metrics": {"x": name}}, 2)
    with pytest.raises(UserError, match=r"add --trust tests\.plugins"):
        analyze.main(["runs/a", "--trust=mine"])
    analyze.main(["runs/a", "--trust=tests.plugins"])
    assert "x/score" in run.table.curves()


def test_a_snapshot_names_its_class_under_the_same_rule(run, home):
    path = run.snapshot(12)
    with safe_open(path, "pt") as file:
        description = json.loads(file.metadata()["model"]) | {"module": "theirs"}
    save_file(load_file(path), path, {"model": json.dumps(description)})
    with pytest.raises(UserError, match="import theirs first"):
        load_model(run.path)
    with pytest.raises(UserError, match="add --trust theirs"):
        analyze.main(["runs/a", "--trust=mine", *LOSS])
    with pytest.raises(UserError, match="add --trust theirs"):
        export.main(["runs/a", "out", "--trust=mine"])
    assert not (home / "ran").exists()


@pytest.mark.parametrize(
    "name", [".lock", "metrics.csv", "metrics", "metrics/validation", "tensorboard/null", "report"]
)
def test_nothing_is_written_through_a_link(run, home, name):
    link, outside = run.path / name, home / "outside" / "target"
    outside.parent.mkdir()
    outside.mkdir() if name == "report" else link.rename(outside)
    link.symlink_to(outside)
    before = contents(outside.parent)
    writers = [
        lambda: analyze.main(["runs/a", *LOSS]),
        lambda: fit(run.path, "--trainer.max_steps=20"),
    ]
    for write in [lambda: report.main(["runs/a"])] if name == "report" else writers:
        with pytest.raises(UserError, match=f"{name} is a symbolic link"):
            write()
    analyze.main(["runs/a", *LOSS, "--run_dir=elsewhere"])
    assert contents(outside.parent) == before


def test_a_metrics_name_in_a_colleagues_record_cannot_lead_out_of_the_folder(run, home):
    store(run, run.config() | {"metrics": {"../../../x": "Validation"}}, 2)
    with pytest.raises(UserError, match="a metric's name is a word"):
        analyze.main(["runs/a"])


def test_a_read_only_run_is_analysed_and_reported_into_other_folders(run, home):
    with read_only(run.path):
        with pytest.raises(UserError, match="read-only; choose another --run_dir"):
            analyze.main(["runs/a", *LOSS])
        with pytest.raises(UserError, match="read-only; give --output"):
            report.main(["runs/a"])
        analyze.main(["runs/a", *LOSS, "--run_dir=runs/mine"])
        report.main(["runs/a", "--output=page"])
    assert (home / "page/index.html").exists()
    assert load_model("runs/mine", 10).embedding.equal(load_model("runs/a", 10).embedding)
    analyze.main(["runs/mine", "--metrics.more=Validation", "--metrics.more.windows=2"])
    report.main(["runs", "--scores", "loss/loss", "more/loss", "validation/loss"])
    assert [row["runs"] for row in report_table(home / "runs", "scores")] == ["1"] * 3
    analyze.main(["runs/a", *LOSS])
    assert RunFolder("runs/mine").table.curves()["loss/loss"] == run.table.curves()["loss/loss"]
    with pytest.raises(UserError, match="holds the results of emergence analyze"):
        fit(home / "runs/mine")
    other = fit(home / "other", "--seed_everything=1")
    with pytest.raises(UserError, match="holds another run"):
        analyze.main([str(other.path), *LOSS, "--run_dir=runs/mine"])


def test_a_live_run_is_analysed_and_reported_into_other_folders(home):
    slow = ["--trainer.callbacks=tests.plugins.Dawdle", f"--trainer.callbacks.gate={home}/gate"]
    job = Job(home / "run", *slow, "--trainer.max_steps=400", "--analysis.every=200").reach(2)
    try:
        with pytest.raises(UserError, match=r"being written by process .* another --run_dir"):
            analyze.main(["run", *LOSS])
        analyze.main(["run", *LOSS, "--run_dir=mine"])
        report.main(["run", "--output=page"])
        assert job.processes[0].is_alive()
    finally:
        (home / "gate").touch()
    job.finish()
    analyze.main(["run", *LOSS, "--run_dir=mine"])
    table = read_metrics("mine")
    assert list(table[table.name == "loss/loss"].step) == job.folder.snapshot_steps()


@pytest.mark.parametrize("name", ["index.html", "runs.csv", "conditions.csv"])
def test_a_report_replaces_no_file_that_it_did_not_write(run, home, name):
    folder = home / "runs/report"
    folder.mkdir()
    (folder / name).write_text("mine")
    with pytest.raises(UserError, match=f"{name} was not written by emergence report"):
        report.main(["runs"])
    assert contents(folder) == {folder / name: b"mine"}
    (folder / name).unlink()
    report.main(["runs"])
    report.main(["runs"])
    edit(folder / name, "run", "edited")
    before = contents(folder)
    with pytest.raises(UserError, match="has been edited since"):
        report.main(["runs"])
    assert contents(folder) == before
