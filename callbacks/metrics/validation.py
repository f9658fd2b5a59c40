"""Held-out loss and accuracy, and the loss against position in the context."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from torch import Tensor
from torch.nn import functional

from emergence.callbacks.measuring.figures import lines
from emergence.callbacks.measuring.metric import Chunk, Metric, Rows, Summary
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

    def summarize_scalars(self, rows: Mapping[str, Tensor]) -> Summary:
        losses, scored = rows["loss"].double(), rows["scored"]
        # A position that has no target has a loss of 0, and never counts as correct.
        totals, counts = losses.sum(0).numpy(), scored.sum(0).numpy()
        if not counts.any():
            return Summary()
        scores = {
            "loss": float(totals.sum() / counts.sum()),
            "accuracy": int(rows["hit"].sum()) / int(counts.sum()),
        }
        quarter = len(counts) // 4
        early, late = slice(0, quarter), slice(len(counts) - quarter, None)
        if self._ordered and counts[early].any() and counts[late].any():
            first, last = (totals[part].sum() / counts[part].sum() for part in (early, late))
            scores["context_gain"] = float(first - last)
        nulls = {
            "loss": float(np.log(self._outputs)),
            "accuracy": 1 / self._outputs,
            "context_gain": 0.0,
        }
        return Summary(scores, {name: nulls[name] for name in scores})

    def summarize(self, rows: Rows) -> Summary:
        scored, chance, summary = (
            rows["scored"],
            np.log(self._outputs),
            self.summarize_scalars(rows),
        )
        if scored.shape[1] > 1:
            curve = (rows["loss"].sum(0) / scored.sum(0)).numpy()
            summary.arrays["loss_by_position"] = curve
            curves = {"model": curve, "uniform guess": np.full_like(curve, chance)}
            summary.figures["loss_by_position"] = lambda: lines(curves, "position", "loss (nats)")
        return summary
