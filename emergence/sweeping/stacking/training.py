"""Drive a `Stack`, and let each run's own callbacks save it, measure it and stop it."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from emergence.core import signals
from emergence.core.lightning_internals import attach_without_fitting, set_global_step
from emergence.core.monitoring import callbacks_of
from emergence.datamodules.corpus import Batch, Corpus, batch_of
from emergence.datamodules.stream import TRAIN
from emergence.sweeping.stacking.stack import Stack
from emergence.training.run import PreparedRun

TOKENS_AT_ONCE = 1 << 21
"""The runs' windows are drawn for many steps at a time, up to this many tokens in all."""


@dataclass(eq=False)
class Member:
    """A run of a stack.

    Attributes:
        run: The run, whose folder has been claimed. Its trainer never enters its own loop.
        guard: The context of all work on this run alone. It swallows the run's errors.
        ended: Called once the run has ended without an error.
        training: Whether it has steps left.
    """

    run: PreparedRun
    guard: Callable[[], AbstractContextManager[None]]
    ended: Callable[[], None]
    training: bool = True

    @property
    def step(self) -> int:
        """The optimiser steps that its own module has taken."""
        return self.run.trainer.global_step

    def start(self) -> None:
        """Restore any checkpoint, and take the first measurement."""
        with self._turn() as run:
            module = run.module.to(run.allocation.device).train()
            self.optimizer = module.configure_optimizers()
            if run.checkpoint:
                state = torch.load(run.checkpoint.path, "cpu", weights_only=True)
                module.load_state_dict(state["state_dict"])
                self.optimizer.load_state_dict(state["optimizer_states"][0])
            attach_without_fitting(run.trainer, module, run.data, self.optimizer)
            set_global_step(run.trainer, run.step)
            module.plan_rates(run.last_step)
            self._call("on_train_start")

    def is_due(self, step: int) -> bool:
        """Whether its callbacks have work at this step, apart from logging."""
        return self.run.checkpointing.is_due(step, self.run.last_step)

    def advance(self, step: int, loss: Tensor, sums: list[float] | None) -> None:
        """Bring its callbacks to a step, given its summed loss since the last call."""
        with self._turn() as run:
            run.module.step_log = {}
            if sums is not None:
                run.module.step_log = run.module.training_values(sums, self.optimizer)
                set_global_step(run.trainer, step - 1)
                self._call("on_before_backward", loss)
            set_global_step(run.trainer, step)
            self._call("on_train_batch_end", {"total": loss}, None, 0)

    @contextmanager
    def _turn(self) -> Iterator[PreparedRun]:
        """The context of some work on this run, after which it goes on, has ended or has failed."""
        run, self.training = self.run, False
        with self.guard():
            with run.recording_failure():
                yield run
                if run.trainer.should_stop:
                    self._call("on_train_end")
                    run.record_status(run.analysis.outcome.status)
            self.training = not run.trainer.should_stop
            if not self.training:
                self.ended()

    def _call(self, hook: str, *arguments: object) -> None:
        for callback in callbacks_of(self.run.trainer):
            getattr(callback, hook)(self.run.trainer, self.run.module, *arguments)


def train_together(members: list[Member]) -> None:
    """Train runs to their ends. Those that are behind catch up, and the others then join them."""
    for member in members:
        member.start()
    while members := [member for member in members if member.training]:
        step, *later = sorted({member.step for member in members})
        _train([member for member in members if member.step == step], min(later, default=None))


def _train(members: list[Member], until: int | None) -> None:
    """Train runs that are at the same step, until one of them ends or they reach `until`."""
    first = members[0].run
    trainer, device, step = first.trainer, first.allocation.device, members[0].step
    modules = [each.run.module for each in members]
    optimizers = [each.optimizer for each in members]
    stack = Stack(modules, optimizers, trainer.gradient_clip_val, trainer.precision == "bf16-mixed")
    intervals = [each.run.trainer.log_every_n_steps for each in members]  # type: ignore[attr-defined]
    losses = torch.zeros(len(members), device=device)
    for batch in _batches([each.run.data for each in members], step, first.last_step, device):
        logs = [not step or (step + 1) % every == 0 for every in intervals]
        sums = stack.step(batch, step, any(logs))
        losses, step = losses + sums[:, 0], step + 1
        if any(logs) or step == until or signals.received() or any(m.is_due(step) for m in members):
            stack.write_back()
            for member, loss, own, logged in zip(members, losses, sums.tolist(), logs, strict=True):
                member.advance(step, loss, own if logged else None)
            losses = torch.zeros_like(losses)
            if step == until or not all(member.training for member in members):
                return


def _batches(data: list[Corpus], step: int, last: int, device: torch.device) -> Iterator[Batch]:
    """Yield each step's batches [run, ...]. A thread draws the next block of steps meanwhile."""
    size = max(1, TOKENS_AT_ONCE // (len(data) * data[0].tokens_per_step))
    changes = {at for each in data for at in each.later_streams if step < at < last}
    starts = sorted({*range(step, last, size), *changes})

    def draw(first: int, end: int) -> Batch:
        indices = np.arange(first * data[0].batch_size, end * data[0].batch_size)
        own = [batch_of(each.stream_of(TRAIN, first).examples(TRAIN, indices)) for each in data]
        rows = {
            name: [each[name].unflatten(0, (end - first, -1)) for each in own] for name in own[0]
        }
        return {name: torch.stack(tensors, 1) for name, tensors in rows.items()}

    blocks = list(zip(starts, [*starts[1:], last], strict=True))
    with ThreadPoolExecutor(1) as sampler:
        coming = sampler.submit(draw, *blocks[0])
        for following in [*blocks[1:], None]:
            block = {name: tensor.to(device) for name, tensor in coming.result().items()}
            if following:
                coming = sampler.submit(draw, *following)
            for tensors in zip(*block.values(), strict=True):
                yield dict(zip(block, tensors, strict=True))
