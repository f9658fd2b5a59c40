"""The one LightningModule: loss, optimiser and schedule."""

import math
from collections.abc import Callable, Iterable
from typing import Any, Literal

import torch
from lightning import LightningModule
from torch import Tensor
from torch.nn import functional
from torch.optim import Adam, AdamW, Optimizer

from emergence.datamodules.corpus import Batch
from emergence.datamodules.counter_rng import make_key
from emergence.datamodules.examples import Shape
from emergence.errors import require, require_at_least
from emergence.lightning_modules.inputs import Inputs
from emergence.lightning_modules.model import Model, reseed, seeded
from emergence.lightning_modules.networks.transformer.network import Transformer
from emergence.lightning_modules.transfer import freeze_all_but_head, take_weights


class LanguageModel(LightningModule):
    """Trains any network on any objective. All that a step does follows from `global_step`.

    Args:
        shape: The sizes that the data imposes.
        network: What learns.
        optimizer: Any torch optimiser.
        schedule: How the rate falls to 0 at `trainer.max_steps`, if it does.
        warmup: Steps over which the rate rises from 0.
        decay_share: The last share of the run over which the rate falls, after any warm-up.
        init_from: A run folder whose last weights to start from, with a new head if this run
            predicts something else.
        freeze: Train the head only.
        compile: Train through `torch.compile`.
        seed: Seeds the weights and dropout.
    """

    def __init__(
        self,
        shape: Shape,
        network: Callable[[Shape], Model] = Transformer,
        optimizer: Callable[[Iterable], Optimizer] = AdamW,
        schedule: Literal["constant", "linear", "cosine"] = "constant",
        warmup: int = 0,
        decay_share: float = 1.0,
        init_from: str | None = None,
        freeze: bool = False,
        compile: bool = False,
        seed: int | None = None,
    ) -> None:
        super().__init__()
        require_at_least(0, warmup=warmup)
        require(0 < decay_share <= 1, f"decay_share is {decay_share}; it must be above 0, up to 1")
        self.make_optimizer, self.seed, self.compiles = optimizer, seed or 0, compile
        self.schedule, self.warmup, self.decay_share = schedule, warmup, decay_share
        with seeded(make_key("weights", self.seed)):
            self.network = network(shape)
        if init_from is not None:
            take_weights(self.network, init_from)
        if freeze:
            freeze_all_but_head(self.network)

    def rate_factor(self, step: int, steps: int) -> float:
        """The share of the full rate in the update that follows `step` earlier ones."""
        if step < self.warmup:
            return (step + 1) / self.warmup
        begin = max(self.warmup, steps * (1 - self.decay_share))
        if self.schedule == "constant" or step <= begin:
            return 1.0
        done = (step - begin) / (steps - begin)
        return 1 - done if self.schedule == "linear" else (1 + math.cos(math.pi * done)) / 2

    def configure_optimizers(self) -> Optimizer:
        optimizer = self.make_optimizer(self.network.parameter_groups())
        for group in optimizer.param_groups:
            # Not through the constructor, after which Lightning's mixed precision refuses to clip.
            if isinstance(optimizer, Adam) and group["fused"] is None and not group["foreach"]:
                group["fused"] = True
        self.full_rates = [g["lr"] * g.get("lr_scale", 1.0) for g in optimizer.param_groups]
        return optimizer

    def on_train_start(self) -> None:
        if self.compiles:
            self.network.compile()

    def on_train_batch_start(self, batch: Batch, batch_idx: int) -> None:
        step, trainer = self.global_step, self.trainer
        part = batch_idx % trainer.accumulate_grad_batches
        reseed(make_key("dropout", self.seed, step, part, self.global_rank), self.device)
        factor = self.rate_factor(step, trainer.max_steps)
        for group, rate in zip(trainer.optimizers[0].param_groups, self.full_rates, strict=True):
            group["lr"] = rate * factor

    def forward(self, inputs: Tensor | Inputs) -> Tensor:
        """The logits."""
        return self.network(inputs)

    def training_step(self, batch: Batch, batch_idx: int) -> dict[str, Tensor]:
        logits = self(Inputs.from_batch(batch)).flatten(0, 1)
        total = functional.cross_entropy(logits.float(), batch["targets"].ravel(), reduction="sum")
        ranks, targets = self.trainer.world_size, batch["step_targets"]
        if ranks > 1:
            torch.distributed.all_reduce(targets := targets.clone())
        # Lightning averages over ranks and accumulated batches; what is wanted is their sum.
        parts = ranks * self.trainer.accumulate_grad_batches
        loss = total * parts / targets.clamp(min=1)
        return {"loss": loss, "total": total.detach(), "logits": logits.detach()}

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        # Counting batches from 0 at each start lets a run resume with another accumulation.
        batches = checkpoint["loops"]["fit_loop"]["epoch_loop.batch_progress"]
        for counts in (batches["total"], batches["current"]):
            counts.update(dict.fromkeys(counts, 0))
