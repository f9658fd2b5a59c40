"""Run folders that release 0.1.0 made must open whole, resume and extend."""

import json
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from emergence import read_metrics, read_onsets
from emergence.commands import analyze, export, fit, report
from emergence.errors import UserError
from emergence.lightning_modules import load_model
from emergence.run.folder import RunFolder
from tests.runs import Job, contents, edit, needs_deepspeed, report_table

CHECKOUT = Path(__file__).parents[2]
TINY = ["--config=tiny.yaml"]
PAIRS = ["--data.language=Pairs", "--data.language.path=pairs.tsv", "--data.language.context=8"]
TEXT = ["--data.language=Text", "--data.language.tokenizer=tiny/neox"]
TEXT += ["--data.language.files=text.txt", "--data.language.tasks=task.tsv"]
COMMANDS = {
    "finished": [],
    "killed": ["--seed_everything=1"],
    "extended": ["--seed_everything=3"],
    "pairs": [*PAIRS, "--metrics.induction=null"],
    "text": [*TEXT, "--data.language.context=24", "--data.language.held_out=0.5"],
}
TRAINED = [*COMMANDS, "zero2", "sweep/lr=0.03,seed=1"]


@pytest.fixture(autouse=True)
def released(home, monkeypatch):
    constants = pytest.importorskip("huggingface_hub.constants")
    with tarfile.open(Path(__file__).with_name("runs-0.1.0.tar.xz")) as archive:
        archive.extractall(home, filter="data")
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(home / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert RunFolder("runs/finished").record()["format"] == 1


def command(*arguments, code=CHECKOUT):
    environment = {**os.environ, "PYTHONPATH": str(code)}
    done = subprocess.run(
        [sys.executable, "-m", "emergence", *arguments],
        env=environment,
        capture_output=True,
        text=True,
    )
    return done.returncode, done.stdout + done.stderr


def assert_same_run(stored, fresh):
    """The release may have run on another processor, and gave no standard errors."""
    assert stored.snapshot_steps() == fresh.snapshot_steps()
    weights = [load_model(each.path).state_dict() for each in (stored, fresh)]
    # Adam turns the rounding noise in a key's bias, which has no effect, into whole steps.
    weights = [{n: w for n, w in each.items() if "qkv.bias" not in n} for each in weights]
    torch.testing.assert_close(*weights, atol=1e-3, rtol=0)
    curves = stored.table.curves()
    for name, curve in fresh.table.curves().items():
        if not name.endswith("standard_error"):
            assert curves[name].keys() == curve.keys(), name
            if name.endswith(("loss", "prefix_matching")):
                assert curves[name] == pytest.approx(curve, abs=1e-3), name


def test_reading_gives_every_value_and_changes_no_file(home):
    before = contents(home / "runs")
    table = read_metrics("runs")
    for name in [*TRAINED, "hub"]:
        rows = [r for r in RunFolder(f"runs/{name}").table.rows() if not r.name.endswith("/null")]
        earlier_end = [row for row in rows if name == "extended" and row.step == 7]
        own = table[table.run == name]
        expected = {(row.step, row.name, row.value) for row in rows if row not in earlier_end}
        assert set(zip(own.step, own.name, own.value, strict=True)) == expected
    onsets = read_onsets("runs/finished")
    assert {"hydra/slope", "induction/prefix_matching"} < set(onsets.mechanism)
    assert contents(home / "runs") == before


def test_the_report_pools_the_seeds_and_replaces_the_releases_own_report(home):
    shutil.rmtree("runs/sweep/report")
    report.main(["runs"])
    sizes = [int(row["runs"]) for row in report_table(home / "runs", "conditions")]
    assert sorted(sizes) == [1, 1, 1, 2, 2, 4]


def test_the_report_on_a_sweep_has_the_numbers_of_the_releases(home):
    before = {name: report_table(home / "runs/sweep", name) for name in ("scores", "runs")}
    report.main(["runs/sweep"])
    for name, rows in before.items():
        kept = rows[0].keys() - {"low", "high"}  # The intervals now respect a score's range.
        for old, new in zip(rows, report_table(home / "runs/sweep", name), strict=True):
            assert {column: new[column] for column in kept} == {
                column: old[column] for column in kept
            }


def test_a_withdrawn_null_is_marked_until_analyze_has_measured_it_again():
    folder = RunFolder("runs/finished")
    stored, withdrawn = folder.table.curves(), "rests on a withdrawn null, so run emergence analyze"
    assert set(read_onsets(folder.path).status) == {withdrawn}
    folder.update()
    assert set(read_onsets(folder.path).status) == {withdrawn}
    analyze.main([str(folder.path)])
    onsets, curves = read_onsets(folder.path), folder.table.curves()
    assert set(onsets.status) == {"not by step 12"}
    assert {"hydra/repair", "induction/prefix_matching"} < set(onsets.mechanism)
    assert "hydra/slope" not in set(onsets.mechanism)
    for name in ("induction/prefix_matching", "induction/prefix_matching/null", "hydra/slope"):
        assert curves[name.replace("/", "@1/", 1)] == stored[name]
    score = "induction/prefix_matching"
    assert curves[score] == pytest.approx(stored[score], abs=1e-5)
    assert curves[f"{score}/standard_error"].keys() == stored[score].keys()


def test_a_run_keeps_the_rule_that_it_was_made_under():
    folder = RunFolder("runs/finished")
    record = folder.record() | {"onsets": [{"score": "plugin/x", "threshold": None}]}
    (folder.path / "run.json").write_text(json.dumps(record))
    steps = [0, 100, 110, 120, 130]
    curves = {"plugin/x": dict(zip(steps, [0, 0, 0.4, 0.5, 0.9], strict=True))}
    curves["plugin/x/null"] = dict.fromkeys(steps, 0)
    for _ in ("as stored", "once upgraded"):
        (rule,) = folder.onset_rules()
        assert rule.find(curves)[0].step == pytest.approx(100 * 1.1**0.25)
        folder.update()


def test_a_command_that_relied_on_the_releases_defaults_continues_its_run(home):
    edit(home / "tiny.yaml", "per_decade: 2, ", "")
    former = ["--analysis.per_decade=8", "--metrics.hydra=Hydra", "--metrics.hydra.prompts=128"]
    fit.main([*TINY, *former, "--run_dir=old"])
    again = [*TINY, "--metrics.hydra=Hydra", "--trainer.max_steps=14", "--run_dir=old"]
    with pytest.raises(UserError, match="per_decade was 8 and is now 2"):
        fit.main([*again, "--analysis.per_decade=2"])
    fit.main(again)
    assert RunFolder("old").snapshot_steps() == [0, 1, 2, 3, 4, 6, 7, 10, 13, 14]
    assert RunFolder("old").config()["metrics"]["hydra"]["init_args"]["prompts"] == 128


@pytest.mark.parametrize("name", TRAINED)
def test_every_snapshot_loads_and_is_analysed_as_the_release_measured_it(name):
    folder = RunFolder(f"runs/{name}")
    stored, steps = folder.table.curves(), folder.snapshot_steps()
    again = ["--metrics.again=Validation", "--metrics.again.windows=12"]
    analyze.main([str(folder.path), *again])
    for step in steps:
        weights = load_file(folder.snapshots()[step])
        torch.testing.assert_close(load_model(folder.path, step).state_dict(), weights)
    curves = folder.table.curves()
    assert curves["again/loss"] == pytest.approx(curves["validation/loss"], abs=1e-5)
    aside = folder.earlier_ends.table.curves()
    assert {score: curves[score] | aside.get(score, {}) for score in stored} == stored
    assert folder.record()["format"] == 2


@pytest.mark.parametrize("name", ["finished", "killed", "zero2", "text", "hub"])
def test_an_export_gives_the_models_logits(name):
    transformers = pytest.importorskip("transformers")
    export.main([f"runs/{name}", "out"])
    tokens = torch.arange(9)[None]
    logits = transformers.AutoModelForCausalLM.from_pretrained("out")(tokens).logits
    torch.testing.assert_close(logits, load_model(f"runs/{name}")(tokens), atol=1e-4, rtol=0)


def test_what_the_release_analysed_is_known_as_done_and_keeps_its_name(capsys):
    hub = ["tiny/neox", "--revisions=step8,main=64", "--tokens_per_step=10", "--run_dir=runs/hub"]
    hub += [*TEXT[2:], "--metrics.loss=Validation"]
    analyze.main([*hub, "--metrics.loss.windows=4"])
    assert "already measured" in capsys.readouterr().out
    with pytest.raises(UserError, match="windows was 4 and is now 256"):
        analyze.main(hub)
    analyze.main(["runs/hub", "--metrics.again=Validation", "--metrics.again.windows=4"])
    curves = RunFolder("runs/hub").table.curves()
    assert curves["again/loss"] == pytest.approx(curves["loss/loss"], abs=1e-5)


def test_a_deleted_table_is_rebuilt_with_what_analyze_had_added():
    folder = RunFolder("runs/finished")
    stored = folder.table.curves()
    folder.table.path.unlink()
    analyze.main(["runs/finished"])
    for name in ("validation/loss", "induction/prefix_matching"):
        assert folder.table.curves()[name] == pytest.approx(stored[name], abs=1e-5)
    assert folder.table.curves()["hydra/loss/layer0"].keys() == stored["hydra/loss/layer0"].keys()


@pytest.mark.parametrize("name", COMMANDS)
def test_a_run_resumes_and_extends_to_what_an_unbroken_one_gives(name, capsys):
    arguments = [*TINY, *COMMANDS[name]]
    fit.main([*arguments, f"--run_dir=runs/{name}"])
    assert ("Resuming" if name == "killed" else "already finished") in capsys.readouterr().out
    for folder in (f"runs/{name}", "fresh"):
        fit.main([*arguments, "--trainer.max_steps=20", f"--run_dir={folder}"])
    assert_same_run(RunFolder(f"runs/{name}"), RunFolder("fresh"))
    assert load_model(f"runs/{name}", 12)


@needs_deepspeed
def test_a_zero_2_run_resumes_and_extends(home):
    base = [f"--config={home}/tiny.yaml", "--config=strategy/zero2", "--seed_everything=2"]
    Job(home / "runs/zero2", ranks=2, base=base).finish()
    longer = [
        Job(home / n, "--trainer.max_steps=20", ranks=2, base=base).finish()
        for n in ("runs/zero2", "fresh")
    ]
    assert_same_run(*longer)


def test_a_sweep_is_done_and_then_extends_and_gains_a_seed_but_not_another_grammar(home):
    sweep = ["sweep", "sweep.yaml", "--run_dir=runs/sweep"]
    assert "4 run(s): 4 done" in command(*sweep, "--status")[1]
    edit(home / "a.pcfg", "[0.4] | 'b' [0.6]", "[0.5] | 'b' [0.5]")
    status, shown = command(*sweep)
    assert status == 1 and "a.pcfg, and what is read from there has changed" in shown
    edit(home / "a.pcfg", "[0.5] | 'b' [0.5]", "[0.4] | 'b' [0.6]")
    assert command(*sweep, "--seeds=3", "--trainer.max_steps=14")[0] == 0
    report.main(["runs/sweep"])
    assert [row["runs"] for row in report_table(home / "runs/sweep", "conditions")] == ["3", "3"]
    assert {row["last_step"] for row in report_table(home / "runs/sweep", "runs")} == {"14"}


@pytest.mark.parametrize(
    ("name", "file"), [("pairs", "pairs.tsv"), ("text", "text.txt"), ("text", "task.tsv")]
)
def test_an_edited_input_is_noticed_although_the_release_recorded_no_digest(home, name, file):
    edit(home / file, "a", "z")
    with pytest.raises(UserError, match="what is read from there has changed"):
        fit.main([*TINY, *COMMANDS[name], "--trainer.max_steps=20", f"--run_dir=runs/{name}"])


def test_a_runs_own_config_may_extend_it_but_not_change_its_rate(home):
    config = home / "runs/finished/config.yaml"
    again = [f"--config={config}", "--run_dir=runs/finished"]
    edit(config, "max_steps: 12", "max_steps: 14")
    edit(config, "lr: 0.01", "lr: 0.02")
    with pytest.raises(UserError, match=r"lr was 0\.01 and is now 0\.02"):
        fit.main(again)
    edit(config, "lr: 0.02", "lr: 0.01")
    fit.main(again)
    assert RunFolder("runs/finished").record()["step"] == 14


def test_a_run_that_began_from_a_relative_path_extends_and_pools(home):
    for name in ("finished", "extended"):
        edit(home / f"runs/{name}/config.yaml", "init_from: null", "init_from: runs/zero2")
        shutil.rmtree(f"runs/{name}/tensorboard")
    longer = ["--model.init_from=runs/zero2", "--trainer.max_steps=14"]
    fit.main([*TINY, *longer, "--run_dir=runs/finished"])
    table = read_onsets("runs")
    assert set(table[table.init_from == "zero2"].run) == {"finished", "extended"}


@pytest.mark.parametrize("kept", [0, 30, 600])
def test_a_cut_config_is_named(home, kept):
    os.truncate("runs/finished/config.yaml", kept)
    for open_it in (
        lambda: analyze.main(["runs/finished"]),
        lambda: fit.main([*TINY, "--run_dir=runs/finished"]),
        lambda: report.main(["runs/finished"]),
    ):
        with pytest.raises(UserError, match=r"config\.yaml is damaged"):
            open_it()


NEW_SETTINGS = {
    "datamodules/languages/documents/language.py": (
        "    topic_lexicon: bool = True\n",
        "    new: int = 3\n",
    ),
    "datamodules/languages/grammar.py": ("    switches: str | None = None\n", "    new: int = 3\n"),
    "datamodules/stream.py": ("    control: Control | None = None\n", "    new: str = 'a'\n"),
    "datamodules/corpus.py": ("    workers: int | None = None\n", "    newer: bool = True\n"),
    "lightning_modules/networks/transformer/network.py": (
        "    previous_token_bias: float = 0.0\n",
        "    new: tuple[int, int] = (1, 2)\n",
    ),
    "lightning_modules/language_model.py": (
        "        seed: int | None = None,\n",
        "        new: float = 0.5,\n",
    ),
    "callbacks/metrics/validation.py": (
        "    chunk: int = 32\n",
        "    new: int = 3\n    seed: int | None = None\n",
    ),
    "callbacks/metrics/hydra.py": ("    stride: int = 2\n", "    new: int = 3\n"),
    "callbacks/checkpointing.py": ("        keep: int = 2,\n", "        new: int = 3,\n"),
    "callbacks/stop_after.py": ("after: list[str] | str | None = None", ", new: int = 3"),
    "emergence/run/schedule.py": ("    figures: bool = True\n", "    new: int = 3\n"),
}


def test_with_a_new_setting_in_every_class_the_runs_still_resume_and_pool(home):
    fit.main([*TINY, "--seed_everything=4", "--run_dir=runs/format2"])
    code = home / "code"
    for name in ("emergence", "callbacks", "configs", "datamodules", "lightning_modules", "slurm"):
        shutil.copytree(CHECKOUT / name, code / name, symlinks=True)
    for file, (last, new) in NEW_SETTINGS.items():
        edit(code / file, last, last + new)
    # torch and Lightning gain settings too. To these runs, that is one that they never recorded.
    for name in ("killed", "finished"):
        edit(home / f"runs/{name}/config.yaml", "      amsgrad: false\n", "")
        edit(home / f"runs/{name}/config.yaml", "  detect_anomaly: false\n", "")
    (home / "steps.py").write_text(
        "from emergence import fit\n"
        "from emergence.commands import analyze, report\n"
        "fit('tiny.yaml', {'seed_everything': 1}, 'runs/killed')\n"
        "fit('tiny.yaml', {'seed_everything': 4, 'trainer.max_steps': 14}, 'runs/format2')\n"
        "fit('tiny.yaml', {'seed_everything': 5}, 'runs/new')\n"
        "fit('tiny.yaml', {'seed_everything': 5, 'data.language.new': 4}, 'runs/other')\n"
        "for run in ('finished', 'new'):\n"
        "    analyze.main([f'runs/{run}', '--metrics.hydra=Hydra', '--metrics.hydra.prompts=4'])\n"
        "for run in ('finished', 'extended', 'zero2'):\n"
        "    analyze.main([f'runs/{run}'])\n"
        "report.main(['runs'])\n"
        "fit('tiny.yaml', {'data.language.new': 4}, 'runs/finished')\n"
    )
    for name in ("hub", "pairs", "text", "sweep"):
        shutil.rmtree(f"runs/{name}")
    environment = {**os.environ, "PYTHONPATH": str(code)}
    done = subprocess.run(
        [sys.executable, "steps.py"], env=environment, capture_output=True, text=True
    )
    assert "data.language.new was 3 and is now 4" in done.stderr
    assert "Resuming runs/killed at step 3" in done.stdout
    assert "Resuming runs/format2 at step 12" in done.stdout
    conditions = report_table(home / "runs", "conditions")
    assert [(row["condition"], row["runs"]) for row in conditions] == [
        ("new=3", "6"),
        ("new=4", "1"),
    ]
