"""Damage gets a sentence and not a traceback, and costs no more than it must."""

import errno
import os
import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

from emergence import read_onsets
from emergence.commands import analyze, export, report
from emergence.core.cache import cached
from emergence.datamodules import Stream, Text
from emergence.errors import UserError
from emergence.lightning_modules import load_model
from emergence.run.folder import RunFolder
from tests.commands.test_sweep import sweep
from tests.runs import assert_identical, fit, read_only, report_table
from tests.tiny_hub import save_tokenizer

METRICS = ["--metrics.induction=Induction", "--metrics.induction.sequences=4"]
METRICS += ["--analysis.figures=false"]
LONGER = [*METRICS, "--trainer.max_steps=20"]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return fit(tmp_path_factory.mktemp("trained") / "run", *METRICS)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return fit(tmp_path_factory.mktemp("unbroken") / "run", *LONGER)


@pytest.fixture
def run(trained, home):
    return RunFolder(shutil.copytree(trained.path, home / "runs/a"))


def cut(path):
    os.truncate(path, path.stat().st_size // 2)


def flip(path):
    """Spoil some bytes in the middle, and keep the size."""
    content = bytearray(path.read_bytes())
    for place in range(len(content) // 3, len(content) // 2):
        content[place] ^= 0x55
    path.write_bytes(content)


def empty(path):
    path.write_bytes(b"")


def measurements(folder):
    return sorted(row for row in folder.table.rows() if row.metric not in ("train", "language"))


def drop_last_line(path):
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:-1]))


@pytest.mark.parametrize("damage", [cut, empty, Path.unlink, drop_last_line])
def test_a_cut_table_is_noticed_and_analyze_rebuilds_it(run, damage, capsys):
    other_data = [
        "--metrics.b=Validation",
        "--metrics.b.windows=2",
        "--data.language.reliability=0",
    ]
    analyze.main(["runs/a", *other_data])
    whole = measurements(run)
    damage(run.table.path)
    for read in (
        lambda: fit(run.path, *METRICS),
        lambda: report.main(["runs"]),
        lambda: read_onsets("runs"),
    ):
        with pytest.raises(UserError, match=r"cut or deleted; .* run: emergence analyze"):
            read()
    capsys.readouterr()
    analyze.main(["runs/a"])
    shown = capsys.readouterr().out
    assert "has been cut or deleted" in shown and "already measured" not in shown
    assert measurements(run) == whole
    analyze.main(["runs/a"])
    assert "already measured" in capsys.readouterr().out


def test_a_resumed_run_measures_again_what_its_table_has_lost(run, unbroken):
    cut(run.table.path)
    assert measurements(fit(run.path, *LONGER)) == measurements(unbroken)


@pytest.mark.parametrize("damage", [cut, flip, empty, Path.unlink])
@pytest.mark.parametrize("name", ["state.ckpt", "manifest.json"])
def test_a_damaged_newest_checkpoint_gives_way_to_the_one_before(
    run, unbroken, capsys, damage, name
):
    damage(run.checkpoints.latest().path.with_name(name))
    assert_identical(fit(run.path, *LONGER), unbroken)
    assert "newest checkpoint is damaged, so the one at step 10" in capsys.readouterr().out


def test_stray_files_are_ignored_and_left_alone(run, unbroken):
    strays = [
        "snapshots/step-00000020 (1).safetensors",
        "snapshots/step-00000012.safetensors.bak",
        "snapshots/step-final.safetensors",
        "metrics/induction/step-00000010 (1).npz",
        "metrics/induction copy/step-00000010.npz",
        "metrics/validation_old/step-00000020.npz",
        "metrics/.DS_Store",
        "checkpoints/step-00000012 copy 2/state.ckpt",
        "checkpoints/step-best1",
        "tensorboard/events.out.tfevents.1 (1)",
    ]
    for stray in (run.path / name for name in strays):
        stray.parent.mkdir(exist_ok=True)
        stray.touch()
    load_model(run.path)
    analyze.main(["runs/a"])
    report.main(["runs"])
    assert_identical(fit(run.path, *LONGER), unbroken)
    assert all((run.path / name).exists() for name in strays)


@pytest.mark.parametrize("damage", [cut, flip, empty, Path.unlink])
def test_a_damaged_grammar_is_named(run, damage):
    damage(run.path / "language.npz")
    for open_it in (
        lambda: fit(run.path, *LONGER),
        lambda: analyze.main(["runs/a"]),
        lambda: export.main(["runs/a", "out"]),
    ):
        with pytest.raises(UserError, match=r"language\.npz is (damaged|missing)"):
            open_it()


@pytest.mark.parametrize("damage", [flip, empty, Path.unlink])
def test_a_damaged_config_is_named_and_costs_nothing(run, unbroken, capsys, damage):
    damage(run.path / "config.yaml")
    analyze.main(["runs/a"])
    assert "config.yaml is damaged or missing" in capsys.readouterr().out
    fit(run.path, *LONGER)
    assert (run.path / "config.yaml").read_text() == (unbroken.path / "config.yaml").read_text()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("run.json", b"{"),
        ("run.json", b"[]"),
        ("run.json", b'{"format": 2, "status": "finished", "step": 1}'),
        ("run.json", b'{"format": 2, "status": "finished", "step": 1, "identity": {"config": {}}}'),
        ("run.json", b'{"format": 3}'),
        ("metrics.csv", b"step,tokens,name,value\n\0\0\0\n"),
        ("metrics.csv", b"\xff\xfe\n"),
    ],
    ids=range(7),
)
def test_one_damaged_run_is_left_out_of_a_report_with_a_note(run, home, capsys, name, content):
    (shutil.copytree(run.path, home / "runs/b") / name).write_bytes(content)
    report.main(["runs"])
    assert {row["run"] for row in report_table(home / "runs", "runs")} == {"a"}
    assert "b is left out: runs/b" in (home / "runs/report/index.html").read_text()
    with pytest.warns(UserWarning, match="b is left out"):
        assert set(read_onsets("runs").run) == {"a"}


@pytest.mark.parametrize("damage", [cut, flip, empty])
def test_a_damaged_cache_entry_is_computed_again(home, monkeypatch, damage):
    monkeypatch.setenv("EMERGENCE_CACHE", str(home / "cache"))
    values = np.arange(1000.0)
    cached("kind", "key", lambda: {"values": values})
    damage(next(home.glob("cache/kind/*.npz")))
    assert np.array_equal(cached("kind", "key", lambda: {"values": values})["values"], values)
    assert np.array_equal(cached("kind", "key", pytest.fail)["values"], values)


@pytest.fixture
def text_windows(home, monkeypatch):
    monkeypatch.setenv("EMERGENCE_CACHE", str(home / "cache"))
    (home / "a.txt").write_text("the cat saw a dog " * 200)
    tokenizer = save_tokenizer(home / "words")
    return lambda: Stream(Text(tokenizer, "a.txt", context=16)).windows("train", range(64)).tokens


@pytest.mark.parametrize("damage", [cut, flip, empty])
@pytest.mark.parametrize("suffix", ["ids", "txt"])
def test_damaged_tokens_in_the_cache_are_made_again(home, text_windows, damage, suffix):
    expected = text_windows()
    damage(next(home.glob(f"cache/text/*.{suffix}")))
    assert np.array_equal(text_windows(), expected)


def test_a_filled_cache_works_read_only(home, text_windows):
    expected = text_windows()
    cached("kind", "key", lambda: {"one": np.ones(1)})
    with read_only(home / "cache"):
        assert np.array_equal(text_windows(), expected)
        assert cached("kind", "key", pytest.fail)["one"] == 1
        assert cached("kind", "new key", lambda: {"two": np.full(1, 2)})["two"] == 2
        (home / "a.txt").write_text("another text " * 200)
        with pytest.raises(UserError, match="set EMERGENCE_CACHE to another folder"):
            text_windows()


@pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")
@pytest.mark.parametrize(
    "writer",
    [
        "emergence.run.table.Table.append",
        "emergence.run.logger.save_arrays",
        "pathlib.Path.write_bytes",
        "tensorboard.summary.writer.record_writer.RecordWriter.write",
    ],
)
def test_a_full_disk_ends_with_the_folder_and_the_way_to_resume(run, unbroken, monkeypatch, writer):
    def fail(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(writer, fail)
        with pytest.raises(
            UserError, match=f"no room .* again with --run_dir {run.path} to resume"
        ):
            fit(run.path, *LONGER)
    assert_identical(fit(run.path, *LONGER), unbroken)


@pytest.mark.parametrize("damage", [cut, Path.unlink])
@pytest.mark.parametrize("resume", [False, True])
def test_a_lost_measurement_with_no_snapshot_leaves_a_gap_and_blocks_nothing(
    run, home, damage, resume
):
    shutil.copy(run.snapshot(1), "backup")
    damage(run.snapshot(1))
    run.table.path.unlink()
    with suppress(UserError):
        fit(run.path, *LONGER) if resume else analyze.main(["runs/a"])
    assert run.record()["step"] == (20 if resume else 12)
    report.main(["runs"])
    assert 1 not in run.table.curves()["validation/loss"]
    shutil.copy("backup", run.snapshot(1))
    analyze.main(["runs/a"])
    assert sorted(run.table.curves()["validation/loss"]) == run.snapshot_steps()


def test_a_sweeps_status_names_each_damaged_run(trained, home):
    for seed in range(2):
        shutil.copytree(trained.path, home / f"runs/seed={seed}")
    (home / "runs/seed=0/run.json").write_text("{")
    (home / "runs/seed=1/metrics.csv").unlink()
    shown = sweep(home, "--status", seeds=3)[1]
    assert "2 damaged, 1 missing" in shown
    assert "run.json is damaged" in shown and "metrics.csv has been cut or deleted" in shown
