"""Induction of order k: finding the earlier place where the last k tokens all match."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from emergence.callbacks.measuring.figures import HeatMaps
from emergence.callbacks.measuring.heads import best_head, draw_distinct, free_heads, unmatched
from emergence.callbacks.measuring.metric import Metric, Rows, Summary
from emergence.callbacks.measuring.prompts import Prompts, hits, pad, require_next_token, words
from emergence.datamodules.stream import Stream
from emergence.errors import require, require_at_least
from emergence.lightning_modules.model import Model
from emergence.onsets import Mechanism, Stages

SEGMENTS = 4
MOST_FILLERS = 3
PAPER_PERIOD = 64


def decoy_prompts(
    rng: np.random.Generator, ids: np.ndarray, order: int
) -> tuple[list[list[int]], list[int]]:
    """Build prompts from segments `d c_2..c_k y`, each followed by filler tokens.

    The segments share c_2..c_k, and each has its own d and y.

    Returns:
        One prompt for each segment, which holds all the segments and then that segment's first k
        tokens; and the position of each segment's y.
    """
    fresh = iter(rng.choice(ids, _distinct_ids(order), replace=False).tolist())
    shared = [next(fresh) for _ in range(order - 1)]
    cues = [[next(fresh), *shared] for _ in range(SEGMENTS)]
    context: list[int] = []
    places = []
    for cue in cues:
        places.append(len(context) + order)
        context += cue + [next(fresh) for _ in range(1 + rng.integers(1, MOST_FILLERS + 1))]
    return [context + cue for cue in cues], places


def _distinct_ids(order: int) -> int:
    return order - 1 + SEGMENTS * (2 + MOST_FILLERS)


@dataclass
class InductionOrder(Metric):
    """Whether a model tells a repeated k-gram from three decoys that differ in their first token.

    `attention/kK` is the best head's attention on the token that followed the k-gram, and
    `accuracy/kK` is how often that token beats those that followed the decoys. Each segment is
    queried in turn, so a mechanism of lower order scores at most 1/4, with no sampling error.

    `duplicate_token/kK` is the "order k" score of Rohweder et al.: on a repeated sequence, the best
    head's attention on the first occurrence of the query's own token. The first k queries are left
    out. Its null is the attention on that place once the halves no longer match, as in `Induction`.

    For a model without the site `pattern`, only the accuracies are measured.

    Args:
        orders: The highest k.
        sequences: Sequences for each k. Each sequence gives four prompts.
        chunk: Sequences in one pass.
        stride: Measure at every `stride`-th scheduled step, and at the first and last.
    """

    orders: int = 10
    sequences: int = 50
    chunk: int = 5
    stride: int = 2

    version = 2

    def check(self, stream: Stream, model: Model) -> None:
        require_at_least(1, orders=self.orders)
        stream.check_counts(sequences=self.sequences)
        require_next_token(stream, model)
        longest = SEGMENTS * (self.orders + 1 + MOST_FILLERS) + self.orders
        require(
            longest <= stream.language.context,
            f"order {self.orders} needs a context of {longest} tokens, not "
            f"{stream.language.context}; lengthen the context or lower orders",
        )
        require(
            _distinct_ids(self.orders) <= len(words(stream.language)),
            f"order {self.orders} needs {_distinct_ids(self.orders)} distinct words, and the "
            f"language has {len(words(stream.language))}",
        )

    @property
    def _orders(self) -> range:
        return range(1, self.orders + 1)

    def prepare(self, stream: Stream, model: Model) -> Rows:
        ids, rng = words(stream.language), stream.rng("induction order")
        self._period = min(max(PAPER_PERIOD, 2 * self.orders), stream.language.context // 2)
        self._period = min(self._period, len(ids))
        repeats = draw_distinct(stream.language, rng, self.sequences, self._period)
        self._has_heads = "pattern" in model.sites
        inputs = {"repeats": torch.as_tensor(np.tile(repeats, 2))}
        for order in self._orders:
            drawn = [decoy_prompts(rng, ids, order) for _ in range(self.sequences)]
            prompts = pad([prompt for four, _ in drawn for prompt in four])
            inputs[f"tokens{order}"] = prompts.tokens.unflatten(0, (-1, SEGMENTS))
            inputs[f"last{order}"] = prompts.last.view(-1, SEGMENTS)
            inputs[f"places{order}"] = torch.tensor([places for _, places in drawn])
        inputs["unmatched"] = torch.as_tensor(unmatched(repeats, stream.language, rng))
        return inputs

    def measure(self, model: Model, inputs: Rows) -> Rows:
        by_order: dict[str, list[Tensor]] = defaultdict(list)
        layers = range(model.layers)
        for order in self._orders:
            tokens, places = inputs[f"tokens{order}"], inputs[f"places{order}"]
            prompts = Prompts(tokens.flatten(0, 1), inputs[f"last{order}"].flatten())
            logits, trace = prompts.run(model, ["pattern"] if self._has_heads else [])
            rows = torch.arange(len(logits), device=logits.device)
            if self._has_heads:
                on_answer = rows, slice(None), prompts.last, places.flatten()
                attention = torch.stack([trace["pattern", n][on_answer] for n in layers], 1)
                by_order["attention"].append(attention.unflatten(0, (-1, SEGMENTS)).mean(1))
            candidates = tokens[:, 0].gather(1, places).repeat_interleave(SEGMENTS, 0)
            won = hits(logits.gather(1, candidates), rows % SEGMENTS)
            by_order["accuracy"].append(won.view(-1, SEGMENTS).mean(1))
        repeats = {"duplicate_token": inputs["repeats"], "unmatched": inputs["unmatched"]}
        for name, tokens in repeats.items() if self._has_heads else ():
            trace = model.run(tokens, read="pattern", logits=False)
            back = torch.stack(
                [trace["pattern", n].diagonal(-self._period, -2, -1) for n in layers], 1
            )
            by_order[name] = [back[..., order:].mean(-1) for order in self._orders]
        scores = {name: torch.stack(values, 1) for name, values in by_order.items()}
        return scores | {"free": free_heads(model, len(inputs["repeats"]))}

    def summarize(self, rows: Rows) -> Summary:
        means = {name: values.double().mean(0).numpy() for name, values in rows.items()}
        free, chance = means.pop("free") > 0, 1 / SEGMENTS
        summary = Summary(arrays=means)
        for order in self._orders:
            own = {kind: mean[order - 1] for kind, mean in means.items()}
            name = f"accuracy/k{order}"
            summary.scalars[name], summary.nulls[name] = float(own["accuracy"]), chance
            if self._has_heads and free.any():
                best_head(own["attention"], chance, free).record(summary, f"attention/k{order}")
                duplicates = best_head(own["duplicate_token"], own["unmatched"], free)
                duplicates.record(summary, f"duplicate_token/k{order}")
        if self._has_heads:
            maps = {f"order {order}": means["attention"][order - 1] for order in self._orders[:4]}
            summary.figures["attention"] = HeatMaps(maps, "head", "layer")
        return summary

    def onsets(self) -> list[Mechanism | Stages]:
        accuracies = [f"accuracy/k{order}" for order in self._orders]
        attention = [f"attention/k{order}" for order in self._orders]
        names = [*accuracies, *attention, "duplicate_token/k1"] if self._has_heads else accuracies
        return [Mechanism(name) for name in names]
