"""Induction heads, after Aoyama, Wilcox and Schneider (arXiv 2511.16893)."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from emergence.callbacks.measuring.figures import heat_maps
from emergence.callbacks.measuring.metric import Metric, Rows, Summary
from emergence.datamodules.stream import Stream
from emergence.errors import require, require_at_least
from emergence.lightning_modules.model import Model
from emergence.onsets import Mechanism, Stages

PUBLISHED_THRESHOLD = 0.1
SHORTEST_PERIOD = 12
"""Below this, uniform attention alone scores over half of the published threshold."""

HEAD_SCORES = ("prefix_matching", "previous_token", "duplicate_token", "logit_attribution")


def score_repeats(model: Model, tokens: Tensor) -> Rows:
    """Score tokens [batch, 2 * period], which are `period` distinct ids twice over.

    Returns:
        Each of `HEAD_SCORES` as [batch, layer, head], and `recall_accuracy` and `recall_rank` as
        [batch]. All are means over the queries of the second half.
    """
    period = tokens.shape[1] // 2
    queries = torch.arange(period, 2 * period, device=tokens.device)
    ids, answers = tokens[:, :period], (queries + 1) % period
    trace = model.run(tokens, read=["pattern", "z"])
    rows = model.unembedding()[ids]
    scores: dict[str, list[Tensor]] = {name: [] for name in HEAD_SCORES}
    for layer in range(model.layers):
        for name, back in zip(HEAD_SCORES, (period - 1, 1, period), strict=False):
            scores[name].append(trace["pattern", layer][..., queries, queries - back].mean(-1))
        readers = torch.einsum("hdw,bvw->bhdv", model.output_projection(layer), rows)
        pushed = trace["z", layer][:, period:].transpose(1, 2) @ readers
        raised = (pushed - pushed.mean(-1, keepdim=True)).clamp(min=0)
        total = raised.sum(-1)
        share = torch.where(total > 0, raised[..., queries - period, answers] / total, 0)
        scores["logit_attribution"].append(share.mean(-1))
    logits = trace.logits[:, period:]
    correct = logits.gather(-1, ids[:, answers, None])
    # Ties count half, or constant logits would rank every answer first.
    rank = (logits > correct).sum(-1) + ((logits == correct).sum(-1) - 1) / 2
    return {
        **{name: torch.stack(layers, dim=1) for name, layers in scores.items()},
        "recall_accuracy": (rank == 0).float().mean(-1),
        "recall_rank": rank.mean(-1),
    }


def head_scores(model: Model, tokens: Tensor | np.ndarray | list) -> dict[str, Tensor]:
    """Induction scores of every head, [layer, head], and the model's recall.

    Args:
        model: A causal model.
        tokens: n distinct ids and then the same again, as [2n] or [batch, 2n].
    """
    ids = torch.atleast_2d(torch.as_tensor(tokens, dtype=torch.long, device=model.device))
    period = ids.shape[1] // 2
    require(model.causal, "induction scores need a causal model")
    require(
        period > 1 and torch.equal(ids[:, :period], ids[:, period:]),
        "tokens must be n ids followed by the same n ids, with no start token",
    )
    training = model.training
    try:
        with torch.no_grad():
            chunks = [score_repeats(model.eval(), chunk) for chunk in ids.split(16)]
    finally:
        model.train(training)
    return {name: torch.cat([chunk[name] for chunk in chunks]).mean(0) for name in chunks[0]}


def chance_levels(period: int, outputs: int) -> dict[str, float]:
    """What uniform attention and uniform guessing score."""
    attention = float(np.mean(1 / np.arange(period + 1, 2 * period + 1)))
    return {
        **dict.fromkeys(HEAD_SCORES, attention),
        "logit_attribution": 1 / period,
        "recall_accuracy": 1 / outputs,
        "recall_rank": (outputs - 1) / 2,
    }


def grammar_levels(classes: np.ndarray, class_sizes: np.ndarray) -> dict[str, float]:
    """What a model scores that knows the class of each answer and is uniform within it.

    Args:
        classes: The class of each token, [batch, 2 * period].
        class_sizes: Words in each class.
    """
    period = classes.shape[1] // 2
    answers = np.roll(classes[:, period:], -1, axis=1)
    same = answers[:, :, None] == classes[:, None, :]
    visible = np.tri(period, 2 * period, period, dtype=bool)
    return {
        "prefix_matching": float(np.mean(1 / (same & visible).sum(-1))),
        "logit_attribution": float(np.mean(1 / same[..., :period].sum(-1))),
        "recall_accuracy": float(np.mean(1 / class_sizes[answers])),
        "recall_rank": float(np.mean((class_sizes[answers] - 1) / 2)),
    }


@dataclass
class Induction(Metric):
    """How heads attend and the model copies on a sequence of distinct ids that is repeated once.

    A model's score is its best head's. Ids are uniform; where the language can, they are also put
    in a grammatical order, under `grammatical/`. `prefix_matching_other_period` scores the same
    head on a shorter repeat, which a head that looks a fixed distance back fails.

    Args:
        sequences: How many repeated sequences to average over.
        period: Distinct ids in a sequence; null is the least of 50, half the context and the
            number of words.
        chunk: Sequences in one pass.
    """

    sequences: int = 100
    period: int | None = None
    chunk: int = 25

    def _period(self, stream: Stream) -> int:
        return self.period or min(50, stream.language.context // 2, len(_words(stream)))

    def check(self, stream: Stream, model: Model) -> None:
        require_at_least(1, sequences=self.sequences)
        require_at_least(SHORTEST_PERIOD, period=self.period)
        require(
            model.causal and stream.objective == "next_token",
            "it needs a causal model that predicts the next token",
        )
        period, context = max(self._period(stream), SHORTEST_PERIOD), stream.language.context
        require(
            2 * period <= context,
            f"the context of {context} tokens is too short: it needs at least {2 * period}",
        )
        require(
            period <= len(_words(stream)),
            f"it needs {period} distinct words, and the language has {len(_words(stream))}",
        )
        require({"pattern", "z"} <= set(model.sites), "it needs attention heads")
        model.unembedding()

    def prepare(self, stream: Stream, model: Model) -> dict[str, np.ndarray]:
        rng, words, period = stream.rng("induction"), _words(stream), self._period(stream)
        ids = np.array([rng.choice(words, period, replace=False) for _ in range(self.sequences)])
        shorter = period * 3 // 4
        inputs = {"random": np.tile(ids, 2), "shorter": np.tile(ids[:, :shorter], 2)}
        self._nulls = chance_levels(period, model.shape.outputs)
        self._nulls["prefix_matching_other_period"] = chance_levels(shorter, 1)["prefix_matching"]
        ordered = [stream.language.grammatical_ids(rng, period) for _ in range(self.sequences)]
        classes = stream.language.word_classes()
        if classes is not None and ordered[0] is not None and len(ordered[0]) >= SHORTEST_PERIOD:
            inputs["grammatical"] = np.tile(np.array(ordered), 2)
            levels = grammar_levels(classes[inputs["grammatical"]], np.bincount(classes))
            self._nulls |= {f"grammatical/{name}": level for name, level in levels.items()}
        self._example = torch.as_tensor(inputs["random"][:1])
        return inputs

    def fit(self, model: Model) -> None:
        """Keep one sequence's attention, to draw that of whichever head proves best."""
        trace = model.run(self._example.to(model.device), read="pattern", logits=False)
        self._patterns = trace["pattern"][0].cpu().numpy()

    def measure(self, model: Model, inputs: Rows) -> Rows:
        rows = score_repeats(model, inputs["random"])
        shorter = score_repeats(model, inputs["shorter"])
        rows["prefix_matching_other_period"] = shorter["prefix_matching"]
        if "grammatical" in inputs:
            ordered = score_repeats(model, inputs["grammatical"])
            rows |= {f"grammatical/{name}": value for name, value in ordered.items()}
        return rows

    def summarize(self, rows: Rows) -> Summary:
        means = {name: rows[name].double().mean(0).numpy() for name in self._nulls}
        scalars = {name: float(mean.max()) for name, mean in means.items()}
        layer, head = np.unravel_index(means["prefix_matching"].argmax(), self._patterns.shape[:2])
        other = "prefix_matching_other_period"
        scalars[other] = float(means[other][layer, head])
        maps = {name.replace("_", " "): means[name] for name in HEAD_SCORES}
        best = {f"layer {layer}, head {head}": self._patterns[layer, head]}
        return Summary(
            scalars=scalars,
            nulls=self._nulls,
            arrays={name: mean for name, mean in means.items() if mean.ndim},
            figures={
                "heads": lambda: heat_maps(maps, "head", "layer"),
                "best_head_attention": lambda: heat_maps(best, "key", "query"),
            },
        )

    def onsets(self) -> list[Mechanism | Stages]:
        scores = ["prefix_matching_other_period", "logit_attribution", "recall_accuracy"]
        scores += ["grammatical/prefix_matching", "grammatical/recall_accuracy"]
        others = [Mechanism(name) for name in scores if name in self._nulls]
        return [Mechanism("prefix_matching", PUBLISHED_THRESHOLD), *others]


def _words(stream: Stream) -> np.ndarray:
    return np.setdiff1d(np.arange(len(stream.language.vocabulary)), stream.language.special)
