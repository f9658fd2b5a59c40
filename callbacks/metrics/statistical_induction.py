"""Prefix matching on a language's own windows, where a token has many earlier matches."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from emergence.callbacks.measuring.figures import HeatMaps
from emergence.callbacks.measuring.heads import (
    BestHead,
    argmax_head,
    free_heads,
    nearby_attention,
    previous_token_head,
)
from emergence.callbacks.measuring.metric import Metric, Rows, Summary
from emergence.callbacks.measuring.prompts import require_next_token
from emergence.core.memory import require_memory
from emergence.datamodules.stream import Stream
from emergence.errors import require, require_at_least
from emergence.lightning_modules.model import Model
from emergence.onsets import Mechanism, Stages


def find_matches(tokens: Tensor, length: int) -> Tensor:
    """Mark [batch, query, key] where the `length` tokens before the key equal the query's last."""
    same = tokens[:, :, None] == tokens[:, None, :]
    context = tokens.shape[1]
    matches = torch.zeros_like(same)
    matches[:, length:, length:] = True
    for back in range(length):
        queries = slice(length - back, context - back)
        keys = slice(length - back - 1, context - back - 1)
        matches[:, length:, length:] &= same[:, queries, keys]
    return matches.tril()


@dataclass
class StatisticalInduction(Metric):
    """The attention that heads give to all tokens that followed earlier copies of the current one.

    `prefix_matching` is that attention mass, averaged over the queries that have a match, and
    `uniform_share` is the mass that uniform attention would give. Near keys match more often than
    far ones, so position alone earns some mass. A head's null is therefore the greater of
    `uniform_share` and the mass that its pattern puts on another window's matches. The model's
    score is that of the head furthest above its null. `previous_token` is the most attention that
    any head gives to the position before the query; its null is the attention on either side of
    that position.

    Args:
        windows: How many validation windows to average over.
        length: Tokens that must match; `ngram - 1` for a Markov chain.
        chunk: Windows in one pass.
    """

    windows: int = 64
    length: int = 1
    chunk: int = 32

    version = 2

    def check(self, stream: Stream, model: Model) -> None:
        require_at_least(2, windows=self.windows)
        require_at_least(1, length=self.length)
        require(self.length < stream.language.context, "length must be less than the context")
        require_next_token(stream, model)
        model.require_sites("pattern")
        stream.check_counts(windows=self.windows)
        heads = min(self.chunk, self.windows) * model.layers * model.heads
        patterns = 4 * heads * stream.language.context**2
        require_memory(patterns, "a chunk's attention patterns", "lower chunk or the context")

    def prepare(self, stream: Stream, model: Model) -> dict[str, np.ndarray]:
        tokens = stream.examples("validation", np.arange(self.windows)).inputs
        chunks = torch.as_tensor(tokens).split(self.chunk)
        require(
            any(find_matches(chunk, self.length).any() for chunk in chunks),
            f"no window repeats {self.length} token(s); lower length, or use the Induction metric",
        )
        self._example = torch.as_tensor(tokens[:1])
        return {"tokens": tokens, "others": np.roll(tokens, 1, axis=0)}

    def fit(self, model: Model) -> np.ndarray:
        """Record one window's attention patterns, so that the best heads' can be plotted."""
        trace = model.run(self._example.to(model.device), read="pattern", logits=False)
        return trace["pattern"][0].cpu().numpy()

    def measure(self, model: Model, inputs: Rows, example: np.ndarray) -> Rows:
        pattern = model.run(inputs["tokens"], read="pattern", logits=False)["pattern"]
        own, other = (find_matches(inputs[name], self.length) for name in ("tokens", "others"))
        visible = torch.arange(1, own.shape[1] + 1, device=own.device)
        return {
            "queries": own.any(-1).sum(-1),
            "uniform": (own.sum(-1) / visible).sum(-1),
            "mass": torch.einsum("blhqk,bqk->blh", pattern, own.float()),
            "mass_on_others": torch.einsum("blhqk,bqk->blh", pattern, other.float()),
            "nearby": nearby_attention(pattern, 1),
            "free": free_heads(model, len(pattern)),
        }

    def summarize(self, rows: Rows, example: np.ndarray) -> Summary:
        mass, by_position, uniform = (
            (rows[name].double().sum(0) / rows["queries"].sum()).numpy()
            for name in ("mass", "mass_on_others", "uniform")
        )
        nearby, nulls = rows["nearby"].double().mean(0).numpy(), np.maximum(by_position, uniform)
        previous, free = nearby[..., 1], rows["free"][0].numpy()
        best = argmax_head(mass - nulls, free)
        maps = {"prefix matching": mass, "its null": nulls, "previous token": previous}
        patterns = {
            f"layer {layer}, head {head}": example[layer, head] ** 0.5
            for layer, head in (argmax_head(previous, free), best)
        }
        summary = Summary(
            scalars={"uniform_share": float(uniform)},
            arrays={"prefix_matching": mass, "null": nulls, "previous_token": previous},
            figures={
                "heads": HeatMaps(maps, "head", "layer"),
                "square_root_of_attention": HeatMaps(patterns, "key", "query"),
            },
        )
        if free.any():
            BestHead(float(mass[best]), float(nulls[best]), best).record(summary, "prefix_matching")
            previous_token_head(nearby, free).record(summary, "previous_token")
        return summary

    def onsets(self) -> list[Mechanism | Stages]:
        return [Mechanism("prefix_matching"), Mechanism("previous_token")]
