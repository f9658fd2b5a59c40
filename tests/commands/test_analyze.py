import multiprocessing
import os
import shutil
import signal
import sys
from collections import Counter

import numpy as np
import pytest

from emergence.callbacks.measuring.measurement import Measurement
from emergence.commands.analyze import main
from emergence.core.arrays import load_arrays
from emergence.errors import UserError
from emergence.lightning_modules import load_model
from emergence.run import logger as recorder
from emergence.run.folder import RunFolder
from tests.runs import Job, board, fit, needs_deepspeed

PROBE = ["--metrics.probe=StructuralProbe", "--metrics.probe.sentences=12"]
METRICS = [*PROBE, "--metrics.probe.steps=3", "--metrics.hydra=Hydra", "--metrics.hydra.prompts=6"]
LOSS = ["--metrics.loss=Validation", "--metrics.loss.windows=4"]


def analyze(folder, *arguments):
    main([str(folder.path), *arguments])
    return folder.table.curves()


def assert_each_step_once(folder):
    assert set(Counter((row.step, row.name) for row in folder.table.rows()).values()) == {1}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return fit(tmp_path_factory.mktemp("trained") / "run", "--seed_everything=3")


@pytest.fixture
def run(trained, tmp_path):
    return RunFolder(shutil.copytree(trained.path, tmp_path / "run"))


def test_snapshots_give_the_rows_arrays_and_onsets_of_the_live_callback(run, tmp_path):
    live = fit(tmp_path / "live", "--seed_everything=3", *METRICS)
    analyze(run, *METRICS)
    ours, theirs = ([r for r in f.table.rows() if "speed" not in r.name] for f in (run, live))
    assert sorted(ours) == sorted(theirs)
    assert list(run.table.curves()["probe/uuas"]) == [0, 10, 12]
    np.testing.assert_equal(*(load_arrays(folder.arrays("hydra", 10)) for folder in (run, live)))
    assert run.onset_rules() == live.onset_rules()
    for name in ("hydra/slope", "train/loss"):
        drawn = {point.step: point.value for point in board(run.tensorboard).Scalars(name)}
        assert drawn == pytest.approx(run.table.curves()[name])


@pytest.mark.parametrize("strategy", ["ddp", pytest.param("zero3", marks=needs_deepspeed)])
def test_snapshots_of_any_strategy_give_its_live_values(tmp_path, strategy):
    wide = ["--model.network.mlp_width=6400", "--trainer.max_steps=2"]
    folder = Job(tmp_path / "run", f"--config=strategy/{strategy}", *wide, ranks=2).finish()
    again = ["--metrics.again=Validation", "--metrics.again.windows=12", "--metrics.again.chunk=4"]
    curves = analyze(folder, *again)
    # ZeRO-3 replaces torch's linear map, throughout its process, by one that rounds differently.
    assert curves["again/loss"] == pytest.approx(curves["validation/loss"], rel=1e-7)


def test_with_no_metrics_named_it_measures_those_that_the_run_put_off(trained, tmp_path):
    folder = fit(tmp_path / "later", "--seed_everything=3", "--analysis.live=false")
    assert "validation/loss" not in folder.table.curves()
    assert analyze(folder)["validation/loss"] == trained.table.curves()["validation/loss"]


def test_what_is_done_is_skipped_and_earlier_steps_can_be_filled_in(run, monkeypatch, capsys):
    assert list(analyze(run, *LOSS, "--steps=10")["loss/loss"]) == [10]
    capsys.readouterr()
    analyze(run, *LOSS, "--steps=1,10")
    assert "[1/1] step 1: loss/loss" in capsys.readouterr().out
    # TensorBoard drops step 10 when it reads step 1, so it must be told of it again.
    assert [point.step for point in board(run.tensorboard).Scalars("loss/loss")][-2:] == [1, 10]
    assert sorted(analyze(run, *LOSS)["loss/loss"]) == run.snapshot_steps()
    assert_each_step_once(run)
    monkeypatch.setattr(Measurement, "__init__", lambda *_: pytest.fail("prepared again"))
    analyze(run, *LOSS)
    assert "already measured" in capsys.readouterr().out


def _die_before_marking_step_ten(path):
    save = recorder.save_arrays

    def dying(target, arrays):
        if target.stem.endswith("10"):
            os.kill(os.getpid(), signal.SIGKILL)
        save(target, arrays)

    recorder.save_arrays = dying
    main([str(path), *LOSS])


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_a_kill_in_mid_write_loses_and_doubles_nothing(run, tmp_path):
    whole = RunFolder(shutil.copytree(run.path, tmp_path / "whole"))
    process = multiprocessing.get_context("fork").Process(
        target=_die_before_marking_step_ten, args=(run.path,)
    )
    process.start()
    process.join()
    assert process.exitcode == -signal.SIGKILL
    assert list(run.table.curves()["loss/loss"]) == [0, 1, 10]
    with run.table.path.open("a") as file:
        file.write("12,2304,loss/lo")
    assert analyze(run, *LOSS) == analyze(whole, *LOSS)
    assert_each_step_once(run)


def test_other_data_of_the_same_vocabulary_is_measured_under_a_new_name(run):
    curves = analyze(run, *LOSS)
    with pytest.raises(UserError, match=r"reliability was 0\.9 and is now 0"):
        analyze(run, *LOSS, "--data.language.reliability=0")
    other = ["--metrics.b=Validation", "--metrics.b.windows=4", "--data.language.reliability=0"]
    assert analyze(run, *other)["b/loss"][12] != curves["loss/loss"][12]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--metrics.validation=Validation"], "windows was 12 and is now 256"),
        (["--metrics.train=Validation"], "a metric's name is a word"),
        (["--metrics.x=Nonsense"], "Nonsense"),
        ([*LOSS, "--metrics.vector=FunctionVector"], "metrics.vector: Documents has no tasks"),
        ([*LOSS, "--steps=5"], r"no snapshot at \[5\]"),
        ([*LOSS, "--data.language.verbs=5", "--data.language.objects=7"], "another vocabulary"),
        ([*LOSS, "--data.language.context=99"], "longer than the run's"),
        ([*LOSS, "--data.objective=masked"], "the run's is next_token"),
        ([*LOSS, "--revisions=step1"], "is a run folder"),
        ([*LOSS, "--device=abacus"], "--device abacus"),
        (["--metrics.validation=null"], "nothing to measure"),
    ],
)
def test_a_bad_request_is_refused_before_anything_is_written(run, arguments, message):
    before = run.table.path.read_bytes(), run.record()
    with pytest.raises(UserError, match=message):
        analyze(run, *arguments)
    assert (run.table.path.read_bytes(), run.record()) == before


def test_a_damaged_snapshot_is_reported_and_the_others_are_measured(run):
    run.snapshot(1).write_bytes(b"cut short")
    with pytest.raises(UserError, match=r"nothing was measured at step 1: .* is damaged"):
        analyze(run, *LOSS)
    assert list(run.table.curves()["loss/loss"]) == [0, 10, 12]


def test_a_slip_in_a_runs_path_is_not_looked_for_on_the_hub(run, monkeypatch):
    monkeypatch.chdir(run.path.parent)
    with pytest.raises(UserError, match="there is no such folder"):
        main(["run/a"])
    with pytest.raises(UserError, match="there is no such folder"):
        load_model("run/a")


def test_without_the_extra_runs_are_analysed_and_the_rest_says_how_to_install_it(
    run, tmp_path, monkeypatch
):
    from emergence.commands import export

    for name in ("transformers", "tokenizers", "huggingface_hub"):
        monkeypatch.setitem(sys.modules, name, None)
    assert "loss/loss" in analyze(run, *LOSS)
    text = ["--data.language=Text", "--data.language.tokenizer=gpt2"]
    for needs_it in (
        lambda: main(["gpt2"]),
        lambda: load_model("gpt2"),
        lambda: export.main([str(run.path), str(tmp_path / "out")]),
        lambda: fit(tmp_path / "text", *text),
        lambda: fit(tmp_path / "hub", "--model.network=HuggingFace", "--model.network.name=gpt2"),
    ):
        with pytest.raises(UserError, match=r"pip install '\.\[transformers\]'"):
            needs_it()
