"""Decide which processes train, on which devices, and with which strategy."""

import os
import re
from dataclasses import dataclass
from typing import Any

import torch
from lightning.pytorch.plugins.environments import (
    ClusterEnvironment,
    LightningEnvironment,
    TorchElasticEnvironment,
)
from lightning.pytorch.strategies import DDPStrategy, Strategy

from emergence.core.gpus import usable_gpus
from emergence.core.lightning_internals import SrunEnvironment
from emergence.errors import require
from emergence.lightning_modules.zero import Zero
from emergence.training.process import srun_tasks

ZERO_STAGES = {f"deepspeed_stage_{stage}": stage for stage in (1, 2, 3)}


@dataclass(frozen=True)
class Allocation:
    """The processes of a run.

    Attributes:
        devices: The devices on each node, as the Trainer takes them.
        zero_stage: The ZeRO stage, or 0 for DDP and for one process.
    """

    environment: ClusterEnvironment
    accelerator: str
    devices: int | list[int]
    nodes: int
    zero_stage: int

    @property
    def ranks(self) -> int:
        """The number of processes on all nodes."""
        return self.nodes * (self.devices if isinstance(self.devices, int) else len(self.devices))

    @property
    def device(self) -> torch.device:
        """This process's device."""
        if self.accelerator == "cpu":
            return torch.device("cpu")
        rank = self.environment.local_rank()
        return torch.device("cuda", rank if isinstance(self.devices, int) else self.devices[rank])

    def strategy(self, weights: int) -> Strategy | str:
        """The strategy for a model with this many weights."""
        if self.zero_stage:
            return Zero(self.zero_stage, weights, on_cpu=self.accelerator == "cpu")
        if self.ranks == 1:
            return "auto"
        # DDP regroups its buckets after its first step unless it looks for unused parameters. Above
        # two ranks that reorders sums, so a resumed run would differ in the last bit.
        return DDPStrategy(find_unused_parameters=self.ranks > 2)


def allocate(trainer: dict[str, Any]) -> Allocation:
    """Match the trainer's settings to how this process was launched, or say what to change."""
    strategy, devices, nodes = trainer["strategy"], trainer["devices"], trainer["num_nodes"]
    require(
        strategy in ("auto", "ddp", *ZERO_STAGES),
        f"trainer.strategy must be one of auto, ddp, {', '.join(ZERO_STAGES)}: "
        "only these are known to give the same result",
    )
    accelerator = trainer["accelerator"]
    require(accelerator in ("auto", "cpu", "gpu", "cuda"), "trainer.accelerator must be cpu or gpu")
    gpus = 0 if accelerator == "cpu" else usable_gpus("--trainer.accelerator cpu")
    accelerator = "cpu" if accelerator == "cpu" or (accelerator == "auto" and not gpus) else "cuda"
    require(accelerator == "cpu" or gpus, "trainer.accelerator asks for a GPU, and torch sees none")
    automatic = devices in ("auto", -1, "-1")
    if isinstance(devices, str) and not automatic:
        require(re.fullmatch(r"\d+(,\d+)*,?", devices), f"trainer.devices cannot be {devices!r}")
        devices = [int(n) for n in devices.split(",") if n] if "," in devices else int(devices)

    environment: ClusterEnvironment = LightningEnvironment()
    if TorchElasticEnvironment.detect():
        environment, each = TorchElasticEnvironment(), int(os.environ["LOCAL_WORLD_SIZE"])
        launched = int(os.environ["WORLD_SIZE"]) // each
    elif srun_tasks() > 1:
        environment, layout = SrunEnvironment(), os.environ["SLURM_STEP_TASKS_PER_NODE"]
        require("," not in layout, f"the nodes have {layout} tasks; use --ntasks-per-node")
        launched = int(os.environ["SLURM_STEP_NUM_NODES"])
        each = srun_tasks() // launched
    else:
        require(
            nodes == 1,
            f"trainer.num_nodes is {nodes}, but only one process was started; "
            f"use sbatch --nodes={nodes} slurm/train.sh, or torchrun",
        )
        launched, each = 1, 0
    if each:
        asked = len(devices) if isinstance(devices, list) else devices
        require(
            (automatic or asked == each) and nodes in (1, launched),
            f"trainer.devices is {devices} and trainer.num_nodes {nodes}, but the job has {each} "
            f"task(s) on each of {launched} node(s); leave both out, or change the allocation",
        )
    if automatic:
        devices = each or (gpus if accelerator == "cuda" else 1)
    allocation = Allocation(
        environment, accelerator, devices, launched, ZERO_STAGES.get(strategy, 0)
    )
    require(allocation.ranks >= 1, "trainer.devices must be at least 1")
    require(
        accelerator == "cpu" or allocation.ranks // launched <= gpus,
        f"each node is to run {allocation.ranks // launched} tasks, but this one sees {gpus} "
        "GPU(s); give --gpus-per-node (not --gpus-per-task) and --ntasks-per-node the same number",
    )
    return allocation
