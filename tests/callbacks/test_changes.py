import json

import numpy as np
import pytest

from emergence import read_metrics
from emergence.callbacks import Changes
from emergence.config.cli import FitCLI
from emergence.datamodules import Corpus, Documents, Markov, Mixture, Stream
from emergence.errors import UserError
from emergence.run.folder import RunFolder
from emergence.run.identity import Identity
from tests import trainers
from tests.runs import TINY, assert_identical, board, fit

TIMELINE = {
    2: {"data.language.reliability": 0.0},
    4: {"data.control": "unigram", "model.optimizer.lr": 0.02},
    6: {"data.control": None},
}
GIVEN = f"--changes={json.dumps(TIMELINE)}"


def batches(corpus, changes, steps):
    Changes(changes).prepare(corpus, trainers.module(corpus), 100)
    loader = iter(corpus.train_dataloader())
    return [next(loader)["inputs"].numpy() for _ in range(steps)]


@pytest.mark.parametrize("workers", [0, 2])
def test_each_step_trains_on_the_windows_of_a_run_that_always_had_its_settings(workers):
    corpus = Corpus(Documents(24, 6, 6, 6, 2, reliability=0.9), batch_size=4, workers=workers)
    phases = [(0.9, None), (0, None), (0, "unigram"), (0, None)]
    for step, found in enumerate(batches(corpus, TIMELINE, 8)):
        reliability, control = phases[step // 2]
        stream = Stream(Documents(24, 6, 6, 6, 2, reliability=reliability), control=control)
        assert (found == stream.examples("train", 4 * step + np.arange(4)).inputs).all()


def test_a_mixtures_weights_and_its_parts_settings_can_change():
    def mixture(weights, reliability):
        parts = {"a": Documents(24, 6, 6, 6, 2, reliability=reliability), "b": Markov(context=24)}
        return Mixture(parts, weights)

    settings = {"weights": {"a": 3}, "parts": {"a": {"init_args": {"reliability": 0}}}}
    first, second = batches(Corpus(mixture({"b": 2}, 1)), {1: {"data": {"language": settings}}}, 2)
    assert (first == Stream(mixture({"b": 2}, 1)).examples("train", range(32)).inputs).all()
    assert (
        second == Stream(mixture({"a": 3, "b": 2}, 0)).examples("train", range(32, 64)).inputs
    ).all()


def test_the_rate_changes_metrics_keep_their_inputs_and_a_plain_trainer_agrees(home):
    induction = ["--metrics.induction=Induction", "--metrics.induction.sequences=8"]
    changed = fit(home / "runs/command", GIVEN, *induction)
    curves, plain = changed.table.curves(), fit(home / "plain", *induction).table.curves()
    rates = curves["train/learning_rate"]
    assert (rates[2], rates[4], rates[6], rates[12]) == (pytest.approx(0.2 / 3), 0.1, 0.02, 0.02)
    assert [curves["train/loss"][at] == plain["train/loss"][at] for at in (2, 4)] == [True, False]
    assert curves["validation/loss/null"] == plain["validation/loss/null"]
    marks = board(changed.tensorboard).Scalars("changes/step_4")
    assert [(point.step, point.value) for point in marks] == [(4, 0), (5, 1)]

    data, analysis = trainers.corpus(), trainers.analysis(run_dir="runs/own")
    trainers.trainer(analysis, Changes(TIMELINE)).fit(trainers.module(data), data)
    assert_identical(RunFolder("runs/own"), changed)
    with pytest.warns(UserWarning, match="own repeats command"):
        read_metrics("runs")
    with pytest.raises(UserError, match=r"another experiment \(changes.at_step was \[2, 4, 6\]"):
        fit(changed.path, GIVEN, "--changes.8.data.control=bigram", *induction)


def test_every_spelling_gives_the_same_changes_and_null_is_a_change(tmp_path):
    (tmp_path / "a.yaml").write_text("changes:\n  5:\n    data:\n      control: null\n")
    spellings = [
        ["--changes", "{5: {data.control: null}}"],
        ["--changes.5.data.control", "null"],
        ["--changes={9: {data.control: bigram}}", "--changes=null", f"--config={tmp_path}/a.yaml"],
    ]
    first, *others = (FitCLI([*TINY, *each]).settings for each in spellings)
    assert others == [first] * 2 and first["changes"] == {"5": {"data.control": None}}
    assert Identity(first).differences(Identity(FitCLI(TINY).settings))


def test_a_file_that_a_change_names_is_found_beside_its_config_and_may_not_be_edited(tmp_path):
    for name, weight in {"a": 0.5, "b": 0.9}.items():
        (tmp_path / f"{name}.pcfg").write_text(f"S -> 'x' 'y' [{weight}] | 'y' [{1 - weight:.1f}]")
    (tmp_path / "c.yaml").write_text(
        "data: {language: {class_path: Grammar, init_args: {path: a.pcfg, context: 8}}}\n"
        "changes: {1: {data.language.path: b.pcfg}}"
    )
    fit(tmp_path / "run", f"--config={tmp_path}/c.yaml", "--trainer.max_steps=2")
    (tmp_path / "b.pcfg").write_text("S -> 'x' 'y' [0.2] | 'y' [0.8]")
    with pytest.raises(UserError, match=r"the contents of .*b\.pcfg have changed"):
        fit(tmp_path / "run", f"--config={tmp_path}/c.yaml", "--trainer.max_steps=2")


@pytest.mark.parametrize(
    ("changes", "shown"),
    [
        ("{5: {data.language.subjects: 7}}", "at step 5, the language would have another vocab"),
        ("{5: {data.language.context: 12}}", "changes the context from 24 to 12"),
        ("{5: {data.language.reliabilty: 0}}", "no setting 'reliabilty'"),
        ("{5: {data.language.reliability: 2}}", "from 0 to 1"),
        ("{5: {data.control: trigram}}", "use unigram, bigram or null"),
        ("{5: {data.batch_size: 4}}", "data.batch_size cannot change during a run"),
        ("{5: {model.optimizer.lr: fast}}", "must be a number"),
        ("{12: {data.control: bigram}}", "the run ends at step 12"),
        ("{-1: {data.control: bigram}}", "is not a step"),
        ("{data.control: bigram}", "is not a step"),
    ],
)
def test_a_change_that_cannot_apply_is_refused_before_training(tmp_path, changes, shown):
    with pytest.raises(UserError, match=shown):
        fit(tmp_path / "run", f"--changes={changes}")
    assert not (tmp_path / "run").exists()
