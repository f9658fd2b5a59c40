"""`Analysis` and `LanguageModel` in a user's own Trainer."""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import lightning as L
import pytest
import torch
from lightning.pytorch.callbacks import (
    BatchSizeFinder,
    EarlyStopping,
    GradientAccumulationScheduler,
    LambdaCallback,
    ModelCheckpoint,
)
from lightning.pytorch.loggers import CSVLogger, TensorBoardLogger
from pandas.testing import assert_frame_equal
from torch.nn.utils import prune
from torch.utils.data import DataLoader

from emergence import read_metrics, read_onsets
from emergence.callbacks import (
    Analysis,
    Oracle,
    Schedule,
    StopAfter,
    StructuralProbe,
    Validation,
    evaluate,
)
from emergence.commands import analyze, report
from emergence.datamodules import Corpus, FilteredTree
from emergence.errors import UserError
from emergence.lightning_modules import Adapter, LanguageModel, Lstm, Transformer, load_model
from emergence.run.folder import RunFolder
from tests import own_gpt
from tests.plugins import Ramp
from tests.runs import assert_identical, board, fit, needs_deepspeed, report_table
from tests.trainers import Memory, analysis, corpus, module, trainer

pytestmark = [pytest.mark.usefixtures("home"), pytest.mark.filterwarnings("ignore::UserWarning")]

SAME = ["--metrics.induction=Induction", "--metrics.induction.sequences=8"]
SAME += ["--analysis.figures=false"]


def loss_of(network, data):
    return evaluate(Validation(12, chunk=4), data, network).scalars["loss"]


@pytest.mark.parametrize("seed", [None, 3])
def test_a_plain_trainer_and_the_command_give_the_same_weights_scores_and_experiment(home, seed):
    settings = ["--model.network.dropout=0.1", "--model.schedule=linear"]
    settings += ["--trainer.accumulate_grad_batches=2", "--trainer.gradient_clip_val=0.5"]
    command = fit(home / "runs/command", *SAME, *settings, f"--seed_everything={seed or 0}")
    if seed is not None:
        L.seed_everything(seed)
    data, ours, logger = corpus(), analysis(run_dir="runs/plain"), Memory()
    model = module(data, dropout=0.1, schedule="linear")
    trainer(ours, logger=logger, accumulate_grad_batches=2, gradient_clip_val=0.5).fit(model, data)
    assert_identical(RunFolder("runs/plain"), command)
    torch.testing.assert_close(
        model.network.state_dict(), load_model(command.path).state_dict(), atol=0, rtol=0
    )
    stored = command.table.curves()
    assert logger.curves == {
        name: stored[name] for name in stored if not name.startswith("language")
    }
    assert "induction/prefix_matching/standard_error" in logger.curves
    assert_frame_equal(ours.onsets(), read_onsets(command.path).drop(columns=["run", "seed"]))
    with pytest.warns(UserWarning, match="plain repeats command"):
        read_metrics("runs")


def test_seed_everything_also_draws_the_grammar_as_the_command_does(home):
    tree = ["--data.language=FilteredTree", "--seed_everything=2", "--trainer.max_steps=1"]
    kept = fit(home / "run", *tree).language()["transitions"]
    L.seed_everything(2)
    assert (Corpus(FilteredTree()).language.tables["transitions"] == kept).all()


def test_it_needs_no_folder_and_reaches_lightnings_own_loggers(home):
    data, loggers = corpus(), [TensorBoardLogger("logs"), CSVLogger("csv")]
    ours = Analysis({"validation": Validation(4)}, schedule=Schedule(per_decade=1))
    trainer(ours, logger=loggers).fit(module(data), data)
    assert {path.name for path in home.iterdir()} == {"logs", "csv"}
    events = board(loggers[0].log_dir)
    assert [point.step for point in events.Scalars("validation/loss/null")] == [0, 1, 10, 12]
    assert [point.step for point in events.Scalars("train/loss")] == [1, 2, 4, 6, 8, 10, 12]
    assert events.Tags()["images"] == ["validation/loss_by_position"]
    assert "validation/loss" in Path(loggers[1].log_dir, "metrics.csv").read_text()
    losses = ours.values().query("name == 'validation/loss'")
    assert list(losses.tokens) == [0, 192, 1920, 2304] and losses.error.gt(0).all()


def test_epochs_go_on_through_the_stream_and_the_last_step_is_measured():
    data, ours = corpus(), analysis()
    by_epochs, by_steps = module(data, schedule="cosine"), module(data, schedule="cosine")
    trainer(ours, max_steps=-1, max_epochs=3, limit_train_batches=4).fit(by_epochs, data)
    trainer().fit(by_steps, corpus())
    torch.testing.assert_close(by_epochs.state_dict(), by_steps.state_dict(), atol=0, rtol=0)
    assert list(ours.curves["validation/loss"]) == [0, 1, 10, 12]


@pytest.mark.parametrize("interval", [{}, {"val_check_interval": 3}])
@pytest.mark.parametrize("name", ["validation/loss", "validation/loss/null", "train/loss"])
def test_early_stopping_can_monitor_a_score_a_null_or_the_loss(name, interval):
    data, ours = corpus(), analysis()
    fitted = trainer(EarlyStopping(name, min_delta=10, patience=1), ours, max_steps=50, **interval)
    fitted.fit(module(data), data)
    assert fitted.global_step == (6 if interval else 10)
    assert max(ours.curves["validation/loss"]) == fitted.global_step


@pytest.mark.parametrize(
    ("when", "options", "steps"),
    [
        ({}, {}, [1, 10, 12]),
        ({"every_n_train_steps": 4}, {}, [4, 8, 12]),
        ({}, {"val_check_interval": 5}, [5, 10]),
        ({}, {"limit_train_batches": 6}, [6, 12]),
    ],
)
def test_a_checkpoint_is_judged_by_its_own_weights_and_loads_alone(when, options, steps):
    data, ours = corpus(), analysis()
    saver = ModelCheckpoint("saved", monitor="validation/loss", save_top_k=9, **when)
    trainer(ours, saver, **options).fit(module(data), data)
    assert [torch.load(path)["global_step"] for path in saver.best_k_models] == steps
    for path, score in saver.best_k_models.items():
        loaded = LanguageModel.load_from_checkpoint(path, weights_only=True)
        assert loss_of(loaded.network, data) == pytest.approx(float(score))
    assert list(ours.curves["validation/loss"]) == [0, 1, 10, 12]


def test_a_checkpoint_of_the_command_loads_and_trains_on_as_it_would_have(home):
    run = fit(home / "run", "--model.network=Lstm", "--model.network.width=8")
    path = run.checkpoints.path / "step-00000010/state.ckpt"
    loaded = LanguageModel.load_from_checkpoint(path)
    assert isinstance(loaded.network, Lstm) and loaded.warmup == 3
    trainer().fit(loaded, corpus(), ckpt_path=path)
    torch.testing.assert_close(loaded.network.state_dict(), load_model(run.path).state_dict())


def test_validate_returns_the_loss_and_every_metric_even_one_that_is_fitted():
    data = corpus()
    model, probe = module(data), StructuralProbe(sentences=12, steps=3)
    (found,) = trainer(Analysis({"held_out": Validation(), "probe": probe})).validate(
        model, data, verbose=False
    )
    assert found["val/loss"] == pytest.approx(found["held_out/loss"], rel=1e-5)
    assert found["probe/uuas"] == pytest.approx(
        evaluate(probe, data, model.network).scalars["uuas"]
    )
    assert found["held_out/loss/null"] == pytest.approx(torch.tensor(21.0).log())


@pytest.mark.parametrize("folder", [None, "run"])
def test_resuming_from_lightnings_checkpoint_gives_an_unbroken_runs_curves(folder):
    data, whole, resumed = corpus(), analysis(), analysis(run_dir=folder)
    trainer(whole).fit(module(data, dropout=0.1), data)
    first = trainer(analysis(run_dir=folder), max_steps=7)
    first.fit(module(data, dropout=0.1), data)
    first.save_checkpoint("last.ckpt")
    trainer(resumed).fit(module(data, dropout=0.1), data, ckpt_path="last.ckpt")
    assert resumed.curves == whole.curves
    if folder:
        assert (
            RunFolder(folder).table.curves()["validation/loss"] == whole.curves["validation/loss"]
        )
        for ckpt_path in (None, "last.ckpt"):
            with pytest.raises(UserError, match="would erase its"):
                trainer(analysis(run_dir=folder)).fit(
                    module(data, dropout=0.1), data, ckpt_path=ckpt_path
                )


def test_own_modules_are_pooled_by_their_settings_and_unseeded_ones_are_no_repeats(home):
    data = corpus()
    for name, rate in (("a", 0.01), ("b", 0.01), ("c", 0.02)):
        mine = own_gpt.Training(21, 24, rate)
        ours = analysis(model=Adapter(mine.net, data.shape), run_dir=f"runs/{name}")
        trainer(ours, max_steps=2).fit(mine, data)
    report.main(["runs"])
    found = [(row["condition"], row["runs"]) for row in report_table(home / "runs", "conditions")]
    assert found == [("rate=0.01", "2"), ("rate=0.02", "1")]
    with pytest.raises(UserError, match=r"load_model\(run, into=Adapter"):
        load_model("runs/c")
    loaded = load_model("runs/c", into=Adapter(own_gpt.Gpt(21, 24), data.shape))
    torch.testing.assert_close(loaded.module.state_dict(), mine.net.state_dict())


def test_two_analyses_cannot_write_one_folder(monkeypatch):
    monkeypatch.setattr("emergence.run.folder.LOCK_WAIT_SECONDS", 0.1)
    data, other = corpus(), Analysis({"more": Validation(4)}, run_dir="run")
    with pytest.raises(UserError, match="being written by this process"):
        trainer(analysis(run_dir="run"), other).fit(module(data), data)


def test_a_plain_trainers_folder_can_be_analysed():
    data = corpus()
    trainer(analysis(run_dir="run")).fit(module(data), data)
    analyze.main(["run", "--metrics.again=Validation", "--metrics.again.windows=12"])
    table = read_metrics("run").set_index(["name", "step"])
    assert_frame_equal(table.loc["again/loss"], table.loc["validation/loss"], rtol=1e-6)


def test_it_measures_a_module_that_trains_on_its_own_loader():
    data, mine = corpus(), own_gpt.Training(21, 24)
    examples = data.examples("train", range(40))
    rows = [
        {"inputs": a, "targets": b} for a, b in zip(examples.inputs, examples.targets, strict=True)
    ]
    ours = Analysis(
        {"oracle": Oracle(8)}, data=data, model=Adapter(mine.net, data.shape), run_dir="run"
    )
    trainer(ours, max_steps=-1, max_epochs=3).fit(mine, DataLoader(rows, batch_size=8))
    distances = ours.curves["oracle/kl/grammar"]
    assert max(distances) == 15 and distances[15] < distances[0]
    assert read_metrics("run").tokens.isna().all()


def test_stop_after_stops_a_plain_trainer_where_it_stops_the_command(home):
    rising = ["--metrics.ramp=tests.plugins.Ramp", "--analysis.every=2", "--trainer.max_steps=30"]
    step = fit(home / "run", *rising, "--stop.after=ramp/score").record()["step"]
    data, ours = corpus(), Analysis({"ramp": Ramp()}, schedule=Schedule(1, every=2))
    fitted = trainer(ours, StopAfter(ours, "ramp/score"), max_steps=30)
    fitted.fit(module(data), data)
    assert fitted.global_step == step < 30


def change_accumulation(fitted, *_):
    fitted.accumulate_grad_batches = 2


@pytest.mark.parametrize(
    ("callback", "options", "shown"),
    [
        (GradientAccumulationScheduler({0: 2}), {}, "would change the global batch"),
        (BatchSizeFinder(), {}, "would change the global batch"),
        (LambdaCallback(on_train_batch_end=change_accumulation), {}, "changed during training"),
        (
            LambdaCallback(),
            {"limit_train_batches": 3, "accumulate_grad_batches": 2},
            "within a step",
        ),
        (LambdaCallback(), {"max_steps": -1}, "linear schedule needs to know the last step"),
        (LambdaCallback(), {"max_steps": -1, "max_epochs": -1}, "needs to know the last step"),
    ],
)
def test_a_trainer_that_would_silently_train_something_else_is_refused(callback, options, shown):
    data = corpus()
    with pytest.raises(UserError, match=shown):
        trainer(callback, **options).fit(module(data, schedule="linear"), data)


def test_what_it_cannot_find_is_named():
    data, mine = corpus(), own_gpt.Training(21, 24)
    with pytest.raises(UserError, match=r"model=Adapter\(network, data\.shape\)"):
        trainer(analysis()).fit(mine, data)
    with pytest.raises(UserError, match="shares no weight"):
        trainer(analysis(model=Adapter(own_gpt.Gpt(21, 24), data.shape))).fit(mine, data)
    with pytest.raises(UserError, match=r"data=Corpus\(language\)"):
        trainer(analysis()).fit(module(data), corpus().train_dataloader())
    with pytest.raises(UserError, match="measured nothing in this process"):
        analysis().onsets()
    with pytest.raises(UserError, match="wrap it as Adapter"):
        LanguageModel(data.shape, mine.net)
    with pytest.raises(UserError, match="not causal"):
        trainer().fit(LanguageModel(data.shape, Transformer(data.shape, causal=False)), data)


class Custom(own_gpt.Training):
    """Settings that are in no hparams, and a second optimiser under manual optimisation."""

    def __init__(self, decay=0.0, second_rate=None, gamma=1.0, temperature=1.0):
        super().__init__(21, 24)
        self._hparams.clear()
        self._given, self.temperature, self.seen = (decay, second_rate, gamma), temperature, []
        self.automatic_optimization = second_rate is None

    def training_step(self, batch):
        self.seen.append(batch["inputs"])
        loss = super().training_step(batch) / self.temperature
        self.log("own_loss", loss)
        if self.automatic_optimization:
            return loss
        self.manual_backward(loss)
        for optimizer in self.optimizers():
            optimizer.step()
            optimizer.zero_grad()

    def configure_optimizers(self):
        (decay, second_rate, gamma), (*rest, last) = self._given, self.parameters()
        optimizers = [torch.optim.AdamW([{"params": rest, "weight_decay": decay}])]
        optimizers += [torch.optim.SGD([last], second_rate)] if second_rate else []
        scheduler = torch.optim.lr_scheduler.StepLR(optimizers[0], 1, gamma)
        return optimizers, [{"scheduler": scheduler, "interval": "step"}]


def train_custom(mine, folder=None, *callbacks, ckpt_path=None, **options):
    data = corpus()
    model, schedule = Adapter(mine.net, data.shape), Schedule(1, figures=False)
    ours = Analysis({"validation": Validation(4)}, model=model, schedule=schedule, run_dir=folder)
    fitted = trainer(ours, *callbacks, **options)
    fitted.fit(mine, data, ckpt_path=ckpt_path)
    return fitted, ours


def test_settings_of_groups_schedulers_and_attributes_tell_own_experiments_apart(home):
    settings = [{}, {}, {"decay": 1.0}, {"gamma": 0.5}, {"temperature": 2.0}]
    for seed, given in enumerate([*settings, {"second_rate": 0.1}, {"second_rate": 0.2}]):
        L.seed_everything(seed)
        fitted, _ = train_custom(Custom(**given), f"runs/{seed}", max_steps=2)
        fitted.save_checkpoint(f"{seed}.ckpt")
    L.seed_everything(3)
    train_custom(Custom(gamma=0.5), "runs/3", ckpt_path="3.ckpt", max_steps=4)
    report.main(["runs"])
    sizes = [int(row["runs"]) for row in report_table(home / "runs", "conditions")]
    assert sorted(sizes) == [1, 1, 1, 1, 1, 2]


def test_with_two_optimisers_no_batch_is_skipped_and_no_token_count_is_made_up():
    whole, first, rest = (Custom(second_rate=0.1) for _ in range(3))
    _, ours = train_custom(whole, max_steps=8)
    train_custom(first, max_steps=4)[0].save_checkpoint("half.ckpt")
    train_custom(rest, ckpt_path="half.ckpt", max_steps=8)
    assert torch.equal(torch.cat(first.seen + rest.seen), torch.cat(whole.seen))
    assert ours.values().tokens.isna().all()


def test_a_monitor_of_the_users_own_loss_checks_too_and_one_that_never_could_is_refused():
    stop = EarlyStopping("own_loss", min_delta=10, patience=1)
    assert train_custom(Custom(), None, stop, max_steps=50)[0].global_step == 10
    data = corpus()
    with pytest.raises(UserError, match="give the Trainer val_check_interval"):
        trainer(ModelCheckpoint(monitor="val/loss")).fit(module(data), data)


class Tempered(own_gpt.Gpt):
    temperature = 1.0

    def forward(self, tokens):
        self.kept = [super().forward(tokens)]
        return torch.dropout(self.kept[0], 0.5, self.training) / self.temperature


@pytest.mark.parametrize("change", ["annealed", "pruned", "compiled forward", "compiled"])
def test_what_is_measured_is_the_module_as_it_now_is(change):
    data, mine, callbacks = corpus(), own_gpt.Training(21, 24), []
    net = mine.net = Tempered(21, 24)
    if change == "annealed":
        callbacks = [LambdaCallback(on_train_batch_start=lambda *_: setattr(net, "temperature", 9))]
    elif change == "pruned":
        callbacks = [
            LambdaCallback(
                on_train_epoch_start=lambda *_: prune.l1_unstructured(net.head, "weight", 0.5)
            )
        ]
    elif change == "compiled":
        mine.net = torch.compile(net, backend="eager")
    else:
        net.forward = torch.compile(net.forward, backend="eager")
    model = Adapter(mine.net, data.shape, own_gpt.SITES)
    ours = analysis(model=model)
    trainer(*callbacks, ours, max_steps=2).fit(mine, data)
    assert model.layers == 2
    assert ours.curves["validation/loss"][2] == pytest.approx(loss_of(model, data))


def test_a_diverged_run_is_marked_stops_a_monitor_and_can_be_reported(home):
    data, ours = corpus(), Analysis({"oracle": Oracle(8)}, run_dir="runs/a")
    model = LanguageModel(data.shape, optimizer=partial(torch.optim.SGD, lr=1e9))
    fitted = trainer(ours, EarlyStopping("oracle/loss", patience=99))
    fitted.fit(model, data)
    assert fitted.global_step < 12
    assert RunFolder("runs/a").record()["status"] == "diverged"
    assert ours.values().value.notna().all()
    report.main(["runs"])


def test_a_subclass_may_bring_its_own_optimiser_but_no_rate_is_silently_overridden():
    class Own(LanguageModel):
        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.123)

    data = corpus()
    fitted = trainer(analysis(), max_steps=2)
    fitted.fit(Own(data.shape), data)
    assert fitted.callback_metrics["train/learning_rate"] == pytest.approx(0.123)
    with pytest.raises(UserError, match="would override the learning rate"):
        trainer().fit(Own(data.shape, warmup=3), data)


SCRIPT = """
import sys, torch, lightning as L
from lightning.pytorch.callbacks import EarlyStopping
from emergence.lightning_modules import Adapter, Zero
from tests import own_gpt, trainers

L.seed_everything(0)
data, mine = trainers.corpus(), own_gpt.Training(21, 24, rate=0.001)
adapter = Adapter(mine.net, data.shape, own_gpt.SITES)
analysis = trainers.analysis(model=adapter, run_dir=sys.argv[1])
strategy = {"alone": "auto", "ddp": "ddp"}.get(sys.argv[1]) or Zero(3, 10_000, on_cpu=True)
stop = EarlyStopping("validation/loss", min_delta=10, patience=1)
devices = 1 if strategy == "auto" else 2
trainer = trainers.trainer(analysis, stop, devices=devices, strategy=strategy)
trainer.fit(mine, data)
torch.save(dict(analysis.curves), f"{sys.argv[1]}-{trainer.global_rank}.pt")
"""


@pytest.mark.parametrize(
    "strategy", ["ddp", pytest.param("zero", marks=[needs_deepspeed, pytest.mark.slow])]
)
def test_two_ranks_give_every_rank_the_scores_of_one(home, strategy):
    (home / "script.py").write_text(SCRIPT)
    environment = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[2])}
    for name in ("alone", strategy):
        subprocess.run(
            [sys.executable, "script.py", name], env=environment, check=True, timeout=300
        )
    alone, first, second = map(torch.load, ("alone-0.pt", f"{strategy}-0.pt", f"{strategy}-1.pt"))
    assert first == second and list(first["validation/loss"]) == [0, 1, 10]
    for name in ("validation/loss", "induction/prefix_matching"):
        assert first[name] == pytest.approx(alone[name], abs=1e-4)
        assert RunFolder(strategy).table.curves()[name] == first[name]
