"""The Python interface, and the blocks of the manual that show it."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import emergence
from emergence import callbacks, datamodules, fit, lightning_modules, read_metrics, read_onsets
from emergence.core.exports import import_all
from emergence.datamodules import Documents, Grammar, Text
from emergence.errors import UserError
from emergence.run.folder import RunFolder
from tests.runs import TINY, assert_identical
from tests.runs import fit as command
from tests.synthetic import SCORE, write_run
from tests.tiny_hub import save_tokenizer

CHECKOUT = Path(__file__).parents[1]


def run_page(name):
    page, names = (CHECKOUT / "docs" / name).read_text(encoding="utf-8"), {"__name__": __name__}
    for code in re.findall(r"^```python\n(.*?)^```", page, re.DOTALL | re.MULTILINE):
        exec(code, names)
    return names


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_python_page_runs_as_it_stands(home):
    names = run_page("python.md")
    assert (home / "lightning_logs/version_0").is_dir()
    assert max(names["analysis"].curves["oracle/kl/grammar"]) == 100
    onsets = read_onsets(names["folder"]).set_index("mechanism")
    assert 150 < onsets.step[SCORE] < 400


def test_the_page_on_sites_runs_as_it_stands():
    assert run_page("models.md")["model"].layers == 2


def test_fit_is_the_command_and_returns_the_folder(home):
    overrides = {"trainer.max_steps": 4.0, "model": {"warmup": 1}, "model.optimizer.nesterov": True}
    folder = fit(Path(TINY[1]), overrides, run_dir=home / "python")
    arguments = ["--trainer.max_steps=4", "--model.warmup=1", "--model.optimizer.nesterov=true"]
    assert_identical(RunFolder(folder), command(home / "command", *arguments))
    with pytest.raises(UserError, match="widht"):
        fit("quick", {"model.network.widht": 8})


def test_the_readers_give_tidy_tables_with_the_settings_that_differ(tmp_path):
    for seed, reliability, onset in ((0, 0.9, 100), (1, 0.9, 200), (0, 0.1, 1e9)):
        write_run(tmp_path / f"{reliability}/{seed}", {SCORE: onset}, seed, reliability=reliability)
    onsets = read_onsets(tmp_path)
    assert list(onsets.columns) == ["run", "seed", "reliability", "mechanism", "step", "status"]
    assert onsets.drop(columns="step").values.tolist() == [
        ["0.1/0", 0, 0.1, SCORE, "not by step 10,000"],
        ["0.9/0", 0, 0.9, SCORE, "emerged"],
        ["0.9/1", 1, 0.9, SCORE, "emerged"],
    ]
    assert list(onsets.step) == pytest.approx([np.nan, 100, 200], rel=0.1, nan_ok=True)
    table = read_metrics(tmp_path)
    assert list(table.columns)[2:] == [
        "reliability",
        "step",
        "tokens",
        "name",
        "value",
        "null",
        "error",
    ]
    one = read_metrics(tmp_path / "0.9/1").set_index("step")
    assert one.value.to_dict() == RunFolder(tmp_path / "0.9/1").table.curves()[SCORE]
    assert set(one.null) == {0.02} and one.error.isna().all() and one.tokens[10] == 10 * 16 * 64
    assert len(table) == 3 * len(one)


def test_a_language_encodes_and_decodes_words(tmp_path):
    language = Documents(subjects=2, verbs=2)
    assert language.encode("s1  v0\n") == language.encode(["s1", "v0"]) == [1, 2]
    assert language.decode(np.array([1, 2])) == "s1 v0"
    with pytest.raises(UserError, match="no word 's2'; it has words like"):
        language.encode("s2")
    with pytest.raises(UserError, match="-100 is no word's id"):
        language.decode([-100])
    (tmp_path / "g.cfg").write_text("S -> 'caf\u00e9'", encoding="utf-8")
    assert Grammar.from_file(tmp_path / "g.cfg").encode("cafe\u0301 <eos>") == [0, 1]
    text = Text(save_tokenizer(tmp_path / "words"))
    assert text.decode(text.encode("the cat saw birds")) == "the cat saw birds"


def subclasses(kind):
    return {each for child in kind.__subclasses__() for each in (child, *subclasses(child))}


def test_every_language_metric_and_network_is_exported_and_listed():
    for package, base in (
        (datamodules, "Language"),
        (callbacks, "Metric"),
        (lightning_modules, "Model"),
        (lightning_modules, "Intervention"),
    ):
        import_all(package.__name__)
        ours = {
            k for k in subclasses(getattr(package, base)) if k.__module__.startswith("emergence.")
        }
        assert {getattr(package, name) for name in dir(package)} >= ours != set()
    assert {"fit", "read_metrics", "read_onsets"} < set(dir(emergence))


def test_exports_have_their_types_and_a_misspelt_import_fails_mypy(tmp_path):
    (tmp_path / "use.py").write_text(
        "from emergence import read_onsets\n"
        "from emergence.datamodules import Grammar, Grammer\n"
        "reveal_type(Grammar().mean_length)\n"
        "reveal_type(read_onsets('runs'))\n"
    )
    mypy = [sys.executable, "-m", "mypy", tmp_path / "use.py"]
    shown = subprocess.run(mypy, cwd=CHECKOUT, capture_output=True, text=True).stdout
    assert 'has no attribute "Grammer"' in shown
    assert re.search(r'type is "(builtins\.)?float"', shown) and "DataFrame" in shown
