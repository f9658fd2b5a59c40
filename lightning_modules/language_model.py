"""The one LightningModule: loss, optimiser and learning-rate schedule."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal

import torch
from lightning import LightningModule
from torch import Tensor, nn
from torch.nn import functional
from torch.optim import Adam, AdamW, Optimizer
from torch.utils.hooks import RemovableHandle

from emergence.core.classes import describe
from emergence.core.lightning_internals import reset_batch_counts
from emergence.core.monitoring import log_values, monitored_groups, never_checks, show_to_monitors
from emergence.datamodules.corpus import Batch, global_seed
from emergence.datamodules.counter_rng import make_key
from emergence.datamodules.examples import IGNORED, Shape
from emergence.errors import require, require_at_least
from emergence.lightning_modules.inputs import Inputs
from emergence.lightning_modules.interventions.checking import check_interventions, check_starts
from emergence.lightning_modules.interventions.intervention import Intervention
from emergence.lightning_modules.loading import describe_model, rebuild_intervention, rebuild_model
from emergence.lightning_modules.model import Model, reseed, seeded
from emergence.lightning_modules.networks.transformer.network import Transformer
from emergence.lightning_modules.optimizers import describe_optimizer, rebuild_optimizer
from emergence.lightning_modules.transfer import freeze_all_but_head, take_weights
from emergence.lightning_modules.zero import check_accumulation, unchanged


class LanguageModel(LightningModule):
    """Trains any network on any objective. What a step does is determined by `global_step`.

    It logs `train/loss`, `train/accuracy` and `train/learning_rate` of a step's whole global batch,
    and `val/loss` and `val/accuracy` in a validation loop.

    Args:
        shape: The sizes that the data imposes.
        network: A network, or a function that makes one for the shape under `seed`.
        optimizer: Any torch optimiser.
        schedule: How the learning rate falls to 0 at the last step, if it does.
        warmup: The number of steps over which the rate rises from 0.
        decay_share: The share of the run, at its end and after any warm-up, over which the rate
            falls.
        init_from: A run folder whose last weights to start from, with a new head if this run
            predicts something else.
        freeze: Train the head only.
        compile: Train through `torch.compile`.
        seed: Seeds dropout, and the weights of a network that is made here. Null is the seed of
            `seed_everything`, or 0.
        interventions: What to do to the network during training, by name.

    Attributes:
        later_rates: The full learning rate from each step on at which `Changes` sets one.
        step_log: The values that the current batch has logged. It is empty unless the batch ends a
            logged step.
    """

    input_files = ("init_from",)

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
        interventions: Mapping[str, Intervention] | None = None,
    ) -> None:
        super().__init__()
        require_at_least(0, warmup=warmup)
        require(0 < decay_share <= 1, f"decay_share is {decay_share}; it must be above 0, up to 1")
        require(
            schedule in ("constant", "linear", "cosine"),
            f"schedule is {schedule!r}; use constant, linear or cosine",
        )
        self.seed = (global_seed() or 0) if seed is None else seed
        self.schedule, self.warmup, self.decay_share = schedule, warmup, decay_share
        self.init_from, self.freezes, self.compiles = init_from, freeze, compile
        # load_from_checkpoint gives these as the plain data that on_save_checkpoint stored.
        shape = Shape(**shape) if isinstance(shape, Mapping) else shape
        self.make_optimizer = (
            rebuild_optimizer(optimizer) if isinstance(optimizer, Mapping) else optimizer
        )
        self.network = _network(shape, network, self.seed)
        if init_from is not None:
            take_weights(self.network, init_from)
        if freeze:
            freeze_all_but_head(self.network)
        self.interventions = {
            name: rebuild_intervention(each) if isinstance(each, Mapping) else each
            for name, each in (interventions or {}).items()
        }
        check_interventions(self.interventions, self.network)
        self._intervene_after(0)
        self._frozen: list[Tensor] = []
        self._frozen_names: set[str] = set()
        self._gradient_hooks: list[RemovableHandle] = []
        self.full_rates: list[float] = []
        self.later_rates: dict[int, float] = {}
        self.step_log: dict[str, float] = {}

    def config(self) -> dict[str, Any]:
        """The settings, as the group `model` of a config gives them."""
        return {
            "network": self.network.description(),
            "optimizer": describe_optimizer(self.make_optimizer([torch.zeros(1, 1)])),
            "schedule": self.schedule,
            "warmup": self.warmup,
            "decay_share": self.decay_share,
            "init_from": self.init_from and str(self.init_from),
            "freeze": self.freezes,
            "compile": self.compiles,
            "seed": self.seed,
        }

    def _intervene_after(self, steps: int) -> None:
        """Give the network the interventions of the update that follows this many steps."""
        own = self.interventions.values()
        self.network.interventions = tuple(each for each in own if each.applies_after(steps))

    def _freeze(self, names: set[str]) -> None:
        """Hide these weights' gradients from clipping and from the optimiser's moments."""
        if names == self._frozen_names:
            return
        self._frozen_names = names
        for hook in self._gradient_hooks:
            hook.remove()
        named = self.network.named_parameters() if names else ()
        self._frozen = [weight for name, weight in named if name in names and weight.requires_grad]
        self._gradient_hooks = [weight.register_hook(torch.zeros_like) for weight in self._frozen]

    def rate_factor(self, step: int, steps: int) -> float:
        """The factor on the full learning rate, for the update that follows `step` updates."""
        if step < self.warmup:
            return (step + 1) / self.warmup
        begin = max(self.warmup, steps * (1 - self.decay_share))
        if self.schedule == "constant" or step <= begin:
            return 1.0
        done = 1.0 if step >= steps else (step - begin) / (steps - begin)
        return 1 - done if self.schedule == "linear" else (1 + math.cos(math.pi * done)) / 2

    def plan_rates(self, steps: int) -> None:
        """Fix the length of the learning-rate schedule."""
        self._steps = steps
        self._sets_rate = bool(self.warmup or self.later_rates) or self.schedule != "constant"

    def set_rates(self, optimizer: Optimizer, step: int) -> None:
        """Give the optimiser the rates of the update that follows `step` updates."""
        if not self._sets_rate:
            return
        factor = self.rate_factor(step, self._steps)
        changed = [rate for at, rate in self.later_rates.items() if at <= step]
        for group, first in zip(optimizer.param_groups, self.full_rates, strict=True):
            group["lr"] = (changed[-1] * group.get("lr_scale", 1.0) if changed else first) * factor

    def dropout_seed(self, step: int, part: int) -> int:
        """The seed of this rank's dropout in one accumulated batch of a step."""
        return make_key("dropout", self.seed, step, part, self.global_rank)

    def configure_optimizers(self) -> Optimizer:
        optimizer = self.make_optimizer(self.network.parameter_groups())
        for group in optimizer.param_groups:
            # Set `fused` here. If it is passed to the constructor, Lightning's mixed precision
            # refuses to clip gradients.
            if isinstance(optimizer, Adam) and group["fused"] is None and not group["foreach"]:
                group["fused"] = True
            group["lr"] = group["lr"] * group.get("lr_scale", 1.0)
        self.full_rates = [group["lr"] for group in optimizer.param_groups]
        return optimizer

    def setup(self, stage: str) -> None:
        if stage == "fit":
            check_accumulation(self.trainer)
            objective = getattr(self.trainer.datamodule, "objective", None)  # type: ignore[attr-defined]
            self.check_objective(objective)
            if self.trainer.max_steps >= 0:
                check_starts(self.interventions, self.trainer.max_steps)

    def check_objective(self, objective: str | None) -> None:
        """Refuse a network that would be given the answers."""
        require(
            self.network.causal or objective != "next_token",
            "a model that is not causal would see the token that it is to predict; "
            "set model.network.causal to true, or data.objective to masked",
        )

    def on_train_start(self) -> None:
        steps = self.trainer.estimated_stepping_batches
        bounded = 0 <= steps < math.inf
        require(
            bounded or self.schedule == "constant",
            f"the {self.schedule} schedule needs to know the last step; give the Trainer max_steps",
        )
        self.plan_rates(int(steps) if bounded else 0)
        require(
            not self._sets_rate or (self.full_rates and not self.trainer.lr_scheduler_configs),
            "warmup, schedule and changes would override the learning rate of your own optimiser "
            "or scheduler; leave them out",
        )
        monitored = monitored_groups(self.trainer)
        require(
            "val" not in monitored or not never_checks(self.trainer),
            "a callback monitors val/..., but an endless stream has no epoch after which to "
            "validate; give the Trainer val_check_interval",
        )
        self._monitored = "train" in monitored
        if self.compiles:
            self.network.compile()

    def on_train_batch_start(self, batch: Batch, batch_idx: int) -> None:
        step, trainer = self.global_step, self.trainer
        part = batch_idx % trainer.accumulate_grad_batches
        reseed(self.dropout_seed(step, part), self.device)
        self._intervene_after(step)
        network = self.network
        self._freeze(
            {name for each in network.interventions for name in each.frozen_weights(network)}
        )
        if trainer.optimizers:
            self.set_rates(trainer.optimizers[0], step)

    def optimizer_step(self, *arguments: Any, **options: Any) -> None:
        # Momentum and weight decay would move a frozen weight although its gradient is zero.
        with unchanged(self.trainer.strategy, self._frozen):
            super().optimizer_step(*arguments, **options)

    def on_train_end(self) -> None:
        self._freeze(set())

    def forward(self, inputs: Tensor | Inputs) -> Tensor:
        """The logits."""
        return self.network(inputs)

    def training_step(self, batch: Batch, batch_idx: int) -> dict[str, Tensor]:
        total, logits = summed_loss(self, batch)
        ranks, accumulated = self.trainer.world_size, self.trainer.accumulate_grad_batches
        targets = batch.get("step_targets")
        if targets is None:  # Another loader does not say how many targets the whole step has.
            targets = accumulated * (batch["targets"] != IGNORED).sum()
        if ranks > 1:
            torch.distributed.all_reduce(targets := targets.clone())
        self._log_step(total, logits, batch, batch_idx % accumulated)
        # Lightning averages over ranks and accumulated batches, so scale the loss to get their sum.
        return {
            "loss": total * (ranks * accumulated) / targets.clamp(min=1),
            "total": total.detach(),
        }

    def _log_step(self, total: Tensor, logits: Tensor, batch: Batch, part: int) -> None:
        """Log a step's own batch, since a running mean would depend on where a run was resumed."""
        trainer, step = self.trainer, self.global_step + 1
        every = trainer.log_every_n_steps  # type: ignore[attr-defined]
        logged, self.step_log = every and (step % every == 0 or step == 1), {}
        if not (logged or self._monitored or step == trainer.max_steps):
            return
        sums = batch_sums(total, logits, batch)
        self._step_sums: Tensor = self._step_sums + sums if part else sums
        if part + 1 < trainer.accumulate_grad_batches:
            return
        values = self.training_values(self._over_ranks(self._step_sums), trainer.optimizers[0])
        if logged:
            self.step_log = values
            log_values(trainer, step, values)
        else:
            show_to_monitors(trainer, values)

    def training_values(self, sums: list[float], optimizer: Optimizer) -> dict[str, float]:
        """What a step logs, given its `batch_sums`."""
        rate = float(optimizer.param_groups[0]["lr"])
        return _means("train", sums) | {"train/learning_rate": rate}

    def _over_ranks(self, sums: Tensor) -> list[float]:
        if self.trainer.world_size > 1:
            torch.distributed.all_reduce(sums)
        return sums.tolist()

    def on_validation_epoch_start(self) -> None:
        self._validation_sums = torch.zeros(3, device=self.device)

    def validation_step(self, batch: Batch, batch_idx: int) -> None:
        self._validation_sums += batch_sums(*summed_loss(self, batch), batch)

    def on_validation_epoch_end(self) -> None:
        self.log_dict(_means("val", self._over_ranks(self._validation_sums)), sync_dist=True)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        reset_batch_counts(checkpoint)
        network = describe_model(self.network)
        checkpoint[self.CHECKPOINT_HYPER_PARAMS_KEY] = self.config() | {
            "shape": network["settings"]["shape"],
            "network": network,
            "init_from": None,  # The checkpoint's own weights replace the initial ones.
            "interventions": describe(self.interventions),
        }

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self._intervene_after(max(checkpoint.get("global_step", 0) - 1, 0))


def _network(shape: Shape, network: Any, seed: int) -> Model:
    if isinstance(network, Mapping):
        network = rebuild_model(network)
    elif not isinstance(network, nn.Module):
        with seeded(make_key("weights", seed)):
            network = network(shape)
    require(
        isinstance(network, Model),
        f"network is a {type(network).__name__}; wrap it as Adapter(network, shape)",
    )
    require(
        (network.shape.outputs, network.shape.root) == (shape.outputs, shape.root),
        f"the network was made for {network.shape}, but the data has {shape}",
    )
    return network


def summed_loss(forward: Callable[[Inputs], Tensor], batch: Batch) -> tuple[Tensor, Tensor]:
    """The loss summed over the batch's targets, and the logits [target, output]."""
    logits, targets = forward(Inputs.from_batch(batch)).flatten(0, 1), batch["targets"].ravel()
    return functional.cross_entropy(logits.float(), targets, reduction="sum"), logits


def batch_sums(total: Tensor, logits: Tensor, batch: Batch) -> Tensor:
    """The summed loss, the number of correct predictions and the number of targets."""
    targets = batch["targets"].ravel()
    hits, count = (logits.argmax(-1) == targets).sum(), (targets != IGNORED).sum()
    return torch.stack([total.detach(), hits, count])


def _means(group: str, sums: list[float]) -> dict[str, float]:
    """The loss and accuracy over the targets, if there are any."""
    loss, hits, count = sums
    return {f"{group}/loss": loss / count, f"{group}/accuracy": hits / count} if count else {}
