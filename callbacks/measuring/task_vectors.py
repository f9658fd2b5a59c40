"""Find function vectors, once from each half of each task's inputs."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from emergence.callbacks.measuring.metric import Rows
from emergence.callbacks.measuring.prompts import Prompts, hits, pad, read_out
from emergence.callbacks.measuring.standard_errors import REFITS
from emergence.datamodules.stream import Stream
from emergence.datamodules.task_prompts import TaskPrompts
from emergence.lightning_modules.model import Model
from emergence.lightning_modules.sites import Address, Edit

SPLITS = 4
"""How many splits a score is averaged over. Now and then, one split alone halves the score."""

CANDIDATES = 3
"""A refit chooses among this many of the measurement's best layers, since each costs a pass."""

FITS = SPLITS * (1 + REFITS)
LABELS = ("task", "answer", "pair", "query")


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


def _order(stream: Stream, count: int, fit: int) -> np.ndarray:
    """The pairs in a random order, whose halves are the split.

    Tasks of the same size are split alike, so an input that they share is in the same half of each.
    """
    return stream.rng("function vector", count, fit).permutation(count)


def draw_prompts(
    stream: Stream, source: TaskPrompts, shots: int, clean: int, shuffled: int, queries: int
) -> dict[str, Rows]:
    """Draw the sets of prompts `clean`, `shuffled`, `bare` and `few_shot`, with their `LABELS`.

    The counts are for each task and half. The last two sets have one prompt for each query, and a
    prompt's `query` is a row of those.
    """
    rng = stream.rng("function vector")
    sets: dict[str, list[tuple[list[int], int, int, int, int]]] = defaultdict(list)
    for task, count in enumerate(source.pair_counts()):
        order = _order(stream, count, 0)
        for half in np.split(order, [count // 2]):
            examples = half if len(half) > shots else order
            first, places = len(sets["bare"]), np.arange(min(len(half), queries))
            asked = {
                "clean": np.resize(places, clean),
                "shuffled": np.resize(rng.permutation(places), shuffled),
                "bare": places,
                "few_shot": places,
            }
            for name, place in [(kind, int(each)) for kind in asked for each in asked[kind]]:
                pair, size = int(half[place]), 0 if name == "bare" else shots
                shown = rng.choice(examples[examples != pair], size, replace=False)
                answers = rng.permutation(shown) if name == "shuffled" else shown
                prompt = source.prompt(task, shown.tolist(), answers.tolist(), pair)
                sets[name].append((prompt, task, source.answer(task, pair), pair, first + place))
    rows = {}
    for name, drawn in sets.items():
        prompts, *labels = zip(*drawn, strict=True)
        named = zip(LABELS, map(torch.tensor, labels), strict=True)
        rows[name] = pad(prompts)._asdict() | dict(named)
    return rows


class VectorFinder:
    """Finds a model's function vectors on fixed prompts.

    Each fit splits the inputs anew, with no further pass over the long prompts. The first `SPLITS`
    fits are the measurement. Each later group of as many is a refit, which weights the prompts at
    random (the Bayesian bootstrap).

    Args:
        stream: Seeds the splits.
        counts: How many pairs each task has.
        sets: The result of `draw_prompts`.
        rng: Draws the weights.
        chunk: Prompts in one pass.

    Attributes:
        halves: The half that each query is in, [fit, query].
    """

    def __init__(
        self,
        stream: Stream,
        counts: list[int],
        sets: dict[str, Rows],
        rng: np.random.Generator,
        chunk: int,
    ) -> None:
        self.sets, self._tasks, self._chunk = sets, len(counts), chunk
        tasks, pairs = sets["bare"]["task"], sets["bare"]["pair"]
        self.halves = torch.zeros(FITS, len(tasks), dtype=torch.long)
        for fit, (task, count) in product(range(FITS), enumerate(counts)):
            second = torch.as_tensor(_order(stream, count, fit).argsort() >= count // 2).long()
            self.halves[fit, tasks == task] = second[pairs[tasks == task]]
        self._weights = {}  # Each is [prompt, fit, half].
        for name in ("clean", "shuffled"):
            members = functional.one_hot(self.halves[:, sets[name]["query"]], 2).float()
            weights = rng.exponential(size=(REFITS, members.shape[1], 1))
            members[SPLITS:] *= torch.as_tensor(weights.repeat(SPLITS, 0))
            self._weights[name] = members.permute(1, 0, 2)

    def _chunks(self, name: str, model: Model) -> Iterator[tuple[Prompts, Rows, slice]]:
        for first in range(0, len(self.sets[name]["task"]), self._chunk):
            part = slice(first, first + self._chunk)
            rows = {key: values[part].to(model.device) for key, values in self.sets[name].items()}
            tokens = rows["tokens"][:, : int(rows["last"].max()) + 1]
            yield Prompts(tokens, rows["last"]), rows, part

    def find(self, model: Model, heads: int) -> list[TaskVectors]:
        """For each fit, sum this many heads into each task's vector, and choose the layer."""
        means = self._mean_outputs(model)
        effects = self._indirect_effects(model, means[:, 0].mean(1))
        ranks = effects.flatten(2).argsort(descending=True, stable=True).argsort()
        chosen = (ranks < heads).view_as(effects)
        vectors = means.new_zeros(FITS, 2, self._tasks, model.width)
        for layer in range(model.layers):
            kept = means[..., layer, :, :] * chosen[:, :, layer, :, None]
            vectors += torch.einsum("tfshd,hdw->fstw", kept, model.output_projection(layer))
        fits, layers = [], torch.arange(model.layers, device=model.device)
        measured = vectors.new_zeros(model.layers)
        for number, halves in enumerate(self.halves.to(model.device)):
            if number == SPLITS:
                layers = measured.argsort(descending=True, stable=True)[:CANDIDATES].sort().values
            totals = self._judge_layers(model, halves, vectors[number], layers)
            if number < SPLITS:
                measured += totals.sum((0, 2))
            # Choose the layer with the most correct answers, breaking ties by their probability.
            best = [max(range(len(layers)), key=half.__getitem__) for half in totals.tolist()]
            fits.append(
                TaskVectors(halves, vectors[number], layers[best], effects[number], chosen[number])
            )
        return fits

    def _mean_outputs(self, model: Model) -> Tensor:
        """The mean `z` at the last position, [task, fit, half, layer, head, head width]."""
        weights, tasks = self._weights["clean"].to(model.device), self.sets["clean"]["task"]
        shape = (model.layers, *model.output_projection(0).shape[:2])
        total = weights.new_zeros(self._tasks, FITS, 2, *shape)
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
        its mean for the task, [task, layer, head, head width]. That mean is over both halves. One
        half's own mean would favour the heads that tell the halves apart, in a way that no refit
        could repeat.
        """
        weights = self._weights["shuffled"].to(model.device)
        effects = weights.new_zeros(len(weights), model.layers, model.heads)
        heads = torch.eye(model.heads, dtype=torch.bool, device=model.device)[..., None]
        for prompts, rows, part in self._chunks("shuffled", model):
            logits, clean = prompts.run(model, ["resid_pre"])
            before = _probability(logits, rows["answer"])
            own = means[rows["task"]]
            for layer, head in np.ndindex(model.layers, model.heads):
                write: dict[Address, Edit] = {
                    ("resid_pre", layer): clean["resid_pre", layer],
                    ("z", layer): prompts.replace(own[:, layer], heads[head]),
                }
                logits, _ = prompts.run(model, write=write, start=layer)
                effects[part, layer, head] = _probability(logits, rows["answer"]) - before
        return torch.einsum("bfs,blh->fslh", weights / weights.sum(0).clamp(min=1e-9), effects)

    def _judge_layers(
        self, model: Model, halves: Tensor, vectors: Tensor, layers: Tensor
    ) -> Tensor:
        """Sum each half's correct answers and their probabilities, [half, layer, 2]."""
        totals = vectors.new_zeros(2, len(layers), 2)
        for prompts, rows, part in self._chunks("bare", model):
            own = vectors[halves[part], rows["task"], None]
            members = functional.one_hot(halves[part], 2).float()
            judged = steered(model, prompts, rows["answer"], layers[None], own)
            totals += torch.einsum("bs,blj->slj", members, judged)
        return totals


def steered(
    model: Model, prompts: Prompts, answers: Tensor, layers: Tensor, vectors: Tensor
) -> Tensor:
    """Add each of several vectors at each prompt's last position, after a layer of its own.

    `layers` broadcasts to [batch, variant], and `vectors` to [batch, variant, width].

    Returns:
        Whether the answer is then the likeliest, and its probability: [batch, variant, 2].
    """
    variants = max(layers.shape[1], vectors.shape[1])
    layers, vectors = layers.expand(len(answers), variants), vectors.expand(-1, variants, -1)
    used = layers.unique().tolist()
    final = model.layers - 1
    places = {n: ("resid_post", n) if n == final else ("resid_pre", n + 1) for n in used}
    clean = model.run(prompts.tokens, list(places.values()), logits=False)
    judged = vectors.new_empty(len(answers), variants, 2)
    for layer in used:  # The layers up to this one are the same in every variant.
        here = layers == layer
        rows = here.nonzero()[:, 0]
        own = Prompts(prompts.tokens[rows], prompts.last[rows])
        residual = clean[places[layer]][rows]
        residual[torch.arange(len(rows), device=rows.device), own.last] += vectors[here]
        if layer < final:
            logits, _ = own.run(model, write={places[layer]: residual}, start=layer + 1)
        else:
            logits = read_out(model, own.at_last(residual))
        wanted = answers[rows]
        judged[here] = torch.stack([hits(logits, wanted), _probability(logits, wanted)], 1)
    return judged


def _probability(logits: Tensor, answers: Tensor) -> Tensor:
    return logits.softmax(-1).gather(-1, answers[:, None])[:, 0]
