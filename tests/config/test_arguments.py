import pytest

from emergence.config.arguments import expand, find_config
from emergence.config.catalogue import SHIPPED
from emergence.config.cli import FitCLI
from emergence.core.yaml_files import read_config
from emergence.errors import UserError

CLEAN = "trainer:\n  max_steps: 1e4\nmodel:\n  lr: 3e-3\n  name: '1e4'\n"


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode(),
        CLEAN.replace("\n", "  \r\n\r\n").encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
    ],
)
def test_a_config_reads_the_same_however_it_was_saved(tmp_path, saved):
    (tmp_path / "a.yaml").write_bytes(saved)
    config = read_config(tmp_path / "a.yaml")
    assert config == {"trainer": {"max_steps": 10_000}, "model": {"lr": 0.003, "name": "1e4"}}
    assert type(config["trainer"]["max_steps"]) is int


@pytest.mark.parametrize(
    ("saved", "shown"),
    [
        (b"model:\n  warmup: 1\nmodel:\n  seed: 2\n", "a.yaml:3: model is given twice"),
        (b"model:\n\twarmup: 1\n", "a.yaml:2"),
        (b"# caf\xe9\nmodel: {}", "not UTF-8"),
        (b"- model", "must hold settings"),
        (b"# saved empty\n", "must hold settings"),
        (b"a: &a [*a]", "alias"),
        (b" " * (2 << 20), "limit"),
    ],
    ids=range(7),
)
def test_an_unclear_config_is_refused_with_the_cause(tmp_path, saved, shown):
    (tmp_path / "a.yaml").write_bytes(saved)
    with pytest.raises(UserError, match=shown):
        read_config(tmp_path / "a.yaml")


def test_counts_may_have_an_exponent_and_folder_names_stay_as_typed():
    line = expand(["--trainer.max_steps", "1e4", "--a.lr=1e-3", "--run_dir", "1e4"])
    assert line.arguments == ["--trainer.max_steps=10000", "--a.lr=0.001", "--run_dir", "1e4"]


def test_a_shipped_config_is_found_from_any_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert find_config("quick") == find_config("configs/quick.yaml") == SHIPPED / "quick.yaml"


def settings_of(tmp_path, text, *arguments):
    (tmp_path / "a.yaml").write_text(text)
    return FitCLI(["--config=grammar", f"--config={tmp_path / 'a.yaml'}", *arguments]).settings


@pytest.mark.parametrize("bits", ["011101", "110010", "000000", "089"])
def test_numbers_are_read_as_they_were_typed(tmp_path, bits):
    text = f"""
    data: {{language: {{init_args: {{switches: {bits}}}}}, control: none}}
    trainer: {{max_steps: 0100, max_time: 1:00:00:00}}"""
    typed = [f"--data.language.switches={bits}", "--data.control=none", "--trainer.max_steps=0100"]
    for arguments in ([], typed):
        found = settings_of(tmp_path, text, "--checkpoint.at=[010, 020]", *arguments)
        assert found["data"]["language"]["init_args"]["switches"] == bits
        assert (found["data"]["control"], found["checkpoint"]["at"]) == (None, [10, 20])
        assert (found["trainer"]["max_steps"], found["trainer"]["max_time"]) == (100, "1:00:00:00")


@pytest.mark.parametrize(
    ("text", "arguments", "message"),
    [
        ("checkpoint: {at: [500, 1,000]}", [], "1,000 could be one number or two; write 1000"),
        ("checkpoint: {at: [100,200,300]}", ["--checkpoint.at=[500, 1,500]"], "1,500 could be"),
        ("data: {train_size: none}", [], "write null"),
        ("run_dir: 2024", [], "put it in quotes"),
    ],
)
def test_what_cannot_be_read_as_typed_is_refused_with_a_remedy(tmp_path, text, arguments, message):
    with pytest.raises(UserError, match=message):
        settings_of(tmp_path, text, *arguments)


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "g.cfg").write_text("S -> 'a'")
    (tmp_path / "a.yaml").write_text(
        "data: {language: {class_path: Grammar, init_args: {path: ~/g.cfg}}}"
    )
    language = FitCLI(["--config=~/a.yaml"]).settings["data"]["language"]
    assert language["init_args"]["path"] == str(tmp_path / "g.cfg")
