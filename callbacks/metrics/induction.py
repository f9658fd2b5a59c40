"""Induction heads, after Aoyama, Wilcox and Schneider (arXiv 2511.16893)."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from emergence.callbacks.measuring.figures import HeatMaps
from emergence.callbacks.measuring.heads import (
    BestHead,
    argmax_head,
    best_head,
    default_period,
    draw_distinct,
    free_heads,
    nearby_attention,
    previous_token_head,
    unmatched,
)
from emergence.callbacks.measuring.metric import Metric, Rows, Summary
from emergence.callbacks.measuring.prompts import require_next_token, words
from emergence.datamodules.stream import Stream
from emergence.errors import UserError, require, require_at_least
from emergence.lightning_modules.model import Model
from emergence.onsets import Mechanism, Stages

PUBLISHED_THRESHOLD = 0.1
SHORTEST_PERIOD = 12
"""With a shorter period, uniform attention alone scores over half of the published threshold."""

ATTENTION_SCORES = ("prefix_matching", "previous_token", "duplicate_token")
HEAD_SCORES = (*ATTENTION_SCORES, "logit_attribution")
OTHER_PERIOD = "prefix_matching_other_period"

MATCHED = ("prefix_matching", "duplicate_token", "recall_accuracy")
"""The scores whose null is measured on a control sequence, in which the halves do not match."""

CONTROL = "/unmatched"


def _attributes_logits(model: Model) -> bool:
    """Whether each head's output reaches the logits through known linear maps."""
    try:
        model.require_sites("z")
        model.output_projection(0)
        model.unembedding()
    except UserError:
        return False
    return True


def score_repeats(model: Model, tokens: Tensor, attribute: bool = True) -> Rows:
    """Score tokens [batch, 2 * period], which are `period` distinct ids repeated once.

    Args:
        model: A causal model.
        tokens: The sequences. The answers are read from their first halves.
        attribute: Whether `logit_attribution` is wanted.

    Returns:
        `recall_accuracy` and `recall_rank` as [batch]; and, if the model has the sites, each of
        `HEAD_SCORES` as [batch, layer, head] and `nearby_attention` as `nearby`. All are means over
        the queries in the second half.
    """
    period = tokens.shape[1] // 2
    queries = torch.arange(period, 2 * period, device=tokens.device)
    ids, answers = tokens[:, :period], (queries + 1) % period
    wanted = {"pattern": "pattern" in model.sites, "z": attribute and _attributes_logits(model)}
    trace = model.run(tokens, read=[site for site in wanted if wanted[site]])
    scores: dict[str, list[Tensor]] = defaultdict(list)
    if wanted["pattern"]:
        offsets = {"prefix_matching": period - 1, "previous_token": 1, "duplicate_token": period}
        for name, back in offsets.items():
            for layer in range(model.layers):
                scores[name].append(trace["pattern", layer][..., queries, queries - back].mean(-1))
        scores["nearby"] = [
            nearby_attention(trace["pattern", n], period) for n in range(model.layers)
        ]
    if wanted["z"]:
        rows = model.unembedding()[ids]
        for layer in range(model.layers):
            readers = torch.einsum("hdw,bvw->bhdv", model.output_projection(layer), rows)
            pushed = trace["z", layer][:, period:].transpose(1, 2) @ readers
            raised = (pushed - pushed.mean(-1, keepdim=True)).clamp(min=0)
            total = raised.sum(-1)
            share = torch.where(total > 0, raised[..., queries - period, answers] / total, 0)
            scores["logit_attribution"].append(share.mean(-1))
    logits = trace.logits[:, period:]
    correct = logits.gather(-1, ids[:, answers, None])
    # Ties count as half, since constant logits would otherwise rank every answer first.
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
    names = (name for name in chunks[0] if name != "nearby")
    return {name: torch.cat([chunk[name] for chunk in chunks]).mean(0) for name in names}


def chance_levels(period: int, outputs: int) -> dict[str, float]:
    """The scores of uniform attention and of uniform guessing."""
    attention = float(np.mean(1 / np.arange(period + 1, 2 * period + 1)))
    return {
        **dict.fromkeys(HEAD_SCORES, attention),
        "logit_attribution": 1 / period,
        "recall_accuracy": 1 / outputs,
        "recall_rank": (outputs - 1) / 2,
    }


def grammar_levels(classes: np.ndarray, class_sizes: np.ndarray) -> dict[str, float]:
    """The scores of a model that knows each answer's word class and is uniform within it.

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
    """Whether a model has induction heads and copies, on a random sequence that is repeated once.

    A model's score is that of its best head, among those that no intervention overrides. Distinct
    ids are drawn uniformly; if the language supports it, they are also put in a grammatical order
    and scored under `grammatical/`. `prefix_matching_other_period` scores the same head on a
    shorter repeat.

    A head can find the right place by position and word class alone. So the nulls of prefix
    matching, duplicate-token attention and recall are the same scores once the first half's ids
    have been rotated within each word class.

    Recall needs only the logits. The attention scores are added if the model has the site
    `pattern`, and `logit_attribution` if it has `z` and linear maps from there to the logits.

    Args:
        sequences: How many repeated sequences to average over.
        period: Distinct ids in a sequence; null uses the smallest of 50, half the context and the
            number of words.
        chunk: Sequences in one pass.
    """

    sequences: int = 100
    period: int | None = None
    chunk: int = 25

    version = 2

    def _period(self, stream: Stream) -> int:
        return self.period or default_period(stream.language)

    def check(self, stream: Stream, model: Model) -> None:
        stream.check_counts(sequences=self.sequences)
        require_at_least(SHORTEST_PERIOD, period=self.period)
        require_next_token(stream, model)
        period, context = max(self._period(stream), SHORTEST_PERIOD), stream.language.context
        require(
            2 * period <= context,
            f"the context of {context} tokens is too short: it needs at least {2 * period}",
        )
        require(
            period <= len(words(stream.language)),
            f"it needs {period} distinct words, and the language has {len(words(stream.language))}",
        )

    def prepare(self, stream: Stream, model: Model) -> dict[str, np.ndarray]:
        rng, period = stream.rng("induction"), self._period(stream)
        ids = draw_distinct(stream.language, rng, self.sequences, period)
        shorter = period * 3 // 4
        inputs = {"random": np.tile(ids, 2), "shorter": np.tile(ids[:, :shorter], 2)}
        self._nulls = chance_levels(period, model.shape.outputs)
        self._nulls[OTHER_PERIOD] = chance_levels(shorter, 1)["prefix_matching"]
        ordered = [stream.language.grammatical_ids(rng, period) for _ in range(self.sequences)]
        classes = stream.language.word_classes()
        if classes is not None and ordered[0] is not None and len(ordered[0]) >= SHORTEST_PERIOD:
            inputs["grammatical"] = np.tile(np.array(ordered), 2)
            levels = grammar_levels(classes[inputs["grammatical"]], np.bincount(classes))
            self._nulls |= {f"grammatical/{name}": level for name, level in levels.items()}
        absent = [] if "pattern" in model.sites else list(ATTENTION_SCORES)
        absent += [] if _attributes_logits(model) else ["logit_attribution"]
        self._nulls = {
            name: null
            for name, null in self._nulls.items()
            if not name.removeprefix("grammatical/").startswith(tuple(absent))
        }
        for kind in sorted(inputs.keys() - {"shorter"}):
            half = np.split(inputs[kind], 2, axis=1)[0]
            inputs[kind + CONTROL] = unmatched(half, stream.language, rng)
        self._example = torch.as_tensor(inputs["random"][:1])
        return inputs

    def fit(self, model: Model) -> np.ndarray | None:
        """Record one sequence's attention patterns, so that the best head's can be plotted."""
        if "prefix_matching" not in self._nulls:
            return None
        trace = model.run(self._example.to(model.device), read="pattern", logits=False)
        return trace["pattern"][0].cpu().numpy()

    def measure(self, model: Model, inputs: Rows, example: np.ndarray | None = None) -> Rows:
        rows: Rows = {}
        for kind, prefix in (("random", ""), ("grammatical", "grammatical/")):
            if kind in inputs:
                own = score_repeats(model, inputs[kind])
                control = score_repeats(model, inputs[kind + CONTROL], attribute=False)
                rows |= {prefix + name: values for name, values in own.items()}
                rows |= {prefix + name + CONTROL: control[name] for name in MATCHED if name in own}
        if OTHER_PERIOD in self._nulls:
            shorter = score_repeats(model, inputs["shorter"], attribute=False)
            rows[OTHER_PERIOD] = shorter["prefix_matching"]
        rows["free"] = free_heads(model, len(inputs["random"]))
        wanted = [*self._nulls, "nearby", "free"]
        kept = (name for name in rows if name.removesuffix(CONTROL) in wanted)
        return {name: rows[name].double() for name in kept}

    def summarize_scalars(
        self, rows: Mapping[str, Tensor], example: np.ndarray | None = None
    ) -> Summary:
        means = {name: rows[name].numpy().mean(0) for name in rows}
        summary, free = Summary(), means["free"] > 0
        for name, chance in self._nulls.items():
            control = means.get(name + CONTROL, chance)
            if not means[name].ndim:
                summary.scalars[name] = float(means[name])
                summary.nulls[name] = float(max(control, chance))
            elif name == OTHER_PERIOD and free.any():
                head = argmax_head(means["prefix_matching"], free)
                BestHead(float(means[name][head]), chance, head).record(summary, name)
            elif name == "previous_token" and free.any():
                previous_token_head(means["nearby"], free).record(summary, name)
            elif free.any():
                best_head(means[name], control, free).record(summary, name)
        return summary

    def summarize(self, rows: Rows, example: np.ndarray | None = None) -> Summary:
        summary = self.summarize_scalars(rows)
        heads = {name: values.mean(0).numpy() for name, values in rows.items() if values.ndim == 3}
        free = heads.pop("free") > 0
        summary.arrays = heads
        if maps := {name.replace("_", " "): heads[name] for name in HEAD_SCORES if name in heads}:
            summary.figures["heads"] = HeatMaps(maps, "head", "layer")
        if example is not None:
            layer, head = argmax_head(heads["prefix_matching"], free)
            best = {f"layer {layer}, head {head}": example[layer, head]}
            summary.figures["best_head_attention"] = HeatMaps(best, "key", "query")
        return summary

    def onsets(self) -> list[Mechanism | Stages]:
        # Even an ideal copier's logit attribution stays low if its head is narrow, so recall is
        # what times the copying.
        scores = ["previous_token", "duplicate_token", "recall_accuracy"]
        scores += ["grammatical/prefix_matching", "grammatical/recall_accuracy"]
        rules = [
            Mechanism("prefix_matching", published=PUBLISHED_THRESHOLD),
            *map(Mechanism, scores),
        ]
        return [rule for rule in rules if rule.score in self._nulls]
