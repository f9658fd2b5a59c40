"""One process's part in a run, from built classes to the last step."""

import logging
import warnings
from contextlib import closing
from typing import Any

import numpy as np
from jsonargparse import Namespace
from lightning import Trainer
from lightning.fabric.utilities.exceptions import MisconfigurationException

from emergence.callbacks.analysis import Analysis
from emergence.callbacks.context import RunContext
from emergence.callbacks.preemption import Preemption
from emergence.callbacks.progress import Progress
from emergence.callbacks.stopping import Stopping
from emergence.callbacks.training_log import TrainingLog
from emergence.core import signals
from emergence.datamodules.statistics import measure_language
from emergence.datamodules.stream import TRAIN, Stream
from emergence.errors import UserError, require
from emergence.onsets import Mechanism
from emergence.run.checkpoints import Checkpoint
from emergence.run.folder import RunFolder
from emergence.run.logger import Recorder
from emergence.training.allocation import Allocation
from emergence.training.heap import keep_freed_memory

EXPECTED_WARNINGS = (
    ".*does not have many workers",
    ".*`srun` command is available",
    ".*find_unused_parameters=True was specified",
    ".*DeepSpeed Stage 3 checkpoint",
    ".*LeafSpec",
    ".*torch.distributed.*_tensor` is deprecated",  # by DeepSpeed, at every step
)
SAMPLES_SHOWN = 4


def _check_windows(stream: Stream) -> None:
    """Refuse a language that cannot give training windows, or gives ids that it has not named."""
    tokens, words = stream.examples(TRAIN, np.arange(4)).windows.tokens, stream.language.vocabulary
    require(
        tokens.min() >= 0 and tokens.max() < len(words),
        f"{type(stream.language).__name__} drew ids from {tokens.min()} to {tokens.max()}, "
        f"but its vocabulary has {len(words)} words",
    )


class Training:
    """Checks and prepares everything when it is made, and writes nothing until `run`.

    Args:
        built: The config, with its classes built.
        allocation: The processes.
        folder: The run's folder, which need not exist yet.
        checkpoint: What to resume from.
    """

    def __init__(
        self,
        built: Namespace,
        allocation: Allocation,
        folder: RunFolder,
        checkpoint: Checkpoint | None,
    ) -> None:
        self.data, self.module, self.checkpoint = built.data, built.model, checkpoint
        self.step = checkpoint.step if checkpoint else 0
        options = dict(vars(built.trainer))
        self.data.check_split(allocation.ranks, options["accumulate_grad_batches"])
        _check_windows(self.data)
        steps = built.analysis.steps(options["max_steps"])
        self.context = RunContext(folder, steps, built.analysis.figures)
        given = vars(built.get("metrics") or Namespace()) if built.analysis.live else {}
        metrics = {name: metric for name, metric in given.items() if metric is not None}
        self.analysis = Analysis(self.context, metrics, self.data, self.module.network)
        require(
            self.module.network.causal or self.data.objective != "next_token",
            "a model that is not causal would see the token that it is to predict; "
            "set model.network.causal to true, or data.objective to masked",
        )
        self.rules = self.analysis.onset_rules()
        self.scores = [rule.score for rule in self.rules if isinstance(rule, Mechanism)]
        self.preemption = Preemption(self.context, built.checkpoint, allocation.zero_stage)
        self.stopping = Stopping(self.context, built.stop, self.rules)
        self.weights = sum(weight.numel() for weight in self.module.parameters())
        try:
            self.module.configure_optimizers()
            self.trainer = self._make_trainer(options, allocation)
        except (MisconfigurationException, ValueError) as error:
            raise UserError(" ".join(str(error).split())) from None

    def _make_trainer(self, options: dict[str, Any], allocation: Allocation) -> Trainer:
        logging.getLogger("lightning.pytorch").setLevel(logging.WARNING)
        logging.getLogger("lightning.fabric").setLevel(logging.WARNING)
        for message in EXPECTED_WARNINGS:
            warnings.filterwarnings("ignore", message)
        theirs = options["callbacks"] or []
        # In this order a checkpoint follows its step's training rows and precedes its analysis.
        log = TrainingLog(self.context, self.module.network.flops_per_token())
        ours = [log, self.preemption, self.analysis, self.stopping]
        if options["enable_progress_bar"] is not False:
            ours.append(Progress(self.context, next(iter(self.scores), None)))
        options |= {
            "accelerator": allocation.accelerator,
            "devices": allocation.devices,
            "num_nodes": allocation.nodes,
            "strategy": allocation.strategy(self.weights),
            "plugins": [allocation.environment],
            "callbacks": ours + (theirs if isinstance(theirs, list) else [theirs]),
            "logger": options["logger"] or False,
            "enable_model_summary": bool(options["enable_model_summary"]),
            "enable_progress_bar": False,
            "enable_checkpointing": False,
            "use_distributed_sampler": False,
            # Under SLURM, Lightning resumes from any hpc_ckpt file that it finds in this folder.
            "default_root_dir": self.context.folder.path,
            # Lightning calls no hook if no step is left, but the last analysis may be.
            "max_steps": max(options["max_steps"], self.step + 1),
            "max_epochs": -1,
        }
        trainer = Trainer(**options)
        # Lightning's SIGTERM handler starts a collective in mid-step, and then exits unsaved.
        trainer._signal_connector.register_signal_handlers = lambda: None  # type: ignore[method-assign]
        return trainer

    def run(self, settings: dict[str, Any], first: bool) -> None:
        """Train until the last step, a signal or a divergence; `context` then says which."""
        if not first:
            return self._fit()
        folder = self.context.folder
        folder.rewind(self.step, self.analysis.due(self.step))
        purge = self.step + (self.step not in self.context.steps)
        folder.add_onset_rules(self.rules)
        with closing(Recorder(folder, self.data.tokens_per_step, purge)) as recorder:
            self.context.recorder = recorder
            if self.step == 0:
                self._introduce(recorder, settings)
            self._fit()

    def _introduce(self, recorder: Recorder, settings: dict[str, Any]) -> None:
        recorder.overview(self.rules)
        recorder.hyperparameters(settings, ["train/loss", *self.scores])
        statistics = measure_language(self.data)
        recorder.scalars(0, {f"language/{name}": value for name, value in statistics.items()})
        windows = self.data.windows("validation", np.arange(SAMPLES_SHOWN)).tokens
        recorder.text(0, "language/samples", "\n\n".join(map(self.data.language.decode, windows)))

    def _fit(self) -> None:
        path = self.checkpoint.path if self.checkpoint else None
        keep_freed_memory()
        with signals.catching():
            self.trainer.fit(self.module, datamodule=self.data, ckpt_path=path, weights_only=True)
