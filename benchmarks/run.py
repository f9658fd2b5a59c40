"""Measure the suite beside what researchers would use instead: python benchmarks/run.py [ROW ...]

It needs the `bench` extra and an idle machine with two cores, and takes about an hour.
"""

import argparse
import importlib
import json
import os
import sys
import tempfile
from contextlib import redirect_stdout
from pathlib import Path

ROWS = {
    "stack_operators": ("stacking", 2.5),
    "stack_vs_processes": ("stacking", 3),
    "train_vs_transformers": ("networks", 2),
    "compiled_vs_eager": ("networks", 1.2),
    "train_vs_transformer_lens": ("networks", None),
    "fit_vs_bare_loop": ("fitting", 0.9),
    "analysis_share": ("fitting", 0.15),
    "head_scores_vs_transformer_lens": ("networks", 2),
    "sampler_vs_python": ("grammars", 20),
    "bp_vs_numpy": ("belief_propagation", 4),
    "oracle_vs_genlm": ("grammars", 10),
    "two_ranks_vs_one": ("fitting", None),
    "share_of_peak": ("networks", None),
    "published_llama": ("networks", None),
}
"""Each row's module, which has a function of the row's name, and its target on a CPU."""

GPU_TARGETS = {"stack_vs_processes": 5, "published_llama": 1.3}
AT_MOST = ("analysis_share", "stack_operators")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("rows", nargs="*", metavar="ROW", help=f"of {', '.join(ROWS)}; by default, all")
    add("--json", action="store_true", help="print {row: ratio}")
    add("--device", default="cpu", help="for the rows that time a network alone, such as cuda")
    add("--run_dir", type=Path, help="keep the runs here; it must be new")
    public = Path(__file__).resolve().parents[2] / "shared" / "grammars"
    add("--grammars", type=Path, default=public, help="holds base-grammar.gr and cfg3{b,f}.json")
    options = parser.parse_args()
    if unknown := set(options.rows) - set(ROWS):
        parser.error(f"no such row: {', '.join(unknown)}")
    rows, ratios = options.rows or list(ROWS), {}
    if any(ROWS[row][0] == "grammars" for row in rows) and not options.grammars.is_dir():
        parser.error("give --grammars, or name only rows that need none; see docs/performance.md")
    os.environ["OMP_NUM_THREADS"] = "1"
    table = sys.stderr if options.json else sys.stdout
    with tempfile.TemporaryDirectory() as scratch, redirect_stdout(sys.stderr):
        options.run_dir = options.run_dir or Path(scratch, "runs")
        options.run_dir.mkdir(parents=True)
        for row in rows:
            module, target = ROWS[row]
            target = target if options.device == "cpu" else GPU_TARGETS.get(row)
            result = getattr(importlib.import_module(module), row)(options)
            ratios[row], verdict = result.ratio, ""
            if target is not None:
                met = result.ratio <= target if row in AT_MOST else result.ratio >= target
                verdict = f"target {target}: {'met' if met else 'MISSED'}"
            spread = f"({min(result.ratios):.3g} to {max(result.ratios):.3g})"
            print(f"{row:33}{result.ratio:8.3g} {spread:20}{verdict}", file=table)
            print(f"    {result.detail}", file=table, flush=True)
    if options.json:
        print(json.dumps(ratios))


if __name__ == "__main__":
    main()
