import json
import os
import pty
import subprocess
import sys
import termios
from importlib.metadata import version

import numpy as np
import pytest
import torch
import yaml

from emergence.commands.fit import main
from emergence.config.catalogue import SHIPPED
from emergence.core.arrays import load_arrays
from emergence.datamodules import Documents, Stream
from emergence.errors import UserError
from emergence.lightning_modules import load_model
from emergence.run.folder import RunFolder
from tests.runs import TINY, Job, assert_identical, board, fit

INDUCTION = ["--metrics.induction=Induction", "--metrics.induction.sequences=8"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return fit(tmp_path_factory.mktemp("fit") / "run", *INDUCTION)


def weights(folder, step=None):
    return torch.cat([w.ravel() for w in load_model(folder.path, step).state_dict().values()])


def test_the_folder_holds_what_the_manual_says(run):
    names = {path.name for path in run.path.iterdir()} - {".lock"}
    assert names == {
        *("run.json", "config.yaml", "language.npz", "metrics.csv"),
        *("checkpoints", "snapshots", "metrics", "tensorboard"),
    }
    record = json.loads((run.path / "run.json").read_text())
    assert (record["format"], record["status"], record["step"]) == (2, "finished", 12)
    assert record["versions"]["torch"] == version("torch")
    assert run.table.path.read_text().startswith("step,tokens,name,value\n")
    assert all(row.tokens == row.step * 8 * 24 for row in run.table.rows())
    assert list(run.table.curves()["induction/prefix_matching"]) == [0, 1, 10, 12]
    assert run.snapshot_steps() == [0, 1, 10, 12]
    assert load_arrays(run.arrays("induction", 10))["prefix_matching"].shape == (1, 2)


def test_tensorboard_has_scores_with_their_nulls_pictures_and_text(run):
    tags = board(run.tensorboard).Tags()
    assert {"train/loss", "speed/tokens_per_second"} < set(tags["scalars"])
    scores = {tag for tag in tags["scalars"] if tag.startswith(("induction", "validation"))}
    assert scores <= set(board(run.tensorboard / "null").Tags()["scalars"])
    assert {"induction/heads", "induction/best_head_attention"} < set(tags["images"])
    assert {"config/text_summary", "language/samples/text_summary"} < set(tags["tensors"])


def test_training_is_plain_sgd_on_the_stream(run):
    stream = Stream(Documents(24, 6, 6, 6, 2, reliability=0.9))
    model = load_model(run.path, 0).train()
    optimizer = torch.optim.SGD(model.parameters(), momentum=0.9)
    for step in range(12):
        tokens = torch.as_tensor(stream.windows("train", np.arange(8) + 8 * step).tokens)
        loss = torch.nn.functional.cross_entropy(model(tokens)[:, :-1].mT, tokens[:, 1:])
        optimizer.param_groups[0]["lr"] = 0.1 * min(1, (step + 1) / 3)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    torch.testing.assert_close(model.state_dict(), load_model(run.path).state_dict())
    assert run.table.curves()["train/loss"][12] == pytest.approx(loss.item())


def test_the_saved_config_repeats_the_run_and_takes_a_new_seed(run, tmp_path):
    saved = ["--config", str(run.path / "config.yaml")]
    main([*saved, "--run_dir", str(tmp_path / "same")])
    assert_identical(RunFolder(tmp_path / "same"), run)
    main([*saved, "--run_dir", str(tmp_path / "other"), "--seed_everything", "1"])
    assert not torch.equal(weights(RunFolder(tmp_path / "other"), 0), weights(run, 0))


def test_a_given_seed_outranks_seed_everything(run, tmp_path):
    other = fit(tmp_path / "run", "--seed_everything=1", "--model.seed=0")
    assert torch.equal(weights(other, 0), weights(run, 0))
    assert not torch.equal(weights(other), weights(run))


def test_analysis_changes_no_weight(tmp_path):
    dropout = "--model.network.dropout=0.1"
    on = fit(tmp_path / "on", dropout, "--metrics.meddler=tests.plugins.Meddler", *INDUCTION)
    off = fit(tmp_path / "off", dropout, "--analysis.live=false", "--analysis.per_decade=0")
    assert torch.equal(weights(on), weights(off))
    assert not any(name.startswith("validation") for name in off.table.curves())


def test_a_finished_run_is_left_alone_and_its_table_shown_again(run, capsys):
    def stamps():
        return {p: p.stat().st_mtime_ns for p in run.path.rglob("*") if p.name != ".lock"}

    before = stamps()
    fit(run.path, *INDUCTION, "--data.workers=1", "--trainer.accumulate_grad_batches=2")
    assert stamps() == before
    shown = capsys.readouterr().out
    assert "not by step 12" in shown
    assert shown.endswith(f"emergence watch {run.path}\n")


@pytest.mark.parametrize(
    ("change", "shown"),
    [
        ("--model.optimizer.lr=0.2", "model.optimizer.lr was 0.1 and is now 0.2"),
        ("--seed_everything=4", "data.seed was 0 and is now 4"),
        ("--trainer.max_steps=5", "trainer.max_steps was 12 and is now 5"),
    ],
)
def test_other_settings_on_an_existing_folder_are_refused_with_the_difference(run, change, shown):
    with pytest.raises(UserError, match=shown):
        fit(run.path, *INDUCTION, change)


def test_a_run_is_extended_only_if_its_schedule_allows(run, tmp_path):
    fit(tmp_path / "flat", *INDUCTION, "--trainer.max_steps=1e1")
    assert_identical(fit(tmp_path / "flat", *INDUCTION), run)
    fit(tmp_path / "decays", "--trainer.max_steps=2", "--model.schedule=cosine")
    with pytest.raises(UserError, match="max_steps was 2"):
        fit(tmp_path / "decays", "--model.schedule=cosine")


@pytest.mark.parametrize(
    ("arguments", "shown"),
    [
        ("--model.network.widht=8", "widht"),
        ("--trainer.max_step=8", "max_step"),
        ("--data.language=Documnets", "Documnets"),
        ("--metrics.validaton=null", "no metric of this run"),
        ("--metrics.validation.window=3", "window"),
        ("--model.network.heads=3", "16, which 3 heads do not divide"),
        ("--metrics.induction=Induction --data.language.context=8", "too short"),
        ("--metrics.induction=Induction --model.network.causal=false", "causal"),
        ("--model.network.causal=false", "would see the token that it is to predict"),
        ("--trainer.max_steps=1.5", "max_steps"),
        ("--trainer.max_epochs=2", "does not apply"),
        ("--trainer.devices=3", "3 ranks × 1 accumulated batches do not divide"),
        ("--trainer.num_nodes=2", "only one process"),
        ("--trainer.strategy=fsdp", "trainer.strategy must be"),
        ("--model.optimizer.lr=-1", "learning rate"),
        ("--model.init_from=nowhere", "not a run folder"),
        ("--ckpt_path=last.ckpt", "ckpt_path"),
        ("--config=quik", "try quick"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_no_folder(tmp_path, arguments, shown):
    with pytest.raises(UserError, match=shown) as refusal:
        fit(tmp_path / "run", *arguments.split())
    assert "\n" not in str(refusal.value)
    assert len(str(refusal.value)) < 400
    assert not (tmp_path / "run").exists()


def test_the_command_shows_a_refusal_without_a_traceback(tmp_path):
    job = Job(tmp_path / "run", "--model.network.heads=3")
    assert job.wait() == 1
    assert job.log.read_text().startswith("error: width is 16")
    assert job.log.read_text().count("\n") == 1


def test_somebodys_files_are_not_overwritten(tmp_path):
    (tmp_path / "config.yaml").write_text("mine")
    with pytest.raises(UserError, match=r"holds config\.yaml"):
        fit(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["config.yaml"]


def test_a_loss_that_turns_nan_fails_the_run_and_keeps_the_last_good_checkpoint(tmp_path):
    poison = ["--trainer.callbacks=tests.plugins.Poison", "--trainer.callbacks.step=6"]
    job = Job(tmp_path / "run", *poison, "--checkpoint.every=1", ranks=2)
    assert job.wait() == 1
    assert "no longer a number by step 7" in job.log.read_text()
    assert job.folder.record()["status"] == "diverged"
    saved = torch.load(job.folder.checkpoints.latest().path)
    assert saved["global_step"] == 6
    assert all(weight.isfinite().all() for weight in saved["state_dict"].values())


def test_a_frozen_run_trains_the_head_of_anothers_weights(run, tmp_path):
    tuned = fit(tmp_path / "run", f"--model.init_from={run.path}", "--model.freeze=true")
    before, after = (load_model(each.path).state_dict() for each in (run, tuned))
    assert [name for name in before if not torch.equal(before[name], after[name])] == [
        "head.weight"
    ]
    with pytest.raises(UserError, match="heads is 2 there and 4 here"):
        fit(tmp_path / "other", f"--model.init_from={run.path}", "--model.network.heads=4")


def test_a_shallower_network_takes_the_first_layers(tmp_path):
    deep = fit(tmp_path / "deep", "--model.network.layers=2", "--trainer.max_steps=1")
    cut = fit(tmp_path / "cut", f"--model.init_from={deep.path}", "--trainer.max_steps=1")
    theirs = load_model(deep.path).state_dict()
    assert all(torch.equal(w, theirs[n]) for n, w in load_model(cut.path, 0).state_dict().items())


def test_the_default_folder_is_named_after_the_config(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    main([*TINY, "--config=strategy/ddp", "--trainer.max_steps=1"])
    assert [path.name[:7] for path in (tmp_path / "runs").iterdir()] == ["tiny-20"]


def test_print_config_starts_from_quick_and_stacks_metrics(capsys):
    with pytest.raises(SystemExit):
        main(["--metrics.validation=null", "--metrics.long=Induction", "--print_config"])
    config = yaml.safe_load(capsys.readouterr().out)
    assert config["data"]["language"]["init_args"]["reliability"] == 0.9
    assert {name for name, metric in config["metrics"].items() if metric} == {"induction", "long"}


@pytest.mark.parametrize("sgd", ["SGD", "{class_path: torch.optim.SGD}"])
def test_a_class_that_replaces_another_starts_from_its_own_defaults(capsys, sgd):
    with pytest.raises(SystemExit):
        main(["--model.optimizer", sgd, "--model.network=Transformer", "--print_config"])
    model = yaml.safe_load(capsys.readouterr().out)["model"]
    assert model["optimizer"]["init_args"]["weight_decay"] == 0
    assert model["network"]["init_args"]["mlp_width"] == 128


def test_a_terminal_gets_a_bar_and_a_log_gets_lines(tmp_path, monkeypatch, capsys):
    fit(tmp_path / "log")
    log = capsys.readouterr().out
    assert "step 12 of 12, loss" in log
    assert "\r" not in log
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 120))
    with os.fdopen(terminal, "w") as output:
        monkeypatch.setattr(sys, "stdout", output)
        fit(tmp_path / "terminal")
        assert "12/12" in os.read(screen, 1 << 16).decode()


@pytest.mark.slow
def test_compiling_happens_once_and_changes_the_weights_by_rounding_only(run, tmp_path):
    with torch._dynamo.config.patch(error_on_recompile=True):
        compiled = fit(tmp_path / "run", "--model.compile=true", *INDUCTION)
    torch.testing.assert_close(weights(compiled), weights(run))


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "reliability"), [*((seed, 0.9) for seed in range(5)), (0, 0)])
def test_quick_grows_an_induction_head_only_where_copying_pays(tmp_path, seed, reliability):
    command = [
        "emergence",
        "fit",
        "--config",
        SHIPPED / "quick.yaml",
        "--run_dir",
        tmp_path / "run",
    ]
    command += [f"--seed_everything={seed}", f"--data.language.reliability={reliability}"]
    subprocess.run([sys.executable, "-m", *command], check=True)
    folder = RunFolder(tmp_path / "run")
    curves = folder.table.curves()
    scores = list(curves["induction/prefix_matching"].values())
    if reliability:
        assert scores[0] < 0.1 and scores[-1] > 0.3
    else:
        assert max(scores) < 0.1
        # A previous-token head may form without any copying.
        onsets = [onset for rule in folder.onset_rules() for onset in rule.find(curves)]
        assert {each.name for each in onsets if each.step is not None} <= {
            "induction/previous_token"
        }
