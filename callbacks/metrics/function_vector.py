"""Function vectors, after Todd et al. (arXiv 2310.15213)."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from emergence.callbacks.measuring.figures import heat_maps, lines
from emergence.callbacks.measuring.metric import Metric, Rows, Summary
from emergence.callbacks.measuring.prompts import Prompts, hits, pad, require_next_token
from emergence.datamodules.stream import Stream
from emergence.datamodules.task_prompts import TaskPrompts
from emergence.errors import require, require_at_least
from emergence.lightning_modules.model import Model
from emergence.lightning_modules.sites import Address, Edit
from emergence.onsets import Mechanism, Stages

NULL_DRAWS = 7
"""Each null is a mean over this many vectors, or over all other tasks if those are fewer."""


@dataclass(frozen=True)
class TaskVectors:
    """The function vectors of one model.

    Attributes:
        vectors: Each task's function vector, [task, width].
        layer: The layer after which they are added.
        effects: Each head's average indirect effect, [layer, head].
        chosen: Which heads are summed, [layer, head].
    """

    vectors: Tensor
    layer: int
    effects: Tensor
    chosen: Tensor


@dataclass
class FunctionVector(Metric):
    """Whether a few heads' mean output on a task's prompts makes a bare query follow that task.

    `score` is the zero-shot accuracy with the vector added, minus the accuracy without it. The
    heads and the layer are chosen on half of each task's inputs, and the score is measured on the
    other half. Its null is the highest of 0, `other_task` (another task's vector) and `random` (a
    random vector of the same norm).

    Args:
        shots: Examples in a prompt.
        prompts: Prompts per task over which the heads' outputs are averaged.
        shuffled_prompts: Prompts per task with shuffled answers, on which every head is patched in
            turn to rank the heads.
        queries: The most queries per task that are used to choose the layer, and the most that are
            scored.
        heads: How many heads are summed; null means 10, or a quarter of all heads if that is fewer.
        chunk: Prompts in one pass.
    """

    shots: int = 10
    prompts: int = 64
    shuffled_prompts: int = 16
    queries: int = 64
    heads: int | None = None
    chunk: int = 32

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
        """Draw every set of prompts. Only `scored` and `few_shot` query the held-out inputs."""
        source, rng = _source(stream), stream.rng("function vector")
        sets: dict[str, list[tuple[list[int], int, int]]] = {}
        for task, count in enumerate(source.pair_counts()):
            # Tasks of the same size are split alike, so an input that they share is never both seen
            # and held out.
            order = stream.rng("function vector", count).permutation(count)
            held_out, seen = order[: count // 2], order[count // 2 :]
            examples = seen if len(seen) > self.shots else order
            for name, queries, shots in (
                ("clean", np.resize(seen, self.prompts), self.shots),
                ("shuffled", np.resize(rng.permutation(seen), self.shuffled_prompts), self.shots),
                ("choosing", seen[: self.queries], 0),
                ("scored", held_out[: self.queries], 0),
                ("few_shot", held_out[: self.queries], self.shots),
            ):
                for query in queries.tolist():
                    shown = rng.choice(examples[examples != query], shots, replace=False)
                    answers = rng.permutation(shown) if name == "shuffled" else shown
                    prompt = source.prompt(task, shown.tolist(), answers.tolist(), query)
                    sets.setdefault(name, []).append((prompt, task, source.answer(task, query)))
        rows = {}
        for name, drawn in sets.items():
            prompts, tasks, answer_ids = zip(*drawn, strict=True)
            labels = {"task": torch.tensor(tasks), "answer": torch.tensor(answer_ids)}
            rows[name] = pad(prompts)._asdict() | labels
        return rows

    def prepare(self, stream: Stream, model: Model) -> Rows:
        self._sets = self._draw(stream)
        self._tasks = len(_source(stream).pair_counts())
        rng = stream.rng("function vector", "directions")
        directions = torch.as_tensor(rng.normal(size=(NULL_DRAWS, self._tasks, model.width)))
        self._directions = torch.nn.functional.normalize(directions, dim=-1).float()
        few_shot = self._sets["few_shot"]
        return self._sets["scored"] | {f"few_shot_{name}": few_shot[name] for name in few_shot}

    def _chunks(self, name: str, model: Model) -> Iterator[tuple[Prompts, Tensor, Tensor]]:
        rows = self._sets[name]
        parts = (rows[key].split(self.chunk) for key in ("tokens", "last", "task", "answer"))
        for part in zip(*parts, strict=True):
            tokens, last, task, answer = (tensor.to(model.device) for tensor in part)
            yield Prompts(tokens[:, : int(last.max()) + 1], last), task, answer

    def fit(self, model: Model) -> TaskVectors:
        """Build each task's vector, and choose the layer after which it is added."""
        means = self._mean_outputs(model)
        effects = self._indirect_effects(model, means)
        count = self.heads or max(1, min(10, effects.numel() // 4))
        ranks = effects.flatten().argsort(descending=True, stable=True).argsort()
        chosen = (ranks < count).view_as(effects)
        vectors = means.new_zeros(self._tasks, model.width)
        for layer, heads in enumerate(chosen):
            projection = model.output_projection(layer)[heads]
            vectors += torch.einsum("thd,hdw->tw", means[:, layer, heads], projection)
        totals = torch.zeros(model.layers, 2, device=model.device)
        for prompts, task, answer in self._chunks("choosing", model):
            for layer in range(model.layers):
                logits = _steered(model, prompts, layer, vectors[task])
                totals[layer, 0] += hits(logits, answer).sum()
                totals[layer, 1] += _probability(logits, answer).sum()
        # Choose the layer with the most correct answers, breaking ties by their probability.
        best = max(range(model.layers), key=lambda layer: totals[layer].tolist())
        return TaskVectors(vectors, best, effects, chosen)

    def _mean_outputs(self, model: Model) -> Tensor:
        """Each task's mean `z` at the last position, [task, layer, head, head width]."""
        shape = (self._tasks, model.layers, *model.output_projection(0).shape[:2])
        total = torch.zeros(shape, device=model.device)
        for prompts, task, _ in self._chunks("clean", model):
            trace = model.run(prompts.tokens, read="z", logits=False)
            last = [prompts.at_last(trace["z", layer]) for layer in range(model.layers)]
            # Unlike index_add_, this sums in the same order on every GPU.
            total.index_put_((task,), torch.stack(last, 1), accumulate=True)
        return total / self.prompts

    def _indirect_effects(self, model: Model, means: Tensor) -> Tensor:
        """Each head's average indirect effect, [layer, head].

        It is the increase in P(answer) on shuffled prompts when the head's output is replaced by
        its mean for the task.
        """
        total = torch.zeros(model.layers, model.heads, device=model.device)
        heads = torch.eye(model.heads, dtype=torch.bool, device=model.device)[..., None]
        for prompts, task, answer in self._chunks("shuffled", model):
            logits, clean = prompts.run(model, ["resid_pre"])
            before = _probability(logits, answer)
            for layer, head in np.ndindex(model.layers, model.heads):
                write: dict[Address, Edit] = {
                    ("resid_pre", layer): clean["resid_pre", layer],
                    ("z", layer): prompts.replace(means[task, layer], heads[head]),
                }
                logits, _ = prompts.run(model, write=write, start=layer)
                total[layer, head] += (_probability(logits, answer) - before).sum()
        return total / (self._tasks * self.shuffled_prompts)

    def measure(self, model: Model, inputs: Rows, fitted: TaskVectors) -> Rows:
        prompts = Prompts(inputs["tokens"], inputs["last"])
        task, answer = inputs["task"], inputs["answer"]
        zero_shot = hits(prompts.run(model)[0], answer)

        def gain(vectors: Tensor, layer: int = fitted.layer) -> Tensor:
            return hits(_steered(model, prompts, layer, vectors[task]), answer) - zero_shot

        few_shot = Prompts(inputs["few_shot_tokens"], inputs["few_shot_last"])
        random = self._directions.to(model.device) * fitted.vectors.norm(dim=-1, keepdim=True)
        rows = {
            "zero_shot_accuracy": zero_shot,
            "few_shot_accuracy": hits(few_shot.run(model)[0], answer),
            "by_layer": torch.stack([gain(fitted.vectors, n) for n in range(model.layers)], 1),
            "random": torch.stack([gain(vectors) for vectors in random], 1),
        }
        if shifts := range(1, min(self._tasks, NULL_DRAWS + 1)):
            rows["other_task"] = torch.stack([gain(fitted.vectors.roll(n, 0)) for n in shifts], 1)
        return rows

    def summarize(self, rows: Rows, fitted: TaskVectors) -> Summary:
        by_layer = rows["by_layer"].double().mean(0).numpy()
        scalars = {name: float(rows[name].double().mean()) for name in rows if name != "by_layer"}
        null = max(0.0, scalars["random"], scalars.get("other_task", 0.0))
        effects = fitted.effects.cpu().numpy()
        curves = {"task's vector": by_layer, "null": np.full_like(by_layer, null)}
        return Summary(
            scalars={"score": float(by_layer[fitted.layer]), **scalars, "layer": fitted.layer},
            nulls={"score": null, "few_shot_accuracy": scalars["zero_shot_accuracy"]},
            arrays={
                "score_by_layer": by_layer,
                "indirect_effect": effects,
                "heads": fitted.chosen.cpu().numpy(),
                "vectors": fitted.vectors.cpu().numpy(),
            },
            figures={
                "heads": lambda: heat_maps({"indirect effect": effects}, "head", "layer", None),
                "layers": lambda: lines(curves, "added after layer", "gain in accuracy"),
            },
        )

    def onsets(self) -> list[Mechanism | Stages]:
        return [Mechanism("few_shot_accuracy"), Mechanism("score")]


def _source(stream: Stream) -> TaskPrompts:
    source = getattr(stream.language, "task_prompts", None)
    require(
        source is not None,
        f"{type(stream.language).__name__} has no tasks; use Tasks, alone or in a Mixture, "
        "or measure ContextPatching instead",
    )
    return source  # type: ignore[return-value]


def _steered(model: Model, prompts: Prompts, layer: int, vectors: Tensor) -> Tensor:
    """The logits with vectors [batch, width] added after a layer, at the last position."""
    return prompts.run(model, write={("resid_post", layer): prompts.edit(vectors.add)})[0]


def _probability(logits: Tensor, answers: Tensor) -> Tensor:
    return logits.softmax(-1).gather(-1, answers[:, None])[:, 0]
