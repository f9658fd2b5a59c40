from dataclasses import dataclass

import numpy as np
import pytest
import torch

from emergence import fit, read_metrics, read_onsets
from emergence.callbacks import Circuit, evaluate
from emergence.commands import report
from emergence.datamodules import Documents, Language, Stream
from emergence.errors import UserError
from emergence.lightning_modules import Lstm, Transformer
from emergence.lightning_modules.networks.constructions.backup_circuit import backup_circuit
from emergence.lightning_modules.networks.constructions.induction_circuit import induction_circuit
from emergence.run.circuit import ROLES, HeadCircuit
from emergence.run.folder import RunFolder
from emergence.run.onset_table import onset_table
from tests.runs import report_table

STREAM = Stream(Documents(32, 8, 8, 8, 2, eos=False))


@dataclass
class Alternating(Language):
    """Two words take turns, so the next token is the previous one."""

    context: int = 8
    vocabulary = tuple(map(str, range(40)))

    def sample(self, rng):
        return np.resize(rng.choice(40, 2, replace=False), self.context)


def found(stream, model, **settings):
    summary = evaluate(Circuit(**settings), stream, model)
    circuit = HeadCircuit.from_arrays(summary.arrays)
    return summary, circuit, {path[:3]: path[3] for path in circuit.paths()}


def doubled(model):
    """The same circuit, with two copies of each head and two heads that write nothing."""
    width = model.width
    wide = Transformer(
        model.shape, 2, 4 * width, 4, "none", positions="offset_bias", norm="none", bias=False
    )
    for weight in wide.requires_grad_(False).parameters():
        weight.zero_()
    wide.embedding[:, :width], wide.head.weight[:, :width] = model.embedding, model.head.weight
    for ours, theirs in zip(wide.blocks, model.blocks, strict=True):
        for head in (0, 2):
            ours.attention.offset_bias[head] = theirs.attention.offset_bias[0]
            ours.attention.qkv.weight.view(3, 4, width, -1)[:, head, :, :width] = (
                theirs.attention.qkv.weight.view(3, width, -1)
            )
            ours.attention.out.weight.view(-1, 4, width)[:width, head] = (
                theirs.attention.out.weight / 2
            )
    return wide


def test_the_hand_set_induction_circuit_is_recovered_exactly():
    summary, circuit, paths = found(STREAM, induction_circuit(STREAM.shape))
    assert paths.keys() == {("0.0", "1.0", "key"), ("1.0", "logits", "")}
    assert list(paths.values()) == pytest.approx([1, 1], abs=0.06)
    assert [ROLES[role] for role in circuit.roles().ravel()] == ["feeds keys", "writes the logits"]
    assert summary.scalars["behaviour"] == 1 and summary.nulls["behaviour"] < 0.1
    assert summary.scalars["size"] == 1 and summary.arrays["effects"].min() > 0.9


def test_heads_that_stand_in_for_each_other_are_necessary_together_and_idle_ones_are_left_out():
    summary, circuit, paths = found(STREAM, doubled(induction_circuit(STREAM.shape)))
    assert circuit.necessary.sum(0).tolist() == [1, 0, 1, 0] and circuit.necessary.any(1).sum() == 1
    assert {name for path in paths for name in path[:2]} == {"0.0", "0.2", "1.0", "1.2", "logits"}
    assert {path[2] for path in paths} == {"key", ""}
    assert summary.arrays["effects"].max() < 0.75 and not summary.arrays["effects"][:, 1::2].any()
    assert summary.scalars["necessity"] > 0.9 and summary.nulls["necessity"] < 0.6


@pytest.mark.parametrize("repair", [0.5, 0.8])
def test_the_hand_set_backup_circuit_is_recovered_exactly(repair):
    stream = Stream(Alternating())
    model = backup_circuit(stream.shape, repair)
    summary, circuit, paths = found(stream, model, behaviour="targets", positions=[2, 3, 4])
    assert paths == pytest.approx(
        {
            ("0.0", "logits", ""): 1,
            ("1.0", "logits", ""): repair,
            ("1.1", "logits", ""): -repair,
            ("0.0", "1.1", "value"): -repair,
        },
        abs=1e-3,
    )
    # Head 1.1 cancels head 1.0, so without 1.0 the donor's answer gets `repair` of the logit.
    assert circuit.necessary.tolist() == [[repair == 0.5, False], [True, False]]
    assert summary.scalars["behaviour"] == 1 and summary.scalars["necessity"] > 0.85


@pytest.mark.parametrize("behaviour", ["copying", "targets"])
@pytest.mark.parametrize("seed", range(3))
def test_an_untrained_model_has_no_circuit(behaviour, seed):
    summary, _, paths = found(
        STREAM, Transformer(STREAM.shape).untrained(seed), behaviour=behaviour
    )
    assert not paths and summary.scalars["size"] == summary.scalars["necessity"] == 0


def test_a_heads_effect_is_that_of_patching_it_by_hand_at_the_chosen_words():
    model, metric = (
        Transformer(STREAM.shape, width=16).untrained(),
        Circuit("targets", answers=STREAM.language.vocabulary[:8]),
    )
    inputs = metric.prepare(STREAM, model)
    scored = inputs["targets"] >= 0
    assert set(inputs["targets"][scored].tolist()) == set(range(8))
    donated = model.run(inputs["donors"], "z")["z", 0]
    patch = {("z", 0): lambda z: torch.cat([z[:, :, :3], donated[:, :, 3:]], 2)}
    intact, patched = (model.run(inputs["inputs"], write=w).logits.argmax(-1) for w in ({}, patch))
    intact, patched = (
        (each == inputs["targets"])[scored].double().mean() for each in (intact, patched)
    )
    summary = evaluate(metric, STREAM, model)
    assert summary.scalars["behaviour"] == pytest.approx(float(intact))
    assert summary.scalars["effect/layer0/head3"] == pytest.approx(float(intact - patched))


@pytest.mark.parametrize(
    ("settings", "network", "shown"),
    [
        ({}, Lstm, "needs the sites? .*z"),
        ({"positions": [1]}, Transformer, "set behaviour to targets"),
        ({"behaviour": "targets", "positions": [32]}, Transformer, "positions 0 to 31"),
        ({"behaviour": "targets", "positions": [31]}, Transformer, "no such target"),
        ({"behaviour": "targets", "answers": ["cat"]}, Transformer, "no word 'cat'"),
    ],
)
def test_it_says_before_training_where_it_cannot_apply(settings, network, shown):
    with pytest.raises(UserError, match=shown):
        evaluate(Circuit(**settings), STREAM, network(STREAM.shape))


def test_a_trained_model_has_a_circuit_only_if_its_data_rewards_copying(tmp_path):
    settings = {
        "metrics.circuit": "Circuit",
        "metrics.circuit.stride": 1,
        "metrics.induction": None,
    }
    settings |= {
        "trainer.max_steps": 400,
        "analysis": {"per_decade": 0, "every": 40, "figures": False},
    }
    settings |= {
        "interventions.prime": "Clamp",
        "interventions.prime.layer": 0,
        "interventions.prime.heads": [2],
    }
    for reliability in (0.9, 0):
        own = settings | {"data.language.reliability": reliability}
        fit("induction/small", own, tmp_path / str(reliability))
    onsets = read_onsets(tmp_path).set_index(["mechanism", "run"]).status
    for score in ("circuit/behaviour", "circuit/necessity"):
        assert onsets[score].to_dict() == {"0.9": "emerged", "0": "not by step 400"}
    assert read_metrics(tmp_path / "0").query("name == 'circuit/size'").value.max() == 0
    (line,) = (
        line
        for line in onset_table(RunFolder(tmp_path / "0.9")).splitlines()
        if "/necessity" in line
    )
    assert " 0.2  emerged" in line
    report.main([str(tmp_path)])
    assert ("0.2", "key") in {
        (row["source"], row["input"]) for row in report_table(tmp_path, "circuit-circuit")
    }
    roles = report_table(tmp_path, "roles-circuit")
    assert [r["role"] for r in roles if (r["layer"], r["head"]) == ("0", "2")][-1] == "feeds keys"
