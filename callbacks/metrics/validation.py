"""Held-out loss and accuracy, and the loss against position in the context."""

from dataclasses import dataclass

import numpy as np
from torch.nn import functional

from emergence.callbacks.measuring.figures import lines
from emergence.callbacks.measuring.metric import Chunk, Metric, Rows, Summary
from emergence.callbacks.measuring.standard_errors import error_of_mean, ratio
from emergence.datamodules.examples import IGNORED
from emergence.datamodules.stream import Stream
from emergence.errors import require
from emergence.lightning_modules.inputs import Inputs
from emergence.lightning_modules.model import Model


@dataclass
class Validation(Metric):
    """The training objective on held-out windows, in nats per target. The null is a uniform guess.

    `context_gain` is the next-token loss over the first quarter of the window minus that over the
    last quarter; a uniform guess gains 0.

    Args:
        windows: How many windows to average over.
        split: Which split they come from.
        chunk: Windows in one pass.
    """

    windows: int = 256
    split: str = "validation"
    chunk: int = 32

    resamples = 0  # the errors have a closed form

    def check(self, stream: Stream, model: Model) -> None:
        stream.check_counts(windows=self.windows)

    def prepare(self, stream: Stream, model: Model) -> Chunk:
        examples = stream.examples(self.split, np.arange(self.windows))
        require((examples.targets != IGNORED).any(), "the validation windows have no targets")
        self._outputs, self._ordered = model.shape.outputs, stream.objective == "next_token"
        return {"inputs": Inputs.from_examples(examples), "targets": examples.targets}

    def measure(self, model: Model, inputs: Chunk) -> Rows:
        logits, targets = model(inputs["inputs"]), inputs["targets"]
        loss = functional.cross_entropy(logits.flatten(0, 1), targets.flatten(), reduction="none")
        hit = logits.argmax(-1) == targets
        return {"loss": loss.view_as(targets), "hit": hit, "scored": targets != IGNORED}

    def summarize(self, rows: Rows) -> Summary:
        # A position that has no target has a loss of 0, and never counts as correct.
        losses, scored, chance = rows["loss"].double(), rows["scored"], float(np.log(self._outputs))
        quarter = scored.shape[1] // 4
        early, late = slice(0, quarter), slice(scored.shape[1] - quarter, None)
        summary = Summary(nulls={"loss": chance, "accuracy": 1 / self._outputs})
        means = {"loss": ratio(losses, scored), "accuracy": ratio(rows["hit"], scored)}
        if self._ordered and scored[:, early].any() and scored[:, late].any():
            first, last = (ratio(losses[:, part], scored[:, part]) for part in (early, late))
            means["context_gain"] = first[0] - last[0], first[1] - last[1]
            summary.nulls["context_gain"] = 0.0
        for name, (mean, influences) in means.items():
            summary.scalars[name], summary.errors[name] = mean, error_of_mean(influences)
        if scored.shape[1] > 1:
            curve = (rows["loss"].sum(0) / scored.sum(0)).numpy()
            summary.arrays["loss_by_position"] = curve
            curves = {"model": curve, "uniform guess": np.full_like(curve, chance)}
            summary.figures["loss_by_position"] = lambda: lines(curves, "position", "loss (nats)")
        return summary
