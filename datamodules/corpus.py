"""The one LightningDataModule: it streams any language."""

import os
import signal
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

import numpy as np
import torch
from lightning import LightningDataModule
from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from emergence.core.signals import STOPPING
from emergence.datamodules.examples import IGNORED
from emergence.datamodules.stream import TRAIN, Stream
from emergence.errors import require, require_at_least

Batch = dict[str, Tensor]


@dataclass(eq=False)
class Corpus(Stream, LightningDataModule):
    """Streams a language. Step s trains on the same windows whatever the ranks and workers.

    Args:
        batch_size: Windows in an optimiser step, over all ranks and accumulated batches.
        workers: Loader processes for each rank; 0 samples in the training process.
    """

    batch_size: int = 32
    workers: int = 0

    def __post_init__(self) -> None:
        LightningDataModule.__init__(self)
        super().__post_init__()
        require_at_least(1, batch_size=self.batch_size)
        require_at_least(0, workers=self.workers)

    @property
    def tokens_per_step(self) -> int:
        """Tokens read in one optimiser step."""
        return self.batch_size * self.language.context

    def check_split(self, ranks: int, accumulation: int) -> None:
        """Refuse a global batch that cannot be shared out evenly."""
        require_at_least(1, accumulate_grad_batches=accumulation)
        require(
            self.batch_size % (ranks * accumulation) == 0,
            f"data.batch_size is {self.batch_size}, which {ranks} ranks × {accumulation} "
            f"accumulated batches do not divide; make it a multiple of {ranks * accumulation}, "
            "or change the number of tasks or trainer.accumulate_grad_batches",
        )

    def train_dataloader(self) -> DataLoader:
        trainer = self.trainer
        assert trainer is not None
        self.check_split(trainer.world_size, trainer.accumulate_grad_batches)
        steps = Steps(self, trainer.global_step, trainer.global_rank, trainer.world_size)
        return _Loader(
            steps,
            trainer.accumulate_grad_batches,
            self.workers,
            pin_memory=trainer.strategy.root_device.type == "cuda",
        )


class Steps(IterableDataset):
    """One rank's share of each optimiser step, from `first` on."""

    def __init__(self, corpus: Corpus, first: int, rank: int, ranks: int) -> None:
        self.corpus, self.first, self.rank, self.ranks = corpus, first, rank, ranks

    def __iter__(self) -> Iterator[Batch]:
        worker = get_worker_info()
        offset, stride = (worker.id, worker.num_workers) if worker else (0, 1)
        share = self.corpus.batch_size // self.ranks
        for step in count(self.first + offset, stride):
            first = step * self.corpus.batch_size + self.rank * share
            examples = self.corpus.examples(TRAIN, np.arange(first, first + share))
            arrays = {"inputs": examples.inputs, "targets": examples.targets}
            if "prefix" in examples.windows.latents:
                arrays["prefix"] = examples.windows.latents["prefix"]
            yield {name: torch.as_tensor(array, dtype=torch.long) for name, array in arrays.items()}


class _Loader(DataLoader):
    """Cuts each step into the batches to accumulate, and tells each the step's target count."""

    def __init__(self, steps: Steps, parts: int, workers: int, pin_memory: bool) -> None:
        # Its own generator keeps the loader from drawing a seed out of the global one.
        super().__init__(
            steps,
            batch_size=None,
            num_workers=workers,
            multiprocessing_context="fork" if workers else None,
            pin_memory=pin_memory,
            generator=torch.Generator(),
            worker_init_fn=_leave_stopping_to_the_trainer,
        )
        self.parts = parts

    def __iter__(self) -> Iterator[Batch]:  # type: ignore[override]
        for step in super().__iter__():
            targets = (step["targets"] != IGNORED).sum()
            for part in zip(*(tensor.chunk(self.parts) for tensor in step.values()), strict=True):
                yield {**dict(zip(step, part, strict=True)), "step_targets": targets}


def _leave_stopping_to_the_trainer(worker: int) -> None:
    """SLURM and Ctrl-C signal workers too, and one that died would end the run before it saved."""
    parent = os.getppid()

    def obey_the_parent_alone() -> None:
        while signal.sigwaitinfo(STOPPING).si_pid != parent:
            pass
        os._exit(0)

    signal.pthread_sigmask(signal.SIG_BLOCK, STOPPING)
    threading.Thread(target=obey_the_parent_alone, daemon=True).start()
