import hashlib
import shutil
from pathlib import Path

import pytest
import torch
from torch.nn import functional

from emergence.analyzing import subjects
from emergence.commands.analyze import main
from emergence.datamodules import Stream, Text
from emergence.errors import UserError
from emergence.lightning_modules import load_model
from emergence.lightning_modules.adapters.huggingface.revisions import parse_revisions
from emergence.run.folder import RunFolder
from tests.tiny_hub import save_tiny

FEW = ["--metrics.induction=Induction", "--metrics.induction.sequences=2"]
WORDS = ["the", "cat", "saw", "a", "bird", "dog", "ate", "fish"]


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def checkpoints(tmp_path_factory):
    """A folder as transformers' Trainer leaves it, and each step's model."""
    folder = tmp_path_factory.mktemp("trainer") / "tiny"
    return folder, {n: save_tiny(folder / f"checkpoint-{n}", "gpt_neox", n) for n in (8, 64, 512)}


def test_revisions_become_a_run_whose_losses_are_the_models_own(checkpoints):
    folder, models = checkpoints
    Path("a.txt").write_text(" ".join(WORDS * 20))
    loss = ["--metrics.loss=Validation", "--metrics.loss.windows=3", "--data.language.files=a.txt"]
    main([str(folder), "--revisions=checkpoint-64,checkpoint-8", "--tokens_per_step=10", *loss])
    run = RunFolder("runs/tiny")
    stream = Stream(Text(str(folder / "checkpoint-8"), "a.txt", context=64, held_out=1))
    tokens = torch.as_tensor(stream.windows("validation", range(3)).tokens)
    rows = [row for row in run.table.rows() if row.name == "loss/loss"]
    assert [(row.step, row.tokens) for row in rows] == [(8, 80), (64, 640)]
    for row in rows:
        own = models[row.step](tokens, labels=tokens)
        assert row.value == pytest.approx(float(own.loss), abs=1e-5)
        torch.testing.assert_close(load_model(run.path, row.step)(tokens), own.logits)
    main([str(folder), "--revisions=checkpoint-512", "--tokens_per_step=10", *loss])
    main(["runs/tiny", *FEW])
    curves = run.table.curves()
    assert list(curves["loss/loss"]) == list(curves["induction/prefix_matching"]) == [8, 64, 512]


@pytest.fixture
def hub(checkpoints, tmp_path, monkeypatch):
    """A cache that holds EleutherAI/pythia-tiny, and a function that adds a revision to it."""
    from huggingface_hub import constants

    repository = tmp_path / "hub/models--EleutherAI--pythia-tiny"
    (repository / "refs").mkdir(parents=True)

    def add(step, branch):
        commit = hashlib.sha1(branch.encode()).hexdigest()
        shutil.copytree(checkpoints[0] / f"checkpoint-{step}", repository / f"snapshots/{commit}")
        (repository / "refs" / branch).write_text(commit)

    for step, branch in ((8, "step8"), (64, "step64"), (512, "main")):
        add(step, branch)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    return add


def test_revisions_with_identical_weights_are_named_also_across_commands(hub, capsys):
    hub(8, "step16")
    main(["EleutherAI/pythia-tiny", "--revisions=step8,step64", *FEW])
    assert "identical" not in capsys.readouterr().out
    main(["EleutherAI/pythia-tiny", "--revisions=step16", *FEW])
    assert "the revisions step8 and step16 have identical weights" in capsys.readouterr().out


def test_only_a_revision_that_had_to_be_downloaded_is_dropped(hub, monkeypatch):
    load = subjects.HuggingFace

    def download_and_load(shape, name, revision):
        if revision == "step16":
            hub(512, revision)
        return load(shape, name, revision)

    monkeypatch.setattr(subjects, "HuggingFace", download_and_load)
    main(["EleutherAI/pythia-tiny", "--revisions=step8,step16", "--drop_downloads", *FEW])
    curves = RunFolder("runs/EleutherAI--pythia-tiny").table.curves()
    assert list(curves["induction/prefix_matching"]) == [8, 16]
    assert {path.name for path in Path().glob("hub/*/refs/*")} == {"step8", "step64", "main"}
    assert len(list(Path().glob("hub/*/snapshots/*/model.safetensors"))) == 3


def test_a_hub_name_loads_each_revision_and_reports_one_that_is_absent(checkpoints, hub):
    _, models = checkpoints
    with pytest.raises(UserError, match=r"nothing was measured at step 16: .* revision step16"):
        main(["EleutherAI/pythia-tiny", "--revisions=step8,step16,step64,main=512", *FEW])
    run, tokens = RunFolder("runs/EleutherAI--pythia-tiny"), torch.arange(9)[None]
    assert len(set(run.table.curves()["induction/prefix_matching"].values())) == 3
    assert {row.tokens / row.step for row in run.table.rows()} == {2_097_152}
    for step, model in models.items():
        torch.testing.assert_close(load_model(run.path, step)(tokens), model(tokens).logits)
    with pytest.raises(UserError, match="other revisions at these steps"):
        main(["EleutherAI/pythia-tiny", "--revisions=main=64", *FEW])


def test_a_model_alone_has_no_onsets_and_a_folder_of_its_own(checkpoints, capsys):
    main([str(checkpoints[0] / "checkpoint-8")])
    run = RunFolder("runs/checkpoint-8-final")
    assert list(run.table.curves()["induction/prefix_matching"]) == [0]
    assert not run.onset_rules() and "step" not in capsys.readouterr().out.splitlines()[0]


def test_bert_is_probed_on_a_treebank_and_scored_on_its_own_mask_token():
    own = save_tiny("bert", "bert")
    sentences = [[WORDS[(n + place) % 8] for place in range(3 + n % 3)] for n in range(9)]
    rows = [
        [f"{n + 1}\t{w}\t_\tX\t_\t_\t{n}\t_\t_\t_\n" for n, w in enumerate(s)] for s in sentences
    ]
    Path("a.conllu").write_text("\n".join(map("".join, rows)))
    Path("a.txt").write_text(" ".join(WORDS * 20))
    data = ["--data.language.treebank=a.conllu", "--data.language.files=a.txt", "--data.masks=9"]
    metrics = ["--metrics.probe=StructuralProbe", "--metrics.probe.steps=2"]
    metrics += ["--metrics.trees=TreeProjection", "--metrics.trees.sentences=1"]
    main(["bert", *data, *metrics, "--metrics.loss=Validation", "--metrics.loss.windows=4"])
    curves = RunFolder("runs/bert-final").table.curves()
    assert curves["probe/controls/uuas/neighbours"] == {0: 1.0}
    assert "trees/score" in curves
    stream = Stream(Text("bert", "a.txt", context=64, held_out=1), "masked", masks=9)
    examples = stream.examples("validation", range(4))
    targets = torch.as_tensor(examples.targets)
    mask = stream.language.vocabulary.index("[MASK]")
    logits = own(torch.as_tensor(examples.windows.tokens).masked_fill(targets >= 0, mask)).logits
    expected = functional.cross_entropy(logits.flatten(0, 1), targets.flatten())
    assert curves["loss/loss"][0] == pytest.approx(float(expected), abs=1e-5)


def test_function_vectors_are_measured_on_files_of_pairs(checkpoints):
    Path("a.tsv").write_text("".join(f"{a}\t{b}\n" for a, b in zip(WORDS, "abcdefgh", strict=True)))
    data = ["--data.language.tasks=a.tsv", "--data.language.template={input} : {output} . "]
    metric = ["--metrics.v=FunctionVector", "--metrics.v.shots=2", "--metrics.v.prompts=2"]
    main([str(checkpoints[0] / "checkpoint-8"), "--run_dir=out", *data, *metric])
    assert "v/score/null" in RunFolder("out").table.curves()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--metrics.loss=Validation"], "give data.language.files"),
        (["--metrics.probe=StructuralProbe"], "give data.language.treebank"),
        (["--metrics.v=FunctionVector"], "give data.language.tasks"),
        (["--data.language=Documents"], "another vocabulary"),
        (["--data.objective=masked"], "must be next_token"),
        (["--revisions=final"], "names no step"),
        (["--revisions=step3"], "nothing was measured at step 3"),
    ],
)
def test_a_bad_request_makes_no_folder(checkpoints, arguments, message):
    with pytest.raises(UserError, match=message):
        main([str(checkpoints[0] / "checkpoint-8"), *arguments])
    assert not Path("runs").exists()


def test_a_revisions_name_gives_its_step():
    names = ["step1000-tokens4B", "stage1-step140000-tokens294B", "checkpoint-5", "main=7"]
    found = parse_revisions(", ".join(names))
    assert found == {5: names[2], 7: "main", 1000: names[0], 140_000: names[1]}
    for unclear in ("step_20k", "step5,checkpoint-5"):
        with pytest.raises(UserError, match="REVISION=STEP"):
            parse_revisions(unclear)
