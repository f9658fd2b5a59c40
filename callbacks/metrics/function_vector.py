"""Function vectors, after Todd et al. (arXiv 2310.15213)."""

import logging
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from emergence.callbacks.measuring.figures import heat_maps, lines
from emergence.callbacks.measuring.metric import Metric, Rows, Summary
from emergence.callbacks.measuring.prompts import Prompts, hits, require_next_token
from emergence.callbacks.measuring.standard_errors import REFITS
from emergence.callbacks.measuring.task_vectors import (
    SPLITS,
    TaskVectors,
    VectorFinder,
    draw_prompts,
    steered,
)
from emergence.datamodules.stream import Stream
from emergence.datamodules.task_prompts import TaskPrompts
from emergence.errors import require, require_at_least
from emergence.lightning_modules.model import Model
from emergence.onsets import Mechanism, Stages

logger = logging.getLogger(__name__)

CONTROLS = ("random", "other_task")

NULL_DRAWS = 7
"""Each null is a mean over this many vectors, or over all other tasks if those are fewer."""

FEWEST_PAIRS = 64
"""With fewer pairs in all, luck on a handful of them would be enough to pass the margin."""


@dataclass
class FunctionVector(Metric):
    """Whether a few heads' mean output on a task's prompts makes a bare query follow that task.

    `score` is the zero-shot accuracy with the vector added, minus the accuracy without it. Each
    task's inputs are split in two, and each half is scored with the heads, the vector and the layer
    that were chosen on the other. The score is a mean over four such splits. The null is the
    highest of 0, `other_task` (another task's vector) and `random` (a random vector of the same
    norm). `layer`, and the arrays of heads and vectors, are those of the first split's first half.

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
        counts = self.prompts, self.shuffled_prompts, self.queries
        return draw_prompts(stream, _source(stream), self.shots, *counts)

    def prepare(self, stream: Stream, model: Model) -> Rows:
        sets, counts = self._draw(stream), _source(stream).pair_counts()
        self._tasks, self._pairs = len(counts), sum(counts)
        if self._pairs < FEWEST_PAIRS:
            logger.warning(
                "note: FunctionVector has no onset, since that needs %d pairs in all", FEWEST_PAIRS
            )
        rng = stream.rng("function vector", "directions")
        directions = torch.as_tensor(rng.normal(size=(self._tasks, NULL_DRAWS, model.width)))
        self._directions = functional.normalize(directions, dim=-1).float()
        self._finder = VectorFinder(stream, counts, sets, rng, self.chunk)
        few_shot = {f"few_shot_{name}": sets["few_shot"][name] for name in ("tokens", "last")}
        return sets["bare"] | few_shot

    def fit(self, model: Model) -> list[TaskVectors]:
        """Build each task's vectors and choose their layers; then the same for each refit."""
        heads = self.heads or max(1, min(10, model.layers * model.heads // 4))
        return self._finder.find(model, heads)

    def measure(self, model: Model, inputs: Rows, fits: list[TaskVectors]) -> Rows:
        """Each gain is a mean over the splits. `score` also has the refits, on its second axis."""
        prompts = Prompts(inputs["tokens"], inputs["last"])
        few_shot = Prompts(inputs["few_shot_tokens"], inputs["few_shot_last"])
        task, answer = inputs["task"], inputs["answer"]
        shifts = torch.arange(1, min(self._tasks, NULL_DRAWS + 1), device=model.device)
        rows = {
            "zero_shot_accuracy": hits(prompts.run(model)[0], answer),
            "few_shot_accuracy": hits(few_shot.run(model)[0], answer),
        }

        def gain(layers: Tensor, vectors: Tensor) -> Tensor:
            right = steered(model, prompts, answer, layers, vectors)[..., 0]
            return right - rows["zero_shot_accuracy"][:, None]

        gains: dict[str, list[Tensor]] = defaultdict(list)
        for number, fit in enumerate(fits):
            other_half = 1 - fit.halves[inputs["query"], None]
            own, layers = fit.vectors[other_half, task[:, None]], fit.layers[other_half]
            gains["score"].append(gain(layers, own)[:, 0])
            if number < SPLITS:
                random = self._directions.to(model.device)[task] * own.norm(dim=-1, keepdim=True)
                gains["random"].append(gain(layers, random).mean(1))
                if len(shifts):
                    others = fit.vectors[other_half, task[:, None] - shifts]
                    gains["other_task"].append(gain(layers, others).mean(1))
                every_layer = torch.arange(model.layers, device=model.device)[None]
                gains["by_layer"].append(gain(every_layer, own))
        for name, values in gains.items():
            rows[name] = torch.stack(values, 1).unflatten(1, (-1, SPLITS)).mean(2)
        return rows

    def summarize_scalars(
        self, rows: Mapping[str, Tensor], fits: list[TaskVectors], refit: int = 0
    ) -> Summary:
        controls = {name: float(rows[name].double().mean()) for name in CONTROLS if name in rows}
        score = float(rows["score"][:, refit].double().mean())
        summary = Summary({"score": score, **controls}, {"score": max(0.0, *controls.values())})
        if refit == 0:
            for name in ("zero_shot_accuracy", "few_shot_accuracy"):
                summary.scalars[name] = float(rows[name].double().mean())
            summary.nulls["few_shot_accuracy"] = summary.scalars["zero_shot_accuracy"]
        return summary

    def summarize(self, rows: Rows, fits: list[TaskVectors]) -> Summary:
        summary, fitted = self.summarize_scalars(rows, fits), fits[0]
        summary.refits = [self.summarize_scalars(rows, fits, 1 + n) for n in range(REFITS)]
        summary.coverage = len(rows["score"]) / self._pairs
        summary.scalars["layer"] = int(fitted.layers[0])
        summary.heads["score"] = list(map(tuple, fitted.chosen[0].nonzero().tolist()))
        by_layer = rows["by_layer"][:, 0].double().mean(0).numpy()
        effects = fitted.effects[0].cpu().numpy()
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


def _source(stream: Stream) -> TaskPrompts:
    source = getattr(stream.language, "task_prompts", None)
    require(
        source is not None,
        f"{type(stream.language).__name__} has no tasks; use Tasks, or Phrases with inventories, "
        "or measure ContextPatching instead",
    )
    return source  # type: ignore[return-value]
