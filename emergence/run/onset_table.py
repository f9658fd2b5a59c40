"""The table of onsets that is printed at the end of a run."""

import shlex
from contextlib import suppress

from emergence.core.arrays import load_arrays
from emergence.errors import DamagedError
from emergence.onsets import Onset
from emergence.run.folder import RunFolder
from emergence.run.measurements import HEADS
from emergence.run.reading import read_run

MOST_HEADS = 4


def _heads(folder: RunFolder, onset: Onset) -> str:
    """The heads behind a score, as `layer.head`, at the first evaluation after its onset."""
    if onset.step is None or onset.between is None:
        return ""
    metric, _, score = onset.name.partition("/")
    with suppress(DamagedError):  # The scores themselves are in metrics.csv.
        for heads in load_arrays(folder.arrays(metric, onset.between[1]), [HEADS + score]).values():
            names = [f"{layer}.{head}" for layer, head in heads.tolist()]
            return " ".join(names[:MOST_HEADS] + ["..."] * (len(names) > MOST_HEADS))
    return ""


def _cells(folder: RunFolder, onset: Onset, tokens_per_step: float) -> dict[str, str]:
    tokens = onset.step * tokens_per_step if onset.step is not None and tokens_per_step else None
    notes = [onset.status, onset.caveat, "still rising" if onset.rising else None]
    return {
        "mechanism": onset.name,
        "onset (step)": _number(onset.step),
        "between": " and ".join(map(_number, onset.between))
        if onset.step and onset.between
        else "",
        "tokens": _number(tokens),
        "published level": _number(onset.published),
        "knot": _number(onset.knot),
        "head": _heads(folder, onset),
        "status": "; ".join(filter(None, notes)),
    }


def _number(value: float | None) -> str:
    return "" if value is None else f"{value:,.0f}"


def onset_table(folder: RunFolder) -> str:
    """Format each mechanism's onset and status, and the command that opens TensorBoard."""
    run = read_run(folder, folder.path.name, [])
    cells = [_cells(folder, onset, run.tokens_per_step) for onset in run.onsets.values()]
    lines = []
    if cells:
        titles = [title for title in cells[0] if any(row[title] for row in cells)]
        rows = [titles, *([row[title] for title in titles] for row in cells)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        for name, *numbers, status in rows:
            lines.append(
                "  ".join([name.ljust(widths[0]), *map(str.rjust, numbers, widths[1:]), status])
            )
    lines += [f"Warning: {each}." for each in folder.repeated_weights()]
    return "\n".join(["", *lines, "", f"tensorboard --logdir {shlex.quote(str(folder.path))}"])
