import pytest

from emergence.errors import UserError
from tests.runs import assert_identical, fit

RISING = ["--metrics.ramp=tests.plugins.Ramp", "--analysis.every=2", "--trainer.max_steps=30"]


def test_a_run_ends_once_its_score_has_levelled_off_and_can_go_on_later(tmp_path, capsys):
    run = fit(tmp_path / "run", *RISING, "--stop.after=ramp/score")
    step, scores = run.record()["step"], run.table.curves()["ramp/score"]
    assert run.record()["status"] == "finished"
    assert min(s for s, score in scores.items() if score == 1) <= step == max(scores) < 30
    fit(run.path, *RISING, "--stop.after=ramp/score")
    assert "already finished" in capsys.readouterr().out
    assert_identical(fit(run.path, *RISING), fit(tmp_path / "whole", *RISING))


def test_a_score_that_never_emerges_ends_nothing(tmp_path):
    flat = [*RISING, "--metrics.ramp.top=0.05", "--stop.after=ramp/score"]
    assert fit(tmp_path / "run", *flat).record()["step"] == 30


def test_a_score_that_is_not_timed_is_refused(tmp_path):
    with pytest.raises(UserError, match="it times ramp/score"):
        fit(tmp_path / "run", *RISING, "--stop.after=validation/loss")


@pytest.mark.parametrize(
    ("metric", "name", "instead"),
    [("Hydra", "slope", "m/repair"), ("Induction", "logit_attribution", ".* m/recall_accuracy")],
)
def test_a_papers_score_that_has_no_onset_names_the_one_to_use(tmp_path, metric, name, instead):
    with pytest.raises(UserError, match=f"m/{name} has no onset of its own; use {instead} instead"):
        fit(tmp_path / "run", f"--metrics.m={metric}", f"--stop.after=m/{name}")
    assert not (tmp_path / "run").exists()
