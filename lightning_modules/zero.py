"""DeepSpeed ZeRO, with the same gradients as DDP, on GPUs or on the CPU.

All the code that uses private names of DeepSpeed, or of Lightning's strategy for it, is here.
"""

import importlib.util
import os
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import torch
from lightning import Trainer
from lightning.pytorch.strategies import DDPStrategy, DeepSpeedStrategy, Strategy
from torch import Tensor, nn
from torch.optim import Optimizer

from emergence.errors import require

BUCKET_ELEMENTS = 200_000_000


class Zero(DeepSpeedStrategy):
    """The DeepSpeed strategy for one ZeRO stage.

    Args:
        stage: 1 shards the optimiser's state, 2 the gradients too, and 3 the weights too.
        weights: The number of weights in the model. DeepSpeed's buffers need not be larger.
        on_cpu: Whether training runs without GPUs.
    """

    def __init__(
        self, stage: int = 2, weights: int = BUCKET_ELEMENTS, on_cpu: bool = False
    ) -> None:
        require(
            importlib.util.find_spec("deepspeed"),
            "ZeRO needs DeepSpeed; in the checkout, run: pip install '.[deepspeed]'",
        )
        self.stage, self.on_cpu = stage, on_cpu
        if on_cpu:
            os.environ["DS_ACCELERATOR"] = "cpu"
            import deepspeed

            # This op would be compiled at first use, and assumes that all ranks share memory.
            deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
        bucket = min(BUCKET_ELEMENTS, 2 * weights + 1024)
        super().__init__(
            stage=stage,
            reduce_bucket_size=bucket,
            allgather_bucket_size=bucket,
            overlap_comm=not on_cpu,
            logging_batch_size_per_gpu=1,
        )
        # As DDP does. DeepSpeed's default is to accumulate in the model's own 16 bits.
        assert self.config is not None
        self.config["data_types"] = {"grad_accum_dtype": "fp32"}

    def setup_environment(self) -> None:
        # Skip DeepSpeedStrategy's version, which only adds a check that refuses the CPU.
        DDPStrategy.setup_environment(self)

    def setup_distributed(self) -> None:
        if self.on_cpu:
            self.set_world_ranks()
            self._init_deepspeed_distributed()
        else:
            super().setup_distributed()

    def _setup_model_and_optimizer(
        self, model: nn.Module, optimizer: Optimizer | None, lr_scheduler: Any = None
    ) -> tuple[Any, Optimizer]:
        import deepspeed

        # Lightning passes the device's index, and the CPU has none.
        place = Namespace(device_rank=self.local_rank if self.on_cpu else self.root_device.index)
        # For float32 gradients at stage 1, DeepSpeed would switch to another optimiser, which
        # cannot read the checkpoints of the usual one.
        engine_class, usual = deepspeed.DeepSpeedEngine, "zero_optimization"
        with patch.object(engine_class, "_do_optimizer_sanity_check", return_value=usual):
            engine, wrapped, _, _ = deepspeed.initialize(
                place, model, optimizer, config=self.config, dist_init_required=False
            )
        return engine, wrapped

    def backward(
        self, closure_loss: Tensor, optimizer: Optimizer | None, *args: Any, **kwargs: Any
    ) -> Tensor:
        # Lightning has already divided the loss by the accumulation; DeepSpeed would do so again.
        return super().backward(closure_loss, optimizer, *args, scale_wrt_gas=False, **kwargs)


def zero_stage(strategy: Strategy) -> int:
    """The ZeRO stage of one of our strategies, or 0 for any other."""
    return strategy.stage if isinstance(strategy, Zero) else 0


def check_accumulation(trainer: Trainer) -> None:
    """Refuse Lightning's own DeepSpeed strategy where it would scale the gradients wrongly."""
    stock = isinstance(trainer.strategy, DeepSpeedStrategy) and not zero_stage(trainer.strategy)
    require(
        not stock or trainer.accumulate_grad_batches == 1,
        "under gradient accumulation, Lightning and DeepSpeed would both divide the loss; "
        "use strategy=emergence.lightning_modules.Zero(stage)",
    )


def local_shards(module: nn.Module) -> list[Tensor]:
    """The weights that this rank holds. Under ZeRO-3, a parameter is only a stand-in for them."""
    return [getattr(weight, "ds_tensor", weight) for weight in module.parameters()]


def full_weights(strategy: Strategy, network: nn.Module) -> dict[str, Tensor]:
    """The unsharded state of a network. Every rank must call this together."""
    if not isinstance(strategy, DeepSpeedStrategy):
        return network.state_dict()
    from deepspeed import zero
    from deepspeed.utils import safe_get_full_fp32_param

    weights = {}
    for name, value in network.state_dict(keep_vars=True).items():
        # The optimiser holds a float32 copy of each weight that it trains.
        if value.requires_grad and (trained := safe_get_full_fp32_param(value)) is not None:
            weights[name] = trained.to("cpu", torch.float32, copy=True)
        else:
            with zero.GatheredParameters([value], enabled=hasattr(value, "ds_id")):
                kind = torch.float32 if value.is_floating_point() else value.dtype
                weights[name] = value.detach().to("cpu", kind, copy=True)
    return weights


@contextmanager
def unchanged(strategy: Strategy, weights: list[Tensor]) -> Iterator[None]:
    """Put these weights back as they were, after an optimiser step. Every rank must do so."""
    if not isinstance(strategy, DeepSpeedStrategy):
        before = [weight.detach().clone() for weight in weights]
        yield
        for weight, value in zip(weights, before, strict=True):
            weight.detach().copy_(value)
        return
    from deepspeed import zero
    from deepspeed.utils import safe_get_full_fp32_param, safe_set_full_fp32_param

    before = [safe_get_full_fp32_param(weight).clone() for weight in weights]
    yield
    for weight, value in zip(weights, before, strict=True):
        # The optimiser's float32 copy and the model's own are set separately.
        safe_set_full_fp32_param(weight, value)
        with zero.GatheredParameters([weight], modifier_rank=0, enabled=hasattr(weight, "ds_id")):
            weight.data.copy_(value)
