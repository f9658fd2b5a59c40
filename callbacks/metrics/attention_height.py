"""Our measure of the attention blocks that Garnier-Brun et al. (arXiv 2408.15138) show as maps."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from emergence.callbacks.measuring.figures import HeatMaps, heat_maps
from emergence.callbacks.measuring.metric import Metric, Rows, Summary
from emergence.datamodules.languages.filtered_tree.language import FilteredTree
from emergence.datamodules.stream import Stream
from emergence.errors import require
from emergence.lightning_modules.model import Model
from emergence.onsets import Mechanism, Stages

MAP_SIDE = 64
WEIGHTS_AT_ONCE = 1 << 24
MAX_DEPTH = 12


@dataclass
class AttentionHeight(Metric):
    """How far up the tree each layer's attention reaches.

    `layerL/heightH` is the share of attention on keys whose lowest common ancestor with the query
    has height H. It is a mean over heads, queries and windows, and `heightH` is its maximum over
    the layers. The null is uniform attention over the positions that a query can see.

    Args:
        windows: How many windows to average over, as the objective presents them.
        chunk: Windows in one pass, at most.
        stride: Measure at every `stride`-th scheduled step.
    """

    windows: int = 256
    chunk: int = 128
    stride: int = 1

    def check(self, stream: Stream, model: Model) -> None:
        stream.check_counts(windows=self.windows)
        require(isinstance(stream.language, FilteredTree), "it needs the language FilteredTree")
        require(
            stream.language.context <= 2**MAX_DEPTH, f"it supports a depth of at most {MAX_DEPTH}"
        )
        model.require_sites("pattern")

    def prepare(self, stream: Stream, model: Model) -> dict[str, np.ndarray]:
        length = stream.language.context
        positions = np.arange(length)
        # Two leaves meet at the height given by the bit length of their XOR, which is the exponent
        # that `frexp` returns.
        self._heights = torch.as_tensor(np.frexp(positions[:, None] ^ positions)[1]).flatten()
        self._depth = length.bit_length() - 1
        visible = torch.ones(length, length).tril() if model.causal else torch.ones(length, length)
        self._uniform = self._by_height(visible / visible.sum(-1, keepdim=True)).tolist()
        return {"tokens": stream.examples("test", np.arange(self.windows)).inputs}

    def _by_height(self, pattern: Tensor) -> Tensor:
        """Sum attention [..., query, key] by height and average over queries: [..., height]."""
        mass = pattern.new_zeros(*pattern.shape[:-2], self._depth + 1, dtype=torch.float64)
        mass.index_add_(-1, self._heights.to(pattern.device).long(), pattern.flatten(-2).double())
        return mass / pattern.shape[-1]

    def measure(self, model: Model, inputs: Rows) -> Rows:
        length = inputs["tokens"].shape[1]
        batch = max(1, WEIGHTS_AT_ONCE // (model.layers * model.heads * length**2))
        masses, maps, pool = [], [], max(1, length // MAP_SIDE)
        for tokens in inputs["tokens"].split(batch):
            pattern = model.run(tokens, read="pattern", logits=False)["pattern"]
            masses.append(self._by_height(pattern))
            maps.append(functional.avg_pool2d(pattern.mean(2), pool) * pool)
        return {"mass": torch.cat(masses), "maps": torch.cat(maps)}

    def summarize_scalars(self, rows: Mapping[str, Tensor]) -> Summary:
        mass, scores = rows["mass"].mean(0).numpy().mean(1), {}
        for height, by_layer in enumerate(mass.T):
            scores[f"height{height}"] = float(by_layer.max())
            scores |= {
                f"layer{layer}/height{height}": float(share) for layer, share in enumerate(by_layer)
            }
        nulls = {name: self._uniform[int(name.rpartition("height")[2])] for name in scores}
        return Summary(scores, nulls)

    def summarize(self, rows: Rows) -> Summary:
        by_head, maps = rows["mass"].mean(0).numpy(), rows["maps"].mean(0).numpy()
        mass, summary = by_head.mean(1), self.summarize_scalars(rows)
        summary.arrays = {"mass": by_head, "maps": maps}
        panels = {f"layer {layer}": pattern for layer, pattern in enumerate(maps)}
        shares = {"model": mass, "uniform attention": np.tile(self._uniform, (len(mass), 1))}
        summary.figures = {
            "maps": lambda: heat_maps(panels, "key", "query", limits=None),
            "mass": HeatMaps(shares, "height", "layer"),
        }
        return summary

    def onsets(self) -> list[Mechanism | Stages]:
        return [Mechanism(f"height{height}") for height in range(1, self._depth + 1)]
