"""The score that Rohweder et al. (arXiv 2603.06592) call the Hydra effect."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from emergence.callbacks.measuring.metric import Chunk, Metric, Rows, Summary
from emergence.callbacks.measuring.prompts import Prompts, read_out, scored_windows
from emergence.datamodules.stream import Stream
from emergence.errors import require, require_at_least
from emergence.lightning_modules.model import Model
from emergence.lightning_modules.sites import Address, Edit


@dataclass
class StreamErasure(Metric):
    """How far the true token's logit falls when the residual stream is zeroed k blocks earlier.

    The logit is read after each block through the final norm and the unembedding, and centred.
    `drop/kK` is the mean over the blocks that have K before them. Zeroing the stream erases the
    input, so nothing later can repair it. The drop only shows how much of the logit depends on the
    input, and has no onset. Its null is the clean logit, which it equals in a model without biases.
    `Hydra` measures self-repair.

    Args:
        distances: The most blocks between the erasure and the reading.
        prompts: Held-out windows, each read at one of its scored positions.
        chunk: Prompts in one pass.
        stride: Measure at every `stride`-th scheduled step, and at the first and last.
    """

    distances: int = 2
    prompts: int = 256
    chunk: int = 32
    stride: int = 2

    def check(self, stream: Stream, model: Model) -> None:
        require_at_least(1, distances=self.distances)
        stream.check_counts(prompts=self.prompts)
        model.require_sites("resid_pre", "resid_post")
        model.unembedding()
        require(
            self.distances < model.layers,
            f"distances is {self.distances}; it must be below the model's {model.layers} layers",
        )

    def prepare(self, stream: Stream, model: Model) -> Chunk:
        return scored_windows(stream, self.prompts, stream.rng("stream erasure"))[0]

    def measure(self, model: Model, inputs: Chunk) -> Rows:
        """`clean` is [batch, block], and `erased/kK` is [batch, block from K on]."""
        windows = inputs["inputs"]
        prompts = Prompts(windows.tokens, inputs["last"])

        def logit(residual: Tensor) -> Tensor:
            logits = read_out(model, prompts.at_last(residual))
            return logits.gather(1, inputs["target"][:, None])[:, 0] - logits.mean(1)

        clean = model.run(windows, "resid_post", logits=False)
        rows = {"clean": [logit(clean["resid_post", layer]) for layer in range(model.layers)]}
        for start in range(1, model.layers):
            stop = min(start + self.distances, model.layers)
            zeros = torch.zeros_like(clean["resid_post", start - 1])
            write: dict[Address, Edit] = {("resid_pre", start): zeros}
            erased = model.run(windows, "resid_post", write, start=start, stop=stop, logits=False)
            for distance, layer in enumerate(range(start, stop), 1):
                rows.setdefault(f"erased/k{distance}", []).append(
                    logit(erased["resid_post", layer])
                )
        return {name: torch.stack(values, 1) for name, values in rows.items()}

    def summarize(self, rows: Rows) -> Summary:
        summary, clean = Summary(), rows["clean"].double().mean(0).numpy()
        for distance in range(1, self.distances + 1):
            drops = clean[distance:] - rows[f"erased/k{distance}"].double().mean(0).numpy()
            summary.scalars[f"drop/k{distance}"] = float(np.mean(drops))
            summary.nulls[f"drop/k{distance}"] = float(np.mean(clean[distance:]))
            summary.arrays[f"drop_k{distance}"] = drops
        return summary
