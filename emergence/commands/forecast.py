"""Predict when induction heads form, from the published scaling law or a sweep's own."""

import argparse
from pathlib import Path

import numpy as np

from emergence.errors import require, require_at_least

PUBLISHED_CELLS = np.array([[16, 64], [16, 1024]])
"""The batch and context sizes that we could confirm the authors ran.

They have not released their whole grid.
"""


def main(arguments: list[str]) -> None:
    """Run `emergence forecast`. It predicts the knot of prefix matching, not its crossing."""
    parser = argparse.ArgumentParser("emergence forecast", description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("--batch_size", type=int, required=True, help="sequences in a step, over all devices")
    add("--context", type=int, required=True, help="tokens in a sequence")
    add("--sweep", type=Path, metavar="DIR", help="fit the law to these runs instead")
    options = parser.parse_args(arguments)
    sizes = options.batch_size, options.context
    require_at_least(1, **{"--batch_size": sizes[0], "--context": sizes[1]})
    require(max(sizes) <= 10**9, "a size is above the limit of a billion")
    # These import SciPy, which --help does not need.
    from emergence.reporting.estimates import in_words, within_steps
    from emergence.reporting.law_fits import SCORE, swept_laws
    from emergence.reporting.runs import group
    from emergence.reporting.scaling_law import PUBLISHED
    from emergence.run.reading import read_runs

    def show(source: str, step: float, cells: np.ndarray, caveat: str) -> None:
        tokens = step * sizes[0] * sizes[1]
        print(f"{source}: the knot comes at step {step:,.0f}, after {tokens:,.0f} tokens.", caveat)
        if not _in_convex_hull(np.array(sizes), cells):
            batches, contexts = (
                " to ".join(dict.fromkeys(f"{size:,.0f}" for size in (min(axis), max(axis))))
                for axis in cells.T
            )
            print(
                "This extrapolates: it is not among the sizes known to support the law, which have "
                f"batch {batches} and context {contexts}."
            )

    if options.sweep is None:
        caveat = "It was fitted on English, and has no term for the data or the learning rate."
        return show("The published law", float(PUBLISHED.onset(*sizes)), PUBLISHED_CELLS, caveat)
    runs, unreadable = read_runs(options.sweep.expanduser(), [])
    laws, reasons = swept_laws(group(runs)[0])
    reasons += [f"{name} is left out: {reason}." for name, reason in unreadable.items()]
    unswept = f"the runs in {options.sweep} must log {SCORE} at several batch sizes and contexts"
    require(laws, " ".join(reasons) or unswept)
    for each in laws:
        low, high = each.fit.prediction_interval(*sizes)
        interval = within_steps(low, high, *each.evaluated)
        caveat = f"95% of runs should have it {in_words(interval)}." if any(interval) else ""
        if None in interval:
            first, last = each.evaluated
            caveat += f" No bound is given outside the steps evaluated, {first:,} to {last:,}."
        caveat = caveat.strip()
        show(f"The law of {each.label}", float(each.fit.law.onset(*sizes)), each.fit.cells, caveat)
    for reason in reasons:
        print(reason)


def _in_convex_hull(sizes: np.ndarray, cells: np.ndarray) -> bool:
    """Whether the sizes lie in the convex hull of the cells, on log scales."""
    offsets = np.log(cells / sizes)
    angles = np.sort(np.arctan2(offsets[:, 1], offsets[:, 0]))
    widest = np.diff(angles, append=angles[0] + 2 * np.pi).max()
    return bool(widest <= np.pi + 1e-9 or not offsets.any(1).all())
