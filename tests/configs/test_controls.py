"""Trained models on which each headline score must emerge, and others on which it must not."""

import pytest

from benchmarks.controls import HEADLINES
from emergence import fit, read_metrics, read_onsets
from emergence.config.cli import FitCLI
from emergence.run.identity import Identity

NO_PROBES = {
    f"metrics.{name}": None
    for name in ("oracle", "valid_mass", "induction_order", "probe", "tree_projection")
}
SMALL_HIERARCHY = NO_PROBES | {
    **{f"data.language.{name}": 30 for name in ("subjects", "verbs", "objects")},
    "data.language.context": 64,
    "data.language.connectors": 10,
    "model.network.layers": 2,
    "trainer.max_steps": 1500,
}


def trained(folder, config, overrides, score):
    """A score's values, and its metric's onsets by name."""
    fit(config, {"analysis.figures": False, **overrides}, folder)
    values = read_metrics(folder)
    return values[values.name == score].set_index("step"), read_onsets(folder).set_index(
        "mechanism"
    )


@pytest.mark.parametrize("name", HEADLINES)
def test_a_control_and_its_twin_differ_in_one_setting(name):
    one, twin = (
        Identity(FitCLI([f"--config=controls/{name}{end}"]).settings) for end in ("", "_without")
    )
    assert len(one.differences(twin)) == 1


@pytest.mark.parametrize("end", ["", "_without"])
@pytest.mark.parametrize(
    "name", [n if n == "hydra" else pytest.param(n, marks=pytest.mark.slow) for n in HEADLINES]
)
def test_a_headline_emerges_with_its_mechanism_and_is_measured_but_absent_without(
    tmp_path, name, end
):
    values, onsets = trained(tmp_path / "run", f"controls/{name}{end}", {}, HEADLINES[name])
    last = read_metrics(tmp_path / "run").step.max()
    assert values.loc[last, ["value", "null", "error"]].notna().all()
    # A twin's last score may pass the margin by chance, which is no onset.
    absent = (f"not by step {last:,}", "too late to confirm, so extend the run")
    assert onsets.status[HEADLINES[name]] in (absent if end else ("emerged",))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("config", "overrides"),
    [
        ("hierarchy", SMALL_HIERARCHY | {"seed_everything": 2, "metrics.hydra": None}),
        (
            "repetition",
            {
                "seed_everything": 1,
                "data.language.dependency": False,
                "data.language.entropy": 6.2,
                "data.language.category_count": 50,
                "trainer.max_steps": 600,
            },
        ),
    ],
)
def test_a_head_that_passes_the_published_level_and_copies_nothing_has_no_onset(
    tmp_path, config, overrides
):
    values, onsets = trained(tmp_path / "run", config, overrides, "induction/prefix_matching")
    assert values.value.max() > 0.12
    assert (values.value - values.null).max() < 0.03
    assert onsets.status["induction/prefix_matching"].startswith("not by step")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("config", "overrides"),
    [
        ("hierarchy", SMALL_HIERARCHY | {"data.language.word_order": False}),
        ("quick", {"metrics.hydra": "Hydra"}),
    ],
)
def test_a_positive_slope_without_repair_has_no_onset(tmp_path, config, overrides):
    values, onsets = trained(tmp_path / "run", config, overrides, "hydra/slope")
    assert values.value.max() > 0.1
    assert "hydra/slope" not in onsets.index
    assert onsets.status["hydra/repair"].startswith("not by step")


@pytest.mark.slow
def test_patching_in_a_model_that_counts_words_has_no_onset(tmp_path):
    overrides = SMALL_HIERARCHY | {"metrics.hydra": None, "metrics.induction": None}
    values, onsets = trained(tmp_path / "run", "hierarchy", overrides, "context_patching/score")
    assert values.value.max() > 0.3
    assert onsets.status["context_patching/score"].startswith("not by step")


@pytest.mark.slow
def test_a_model_of_bigrams_has_a_rank_gap_and_no_onset(tmp_path):
    overrides = {
        "data.control": "bigram",
        "metrics.structural_probe": None,
        "metrics.tree_projection.thresholds": [0],
    }
    values, onsets = trained(
        tmp_path / "run", "syntax/masked", overrides, "tree_projection/rank_gap"
    )
    assert (values.value > 0.1).sum() >= 3
    assert onsets.status["tree_projection/rank_gap"].startswith("not by step")
