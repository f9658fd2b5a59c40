import shutil
import signal

import pytest

import emergence
from emergence.commands import fork as command
from emergence.commands import report
from emergence.errors import UserError
from emergence.lightning_modules.loading import load_snapshot, save_snapshot
from emergence.run.checkpoints import Checkpoints
from emergence.run.folder import RunFolder
from tests.run.test_interruptions import at
from tests.runs import FRAGILE, Job, assert_identical, contents, fit, needs_deepspeed, read_only

CHANGED = ["--data.language.reliability=0", "--model.optimizer.lr=0.01"]
CHANGED += ["--interventions.out=Knockout", "--interventions.out.heads=[1]"]
EMPTY = [
    "--interventions.never=Clamp",
    "--interventions.never.start=8",
    "--interventions.never.end=8",
]
LAYOUTS = [
    pytest.param([], 1, id="alone"),
    pytest.param(["--config=strategy/ddp"], 2, id="ddp", marks=pytest.mark.slow),
    pytest.param(["--config=strategy/zero2"], 2, id="zero2", marks=needs_deepspeed),
]


def planned(step):
    """What `CHANGED` at this step is in a run that has it from the start."""
    changes = f"--changes={{{step}: {{data.language.reliability: 0, model.optimizer.lr: 0.01}}}}"
    return [changes, *CHANGED[2:], f"--interventions.out.start={step}"]


def fork(parent, step, folder, *arguments):
    command.main([str(parent.path), f"--step={step}", f"--run_dir={folder}", *arguments])
    return RunFolder(folder)


@pytest.fixture(scope="module")
def parent(tmp_path_factory):
    """It has checkpoints at steps 4, 10 and 12."""
    return fit(tmp_path_factory.mktemp("parent") / "run", *FRAGILE, "--checkpoint.at=[4]")


@pytest.mark.parametrize(("step", "start"), [(0, 0), (3, 0), (4, 4), (7, 4), (12, 12)])
def test_a_fork_with_no_change_is_its_parent_and_leaves_it_untouched(
    parent, tmp_path, capsys, step, start
):
    before = contents(parent.path)
    with read_only(parent.path):
        child = fork(parent, step, tmp_path / "fork")
    assert f"at step {start}:" in capsys.readouterr().out and contents(parent.path) == before
    assert_identical(child, parent)
    kept = child.record()["parent"]
    assert (kept["path"], kept["step"]) == (str(parent.path), step)


@pytest.mark.parametrize("step", [0, 3, 7, 10])
def test_a_fork_with_a_change_is_the_run_that_had_it_from_the_start(parent, tmp_path, step):
    child, whole = (
        fork(parent, step, tmp_path / "fork", *CHANGED),
        fit(tmp_path / "whole", *FRAGILE, *planned(step)),
    )
    assert_identical(child, whole)
    assert child.identity().same_as(whole.identity())
    ours, theirs = (run.table.curves()["train/loss"] for run in (child, parent))
    assert all((ours[at] == theirs[at]) == (at <= step) for at in ours)


@pytest.mark.parametrize(("layout", "ranks"), LAYOUTS)
def test_both_hold_across_a_kill_and_so_does_an_empty_window(tmp_path, layout, ranks):
    def train(name, *arguments):
        given = [*FRAGILE, *layout, *at(signal.SIGKILL, 8), *arguments]
        return survivor(tmp_path / name, *given, ranks=ranks)

    def survivor(folder, *arguments, **options):
        job = Job(folder, *arguments, **options)
        job.processes[0].join()
        for process in job.processes:
            process.kill()
        assert job.wait() == -signal.SIGKILL, job.log.read_text()
        return Job(folder, *arguments, **options).finish()

    parent = train("parent", "--checkpoint.at=[4]")
    forking = {"base": [str(parent.path), "--step=7", "--trust=tests.plugins"], "command": "fork"}
    assert_identical(survivor(tmp_path / "same", *EMPTY, ranks=ranks, **forking), parent)
    changed = survivor(tmp_path / "changed", *CHANGED, ranks=ranks, **forking)
    assert_identical(changed, train("whole", *planned(7)))


def test_a_fork_that_is_killed_while_it_copies_its_history_copies_it_again(
    parent, tmp_path, monkeypatch
):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Checkpoints, "adopt", lambda *_: 1 / 0)
        fork(parent, 11, tmp_path / "fork")
    assert_identical(fork(parent, 11, tmp_path / "fork"), parent)


def test_a_replay_that_does_not_match_is_refused_each_time_with_the_way_out(parent, tmp_path):
    other = RunFolder(shutil.copytree(parent.path, tmp_path / "other"))
    model = load_snapshot(other.snapshot(1)).requires_grad_(False)
    model.embedding[0, 0] += 1e-6
    save_snapshot(other.snapshot(1), model, model.state_dict())
    for _ in range(2):
        with pytest.raises(UserError, match=r"other weights at step 1 .*--checkpoint.at '\[3\]'"):
            fork(other, 3, tmp_path / "fork")
    assert RunFolder(tmp_path / "fork").record()["status"] == "failed"
    assert fork(other, 4, tmp_path / "kept").record()["status"] == "finished"


def test_a_fork_can_be_longer_have_a_new_metric_and_be_forked_again(parent, tmp_path):
    more = {
        "trainer.max_steps": 14,
        "metrics.induction": "Induction",
        "metrics.induction.sequences": 2,
    }
    child = emergence.fork(parent.path, 7, more | {"data.control": "bigram"}, tmp_path / "child")
    grandchild = emergence.fork(child, 11, {"data.control": None})
    assert grandchild.parent == tmp_path and grandchild.name.startswith("child-fork-11-")
    changes = "--changes={7: {data.control: bigram}, 11: {data.control: null}}"
    whole = fit(tmp_path / "whole", *FRAGILE, changes, *(f"--{k}={v}" for k, v in more.items()))
    assert_identical(RunFolder(grandchild), whole)
    report.main([str(tmp_path)])
    page = (tmp_path / "report/index.html").read_text()
    assert "3 run(s) in 2 condition(s)" in page and "repeats" in page


@pytest.mark.parametrize(
    ("step", "arguments", "shown"),
    [
        (13, [], "has steps 0 to 12, and no step 13"),
        (5, ["--data.batch_size=4"], "before step 5 .data.batch_size was 8 and is now 4"),
        (5, ["--changes={4: {data.control: bigram}}"], "before step 5 .changes"),
        (5, [*CHANGED[2:], "--interventions.out.start=4"], "before step 5 .interventions"),
        (5, ["--data.language.subjects=9"], "another vocabulary"),
        (5, ["--trainer.max_steps=4"], "must be at least 5"),
        (5, ["--config=quick"], "takes no --config quick"),
    ],
)
def test_a_fork_that_cannot_share_its_parents_history_is_refused(
    parent, tmp_path, step, arguments, shown
):
    with pytest.raises(UserError, match=shown):
        fork(parent, step, tmp_path / "fork", *arguments)
    assert not (tmp_path / "fork").exists()


def test_a_fork_goes_neither_into_its_parent_nor_imports_an_untrusted_plugin(parent, tmp_path):
    with pytest.raises(UserError, match="which a fork leaves as it is"):
        fork(parent, 5, parent.path / "fork")
    with pytest.raises(UserError, match="which a fork leaves as it is"):
        fork(parent, 5, parent.path, "--trainer.max_steps=20")
    plugged = fit(
        tmp_path / "plugged", "--data.language=tests.plugins.Ragged", "--trainer.max_steps=1"
    )
    with pytest.raises(UserError, match=r"add --trust tests\.plugins"):
        fork(plugged, 1, tmp_path / "fork")
