"""Check that onsets are true on trained models: python benchmarks/controls.py [PART ...]

It prints a table for each part, and exits with 1 if any row misses its target. The runs are kept,
so an interrupted check goes on where it stopped. All parts take about 40 minutes on two cores.
"""

import argparse
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from emergence.analyzing.requests import for_run
from emergence.callbacks import evaluate
from emergence.lightning_modules import load_model
from emergence.onsets import NULL, Mechanism, Onset
from emergence.run.folder import RunFolder
from emergence.run.reading import Run, read_run, read_runs
from emergence.run.schedule import Schedule
from emergence.sweeping.sweep_file import read_sweep

HEADLINES = {
    "induction": "induction/prefix_matching",
    "order": "induction_order/accuracy/k2",
    "function_vector": "function_vector/score",
    "hydra": "hydra/repair",
    "probe": "probe/long_edges",
    "tree": "tree_projection/rank_gap",
}
REDRAWS = 50

Row = tuple[list[str], bool]
"""A table's cells, and whether they meet the target."""


def sweep(name: str, folder: Path) -> None:
    """Train whichever runs of a shipped sweep are missing."""
    command = [sys.executable, "-m", "emergence", "sweep", name, f"--run_dir={folder}"]
    subprocess.run(command, check=True, stdout=sys.stderr)


def control_runs(home: Path, config: str) -> list[Run]:
    """Train and read the runs of one control's config, by seed. Each one's name is its folder."""
    name = f"controls/{config.removesuffix('_without')}"
    sweep(name, home)
    cells = read_sweep(name, []).cells
    paths = [home / cell.name for cell in cells if cell.arguments[0].endswith(f"/{config}.yaml")]
    return [read_run(RunFolder(path), str(path), None) for path in paths]


def leads(run: Run, score: str) -> dict[int, float]:
    """The score less its null at each step."""
    return {
        step: value - run.curves[score + NULL][step] for step, value in run.curves[score].items()
    }


def span(values: list[float], style: str) -> str:
    """The least and the most of some values."""
    return f"{min(values):{style}} to {max(values):{style}}" if values else ""


def onsets(home: Path) -> Iterator[Row]:
    """Each headline emerges in every run with its mechanism, and is measured but absent without."""
    yield ["config", "emerged", "onset (step)", "last score less null", "highest"], True
    for name, score in HEADLINES.items():
        for config, expected in ((name, True), (f"{name}_without", False)):
            runs = control_runs(home / "controls", config)
            steps = [step for run in runs if (step := run.onsets[score].step) is not None]
            last = [leads(run, score).get(run.last_step, np.nan) for run in runs]
            highest = max(lead for run in runs for lead in leads(run, score).values())
            cells = [f"{len(steps)} of {len(runs)}", span(steps, ",.0f"), span(last, ".2f")]
            met = len(steps) == expected * len(runs) and bool(np.isfinite(last).all())
            yield [f"`{config}`", *cells, f"{highest:.2f}"], met


def errors(home: Path) -> Iterator[Row]:
    """In mid-rise, the error of score less null is 0.7 to 1.4 times its spread over redraws."""
    yield ["score", "step", "score less null", "spread", "mean error", "ratio"], True
    for name, score in HEADLINES.items():
        run, (metric, _, scalar) = control_runs(home / "controls", name)[0], score.partition("/")
        curve = leads(run, score)
        rising = [step for step in curve if step <= max(curve, key=curve.__getitem__)]
        step = min(rising, key=lambda step: abs(curve[step] - max(curve.values()) / 2))
        request, model = for_run(RunFolder(run.name), [], []), load_model(run.name, step)
        streams = (replace(request.stream, seed=1000 + redraw) for redraw in range(REDRAWS))
        found = [evaluate(request.metrics[metric], stream, model) for stream in streams]
        values = np.array([each.scalars[scalar] - each.nulls[scalar] for each in found])
        spread, error = values.std(ddof=1), np.mean([each.errors[scalar] for each in found])
        cells = [f"{values.mean():.3f}", f"{spread:.4f}", f"{error:.4f}", f"{error / spread:.2f}"]
        yield [f"`{score}`", f"{step:,}", *cells], bool(0.7 <= error / spread <= 1.4)


def timing(home: Path) -> Iterator[Row]:
    """On `quick`, the default schedule's crossing is within 3% of that from every fifth step."""
    sweep("timing", home / "timing")
    yield ["seed", "every 5 steps", "default schedule", "difference"], True
    for run in read_runs(home / "timing", ())[0]:
        schedules = (Schedule(per_decade=0, every=5), Schedule())
        dense, default = (onset_under(schedule, run).step or np.nan for schedule in schedules)
        cells = [f"{dense:.1f}", f"{default:.1f}", f"{default / dense - 1:+.1%}"]
        yield [run.name.removeprefix("seed="), *cells], bool(abs(default / dense - 1) <= 0.03)


def onset_under(schedule: Schedule, run: Run) -> Onset:
    """The induction head's onset, had only this schedule's steps been evaluated."""
    curves = {
        name: {step: value for step, value in curve.items() if schedule.is_due(step, run.last_step)}
        for name, curve in run.curves.items()
    }
    return Mechanism(HEADLINES["induction"]).find(curves)[0]


PARTS = {"onsets": onsets, "errors": errors, "timing": timing}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; by default, all"
    )
    parser.add_argument(
        "--run_dir", type=Path, default=Path("runs"), help="where the runs are kept"
    )
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(unknown)}")
    torch.set_num_threads(1)
    missed = False
    for part in options.parts or PARTS:
        for number, (cells, met) in enumerate(PARTS[part](options.run_dir)):
            print("|", " | ".join(cells), "|" if met else "| MISSED", flush=True)
            if number == 0:
                print("|---" * len(cells) + "|")
            missed |= not met
        print()
    sys.exit(missed)


if __name__ == "__main__":
    main()
