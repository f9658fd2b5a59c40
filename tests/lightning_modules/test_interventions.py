import pytest
import torch

from emergence import read_metrics
from emergence.callbacks import Induction, InductionOrder, StatisticalInduction, evaluate
from emergence.commands import analyze, export
from emergence.datamodules import Documents, Stream
from emergence.errors import UserError
from emergence.lightning_modules import (
    Clamp,
    Forbid,
    Freeze,
    Knockout,
    LanguageModel,
    Transformer,
    load_model,
)
from emergence.lightning_modules.model import seeded
from emergence.run.folder import RunFolder
from tests import trainers
from tests.runs import FRAGILE, Job, assert_close, assert_identical, fit, needs_deepspeed

STREAM = Stream(Documents(32, 8, 8, 8, 2))
TOKENS = torch.as_tensor(STREAM.windows("validation", range(3)).tokens[:, :6])
PRIME = ["--interventions.prime=Clamp", "--interventions.prime.heads=[0]"]
FROZEN = ["--interventions.ice=Freeze", "--interventions.ice.weights=[blocks.*.mlp, embedding]"]
FROZEN += ["--interventions.ice.start=1", "--interventions.ice.end=10"]


def network(*interventions, **settings):
    with seeded(0):
        model = Transformer(STREAM.shape, width=16, heads=2, **settings)
    model.interventions = interventions
    return model


@pytest.mark.parametrize("causal", [True, False])
@pytest.mark.parametrize("pattern", ["previous_token", "self", "uniform"])
def test_a_clamp_imposes_its_pattern_on_its_head_alone(pattern, causal):
    seen = torch.ones(6, 6).tril() if causal else torch.ones(6, 6)
    expected = {
        "previous_token": torch.eye(6)[[0, 0, 1, 2, 3, 4]],
        "self": torch.eye(6),
        "uniform": seen / seen.sum(1, keepdim=True),
    }
    clamp = Clamp(layer=1, heads=[1], pattern=pattern)
    free, clamped = (network(*own, causal=causal).run(TOKENS, "pattern") for own in ((), [clamp]))
    wanted = free["pattern"].clone()
    wanted[:, 1, 1] = expected[pattern]
    torch.testing.assert_close(clamped["pattern"], wanted)


def test_a_clamped_heads_queries_and_keys_get_no_gradient():
    model = network(Clamp(layer=0, heads=[1]), positions="offset_bias")
    model(TOKENS).square().sum().backward()
    attention = model.blocks[0].attention
    moved = attention.qkv.weight.grad.view(3, 2, -1).abs().sum(-1) > 0
    assert moved.tolist() == [[True, False], [True, False], [True, True]]
    assert attention.offset_bias.grad.any(1).tolist() == [True, False]


def test_a_forbidden_offset_gets_no_attention_and_the_rest_keep_their_ratios():
    free = network().run(TOKENS, "pattern")["pattern", 0]
    found = network(Forbid(offset=[0, 2])).run(TOKENS, "pattern")["pattern", 0]
    allowed = free * (1 - torch.eye(6) - torch.eye(8)[:6, 2:])
    allowed[..., 0, 0] = 1  # The first query has nothing else to attend to.
    torch.testing.assert_close(found, allowed / allowed.sum(-1, keepdim=True))


def test_a_knockout_equals_zeroing_the_weights_that_write_the_output():
    zeroed = network().requires_grad_(False)
    zeroed.blocks[0].attention.out.weight[:, 8:] = 0
    for weight in zeroed.blocks[1].mlp.out.parameters():
        weight.zero_()
    knocked = network(Knockout(layer=0, heads=[1]), Knockout(layer=1, output="mlp"))
    torch.testing.assert_close(knocked(TOKENS), zeroed(TOKENS))
    knocked(TOKENS).sum().backward()
    assert not knocked.blocks[1].mlp.up.weight.grad.any()


@pytest.mark.parametrize("metric", [Induction(4), StatisticalInduction(4)])
def test_a_clamped_head_is_not_the_best_head(metric):
    summary = evaluate(metric, STREAM, network(Clamp(layer=0, heads=[1])))
    assert summary.arrays["previous_token"][0, 1] == 1 and summary.scalars["previous_token"] < 0.3
    assert summary.heads["previous_token"] != [(0, 1)]
    assert "previous_token" not in evaluate(metric, STREAM, network(Clamp())).scalars


def test_with_every_head_clamped_only_the_accuracy_of_an_order_is_scored():
    summary = evaluate(InductionOrder(1, 2), STREAM, network(Clamp()))
    assert list(summary.scalars) == ["accuracy/k1"]


@pytest.fixture(scope="module")
def primed(tmp_path_factory):
    window = ["--interventions.prime.start=1", "--interventions.prime.end=10"]
    plugin = ["--interventions.damp=tests.plugins.Damp", "--interventions.damp.start=10"]
    return fit(tmp_path_factory.mktemp("primed") / "run", *PRIME, *window, *plugin)


def test_load_model_and_analyze_see_what_the_live_metrics_saw(primed):
    kinds = {
        at: [type(each).__name__ for each in load_model(primed.path, at).interventions]
        for at in (0, 1, 10, 12)
    }
    assert kinds == {0: [], 1: [], 10: ["Clamp"], 12: ["Damp"]}
    again = [str(primed.path), "--metrics.again=Validation", "--metrics.again.windows=12"]
    with pytest.raises(UserError, match=r"add --trust tests\.plugins"):
        analyze.main([*again, "--metrics.again.chunk=4"])
    analyze.main([*again, "--metrics.again.chunk=4", "--trust=tests.plugins"])
    curves = primed.table.curves()
    assert curves["again/loss"] == curves["validation/loss"]
    plain = load_model(primed.path, 10)
    plain.interventions = ()
    assert not torch.allclose(plain(TOKENS % 6), load_model(primed.path, 10)(TOKENS % 6))


def test_a_metric_that_is_measured_again_on_resuming_sees_each_snapshots_own_edits(tmp_path):
    window = [*PRIME, "--interventions.prime.end=10"]
    whole = fit(tmp_path / "whole", *window)
    cut = fit(tmp_path / "cut", *window, "--trainer.max_steps=11")
    cut.table.keep(lambda row: row.metric != "validation")
    assert fit(cut.path, *window).table.curves() == whole.table.curves()


def test_a_model_with_an_intervention_is_not_exported(primed, tmp_path):
    with pytest.raises(UserError, match="has an intervention at this step"):
        export.main([str(primed.path), str(tmp_path / "hf"), "--step=10"])


def test_a_plain_trainer_intervenes_as_the_command_does_and_its_checkpoint_keeps_the_edits(home):
    command = fit(
        home / "runs/command",
        *PRIME,
        "--metrics.induction=Induction",
        "--metrics.induction.sequences=8",
    )
    data = trainers.corpus()
    trainer = trainers.trainer(trainers.analysis(run_dir="runs/plain"))
    trainer.fit(trainers.module(data, interventions={"prime": Clamp(heads=[0])}), data)
    assert_identical(RunFolder("runs/plain"), command)
    with pytest.warns(UserWarning, match="plain repeats command"):
        read_metrics("runs")
    trainer.save_checkpoint("last.ckpt")
    restored = LanguageModel.load_from_checkpoint("last.ckpt")
    assert restored.network.interventions == (Clamp(heads=[0]),)


@pytest.fixture(scope="module")
def frozen(tmp_path_factory):
    clipped = [*FROZEN, "--trainer.gradient_clip_val=0.5", "--model.optimizer.weight_decay=0.1"]
    return fit(tmp_path_factory.mktemp("frozen") / "run", *clipped), clipped


def moved(run, first, last):
    before, after = (load_model(run.path, step).state_dict() for step in (first, last))
    return {name for name in before if not torch.equal(before[name], after[name])}


def test_frozen_weights_keep_every_bit_despite_momentum_and_decay_and_then_move_again(frozen):
    run, every = frozen[0], set(load_model(frozen[0].path).state_dict())
    held = {name for name in every if ".mlp." in name or name == "embedding"}
    assert moved(run, 1, 10) == every - held and moved(run, 0, 1) == moved(run, 10, 12) == every


@pytest.mark.parametrize(
    "strategy",
    [
        pytest.param("ddp", marks=pytest.mark.slow),
        pytest.param("zero2", marks=needs_deepspeed),
        *(pytest.param(f"zero{n}", marks=[needs_deepspeed, pytest.mark.slow]) for n in (1, 3)),
    ],
)
def test_freezing_gives_the_same_run_under_every_strategy(frozen, tmp_path, strategy):
    layout = [f"--config=strategy/{strategy}", "--trainer.accumulate_grad_batches=2"]
    shared = Job(tmp_path / "run", *frozen[1], *layout, ranks=2).finish()
    assert_close(shared, frozen[0], 1e-5)
    assert moved(shared, 1, 10) == moved(frozen[0], 1, 10)


def test_a_window_that_is_empty_changes_no_bit(tmp_path):
    empty = [*PRIME, "--interventions.prime.end=0", *FROZEN, "--interventions.ice.start=10"]
    assert_identical(fit(tmp_path / "empty", *FRAGILE, *empty), fit(tmp_path / "plain", *FRAGILE))


@pytest.mark.parametrize(
    ("arguments", "shown"),
    [
        (["--interventions.prime.layer=1"], "prime: layer is 1, but the model has 1"),
        (["--interventions.prime.heads=[0, 2]"], "heads is .0, 2., but the model has 2"),
        (["--interventions.prime.pattern=next"], "previous_token"),
        (["--interventions.prime.start=12"], "the run ends at step 12"),
        (["--interventions.prime.start=5", "--interventions.prime.end=4"], "end is 4"),
        (["--interventions.prim=null"], "no intervention of this run; it has prime"),
        (["--model.network=Lstm"], "needs the site scores"),
        (["--interventions.ban=Forbid", "--interventions.ban.offset=-1"], "from 0 to 23"),
        ([*FROZEN[:1], "--interventions.ice.weights=embeding"], "weights like embedding"),
    ],
)
def test_an_intervention_that_cannot_apply_is_refused_before_training(tmp_path, arguments, shown):
    with pytest.raises(UserError, match=shown):
        fit(tmp_path / "run", *PRIME, *arguments)
    assert not (tmp_path / "run").exists()


def test_python_refuses_them_too():
    with pytest.raises(UserError, match="needs the site mlp_out"):
        LanguageModel(
            STREAM.shape, network(mlp="none"), interventions={"a": Knockout(output="mlp")}
        )
    data = trainers.corpus()
    late = trainers.module(data, interventions={"a": Freeze(weights="head", start=99)})
    with pytest.raises(UserError, match="starts at step 99"):
        trainers.trainer().fit(late, data)
