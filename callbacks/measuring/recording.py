"""The part of an analysis that keeps a run folder. Only rank 0 uses it."""

from collections.abc import Mapping
from contextlib import ExitStack, closing
from typing import Any

import numpy as np
from lightning import Trainer
from torch import Tensor

from emergence.callbacks.measuring.describing import (
    identify_objects,
    with_first_weights,
    with_initial_state_of,
)
from emergence.callbacks.measuring.identifying import define_metrics, with_first_windows
from emergence.callbacks.measuring.metric import Metric, live_metrics
from emergence.core.changes import marked_steps
from emergence.datamodules.statistics import measure_language
from emergence.datamodules.stream import Stream
from emergence.errors import require
from emergence.lightning_modules.model import Model
from emergence.onsets import Mechanism, Stages, timed_scores
from emergence.run import measurements
from emergence.run.checkpoints import Checkpoint
from emergence.run.definition import Definition
from emergence.run.folder import RunFolder
from emergence.run.forking import copy_history
from emergence.run.identity import Identity
from emergence.run.logger import RunLogger
from emergence.run.resuming import check_nothing_is_erased, check_same_experiment
from emergence.run.schedule import Schedule

SAMPLES_SHOWN = 4


class Recording(ExitStack):
    """A run folder that is open for writing. Closing it flushes the logs and frees the lock.

    Args:
        folder: The run.
        training: Whether weights will be written too, and not only results.

    Attributes:
        definitions: The definition of each metric by its name, once `claim` has been called.
        logger: The writer of the results, once `begin` has been called.
    """

    definitions: dict[str, Definition]
    logger: RunLogger

    def __init__(self, folder: RunFolder, training: bool = True) -> None:
        super().__init__()
        self.folder, self._training, self._locked = folder, training, False

    def lock(self) -> None:
        """Become the folder's only writer, unless a new run would overwrite somebody's files."""
        if not self._locked:
            if not self.folder.exists():
                self.folder.check_free()
            self.enter_context(self.folder.locked(self._training))
            self._locked = True

    def claim(
        self,
        identity: Identity,
        stream: Stream,
        definitions: dict[str, Definition],
        step: int,
        **fields: Any,
    ) -> None:
        """Begin a run, or resume its experiment at `step`. Its record gets the further fields."""
        self.lock()
        self._stream, self.definitions = stream, definitions
        if not self.folder.exists():
            return self.folder.create(identity, stream.language.tables, **fields)
        identity = check_same_experiment(self.folder, identity)
        measurements.check_names(self.folder, definitions)
        measurements.upgrade(self.folder)
        self.folder.set_identity(identity, status="running", step=step, **fields)

    def inherit(
        self,
        parent: RunFolder,
        checkpoint: Checkpoint,
        tokens_per_step: int,
        rules: list[Mechanism | Stages],
    ) -> Checkpoint:
        """Copy a parent's history up to one of its checkpoints, and return the copy of that.

        The checkpoint comes last, so a fork that is killed before then inherits again.
        """
        measurements.define(self.folder, self.definitions, rules)
        copy_history(parent, self.folder, checkpoint.step, self.definitions)
        with closing(RunLogger(self.folder, tokens_per_step, 0)) as self.logger:
            self._show_setup(rules)
        return self.folder.checkpoints.adopt(checkpoint)

    def claim_for(
        self,
        trainer: Trainer,
        network: Model,
        weights: Mapping[str, Tensor],
        data: Stream,
        schedule: Schedule,
        metrics: Mapping[str, Metric],
    ) -> None:
        """Claim the folder for a user's own Trainer, which has restored any checkpoint by now."""
        step, corpus = trainer.global_step, trainer.datamodule  # type: ignore[attr-defined]
        stream = corpus if isinstance(corpus, Stream) else data
        identity = measured = identify_objects(trainer, network, data, schedule, metrics)
        if stream is not data:
            identity = identify_objects(trainer, network, stream, schedule, metrics)
        identity = with_first_windows(identity, stream)
        if step == 0:
            identity = with_first_weights(identity, weights)
        self.lock()
        if self.folder.exists():
            if step:
                identity = with_initial_state_of(self.folder.identity(), identity)
            remedy = "give trainer.fit its last checkpoint as ckpt_path, or choose another run_dir"
            check_nothing_is_erased(self.folder, step, remedy)
            record = self.folder.record()
            require(
                record["status"] != "finished" or step >= record["step"],
                f"{self.folder.path} finished at step {record['step']}, and going on from step "
                f"{step} would erase its later results; {remedy}",
            )
        self.claim(
            identity, stream, define_metrics(measured, live_metrics(metrics, schedule)), step
        )

    def begin(
        self, step: int, tokens_per_step: int, rules: list[Mechanism | Stages]
    ) -> dict[int, list[str]]:
        """Discard the results after `step`, and open the logs.

        Returns:
            The metrics that earlier snapshots still need. Their rows have been lost, or their
            version has changed.
        """
        folder, config, definitions = self.folder, self.folder.config(), self.definitions
        schedule, last = Schedule(**config["analysis"]), config["trainer"]["max_steps"]

        def due(at: int) -> list[str]:
            return [n for n, each in definitions.items() if schedule.is_due(at, last, each.stride)]

        measurements.define(folder, definitions, rules)
        measurements.rewind(folder, step, due(step))
        done = measurements.done_steps(folder, definitions)
        earlier = (at for at in folder.snapshot_steps() if at < step)
        missing = {at: [name for name in due(at) if at not in done[name]] for at in earlier}
        folder.table.keep(lambda row: row.metric not in missing.get(row.step, ()))
        self.logger = self.enter_context(closing(RunLogger(folder, tokens_per_step, step)))
        self.logger.mark(marked_steps(config))
        if step == 0:
            self._show_setup(rules)
            statistics = measure_language(self._stream)
            self.logger.scalars(
                0, {f"language/{name}": value for name, value in statistics.items()}
            )
        return {at: names for at, names in missing.items() if names}

    def write_off_lost(self) -> None:
        """Give up the lost measurements of our own metrics, once all that can be is made again."""
        for name, steps in measurements.find_lost(self.folder).items():
            if name in self.definitions:
                measurements.write_off(self.folder, name, steps)
                print(
                    f"{name} has a gap at step {', '.join(map(str, steps))}: no snapshot is left."
                )

    def _show_setup(self, rules: list[Mechanism | Stages]) -> None:
        """Show in TensorBoard what is known before training: the config, and some windows."""
        config, language = self.folder.config(), self._stream.language
        self.logger.overview(rules)
        self.logger.hyperparameters(config, ["train/loss", *timed_scores(rules)])
        windows = self._stream.windows("validation", np.arange(SAMPLES_SHOWN)).tokens
        self.logger.text(0, "language/samples", "\n\n".join(map(language.show, windows)))
