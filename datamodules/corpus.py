"""The one LightningDataModule: it streams any language."""

import os
import signal
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count, islice

import numpy as np
import torch
from lightning import LightningDataModule, Trainer
from lightning.pytorch.callbacks import BatchSizeFinder, GradientAccumulationScheduler
from torch import Tensor, distributed
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from emergence.core.lightning_internals import batches_trained
from emergence.core.monitoring import callbacks_of
from emergence.core.signals import STOPPING
from emergence.datamodules.examples import IGNORED, Examples
from emergence.datamodules.stream import TRAIN, Stream
from emergence.errors import require, require_at_least

Batch = dict[str, Tensor]
"""`inputs` and `targets`, [batch, position]; and `prefix` [batch], if the language has one.

In a Trainer, `step_targets` counts the targets in all of this rank's batches of the step.
"""

VALIDATION_WINDOWS = 256
"""A validation loop reads this many windows, rounded up to whole global batches."""


GPU_WORKERS = 2


def _on_gpu(trainer: Trainer | None) -> bool:
    return trainer is not None and trainer.strategy.root_device.type == "cuda"


def _cores_to_spare() -> int:
    return int(os.environ.get("SLURM_CPUS_PER_TASK") or len(os.sched_getaffinity(0))) - 1


def batch_of(examples: Examples) -> Batch:
    """Convert examples to tensors."""
    arrays = {"inputs": examples.inputs, "targets": examples.targets}
    if "prefix" in examples.windows.latents:
        arrays["prefix"] = examples.windows.latents["prefix"]
    return {name: torch.as_tensor(array, dtype=torch.long) for name, array in arrays.items()}


def global_seed() -> int | None:
    """The seed that Lightning's `seed_everything` has set, if it has been called."""
    seed = os.environ.get("PL_GLOBAL_SEED")
    return None if seed is None else int(seed)


@dataclass(eq=False)
class Corpus(Stream, LightningDataModule):
    """Streams a language. Step s trains on the same windows whatever the ranks and workers.

    Args:
        batch_size: The number of windows in an optimiser step, over all ranks and accumulated
            batches.
        workers: The number of loader processes for each rank. Null is 0 on a CPU, which samples in
            the training process, and up to 2 on a GPU, which would otherwise wait for the sampler.

    Attributes:
        later_streams: The training data from each step on at which `Changes` alters it.
    """

    batch_size: int = 32
    workers: int | None = None

    def __post_init__(self) -> None:
        LightningDataModule.__init__(self)
        super().__post_init__()
        self.later_streams: dict[int, Stream] = {}
        self.check_counts(batch_size=self.batch_size)
        require_at_least(0, workers=self.workers)
        if (seed := global_seed()) is not None:
            self._take_seed(seed)

    def _take_seed(self, seed: int) -> None:
        """Fill in the missing seeds, except in a language that has drawn its grammar."""
        self.seed = seed if self.seed is None else self.seed
        if "tables" not in vars(self.language) and getattr(self.language, "seed", 0) is None:
            self.language.seed = seed  # type: ignore[attr-defined]

    @property
    def tokens_per_step(self) -> int:
        """The number of tokens read in one optimiser step."""
        return self.batch_size * self.language.context

    def stream_of(self, split: str, step: int) -> Stream:
        """The stream that a step's windows come from. Only the training data ever changes."""
        begun = (each for at, each in self.later_streams.items() if split == TRAIN and at <= step)
        return [self, *begun][-1]

    def check_split(self, ranks: int, accumulation: int) -> None:
        """Refuse a global batch that cannot be shared out evenly."""
        require_at_least(1, accumulate_grad_batches=accumulation)
        require(
            self.batch_size % (ranks * accumulation) == 0,
            f"data.batch_size is {self.batch_size}, which {ranks} ranks × {accumulation} "
            f"accumulated batches do not divide; make it a multiple of {ranks * accumulation}, "
            "or change the number of tasks or trainer.accumulate_grad_batches",
        )

    def check_trainer(self, trainer: Trainer) -> None:
        """Refuse a trainer in which an optimiser step would not be one whole global batch."""
        for callback in callbacks_of(trainer):
            require(
                not isinstance(callback, GradientAccumulationScheduler | BatchSizeFinder),
                f"{type(callback).__name__} would change the global batch, which data.batch_size "
                "fixes; remove it, and set accumulate_grad_batches to what fits in memory",
            )
        limit, parts = trainer.limit_train_batches, trainer.accumulate_grad_batches
        self.check_split(trainer.world_size, parts)
        require(
            trainer.fast_dev_run or not isinstance(limit, int) or limit % parts == 0,  # type: ignore[attr-defined]
            f"limit_train_batches is {limit}, so an epoch would end within a step of {parts} "
            f"accumulated batches; make it a multiple of {parts}",
        )

    def setup(self, stage: str) -> None:
        if stage == "fit" and self.trainer is not None:
            self.check_trainer(self.trainer)

    def train_dataloader(self) -> DataLoader:
        workers = self.workers
        if workers is None:
            workers = min(GPU_WORKERS, _cores_to_spare()) if _on_gpu(self.trainer) else 0
        return _Loader(Steps(self, TRAIN), self.trainer, workers)

    def val_dataloader(self) -> DataLoader:
        steps = -(-VALIDATION_WINDOWS // self.batch_size)
        return _Loader(Steps(self, "validation", length=steps), self.trainer, 0)


@dataclass(eq=False)
class Steps(IterableDataset):
    """Yields one rank's share of a split's global batches, for `length` steps from step `first`."""

    corpus: Corpus
    split: str
    first: int = 0
    length: int | None = None
    rank: int = 0
    ranks: int = 1

    def __iter__(self) -> Iterator[Batch]:
        worker = get_worker_info()
        offset, stride = (worker.id, worker.num_workers) if worker else (0, 1)
        share = self.corpus.batch_size // self.ranks
        for step in islice(count(self.first + offset, stride), self.length):
            first = step * self.corpus.batch_size + self.rank * share
            stream = self.corpus.stream_of(self.split, step)
            yield batch_of(stream.examples(self.split, np.arange(first, first + share)))


class _Loader(DataLoader):
    """Splits each step into the batches to accumulate, and adds the step's target count to each."""

    def __init__(self, steps: Steps, trainer: Trainer | None, workers: int) -> None:
        # Its own generator keeps the loader from drawing a seed out of the global one.
        super().__init__(
            steps,
            batch_size=None,
            num_workers=workers,
            multiprocessing_context="fork" if workers else None,
            pin_memory=_on_gpu(trainer),
            generator=torch.Generator(),
            worker_init_fn=_leave_stopping_to_the_trainer,
        )
        self.steps, self.trainer = steps, trainer
        self._layout = steps.corpus.batch_size, trainer.accumulate_grad_batches if trainer else 1

    def __iter__(self) -> Iterator[Batch]:  # type: ignore[override]
        steps, trainer, corpus = self.steps, self.trainer, self.steps.corpus
        if distributed.is_initialized() and (trainer is None or trainer.world_size > 1):
            steps.rank, steps.ranks = distributed.get_rank(), distributed.get_world_size()
        corpus.check_split(steps.ranks, 1)
        if trainer is None:
            yield from super().__iter__()
            return
        # Each epoch goes on where the last one ended, so that no window is trained on twice.
        if steps.split == TRAIN:
            automatic = trainer.lightning_module.automatic_optimization
            steps.first = trainer.global_step if automatic else batches_trained(trainer)
        batch_size, parts = self._layout
        for step in super().__iter__():
            targets = (step["targets"] != IGNORED).sum()
            targets = targets.pin_memory() if self.pin_memory else targets
            for part in zip(*(tensor.chunk(parts) for tensor in step.values()), strict=True):
                require(
                    (corpus.batch_size, trainer.accumulate_grad_batches) == (batch_size, parts),
                    "batch_size or accumulate_grad_batches was changed during training, which "
                    "would change the global batch; remove the callback that does so",
                )
                yield {**dict(zip(step, part, strict=True)), "step_targets": targets}


def _leave_stopping_to_the_trainer(worker: int) -> None:
    """Make a worker ignore stopping signals, unless its parent sends them.

    SLURM and Ctrl-C signal the workers too, and a worker that died would end the run before it
    saved.
    """
    parent = os.getppid()

    def obey_the_parent_alone() -> None:
        while signal.sigwaitinfo(STOPPING).si_pid != parent:
            pass
        os._exit(0)

    signal.pthread_sigmask(signal.SIG_BLOCK, STOPPING)
    threading.Thread(target=obey_the_parent_alone, daemon=True).start()
