"""The table of onsets that ends a run."""

import shlex

from emergence.onsets import Onset
from emergence.run.folder import RunFolder


def _cells(onset: Onset, tokens_per_step: float) -> list[str]:
    if onset.step is None:
        return [onset.name, f"not by step {onset.last_step:,}", "", "", ""]
    notes = ["the run ended before it had held"] * (not onset.confirmed)
    notes += ["still rising"] * onset.rising
    return [
        onset.name,
        f"{onset.step:,.0f}",
        f"{onset.step * tokens_per_step:,.0f}" if tokens_per_step else "",
        "" if onset.knot is None else f"{onset.knot:,.0f}",
        "; ".join(notes),
    ]


def onset_table(folder: RunFolder) -> str:
    """Each mechanism's onset in steps and tokens, and the command that opens TensorBoard."""
    curves = folder.table.curves()
    rate = next((row.tokens / row.step for row in folder.table.rows() if row.step), 0.0)
    rows = [_cells(onset, rate) for rule in folder.onset_rules() for onset in rule.find(curves)]
    lines = []
    if rows:
        rows.insert(0, ["mechanism", "onset (step)", "tokens", "knot (step)", ""])
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        for name, *numbers, note in rows:
            cells = [name.ljust(widths[0]), *map(str.rjust, numbers, widths[1:]), note]
            lines.append("  ".join(cells).rstrip())
    return "\n".join(["", *lines, "", f"tensorboard --logdir {shlex.quote(str(folder.path))}"])
