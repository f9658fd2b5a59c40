import pytest
import yaml

from emergence.commands.fit import main
from emergence.config.catalogue import SHIPPED
from emergence.config.cli import FitCLI
from emergence.core.yaml_files import read_config
from emergence.run.folder import RunFolder
from emergence.sweeping.sweep_file import read_sweep
from tests.cases.syntax import PAIRS
from tests.tiny_hub import save_tokenizer

NAMES = sorted(str(path.relative_to(SHIPPED).with_suffix("")) for path in SHIPPED.rglob("*.yaml"))
SWEEPS = [name for name in NAMES if name.startswith("sweeps/")]
RUNS = [name for name in NAMES if not name.startswith(("sweeps/", "strategy/"))]

FEW = {
    "Acceptance": {"samples": 2, "length": 4},
    "AncestorProbe": {"fit_windows": 4, "windows": 2, "steps": 1},
    "AttentionHeight": {"windows": 2},
    "Circuit": {"examples": 2, "search_examples": 2},
    "ContextPatching": {"prompts": 2},
    "FunctionVector": {"prompts": 1, "shuffled_prompts": 1, "queries": 1},
    "Hydra": {"prompts": 3, "donors": 1},
    "Induction": {"sequences": 1},
    "InductionOrder": {"sequences": 1},
    "MinimalPairs": {"pairs": 2},
    "Oracle": {"windows": 2},
    "StreamErasure": {"prompts": 2},
    "StructuralProbe": {"sentences": 6, "steps": 1},
    "TreeProjection": {"sentences": 1, "thresholds": [0]},
    "Validation": {"windows": 1},
    "ValidMass": {"windows": 1},
}


def data_of(name, folder):
    """What a user has to give, and a base matrix that takes no hours to optimise."""
    if name.endswith("pairs"):
        return [f"--data.language.path={PAIRS}", "--data.language.context=12"]
    if name in ("syntax/operations", "questions"):
        return ["--data.language.pairs=50", "--data.language.test_pairs=10"]
    if name == "paper/text":
        (folder / "a.txt").write_text("the cat saw a bird " * 200)
        save_tokenizer(folder / "tokenizer")
        given = {"files": folder / "a.txt", "tokenizer": folder / "tokenizer", "held_out": 0.5}
        return [f"--data.language.{setting}={value}" for setting, value in given.items()]
    if name == "paper/repetition":
        return ["--data.language.words=500", "--data.language.iterations=5"]
    return []


@pytest.mark.parametrize("name", RUNS)
def test_a_step_of_every_shipped_config_trains_and_logs_each_metric(tmp_path, name):
    config = read_config(SHIPPED / f"{name}.yaml")
    arguments = ["--trainer.max_steps=1", "--data.batch_size=1", "--analysis.figures=false"]
    for key, metric in config["metrics"].items():
        few = FEW.get(metric if isinstance(metric, str) else metric["class_path"], {})
        arguments += [f"--metrics.{key}.{setting}={value}" for setting, value in few.items()]
    if name in ("paper/hierarchy", "paper/ngram"):
        arguments.append("--model.network.layers=2")  # test_paper_hierarchy.py checks the size
    main([f"--config={name}", f"--run_dir={tmp_path}/run", *arguments, *data_of(name, tmp_path)])
    logged = {
        row.name.split("/")[0] for row in RunFolder(tmp_path / "run").table.rows() if row.step
    }
    assert logged == {"train", *config["metrics"]}


@pytest.mark.parametrize("name", SWEEPS)
def test_the_first_and_last_cells_of_every_shipped_sweep_parse_and_differ(name, tmp_path):
    cells = read_sweep(name, [], seeds=1).cells
    first, last = (FitCLI(list(cell.arguments)).settings for cell in (cells[0], cells[-1]))
    assert first != last or len(cells) == 1
    (tmp_path / "resolved.yaml").write_text(yaml.safe_dump(last))
    assert FitCLI([f"--config={tmp_path / 'resolved.yaml'}"]).settings == last
