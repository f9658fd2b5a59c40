"""Writes results to a run folder: `metrics.csv`, `metrics/` and TensorBoard."""

import re
import textwrap
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from matplotlib.backends.backend_agg import FigureCanvasAgg
from torch.utils.tensorboard import SummaryWriter
from torch.utils.tensorboard.summary import hparams

from emergence.callbacks.measuring.metric import Summary
from emergence.core.arrays import save_arrays
from emergence.core.settings import flatten
from emergence.onsets import Mechanism, Stages
from emergence.run.folder import RunFolder
from emergence.run.table import Row

NULL = "/null"
MAX_CLOCK_SKEW_SECONDS = 60


def _wait_to_sort_last(board: Path) -> None:
    """TensorBoard reads event files in the order of their names, which hold a time in seconds."""
    times = [int(path.name.split(".")[3]) for path in board.rglob("events.out.tfevents.[0-9]*")]
    time.sleep(min(max(0.0, max(times, default=0) + 1 - time.time()), MAX_CLOCK_SKEW_SECONDS))


class Recorder:
    """The one writer of a run's results. Its owner holds the folder's lock.

    A null goes to TensorBoard under its score's tag, as a second run named `null`, so that every
    chart shows the two together.

    Args:
        folder: The run.
        tokens_per_step: For the `tokens` column.
        purge_step: TensorBoard forgets what it was told of this step and later ones. Without it a
            resumed curve doubles back, and TensorBoard ignores the first purge in a folder, so a
            new run passes 0. None only adds.

    Attributes:
        latest: The last value logged under each name.
    """

    def __init__(self, folder: RunFolder, tokens_per_step: int, purge_step: int | None) -> None:
        self.folder, self.tokens_per_step = folder, tokens_per_step
        self.latest: dict[str, float] = {}
        _wait_to_sort_last(folder.tensorboard)
        self.board = SummaryWriter(folder.tensorboard, purge_step=purge_step)
        self._nulls = SummaryWriter(folder.tensorboard / "null", purge_step=purge_step)
        if purge_step is not None:
            self.draw(row for row in folder.table.rows() if row.step >= purge_step)

    def draw(self, rows: Iterable[Row]) -> None:
        """Show rows in TensorBoard alone."""
        for row in rows:
            writer = self._nulls if row.name.endswith(NULL) else self.board
            writer.add_scalar(row.name.removesuffix(NULL), row.value, row.step)
            self.latest[row.name] = row.value

    def scalars(self, step: int, values: Mapping[str, float]) -> None:
        """Log values under their full names."""
        tokens = step * self.tokens_per_step
        rows = [Row(step, tokens, name, float(value)) for name, value in values.items()]
        self.folder.table.append(rows)
        self.draw(rows)

    def text(self, step: int, name: str, text: str) -> None:
        """Show text as it is. Indenting every line keeps TensorBoard from reading Markdown."""
        self.board.add_text(name, textwrap.indent(text, "    "), step)

    def summary(self, step: int, metric: str, summary: Summary) -> None:
        """Log one measurement."""
        values = summary.scalars | {name + NULL: value for name, value in summary.nulls.items()}
        self.scalars(step, {f"{metric}/{name}": value for name, value in values.items()})
        for name, draw in summary.figures.items():
            canvas = FigureCanvasAgg(draw())
            canvas.draw()
            pixels = np.asarray(canvas.buffer_rgba())[..., :3]
            self.board.add_image(f"{metric}/{name}", pixels, step, dataformats="HWC")
        for name, text in summary.texts.items():
            self.text(step, f"{metric}/{name}", text)
        self.flush()
        save_arrays(self.folder.arrays(metric, step), summary.arrays)

    def overview(self, rules: list[Mechanism | Stages]) -> None:
        """Lay out TensorBoard's Custom Scalars page: all that has an onset, on one time axis."""
        scores = [rule.score for rule in rules if isinstance(rule, Mechanism)]
        charts = {"all mechanisms": scores} if len(scores) > 1 else {}
        for rule in rules:
            if isinstance(rule, Stages):
                charts[rule.distance] = rule.scalars
        charts |= {name: [name] for name in [*scores, "train/loss"]}
        page = {
            title: ["Multiline", [f"^{re.escape(tag)}$" for tag in tags]]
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
        """Get everything so far to disk."""
        self.board.flush()
        self._nulls.flush()
        self.folder.table.sync()

    def close(self) -> None:
        """Flush, and end the writers' threads."""
        self.board.close()
        self._nulls.close()
