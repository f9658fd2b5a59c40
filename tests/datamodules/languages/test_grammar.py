import math

import numpy as np
import pytest

from emergence.commands import fit, inspect
from emergence.core.arrays import load_arrays, save_arrays
from emergence.datamodules import Grammar, Stream
from emergence.errors import UserError
from emergence.run.folder import RunFolder
from tests.datamodules.files.test_grammars import PUBLIC

TEXT = "S -> 'a' S [0.25] | 'b' [0.75]\n"
SMALL = [
    *("--config=grammar", "--data.language.context=16", "--data.batch_size=4"),
    *("--model.network.width=16", "--model.network.layers=1", "--model.warmup=0"),
    *("--model.schedule=constant", "--model.decay_share=1", "--analysis.per_decade=1"),
    *("--metrics.validation=null", "--metrics.oracle.windows=8", "--metrics.valid_mass.windows=8"),
    *("--metrics.acceptance.samples=4", "--trainer.accelerator=cpu"),
]


@pytest.fixture
def path(tmp_path):
    (tmp_path / "my.pcfg").write_text(TEXT)
    return tmp_path / "my.pcfg"


def train(path, folder, steps, *more):
    place = [f"--data.language.path={path}", f"--run_dir={folder}"]
    fit.main([*SMALL, *place, f"--trainer.max_steps={steps}", *more])
    return RunFolder(folder).table.curves()


def test_kept_tables_serve_after_the_file_has_gone(path, tmp_path):
    original = Grammar.from_file(path)
    save_arrays(tmp_path / "language.npz", original.tables)
    path.unlink()
    restored = Grammar(str(path))
    restored.restore(load_arrays(tmp_path / "language.npz"))
    assert restored.vocabulary == ["a", "b", "<eos>"]
    assert restored.probability(["a", "b"]) == pytest.approx(0.1875)
    assert np.array_equal(*(g.draw(1, np.arange(4)).tokens for g in (original, restored)))


def test_each_oracle_has_a_lower_loss_than_the_one_before():
    stream = Stream(Grammar("agreement"))
    examples, losses = stream.examples("test", np.arange(50)), {}
    for name, predict in stream.language.oracles().items():
        chances = np.take_along_axis(predict(examples)[:, :-1], examples.targets[:, :-1, None], -1)
        losses[name] = -np.log(chances).mean()
    assert losses["unigram"] > losses["bigram"] + 0.5 > losses["grammar"] + 0.7


def test_the_report_has_the_figures_of_a_geometric_length(path):
    report = Grammar.from_file(path).report()
    entropy = -(0.25 * math.log(0.25) + 0.75 * math.log(0.75)) / 0.75
    assert report["mean_length"] == pytest.approx(4 / 3)
    assert report["length_standard_deviation"] == pytest.approx(0.5 / 0.75)
    assert report["shortest_length"] == 1
    assert report["tree_entropy_nats_per_token"] == pytest.approx(entropy / (7 / 3))


def test_inspect_shows_trees_and_the_way_on_from_a_refusal(path, capsys):
    path.write_text("S -> S S | 'a'")
    with pytest.raises(UserError, match=r"--data\.language\.target_length 10"):
        inspect.main([str(path)])
    inspect.main([str(path), "--data.language.target_length", "10", "--tokens", "1000"])
    assert "(S a)" in capsys.readouterr().out


def test_a_context_shorter_than_most_sentences_gets_a_note(caplog):
    Grammar.from_file("dyck")
    assert "cuts many" not in caplog.text
    Grammar.from_file("dyck", context=16)
    assert "cuts many" in caplog.text


def test_control_characters_in_a_file_do_not_reach_the_terminal(tmp_path, caplog):
    (tmp_path / "g.gr").write_text("1 ROOT A\x1b\n1 A\x1b A\x1b\n")
    with pytest.raises(UserError, match=r"A\\x1b derives no sentence"):
        Grammar.from_file(tmp_path / "g.gr")
    (tmp_path / "g.gr").write_text("1 ROOT a\n1 B\x1b b\n")
    Grammar.from_file(tmp_path / "g.gr")
    assert "B\\x1b" in caplog.text


def test_a_control_run_resumes_after_its_file_has_moved(path, tmp_path):
    before = train(path, tmp_path / "run", 1, "--data.control=unigram")
    path.rename(tmp_path / "elsewhere.pcfg")
    after = train(path, tmp_path / "run", 2, "--data.control=unigram")
    assert list(after["oracle/kl/grammar"]) == [*before["oracle/kl/grammar"], 2]


@pytest.mark.slow
@pytest.mark.parametrize("name", PUBLIC)
def test_every_public_grammar_trains_with_its_oracle_and_the_tree_metrics(shared, tmp_path, name):
    settings = ["--metrics.probe=StructuralProbe", "--metrics.projection=TreeProjection"]
    if name.endswith(".json"):
        settings = []
    curves = train(
        shared / "grammars" / name, tmp_path / "run", 30, "--data.language.context=64", *settings
    )
    assert curves["oracle/kl/grammar"][30] < curves["oracle/kl/grammar"][0]
    if settings:
        assert -1 <= curves["probe/uuas" if name.endswith(".conllu") else "probe/spearman"][30] <= 1
        assert 0 <= curves["projection/f1"][30] <= 1
