"""Write results to a run folder: `metrics.csv`, `metrics/` and TensorBoard."""

import re
import textwrap
import time
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from torch.utils.tensorboard import SummaryWriter
from torch.utils.tensorboard.summary import hparams

from emergence.core.arrays import save_arrays
from emergence.core.changes import marked_steps
from emergence.core.monitoring import pixels
from emergence.core.settings import flatten
from emergence.onsets import ERROR, NULL, Mechanism, Stages, timed_scores
from emergence.run.folder import RunFolder
from emergence.run.glossary import headlines, meanings
from emergence.run.measurements import HEADS, ROW_COUNT
from emergence.run.summary import Summary
from emergence.run.table import Row

MAX_CLOCK_SKEW_SECONDS = 60


def _wait_to_sort_last(board: Path) -> None:
    """Wait until a new event file's name would sort after the existing ones.

    TensorBoard reads event files in the order of their names, which hold a time in seconds.
    """
    names = (re.match(r"events\.out\.tfevents\.(\d+)", path.name) for path in board.rglob("*"))
    latest = max((int(name[1]) for name in names if name), default=0)
    time.sleep(min(max(0.0, latest + 1 - time.time()), MAX_CLOCK_SKEW_SECONDS))


def _mark_tag(step: int) -> str:
    return f"changes/step_{step}"


class RunLogger:
    """The one writer of a run's results. Its owner holds the folder's lock.

    A null goes to TensorBoard under its score's tag, as a second run named `null`, so that every
    chart shows the two together. Standard errors go to `metrics.csv` alone.

    Args:
        folder: The run.
        tokens_per_step: The tokens in an optimiser step, for the `tokens` column, or 0 if that is
            not known.
        purge_step: TensorBoard discards its events from this step on, so that a resumed curve does
            not double back. It ignores the first purge in a folder, so a new run passes 0. None
            discards nothing.
    """

    def __init__(self, folder: RunFolder, tokens_per_step: int, purge_step: int | None) -> None:
        self.folder, self.tokens_per_step = folder, tokens_per_step
        _wait_to_sort_last(folder.tensorboard)
        self.board = SummaryWriter(folder.tensorboard, purge_step=purge_step)
        self._nulls = SummaryWriter(folder.tensorboard / "null", purge_step=purge_step)
        self._earlier_rows: dict[str, list[Row]] = defaultdict(list)
        for row in sorted(folder.table.rows()):
            self._earlier_rows[row.metric].append(row)
            if purge_step is not None and row.step >= purge_step:
                self.draw(row.step, {row.name: row.value})

    def draw(self, step: int, values: Mapping[str, float]) -> None:
        """Show values in TensorBoard alone."""
        for name, value in values.items():
            if not name.endswith(ERROR):
                writer = self._nulls if name.endswith(NULL) else self.board
                writer.add_scalar(name.removesuffix(NULL), value, step)

    def scalars(self, step: int, values: Mapping[str, float]) -> None:
        """Log values under their full names."""
        tokens = step * self.tokens_per_step
        self.folder.table.append(Row(step, tokens, name, float(values[name])) for name in values)
        self.draw(step, values)

    def mark(self, events: Mapping[int, list[str]]) -> None:
        """Draw an upright line at each step at which the run changes, for the overview's charts."""
        for step, names in events.items():
            for height in (0, 1):
                self.board.add_scalar(_mark_tag(step), height, step + height)
            self.text(step, _mark_tag(step), "\n".join(names))

    def text(self, step: int, name: str, text: str) -> None:
        """Show text as it is. Indenting every line keeps TensorBoard from reading Markdown."""
        self.board.add_text(name, textwrap.indent(text, "    "), step)

    def measurement(self, step: int, metric: str, summary: Summary, figures: bool = True) -> None:
        """Log one measurement, and then mark it as done."""
        values = summary.logged(metric)
        self.scalars(step, values)
        # TensorBoard drops a curve's later points when it gets an earlier one, so write them again.
        for row in self._earlier_rows[metric]:
            if row.step > step:
                self.draw(row.step, {row.name: row.value})
        for name, draw in summary.figures.items() if figures else ():
            self.board.add_image(f"{metric}/{name}", pixels(draw), step, dataformats="HWC")
        for name, text in summary.texts.items():
            self.text(step, f"{metric}/{name}", text)
        self.flush()
        heads = {HEADS + score: np.array(own, int) for score, own in summary.heads.items()}
        arrays = {**summary.arrays, **heads, ROW_COUNT: np.array(len(values))}
        save_arrays(self.folder.arrays(metric, step), arrays)

    def overview(self, rules: list[Mechanism | Stages]) -> None:
        """Lay out TensorBoard's Custom Scalars page, with the headline scores first."""
        scores = timed_scores(rules)
        leading = headlines(meanings(self.folder.definitions(), scores))
        charts = {name: [name] for name in leading}
        for rule in rules:
            if isinstance(rule, Stages):
                charts[rule.distance] = rule.scalars
        charts |= {name: [name] for name in [*scores, "train/loss"] if name not in charts}
        marks = list(map(_mark_tag, marked_steps(self.folder.config())))
        page = {
            title: ["Multiline", [f"^{re.escape(tag)}$" for tag in tags + marks]]
            for title, tags in charts.items()
        }
        self.board.add_custom_scalars({"Overview": page})

    def hyperparameters(self, config: dict[str, Any], scores: list[str]) -> None:
        """Show the config as text, and on the HParams page beside these scores."""
        self.text(0, "config", yaml.safe_dump(config, sort_keys=False))
        settings = {
            name.replace(".init_args", ""): value if isinstance(value, int | float) else str(value)
            for name, value in flatten(config)
            if value is not None
        }
        # add_hparams would open a run of its own, apart from the curves.
        for part in hparams(settings, dict.fromkeys(scores, 0)):
            self.board._get_file_writer().add_summary(part, 0)

    def flush(self) -> None:
        """Write everything that has been logged so far to disk."""
        self.board.flush()
        self._nulls.flush()
        self.folder.table.sync()

    def close(self) -> None:
        """Flush, and end the writers' threads."""
        try:
            self.board.close()
        finally:
            self._nulls.close()
