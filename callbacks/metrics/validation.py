"""Held-out loss and accuracy, and the loss against position in the context."""

from dataclasses import dataclass

import numpy as np
import torch
from torch.nn import functional
from torchmetrics import MeanMetric

from emergence.callbacks.measuring.figures import lines
from emergence.callbacks.measuring.metric import Metric, Rows, Summary
from emergence.datamodules.examples import IGNORED
from emergence.datamodules.stream import Stream
from emergence.errors import require, require_at_least
from emergence.lightning_modules.model import Model


@dataclass
class Validation(Metric):
    """The training objective on held-out windows, in nats a target, beside uniform guessing.

    `context_gain` is the next-token loss over the first quarter of the window less that over the
    last; a uniform guess gains 0.

    Args:
        windows: How many windows to average over.
        split: Which split they come from.
        chunk: Windows in one pass.
    """

    windows: int = 256
    split: str = "validation"
    chunk: int = 32

    def check(self, stream: Stream, model: Model) -> None:
        require_at_least(1, windows=self.windows)

    def prepare(self, stream: Stream, model: Model) -> dict[str, np.ndarray]:
        examples = stream.examples(self.split, np.arange(self.windows))
        require((examples.targets != IGNORED).any(), "the validation windows have no targets")
        self._outputs, self._ordered = model.shape.outputs, stream.objective == "next_token"
        inputs = {"inputs": examples.inputs, "targets": examples.targets}
        if "prefix" in examples.windows.latents:
            inputs["prefix"] = examples.windows.latents["prefix"]
        return inputs

    def measure(self, model: Model, inputs: Rows) -> Rows:
        logits, targets = model(inputs["inputs"], inputs.get("prefix")), inputs["targets"]
        loss = functional.cross_entropy(logits.flatten(0, 1), targets.flatten(), reduction="none")
        hit = logits.argmax(-1) == targets
        return {"loss": loss.view_as(targets), "hit": hit, "scored": targets != IGNORED}

    def summarize(self, rows: Rows) -> Summary:
        scored, chance = rows["scored"], float(np.log(self._outputs))
        summary = Summary(
            scalars={"loss": _mean(rows["loss"][scored]), "accuracy": _mean(rows["hit"][scored])},
            nulls={"loss": chance, "accuracy": 1 / self._outputs},
        )
        if scored.shape[1] > 1:
            curve = (rows["loss"].sum(0) / scored.sum(0)).numpy()
            summary.arrays["loss_by_position"] = curve
            curves = {"model": curve, "uniform guess": np.full_like(curve, chance)}
            summary.figures["loss_by_position"] = lambda: lines(curves, "position", "loss (nats)")
        quarter = scored.shape[1] // 4
        early, late = slice(0, quarter), slice(scored.shape[1] - quarter, None)
        if self._ordered and scored[:, early].any() and scored[:, late].any():
            first, last = (_mean(rows["loss"][:, part][scored[:, part]]) for part in (early, late))
            summary.scalars["context_gain"], summary.nulls["context_gain"] = first - last, 0.0
        return summary


def _mean(values: torch.Tensor) -> float:
    mean = MeanMetric(nan_strategy="disable", sync_on_compute=False).set_dtype(torch.float64)
    mean.update(values.double())
    return float(mean.compute())
