"""A run folder holds one experiment, and a condition is one experiment over seeds."""

import json
import shutil
import sys

import pytest

from emergence import read_metrics, read_onsets
from emergence.commands import analyze, report
from emergence.commands.fit import main
from emergence.errors import UserError
from emergence.lightning_modules import load_model
from emergence.run.folder import RunFolder
from tests import plugins
from tests.commands.test_sweep import sweep
from tests.runs import assert_identical, contents, edit, fit, report_table
from tests.tiny_hub import save_tokenizer

GRAMMAR = "S -> 'a' S [0.4] | 'b' [0.6]\n"
OTHER_GRAMMAR = "S -> 'a' S [0.41] | 'b' [0.59]\n"
LONGER = "--trainer.max_steps=14"

PLUGIN = """
from dataclasses import dataclass
from pathlib import Path
import numpy as np
from emergence.datamodules import Language

@dataclass
class Coins(Language):
    context: int = 8
    file: str | None = None
    seed: int | None = None
    words: str = "converted on arrival"
    vocabulary = ("tails", "heads")

    def __post_init__(self):
        self.words = self.words.split()

    def build(self):
        return {"bias": np.random.default_rng(self.seed).uniform(0.2, 0.8, 1)}

    def sample(self, rng):
        return (rng.random(self.context) < self.tables["bias"] + 0.0).astype(int)

    def oracles(self, objective="next_token"):
        return {"fair": lambda examples: np.tile([0.5, 0.5], (*examples.inputs.shape, 1))}
"""


def on_grammar(path):
    return ["--data.language=Grammar", f"--data.language.path={path}", "--data.language.context=8"]


def conditions(folder):
    report.main([str(folder)])
    return [(row["condition"], int(row["runs"])) for row in report_table(folder, "conditions")]


def rewrite_plugin(home, text):
    (home / "coins.py").write_text(text)
    sys.modules.pop("coins", None)


def test_a_sweep_whose_grammar_was_edited_gains_no_seeds(tmp_path):
    (tmp_path / "g.pcfg").write_text(GRAMMAR)
    # The path is relative to the sweep file, and the command runs in another folder.
    language = {
        "data.language": "Grammar",
        "data.language.path": "g.pcfg",
        "data.language.context": 8,
    }
    assert sweep(tmp_path, set=language)[0] == 0
    (tmp_path / "g.pcfg").write_text(OTHER_GRAMMAR)
    assert "1 changed" in sweep(tmp_path, "--status", set=language)[1]
    status, shown = sweep(tmp_path, "--seeds=2", set=language)
    assert status == 1 and "g.pcfg, and what is read from there has changed" in shown
    assert not (tmp_path / "runs/seed=1").exists()


def test_two_grammars_under_one_path_are_two_conditions_and_neither_is_a_repeat(home):
    for name, text in (("first", GRAMMAR), ("edited", OTHER_GRAMMAR)):
        (home / "g.pcfg").write_text(text)
        fit(home / "runs" / name, *on_grammar("g.pcfg"))
    fit(home / "runs/another seed", *on_grammar("g.pcfg"), "--seed_everything=1")
    found = conditions(home / "runs")
    assert sorted(runs for _, runs in found) == [1, 2]
    assert len({label for label, _ in found if label.startswith("path=g.pcfg (")}) == 2


def test_one_grammar_under_two_paths_is_one_experiment_even_if_it_is_tidied(home):
    (home / "g.pcfg").write_text(GRAMMAR)
    (home / "copy.pcfg").write_bytes(b"# Tidied\r\nS -> 'b' [3]\r\nS -> 'a' S [2]\r\n")
    fit(home / "runs/a", *on_grammar("g.pcfg"))
    fit(home / "runs/b", *on_grammar("copy.pcfg"), "--seed_everything=1")
    assert fit(home / "runs/a", *on_grammar("copy.pcfg"), LONGER).record()["step"] == 14
    assert conditions(home / "runs") == [("all runs", 2)]


def test_a_setting_that_changes_what_is_read_is_the_label_and_not_the_file(home):
    (home / "g.pcfg").write_text(GRAMMAR)
    for length in (2, 3):
        fit(
            home / f"runs/{length}",
            *on_grammar("g.pcfg"),
            f"--data.language.target_length={length}",
        )
    assert conditions(home / "runs") == [("target_length=2.0", 1), ("target_length=3.0", 1)]


def test_a_run_goes_on_without_its_file_but_not_under_a_mistyped_name(home):
    (home / "g.pcfg").write_text(GRAMMAR)
    whole = fit(home / "whole", *on_grammar("g.pcfg"), LONGER)
    fit(home / "run", *on_grammar("g.pcfg"))
    (home / "g.pcfg").unlink()
    with pytest.raises(UserError, match=r"g\.pcfg and is now h\.pcfg"):
        fit(home / "run", *on_grammar("h.pcfg"), LONGER)
    with pytest.raises(UserError, match="no such file"):
        fit(home / "new", *on_grammar("g.pcfg"))
    assert_identical(fit(home / "run", *on_grammar("g.pcfg"), LONGER), whole)
    (home / "moved.pcfg").write_text(GRAMMAR)
    fit(home / "run", *on_grammar("moved.pcfg"), "--trainer.max_steps=15")


def test_a_runs_own_config_extends_it_and_cannot_change_its_rate(home, capsys):
    run = fit(home / "run")
    config, again = run.path / "config.yaml", ["--config=run/config.yaml", "--run_dir=run"]
    edit(config, "max_steps: 12", "max_steps: 14")
    edit(config, "lr: 0.1", "lr: 0.2")
    with pytest.raises(UserError, match=r"lr was 0\.1 and is now 0\.2"):
        main(again)
    edit(config, "reliability: 0.9", "reliability: 0.1")
    analyze.main(["run", "--metrics.again=Validation", "--metrics.again.windows=12"])
    assert "config.yaml has been edited" in capsys.readouterr().out
    curves = run.table.curves()
    assert curves["again/loss"] == pytest.approx(curves["validation/loss"])
    edit(config, "lr: 0.2", "lr: 0.1  # my note")
    edit(config, "reliability: 0.1", "reliability: 0.9")
    main(again)
    assert run.record()["step"] == 14 and "my note" in config.read_text()


@pytest.mark.parametrize(
    ("old", "new", "shown"),
    [
        ("+ 0.0", "+ 0.001", "the windows of data.language have changed"),
        ("0.2, 0.8", "0.3, 0.8", "the windows of data.language have changed"),
        ('"heads"', '"edge"', "the windows of data.language have changed"),
        ("[0.5, 0.5]", "[0.49, 0.51]", "the answers of the oracle fair"),
    ],
)
def test_an_edited_plugin_is_another_experiment_whatever_the_seed(home, old, new, shown):
    coins = "--data.language=coins.Coins"
    rewrite_plugin(home, PLUGIN)
    fit(home / "runs/a", coins, "--seed_everything=1")
    rewrite_plugin(home, PLUGIN.replace(old, new))
    before = contents(home / "runs/a")
    with pytest.raises(UserError, match=shown):
        fit(home / "runs/a", coins, "--seed_everything=1", LONGER)
    with pytest.raises(UserError, match=shown):
        analyze.main(["runs/a", "--trust=coins", "--metrics.more=Validation"])
    assert contents(home / "runs/a") == before
    fit(home / "runs/b", coins, "--seed_everything=2")
    assert [runs for _, runs in conditions(home / "runs")] == [1, 1]


def test_a_plugin_that_is_only_commented_or_gains_an_oracle_is_the_same_experiment(home):
    rewrite_plugin(home, PLUGIN)
    fit(home / "runs/a", "--data.language=coins.Coins")
    more = '{"same": lambda examples: np.full((*examples.inputs.shape, 2), 0.5), "fair"'
    rewrite_plugin(home, "# A comment\n" + PLUGIN.replace('{"fair"', more))
    assert fit(home / "runs/a", "--data.language=coins.Coins", LONGER).record()["step"] == 14
    fit(home / "runs/b", "--data.language=coins.Coins", "--seed_everything=1")
    assert conditions(home / "runs") == [("all runs", 2)]


@pytest.mark.parametrize("kind", ["pairs", "split", "text", "bigrams", "plugin", "mixture"])
def test_an_input_that_is_edited_between_two_starts_is_refused(home, kind):
    words = [f"w{n}" for n in range(30)]
    (home / "a.txt").write_text(" ".join(words * 9) + " the cat saw the dog" * 40)
    for name in ("a.tsv", "b.tsv"):
        (home / name).write_text("".join(f"{word}\tthe cat\n" for word in words))
    rewrite_plugin(home, PLUGIN)
    pairs = {"class_path": "Pairs", "init_args": {"path": "a.tsv", "context": 8}}
    language, settings, file = {
        "pairs": ("Pairs", pairs["init_args"], "a.tsv"),
        "split": ("Pairs", {**pairs["init_args"], "splits": {"validation": "b.tsv"}}, "b.tsv"),
        "text": ("Text", {"tokenizer": "words", "files": ["a.txt"], "context": 8}, "a.txt"),
        "bigrams": ("Repetition", {"text": "a.txt", "context": 16}, "a.txt"),
        "plugin": ("coins.Coins", {"file": "a.txt"}, "a.txt"),
        "mixture": ("Mixture", {"parts": {"one": pairs}}, "a.tsv"),
    }[kind]
    if kind == "text":
        save_tokenizer(home / "words")
    arguments = [f"--data.language={json.dumps({'class_path': language, 'init_args': settings})}"]
    fit(home / "run", *arguments, "--trainer.max_steps=2")
    fit(home / "run", *arguments, "--trainer.max_steps=3")
    text = (home / file).read_text()
    (home / file).write_text("dog".join(text.rsplit("cat", 1)))
    with pytest.raises(UserError, match="what is read from there has changed"):
        fit(home / "run", *arguments)


def test_a_change_in_our_own_sampler_is_caught_by_the_first_windows(home, monkeypatch):
    fit(home / "run")
    monkeypatch.setattr("emergence.datamodules.stream.make_key", lambda *parts: 7)
    with pytest.raises(UserError, match="the first windows have changed"):
        fit(home / "run", LONGER)


def test_runs_from_other_first_weights_are_not_pooled_but_each_still_resumes(home):
    source = fit(home / "source")
    fit(home / "runs/a", "--model.init_from=source")
    fit(source.path, LONGER)
    fit(home / "runs/b", "--model.init_from=source", "--seed_everything=1")
    fit(home / "runs/a", "--model.init_from=source", LONGER)
    assert [runs for _, runs in conditions(home / "runs")] == [1, 1]


@pytest.mark.parametrize("first_end", [7, 10])
def test_an_extended_run_equals_an_unbroken_one_and_keeps_its_earlier_end(home, first_end):
    # Step 7 is not scheduled. Step 10 is, but not for a metric of stride 2.
    strided = ["--metrics.hydra=Hydra", "--metrics.hydra.prompts=4", "--analysis.per_decade=2"]
    strided += ["--metrics.ramp=tests.plugins.Ramp", "--trainer.max_steps=40"]
    run = fit(home / "run", *strided, f"--trainer.max_steps={first_end}")
    values, weights = run.table.curves(), load_model(run.path).embedding
    whole = fit(home / "whole", *strided)
    assert_identical(fit(run.path, *strided), whole)
    assert run.measured_steps() == whole.measured_steps()
    assert read_onsets(run.path).step.equals(read_onsets(whole.path).step)
    name = "hydra/loss/layer0"
    assert run.earlier_ends.table.curves()[name] == {first_end: values[name][first_end]}
    assert load_model(run.path, first_end).embedding.equal(weights)
    analyze.main(["run", "--metrics.later=Validation", "--metrics.later.windows=2"])
    assert list(run.table.curves()["later/loss"]) == whole.snapshot_steps()


def test_with_max_time_each_start_trains_on(home):
    # No time is enough for a step, so each start must take exactly one, with all its batches.
    arguments = ["--trainer.accumulate_grad_batches=2", "--trainer.max_steps=3"]
    for step in (1, 2, 3):
        run = fit(home / "run", *arguments, '--trainer.max_time={"seconds": 0}')
        assert run.record()["step"] == step
    assert run.record()["status"] == "finished"
    assert_identical(run, fit(home / "whole", *arguments))


def test_a_path_is_found_beside_its_config_and_a_clash_is_named(home):
    (home / "study").mkdir()
    (home / "study/g.pcfg").write_text(GRAMMAR)
    language = "{class_path: Grammar, init_args: {path: g.pcfg, context: 8}}"
    (home / "study/c.yaml").write_text(f"data: {{language: {language}}}")
    run = fit(home / "run", "--config=study/c.yaml")
    assert run.config()["data"]["language"]["init_args"]["path"] == str(home / "study/g.pcfg")
    shutil.copy("study/g.pcfg", "g.pcfg")
    fit(home / "run", "--config=study/c.yaml")
    (home / "g.pcfg").write_text(OTHER_GRAMMAR)
    with pytest.raises(UserError, match=f"two files that differ: {home}/study/g.pcfg and {home}/g"):
        fit(home / "clash", "--config=study/c.yaml")
    typed = fit(home / "typed", "--config=study/c.yaml", "--data.language.path=g.pcfg")
    assert typed.config()["data"]["language"]["init_args"]["path"] == str(home / "g.pcfg")
    main(["--config=run/config.yaml", "--run_dir=again"])
    assert_identical(RunFolder("again"), run)


def test_one_name_for_two_analyses_splits_a_condition_and_a_missing_one_does_not(home):
    for seed in range(3):
        fit(home / f"runs/{seed}", f"--seed_everything={seed}", "--trainer.max_steps=1")
    for seed in range(2):
        analyze.main([f"runs/{seed}", "--metrics.x=Validation", "--metrics.x.windows=2"])
    assert conditions(home / "runs") == [("all runs", 3)]
    analyze.main(["runs/2", "--metrics.x=Validation", "--metrics.x.windows=3"])
    assert conditions(home / "runs") == [("windows=2", 2), ("windows=3", 1)]


def test_a_metrics_new_version_is_measured_again_and_never_joined_with_the_old(home, monkeypatch):
    norm = "--metrics.norm=tests.plugins.Norm"
    run, _ = fit(home / "runs/a", norm), fit(home / "runs/old", norm, "--seed_everything=1")
    old = run.table.curves()["norm/score"]
    monkeypatch.setattr(plugins.Norm, "version", 2)
    fit(run.path, norm, LONGER)
    table = read_metrics(run.path)
    assert (
        table[table.name == "norm@1/score"].set_index("step").value.to_dict().items()
        >= {step: value for step, value in old.items() if step != 12}.items()
    )
    assert (
        run.table.curves()["norm/score"]
        == fit(home / "new", norm, LONGER).table.curves()["norm/score"]
    )
    assert run.table.curves()["norm/score"][10] == 2 * old[10]
    assert conditions(home / "runs") == [("version=1", 1), ("version=2", 1)]
    analyze.main(["runs/old", "--trust=tests.plugins"])
    assert conditions(home / "runs") == [("all runs", 2)]


def test_an_edited_test_grammar_is_refused_so_that_no_curve_joins_two_tests(home):
    for name in ("train.pcfg", "test.pcfg"):
        (home / name).write_text(GRAMMAR)
    tested = [*on_grammar("train.pcfg"), "--metrics.oracle=Oracle", "--metrics.oracle.windows=4"]
    tested.append("--metrics.oracle.tests={other: {path: test.pcfg}}")
    fit(home / "run", *tested)
    (home / "test.pcfg").write_text(OTHER_GRAMMAR)
    with pytest.raises(UserError, match=r"test\.pcfg, and what is read from there has changed"):
        fit(home / "run", *tested, LONGER)
