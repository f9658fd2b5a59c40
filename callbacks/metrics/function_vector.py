"""Function vectors, after Todd et al. (arXiv 2310.15213)."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import product

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from emergence.callbacks.measuring.figures import heat_maps, lines
from emergence.callbacks.measuring.metric import Metric, Rows, Summary
from emergence.callbacks.measuring.prompts import Prompts, hits, pad, require_next_token
from emergence.callbacks.measuring.standard_errors import REFITS
from emergence.datamodules.stream import Stream
from emergence.datamodules.task_prompts import TaskPrompts
from emergence.errors import require, require_at_least
from emergence.lightning_modules.model import Model
from emergence.lightning_modules.sites import Address, Edit
from emergence.onsets import Mechanism, Stages

logger = logging.getLogger(__name__)

NULL_DRAWS = 7
"""Each null is a mean over this many vectors, or over all other tasks if those are fewer."""


FEWEST_PAIRS = 64
"""With fewer pairs in all, luck on a handful of them would be enough to pass the margin."""


@dataclass(frozen=True)
class TaskVectors:
    """The function vectors of one model, made once from each half of the inputs.

    Attributes:
        halves: The half that each query is in, [query].
        vectors: Each task's function vector, [half, task, width].
        layers: The layer after which they are added, [half].
        effects: Each head's average indirect effect, [half, layer, head].
        chosen: Which heads are summed, [half, layer, head].
    """

    halves: Tensor
    vectors: Tensor
    layers: Tensor
    effects: Tensor
    chosen: Tensor


@dataclass
class FunctionVector(Metric):
    """Whether a few heads' mean output on a task's prompts makes a bare query follow that task.

    `score` is the zero-shot accuracy with the vector added, minus the accuracy without it. Each
    task's inputs are split in two, and each half is scored with the heads, the vector and the layer
    that were chosen on the other. The null is the highest of 0, `other_task` (another task's
    vector) and `random` (a random vector of the same norm). `layer` and the arrays are those that
    were chosen on the first half.

    Args:
        shots: Examples in a prompt.
        prompts: Prompts per task and half over which the heads' outputs are averaged.
        shuffled_prompts: Prompts per task and half with shuffled answers, on which every head is
            patched in turn to rank the heads.
        queries: The most queries per task and half.
        heads: How many heads are summed; null means 10, or a quarter of all heads if that is fewer.
        chunk: Prompts in one pass.
        stride: Measure at every `stride`-th scheduled step, and at the first and last.
    """

    shots: int = 10
    prompts: int = 64
    shuffled_prompts: int = 16
    queries: int = 128
    heads: int | None = None
    chunk: int = 32
    stride: int = 2

    version = 2

    def check(self, stream: Stream, model: Model) -> None:
        require_at_least(2, shots=self.shots)
        stream.check_counts(prompts=self.prompts, shuffled_prompts=self.shuffled_prompts)
        require_at_least(1, queries=self.queries, heads=self.heads)
        require_next_token(stream, model)
        model.require_sites("resid_pre", "z", "resid_post")
        fewest = min(_source(stream).pair_counts())
        require(
            fewest > self.shots,
            f"a task has only {fewest} pairs, and a prompt needs shots + 1; lower shots",
        )
        require(
            (self.heads or 0) <= model.layers * model.heads,
            f"heads is {self.heads}, but the model has {model.layers * model.heads}",
        )
        model.output_projection(0)
        longest = max(rows["tokens"].shape[1] for rows in self._draw(stream).values())
        require(
            longest <= model.shape.context,
            f"a prompt has {longest} tokens, but the context is {model.shape.context}; "
            "lengthen the context or lower shots",
        )

    def _draw(self, stream: Stream) -> dict[str, Rows]:
        """Draw every set of prompts. A prompt's `query` is a row of the set `bare`."""
        source, rng = _source(stream), stream.rng("function vector")
        sets: dict[str, list[tuple[list[int], int, int, int, int]]] = defaultdict(list)
        for task, count in enumerate(source.pair_counts()):
            order = _order(stream, count, 0)
            for pairs in (order[: count // 2], order[count // 2 :]):
                examples, queries = (
                    pairs if len(pairs) > self.shots else order,
                    pairs[: self.queries],
                )
                first, places = len(sets["bare"]), np.arange(len(queries))
                for name, asked, shots in (
                    ("clean", np.resize(places, self.prompts), self.shots),
                    (
                        "shuffled",
                        np.resize(rng.permutation(places), self.shuffled_prompts),
                        self.shots,
                    ),
                    ("bare", places, 0),
                    ("few_shot", places, self.shots),
                ):
                    for place, pair in zip(asked.tolist(), queries[asked].tolist(), strict=True):
                        shown = rng.choice(examples[examples != pair], shots, replace=False)
                        answers = rng.permutation(shown) if name == "shuffled" else shown
                        prompt = source.prompt(task, shown.tolist(), answers.tolist(), pair)
                        sets[name].append(
                            (prompt, task, source.answer(task, pair), pair, first + place)
                        )
        rows = {}
        for name, drawn in sets.items():
            prompts, *labels = zip(*drawn, strict=True)
            named = zip(("task", "answer", "pair", "query"), map(torch.tensor, labels), strict=True)
            rows[name] = pad(prompts)._asdict() | dict(named)
        return rows

    def prepare(self, stream: Stream, model: Model) -> Rows:
        self._sets, counts = self._draw(stream), _source(stream).pair_counts()
        bare, few_shot = self._sets["bare"], self._sets["few_shot"]
        self._tasks, self._pairs = len(counts), sum(counts)
        if self._pairs < FEWEST_PAIRS:
            logger.warning(
                "note: FunctionVector has no onset, since that needs %d pairs in all", FEWEST_PAIRS
            )
        # The first fit is the measurement. Each later one splits the inputs anew, and weights the
        # prompts at random (the Bayesian bootstrap).
        self._halves = torch.zeros(1 + REFITS, len(bare["task"]), dtype=torch.long)
        for fit, (task, count) in product(range(1 + REFITS), enumerate(counts)):
            second = torch.as_tensor(_order(stream, count, fit).argsort() >= count // 2).long()
            self._halves[fit, bare["task"] == task] = second[bare["pair"][bare["task"] == task]]
        rng, self._weights = stream.rng("function vector", "directions"), {}
        directions = torch.as_tensor(rng.normal(size=(self._tasks, NULL_DRAWS, model.width)))
        self._directions = functional.normalize(directions, dim=-1).float()
        for name in ("clean", "shuffled"):
            members = functional.one_hot(self._halves[:, self._sets[name]["query"]], 2).float()
            members[1:] *= torch.as_tensor(rng.exponential(size=(REFITS, members.shape[1], 1)))
            self._weights[name] = members.permute(1, 0, 2)
        return bare | {f"few_shot_{name}": few_shot[name] for name in ("tokens", "last")}

    def _chunks(self, name: str, model: Model) -> Iterator[tuple[Prompts, Rows, slice]]:
        for first in range(0, len(self._sets[name]["task"]), self.chunk):
            part = slice(first, first + self.chunk)
            rows = {key: values[part].to(model.device) for key, values in self._sets[name].items()}
            yield (
                Prompts(rows["tokens"][:, : int(rows["last"].max()) + 1], rows["last"]),
                rows,
                part,
            )

    def fit(self, model: Model) -> list[TaskVectors]:
        """Build each task's vectors and choose their layers; then the same for each refit."""
        means = self._mean_outputs(model)
        effects = self._indirect_effects(model, means[:, 0])
        count = self.heads or max(1, min(10, model.layers * model.heads // 4))
        ranks = effects.flatten(2).argsort(descending=True, stable=True).argsort()
        chosen = (ranks < count).view_as(effects)
        vectors = means.new_zeros(1 + REFITS, 2, self._tasks, model.width)
        for layer in range(model.layers):
            kept = means[..., layer, :, :] * chosen[:, :, layer, :, None]
            vectors += torch.einsum("tfshd,hdw->fstw", kept, model.output_projection(layer))
        return [
            TaskVectors(halves, own, self._best_layers(model, halves, own), *rest)
            for halves, own, *rest in zip(
                self._halves.to(model.device), vectors, effects, chosen, strict=True
            )
        ]

    def _mean_outputs(self, model: Model) -> Tensor:
        """The mean `z` at the last position, [task, fit, half, layer, head, head width]."""
        weights, tasks = self._weights["clean"].to(model.device), self._sets["clean"]["task"]
        shape = (model.layers, *model.output_projection(0).shape[:2])
        total = weights.new_zeros(self._tasks, 1 + REFITS, 2, *shape)
        for prompts, rows, part in self._chunks("clean", model):
            trace = model.run(prompts.tokens, read="z", logits=False)
            last = torch.stack([prompts.at_last(trace["z", n]) for n in range(model.layers)], 1)
            for task in tasks[part].unique().tolist():
                own = rows["task"] == task
                total[task] += torch.einsum("bfs,blhd->fslhd", weights[part][own], last[own])
        sums = weights.unflatten(0, (self._tasks, -1)).sum(1)
        return total / sums.clamp(min=1e-9)[..., None, None, None]

    def _indirect_effects(self, model: Model, means: Tensor) -> Tensor:
        """Each head's average indirect effect, [fit, half, layer, head].

        It is the increase in P(answer) on shuffled prompts when the head's output is replaced by
        its mean for the task. `means` is [task, half, layer, head, head width].
        """
        weights, halves = (
            self._weights["shuffled"].to(model.device),
            self._halves[0].to(model.device),
        )
        effects = weights.new_zeros(len(weights), model.layers, model.heads)
        heads = torch.eye(model.heads, dtype=torch.bool, device=model.device)[..., None]
        for prompts, rows, part in self._chunks("shuffled", model):
            logits, clean = prompts.run(model, ["resid_pre"])
            before, own = (
                _probability(logits, rows["answer"]),
                means[rows["task"], halves[rows["query"]]],
            )
            for layer, head in np.ndindex(model.layers, model.heads):
                write: dict[Address, Edit] = {
                    ("resid_pre", layer): clean["resid_pre", layer],
                    ("z", layer): prompts.replace(own[:, layer], heads[head]),
                }
                logits, _ = prompts.run(model, write=write, start=layer)
                effects[part, layer, head] = _probability(logits, rows["answer"]) - before
        return torch.einsum("bfs,blh->fslh", weights / weights.sum(0).clamp(min=1e-9), effects)

    def _best_layers(self, model: Model, halves: Tensor, vectors: Tensor) -> Tensor:
        """Each half's layer with the most correct answers, breaking ties by their probability."""
        totals = vectors.new_zeros(2, model.layers, 2)
        layers = torch.arange(model.layers, device=model.device)[None]
        for prompts, rows, part in self._chunks("bare", model):
            judged = _steered(
                model, prompts, rows["answer"], layers, vectors[halves[part], rows["task"], None]
            )
            totals += torch.einsum(
                "bs,blj->slj", functional.one_hot(halves[part], 2).float(), judged
            )
        best = [max(range(model.layers), key=half.__getitem__) for half in totals.tolist()]
        return torch.tensor(best, device=model.device)

    def measure(self, model: Model, inputs: Rows, fits: list[TaskVectors]) -> Rows:
        """`gains` is [batch, fit, vector]: the task's own, the random ones, then other tasks'."""
        prompts = Prompts(inputs["tokens"], inputs["last"])
        few_shot = Prompts(inputs["few_shot_tokens"], inputs["few_shot_last"])
        task, answer = inputs["task"], inputs["answer"]
        shifts = torch.arange(1, min(self._tasks, NULL_DRAWS + 1), device=model.device)
        rows = {
            "zero_shot_accuracy": hits(prompts.run(model)[0], answer),
            "few_shot_accuracy": hits(few_shot.run(model)[0], answer),
        }

        def gain(layers: Tensor, vectors: Tensor) -> Tensor:
            steered = _steered(model, prompts, answer, layers, vectors)[..., 0]
            return steered - rows["zero_shot_accuracy"][:, None]

        gains = []
        for fit in fits:
            other_half = 1 - fit.halves[inputs["query"], None]
            own = fit.vectors[other_half, task[:, None]]
            random = self._directions.to(model.device)[task] * own.norm(dim=-1, keepdim=True)
            others = fit.vectors[other_half, task[:, None] - shifts]
            gains.append(gain(fit.layers[other_half], torch.cat([own, random, others], 1)))
            if fit is fits[0]:
                rows["by_layer"] = gain(torch.arange(model.layers, device=model.device)[None], own)
        return rows | {"gains": torch.stack(gains, 1)}

    def summarize_scalars(
        self, rows: Mapping[str, Tensor], fits: list[TaskVectors], fit: int = 0
    ) -> Summary:
        own, random, others = np.split(
            rows["gains"][:, fit].double().numpy().mean(0), [1, 1 + NULL_DRAWS]
        )
        controls = {"random": random.mean()} | (
            {"other_task": others.mean()} if len(others) else {}
        )
        summary = Summary({"score": own[0], **controls}, {"score": max(0.0, *controls.values())})
        if fit == 0:
            for name in ("zero_shot_accuracy", "few_shot_accuracy"):
                summary.scalars[name] = float(rows[name].double().mean())
            summary.nulls["few_shot_accuracy"] = summary.scalars["zero_shot_accuracy"]
        return summary

    def summarize(self, rows: Rows, fits: list[TaskVectors]) -> Summary:
        summary, fitted = self.summarize_scalars(rows, fits), fits[0]
        summary.refits = [self.summarize_scalars(rows, fits, fit) for fit in range(1, len(fits))]
        summary.coverage = len(rows["gains"]) / self._pairs
        summary.scalars["layer"] = int(fitted.layers[0])
        by_layer, effects = (
            rows["by_layer"].double().mean(0).numpy(),
            fitted.effects[0].cpu().numpy(),
        )
        curves = {"task's vector": by_layer, "null": np.full_like(by_layer, summary.nulls["score"])}
        summary.arrays = {
            "score_by_layer": by_layer,
            "indirect_effect": effects,
            "heads": fitted.chosen[0].cpu().numpy(),
            "vectors": fitted.vectors[0].cpu().numpy(),
        }
        summary.figures = {
            "heads": lambda: heat_maps({"indirect effect": effects}, "head", "layer", None),
            "layers": lambda: lines(curves, "added after layer", "gain in accuracy"),
        }
        return summary

    def onsets(self) -> list[Mechanism | Stages]:
        timed = ["score", "few_shot_accuracy"] if self._pairs >= FEWEST_PAIRS else []
        return [Mechanism(name) for name in timed]


def _order(stream: Stream, count: int, fit: int) -> np.ndarray:
    """The pairs in a random order, whose halves are the split.

    Tasks of the same size are split alike, so an input that they share is in the same half of each.
    """
    return stream.rng("function vector", count, fit).permutation(count)


def _source(stream: Stream) -> TaskPrompts:
    source = getattr(stream.language, "task_prompts", None)
    require(
        source is not None,
        f"{type(stream.language).__name__} has no tasks; use Tasks, or Phrases with inventories, "
        "or measure ContextPatching instead",
    )
    return source  # type: ignore[return-value]


def _steered(
    model: Model, prompts: Prompts, answers: Tensor, layers: Tensor, vectors: Tensor
) -> Tensor:
    """Add each of several vectors at each prompt's last position, after a layer of its own.

    `layers` broadcasts to [batch, variant], and `vectors` to [batch, variant, width].

    Returns:
        Whether the answer is then the likeliest, and its probability: [batch, variant, 2].
    """
    variants = max(layers.shape[1], vectors.shape[1])
    layers = layers.expand(len(answers), variants).reshape(-1, 1)
    vectors = vectors.expand(-1, variants, -1).flatten(0, 1)
    repeated = Prompts(*(part.repeat_interleave(variants, 0) for part in prompts))
    write: dict[Address, Edit] = {
        ("resid_post", layer): repeated.edit((vectors * (layers == layer)).add)
        for layer in layers.unique().tolist()
    }
    logits, answers = repeated.run(model, write=write)[0], answers.repeat_interleave(variants)
    return torch.stack([hits(logits, answers), _probability(logits, answers)], 1).view(
        -1, variants, 2
    )


def _probability(logits: Tensor, answers: Tensor) -> Tensor:
    return logits.softmax(-1).gather(-1, answers[:, None])[:, 0]
