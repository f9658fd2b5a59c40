"""The table of onsets that is printed at the end of a run."""

import shlex

from emergence.onsets import Onset
from emergence.run.folder import RunFolder
from emergence.run.reading import read_run


def _cells(onset: Onset, tokens_per_step: float) -> list[str]:
    if onset.step is None:
        return [onset.name, onset.status, "", "", ""]
    notes = [] if onset.confirmed else [onset.status]
    if onset.rising:
        notes.append("still rising")
    return [
        onset.name,
        f"{onset.step:,.0f}",
        f"{onset.step * tokens_per_step:,.0f}" if tokens_per_step else "",
        "" if onset.knot is None else f"{onset.knot:,.0f}",
        "; ".join(notes),
    ]


def onset_table(folder: RunFolder) -> str:
    """Format each mechanism's onset in steps and tokens, and the command that opens TensorBoard."""
    run = read_run(folder, folder.path.name, [])
    rows = [_cells(onset, run.tokens_per_step) for onset in run.onsets.values()]
    lines = []
    if rows:
        rows.insert(0, ["mechanism", "onset (step)", "tokens", "knot (step)", ""])
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        for name, *numbers, note in rows:
            cells = [name.ljust(widths[0]), *map(str.rjust, numbers, widths[1:]), note]
            lines.append("  ".join(cells).rstrip())
    return "\n".join(["", *lines, "", f"tensorboard --logdir {shlex.quote(str(folder.path))}"])
