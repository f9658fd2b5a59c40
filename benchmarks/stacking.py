"""What `emergence sweep --stack` saves."""

import json
import os
import subprocess
import sys
import time
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from emergence.config.cli import FitCLI
from emergence.datamodules.corpus import batch_of
from emergence.lightning_modules.language_model import LanguageModel, summed_loss
from emergence.sweeping.stacking.stack import Stack
from timing import Result

RUNS = 32
TINY = {
    "data.language.context": 16,
    "data.batch_size": 8,
    "model.network.width": 16,
    "model.network.mlp_width": 32,
    "metrics.induction": None,  # It needs a longer context.
}
"""What makes `quick` a tiny model. Its 1,000 steps and its schedule stay."""


def _operators(work: Callable[[], object]) -> int:
    class Counting(TorchDispatchMode):
        count = 0

        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            self.count += 1
            return operator(*args, **kwargs or {})

    work()
    with Counting() as counting:
        work()
    return counting.count


def stack_operators(options: Namespace) -> Result:
    """The pass, the loss, the backward pass, the clipping and the optimiser."""
    built = FitCLI(["--config=quick"]).build()
    modules = [LanguageModel(built.data.shape, **vars(built.model)) for _ in range(RUNS)]
    optimizers = [module.configure_optimizers() for module in modules]
    modules[0].plan_rates(1000)
    stack = Stack(modules, optimizers, 1.0, bf16=False)
    batch = batch_of(built.data.examples("train", range(built.data.batch_size)))
    batches = {name: rows.expand(RUNS, -1, -1).contiguous() for name, rows in batch.items()}

    def alone() -> None:
        total, _ = summed_loss(modules[0], batch)
        (total / (batch["targets"] >= 0).sum().clamp(min=1)).backward()
        torch.nn.utils.clip_grad_norm_(modules[0].parameters(), 1.0)
        optimizers[0].step()
        optimizers[0].zero_grad()

    one, many = _operators(alone), _operators(lambda: stack.step(batches, 1))
    return Result([many / one], f"{many} operators against {one}")


def stack_vs_processes(options: Namespace) -> Result:
    """Seeds an hour for whole sweeps, with start-up, checks, analysis and files.

    On a CPU each core has a process or a stack of tiny runs. On a GPU the runs are `quick`'s, and
    the processes get a short sweep for each number that share the GPU.
    """
    on_cpu, cores = options.device == "cpu", len(os.sched_getaffinity(0))
    file = Path(options.run_dir, "stacked.yaml")
    file.write_text(json.dumps({"base": "quick", "set": TINY if on_cpu else {}}))

    def seeds_an_hour(seeds: int, *layout: str) -> float:
        command = [sys.executable, "-m", "emergence", "sweep", file, f"--seeds={seeds}", *layout]
        command += [f"--trainer.accelerator={options.device}", "--analysis.figures=false"]
        began, folder = time.perf_counter(), options.run_dir / "".join(layout)
        subprocess.run([*command, f"--run_dir={folder}"], stdout=subprocess.DEVNULL, check=True)
        return 3600 * seeds / (time.perf_counter() - began)

    if on_cpu:
        stacked = seeds_an_hour(RUNS * cores, f"--stack={RUNS}")
        apart = seeds_an_hour(RUNS, f"--jobs={cores}")
    else:
        stacked = seeds_an_hour(RUNS, f"--stack={RUNS}")
        apart = max(seeds_an_hour(n, f"--runs_per_gpu={n}") for n in {max(1, cores // 2), cores})
    return Result([stacked / apart], f"seeds an hour: {stacked:,.0f} against {apart:,.0f}")
