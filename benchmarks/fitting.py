"""What `emergence fit` adds to training: its own loop, analysis, and a second rank."""

import subprocess
import sys
import time
from argparse import Namespace
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.nn import functional

from emergence.callbacks.analysis import Analysis
from emergence.commands import fit
from emergence.config.cli import FitCLI
from emergence.lightning_modules import LanguageModel
from timing import Result

NO_ANALYSIS = ["--config=quick", "--analysis.live=false", "--analysis.per_decade=0"]
TURNS, STEPS_A_TURN = 3, 20


def _timed_fit(folder: Path, *arguments: str) -> float:
    began = time.perf_counter()
    fit.main([*arguments, f"--run_dir={folder}"])
    return time.perf_counter() - began


def fit_vs_bare_loop(options: Namespace) -> Result:
    """All of `fit` but its imports. The bare loop takes its turns from inside the run."""
    built = FitCLI(NO_ANALYSIS).build()
    module = LanguageModel(built.data.shape, **vars(built.model))
    network, optimizer = module.network, module.configure_optimizers()
    examples = built.data.examples("train", np.arange(STEPS_A_TURN * built.data.batch_size))
    columns = (torch.as_tensor(rows).long() for rows in (examples.inputs, examples.targets))
    batches = list(zip(*(rows.chunk(STEPS_A_TURN) for rows in columns), strict=True))
    original, bare, ratios = Analysis.on_train_batch_end, [0.0], []

    def take_a_turn(analysis: Analysis, trainer: Any, *rest: Any) -> None:
        original(analysis, trainer, *rest)
        began = time.perf_counter()
        for inputs, targets in batches if trainer.global_step % STEPS_A_TURN == 0 else ():
            functional.cross_entropy(network(inputs).flatten(0, 1), targets.ravel()).backward()
            optimizer.step()
            optimizer.zero_grad()
        bare[0] += time.perf_counter() - began

    for turn in range(TURNS):
        bare[0] = 0.0
        with patch.object(Analysis, "on_train_batch_end", take_a_turn):
            ours = _timed_fit(options.run_dir / f"bare-{turn}", *NO_ANALYSIS) - bare[0]
        ratios.append(bare[0] / ours)
    return Result(ratios, f"the last run: {ours:.1f} s against {bare[0]:.1f}")


def analysis_share(options: Namespace) -> Result:
    """The worst of three whole runs: checks, inputs, nulls, snapshots, measurements and figures."""
    results = [_analysis_share(each, options.run_dir) for each in ("quick", "phrases", "hierarchy")]
    return Result([max(each.ratio for each in results)], "; ".join(r.detail for r in results))


def _analysis_share(config: str, home: Path) -> Result:
    spent: Counter[str] = Counter()

    def timed(method: str, label: Callable[..., str]) -> Any:
        original = getattr(Analysis, method)

        def call(*arguments: Any, **named: Any) -> Any:
            began = time.perf_counter()
            result = original(*arguments, **named)
            spent[label(*arguments)] += time.perf_counter() - began  # type: ignore[assignment]
            return result

        return patch.object(Analysis, method, call)

    with (
        timed("prepare", lambda *_: "set-up"),
        timed("_analyse", lambda *_: "steps"),
        timed("measure", lambda analysis, trainer, name, step: name),
    ):
        whole = _timed_fit(home / config, f"--config={config}")
    share = (spent["set-up"] + spent.pop("steps")) / whole
    parts = ", ".join(f"{name} {each:.1f}" for name, each in spent.most_common())
    return Result([share], f"{config} {share:.2f} of {whole:.0f} s ({parts})")


def two_ranks_vs_one(options: Namespace) -> Result:
    """The same global batch at the size of `networks`, after the first steps.

    Two separate runs side by side show what the machine itself allows.
    """
    sizes = {"layers": 4, "width": 128, "mlp_width": 512, "positions": "learned"}
    arguments = [*NO_ANALYSIS, *(f"--model.network.{name}={n}" for name, n in sizes.items())]
    arguments += ["--data.language.context=128", "--data.batch_size=16", "--trainer.max_steps=60"]
    arguments += ["--trainer.log_every_n_steps=10", "--trainer.accelerator=cpu"]

    def speed(turn: int, ranks: int, runs: int) -> float:
        folders = [options.run_dir / f"ranks-{turn}-{ranks}-{runs}-{n}" for n in range(runs)]
        command = [sys.executable, "-m", "emergence", "fit", *arguments]
        command += [f"--trainer.devices={ranks}", "--run_dir"]
        started = [subprocess.Popen([*command, f], stdout=subprocess.DEVNULL) for f in folders]
        assert not any([process.wait() for process in started])  # noqa: C419
        boards = (EventAccumulator(str(folder / "tensorboard")).Reload() for folder in folders)
        curves = (board.Scalars("speed/tokens_per_second")[2:] for board in boards)
        return sum(median(point.value for point in curve) for curve in curves)

    speeds = [
        [speed(turn, *layout) for layout in ((1, 1), (2, 1), (1, 2))] for turn in range(TURNS)
    ]
    one, two, apart = (median(each) for each in zip(*speeds, strict=True))
    detail = f"tokens/s: one rank {one:,.0f}, two {two:,.0f}, two separate runs {apart:,.0f}"
    return Result([two / one for one, two, _ in speeds], detail)
