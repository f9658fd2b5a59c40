"""One run: check it against its folder, build it from the public pieces, and train it."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from typing import Any

from lightning import Callback, Trainer
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.callbacks import Timer

from emergence.callbacks.analysis import Analysis
from emergence.callbacks.changes import Changes
from emergence.callbacks.checkpointing import Checkpointing
from emergence.callbacks.measuring.identifying import define_metrics, with_first_windows
from emergence.callbacks.measuring.metric import live_metrics
from emergence.callbacks.measuring.recording import Recording
from emergence.callbacks.progress import Progress
from emergence.callbacks.replay_check import ReplayCheck
from emergence.callbacks.stop_after import StopAfter
from emergence.callbacks.throughput import Throughput
from emergence.core.disk import require_room
from emergence.core.lightning_internals import disable_signal_handlers
from emergence.core.monitoring import callbacks_of
from emergence.errors import UserError, require
from emergence.lightning_modules.interventions.checking import check_starts
from emergence.lightning_modules.language_model import LanguageModel
from emergence.onsets import timed_scores
from emergence.run import resuming
from emergence.run.checkpoints import Checkpoint
from emergence.run.folder import RunFolder
from emergence.run.forking import Origin
from emergence.run.naming import slurm_launch
from emergence.run.outcome import Outcome
from emergence.training.accumulation import SETTING, choose_accumulation
from emergence.training.experiment import Experiment
from emergence.training.sizes import (
    check_batch_fits,
    check_weights_fit,
    device_memory,
    disk_bytes,
    sketch,
    state_bytes,
)


def prepare_run(experiment: Experiment, folder: RunFolder) -> "PreparedRun | None":
    """Make every check that comes before training, and write nothing.

    Returns:
        The run, ready to train; or None if the folder holds it and it is finished.
    """
    allocation, origin = experiment.allocation, _origin(experiment, folder)
    exists, checkpoint = folder.exists(), None
    if exists:
        resuming.check_same_experiment(folder, experiment.identity)
        if resuming.is_finished(folder, experiment.config):
            return None
        checkpoint = folder.checkpoints.latest()
        experiment.data.language.restore(folder.language())
    else:
        folder.check_free()
        if origin:
            experiment.data.language.restore(origin.parent.language())
    # Only rank 0 copies a parent's history, and the other ranks may look before or after it has.
    inherited = None
    if origin and not checkpoint and not (exists and folder.record()["step"]):
        inherited = origin.checkpoint(experiment.identity, allocation.zero_stage, allocation.ranks)
    if checkpoint:
        resuming.check_can_load(folder, checkpoint, allocation.zero_stage, allocation.ranks)
    elif exists and not inherited:
        remedy = "its checkpoints are gone, so choose another --run_dir"
        resuming.check_nothing_is_erased(folder, 0, remedy)
    run = PreparedRun(experiment, folder, checkpoint or inherited, origin)
    if exists:
        resuming.check_same_experiment(folder, run.identity)
    return run


def _origin(experiment: Experiment, folder: RunFolder) -> Origin | None:
    """Where the run is forked from. A run that has begun keeps the origin that it began with."""
    if not experiment.parent:
        return Origin.of(folder)
    path, step = experiment.parent
    parent = RunFolder(path)
    require(
        not folder.path.resolve().is_relative_to(parent.path.resolve()),
        f"{folder.path} is within {parent.path}, which a fork leaves as it is; choose another "
        "--run_dir",
    )
    return Origin.of(folder) if folder.exists() else Origin.at(parent, step, experiment.identity)


class PreparedRun:
    """A run whose module, callbacks and trainer have been built and checked.

    Attributes:
        origin: Where it is forked from, if it is.
        step: The step that training starts from.
        weights: The number of weights in the model.
        disk: The bytes of the snapshots and checkpoints that it has yet to write.
    """

    def __init__(
        self,
        experiment: Experiment,
        folder: RunFolder,
        checkpoint: Checkpoint | None,
        origin: Origin | None,
    ) -> None:
        self.origin = origin
        built, self.data = experiment.built, experiment.data
        self.folder, self.checkpoint, self.allocation = folder, checkpoint, experiment.allocation
        self.step = checkpoint.step if checkpoint else 0
        config, options = experiment.config, dict(vars(built.trainer))
        self.last_step: int = options["max_steps"]
        self.data.check_split(self.allocation.ranks, 1)
        built.analysis.check_length(self.last_step)
        self.module = self._make_module(experiment)
        network = self.module.network
        # The config records the number, since the dropout masks depend on it.
        options[SETTING] = config["trainer"][SETTING] = self._accumulation(config)
        self.data.check_split(self.allocation.ranks, options[SETTING])
        check_batch_fits(network, self.data, self.allocation, config)
        self.disk = disk_bytes(network, config, self.step)
        require_room(folder.path, self.disk, "this run's snapshots and checkpoints")
        self.weights = sum(weight.numel() for weight in self.module.parameters())
        check_starts(self.module.interventions, options["max_steps"])
        Changes(experiment.config.get("changes", {})).prepare(
            self.data, self.module, options["max_steps"]
        )
        self.identity = with_first_windows(experiment.identity, self.data)
        self.analysis = Analysis(built.metrics, schedule=built.analysis)
        self.analysis.last_step = options["max_steps"]
        self.analysis.prepare(self.data, network, self.allocation.device)
        self.module.check_objective(self.data.objective)
        try:
            self.module.configure_optimizers()
            self.trainer = self._make_trainer(options, self._make_callbacks(built, options))
            self.data.check_trainer(self.trainer)
        except (MisconfigurationException, ValueError) as error:
            raise UserError(" ".join(str(error).split())) from None

    def _make_module(self, experiment: Experiment) -> LanguageModel:
        settings, shape = dict(vars(experiment.built.model)), self.data.shape
        if self.checkpoint:
            settings["init_from"] = None
        if (network := sketch(settings["network"], shape)) is not None:
            check_weights_fit(network, self.allocation, experiment.config)
        module = LanguageModel(shape, **settings, interventions=experiment.built.interventions)
        if settings["init_from"] is not None:
            experiment.check_same_grammar(RunFolder(settings["init_from"]))
        return module

    def _accumulation(self, config: dict[str, Any]) -> int:
        """The accumulation that was given, or the run's own so far, or one that fits."""
        asked, allocation = config["trainer"][SETTING], self.allocation
        network = self.module.network
        if isinstance(asked, int):
            return asked
        if self.folder.exists() and self.checkpoint and self.checkpoint.ranks == allocation.ranks:
            return self.folder.config()["trainer"][SETTING]
        if asked is None and allocation.accelerator == "cpu":
            return 1
        memory, state = device_memory(allocation), state_bytes(network, allocation, config)
        return choose_accumulation(network, self.data, allocation.ranks, memory, state)

    def redirect(self, folder: RunFolder) -> None:
        """Train from the start in another folder, as a dry run does."""
        self.folder, self.checkpoint, self.origin, self.step = folder, None, None, 0
        self.checkpointing.checkpoints = folder.checkpoints
        callbacks = callbacks_of(self.trainer)
        callbacks[:] = [each for each in callbacks if not isinstance(each, Progress | ReplayCheck)]

    def _make_callbacks(self, built: Any, options: dict[str, Any]) -> list[Callback]:
        analysis = self.analysis
        # Lightning's Timer would count the time of earlier starts too, and stop in mid-step.
        seconds = Timer(options["max_time"]).time_remaining()
        self.checkpointing = Checkpointing(
            analysis, self.folder.checkpoints, seconds, **vars(built.checkpoint)
        )
        stop_after = StopAfter(analysis, **vars(built.stop))
        stop_after.check()
        throughput = Throughput(analysis, self.module.network.flops_per_token())
        # In this order, a step's checkpoint precedes its analysis.
        callbacks: list[Callback] = [throughput, self.checkpointing, analysis, stop_after]
        if self.origin:
            callbacks.insert(-1, ReplayCheck(analysis, self.origin))
        if options["enable_progress_bar"] is not False:
            scores = timed_scores(analysis.rules)
            callbacks.append(Progress(options["max_steps"], scores[0] if scores else None))
        theirs = options["callbacks"] or []
        return callbacks + (theirs if isinstance(theirs, list) else [theirs])

    def _make_trainer(self, options: dict[str, Any], callbacks: list[Callback]) -> Trainer:
        allocation = self.allocation
        ours = {
            "accelerator": allocation.accelerator,
            "devices": allocation.devices,
            "num_nodes": allocation.nodes,
            "strategy": allocation.strategy(self.weights),
            "plugins": [allocation.environment],
            "callbacks": callbacks,
            "logger": options["logger"] or False,
            "enable_model_summary": bool(options["enable_model_summary"]),
            "enable_progress_bar": False,
            "enable_checkpointing": False,
            "use_distributed_sampler": False,
            "limit_val_batches": 0,
            # Under SLURM, Lightning resumes from any hpc_ckpt file that it finds in this folder.
            "default_root_dir": self.folder.path,
            # Lightning calls no hook if no step is left, but the last analysis may still be due.
            "max_steps": max(options["max_steps"], self.step + 1),
            "max_epochs": -1,
            "max_time": None,
        }
        trainer = Trainer(**options | ours)
        disable_signal_handlers(trainer)
        return trainer

    def claim(self, recording: Recording) -> None:
        """On rank 0, create or reopen the folder, and have the results written to it."""
        live = live_metrics(self.analysis.metrics, self.analysis.schedule)
        definitions = define_metrics(self.identity, live)
        if self.origin and not self.folder.checkpoints.steps():
            recording.claim(self.identity, self.data, definitions, 0, parent=asdict(self.origin))
            if self.checkpoint:
                rules, tokens = self.analysis.rules, self.data.tokens_per_step
                self.checkpoint = recording.inherit(
                    self.origin.parent, self.checkpoint, tokens, rules
                )
        recording.claim(self.identity, self.data, definitions, self.step, launch=slurm_launch())
        resuming.count_start(self.folder, self.step)
        self.analysis.recording = recording

    @property
    def saved_step(self) -> int:
        """The step that the run would now resume from."""
        return getattr(self.checkpointing, "saved_step", self.step)

    def train(self) -> Outcome:
        """Train until the last step, a signal or a divergence. Rank 0 records the status."""
        path = self.checkpoint.path if self.checkpoint else None
        with self.recording_failure():
            self.trainer.fit(self.module, datamodule=self.data, ckpt_path=path, weights_only=True)
        self.record_status(self.analysis.outcome.status)
        return self.analysis.outcome

    @contextmanager
    def recording_failure(self) -> Iterator[None]:
        """Mark the run as failed if an error is raised."""
        try:
            yield
        except BaseException:
            # On a full disk this fails too, and must not hide the error that ended the run.
            with suppress(OSError):
                self.record_status("failed")
            raise

    def record_status(self, status: str) -> None:
        """On rank 0, write the status and the saved step to `run.json`."""
        if self.analysis.recording:
            self.folder.update(status=status, step=self.saved_step)
