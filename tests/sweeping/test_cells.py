import pytest

from emergence.config.catalogue import SHIPPED
from emergence.errors import UserError
from emergence.sweeping.array import same_resources
from emergence.sweeping.processes import Sharing
from emergence.sweeping.sweep_file import read_sweep

CLEAN = "base: quick\ngrid:\n  data.batch_size: [8, 16]\n  model.optimizer.lr: [1e-3]\nseeds: 2\n"


def cells(tmp_path, content, *overrides):
    (tmp_path / "s.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_sweep(str(tmp_path / "s.yaml"), list(overrides)).cells


def test_a_grid_runs_seed_by_seed(tmp_path):
    found = cells(tmp_path, CLEAN, "--trainer.max_steps=5")
    assert [cell.name for cell in found] == [
        f"batch_size={size},lr=0.001,seed={seed}" for seed in (0, 1) for size in (8, 16)
    ]
    assert found[3].arguments == (
        *(f"--config={SHIPPED / 'quick.yaml'}", "--trainer.max_steps=5", "--data.batch_size=16"),
        *("--model.optimizer.lr=0.001", "--seed_everything=1"),
    )


@pytest.mark.parametrize(
    "saved",
    [
        b"\xef\xbb\xbf" + CLEAN.replace("\n", " \r\n").encode(),
        CLEAN.encode("utf-16"),
        CLEAN.replace("data.batch_size:", "data:\n    batch_size:").replace(": 2", ": [0, 1]"),
    ],
)
def test_a_file_as_people_save_it_gives_the_same_cells(tmp_path, saved):
    assert cells(tmp_path, saved) == cells(tmp_path, CLEAN)


def test_a_value_cannot_lead_a_run_out_of_the_folder(tmp_path):
    found = cells(tmp_path, "base: quick\ngrid: {data.language.path: [../a b, ../a;b]}\nseeds: 1")
    assert len({cell.name for cell in found}) == 2
    assert not any(set("/ ;") & set(cell.name) for cell in found)


@pytest.mark.parametrize(
    ("content", "shown"),
    [
        ("base: quick\ngird: {}", "gird is not part"),
        ("grid: {data.masks: [1]}", "names no config"),
        ("base: quick\ngrid: {data.masks: 1}", "needs a list"),
        ("base: quick\ngrid: {data.masks: [1, 1]}", "more than once"),
        ("base: quick\nset: {seed_everything: 1}", "under seeds"),
        ("base: quick\nforks: {steps: [5]}", "steps and changes"),
        ("base: quick\nforks: {steps: 5, changes: {a: {b.c: 1}}}", "a list of steps"),
        ("base: quick\nseeds: 0", "seeds must be"),
        ("base: quick\ngrid: {a.b: &x [1, 2, 3, 4, 5, 6, 7, 8], a.c: *x}\nseeds: 999", "limit"),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(tmp_path, content, shown):
    with pytest.raises(UserError, match=shown):
        cells(tmp_path, content)


def test_every_gpu_gets_a_run_before_any_gets_a_second(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5,6,7")
    assert Sharing(jobs=6, runs_per_gpu=2).slots(4) == ["4", "5", "6", "7", "4", "5"]
    assert Sharing(gpus_per_run=2).slots(4) == ["4,5", "6,7"]
    with pytest.raises(UserError, match="sees no GPU"):
        Sharing(runs_per_gpu=2).slots(0)


@pytest.mark.parametrize("gpus", ["gres:gpu:2", "gres/gpu:2", "gres/gpu=2"])
def test_an_array_asks_for_what_the_first_job_had(gpus):
    job = {"Partition": "main", "QOS": "(null)", "MinMemoryNode": "0", "TresPerNode": gpus}
    assert same_resources(job) == ["--partition=main", "--mem=0", "--gres=gpu:2"]


def test_an_edit_to_a_fork_or_a_change_has_its_cell_checked_again(tmp_path):
    content = "base: quick\nseeds: 1\nforks: {steps: [5], changes: {a: {data.control: bigram}}}"
    (parent, fork), (same, other) = (
        cells(tmp_path, content.replace("bigram", kind)) for kind in ("bigram", "unigram")
    )
    assert parent.fingerprint == same.fingerprint and fork.fingerprint != other.fingerprint
    assert fork.parent == (parent.name, 5)
