"""The circuit of attention heads that a behaviour rests on."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor

from emergence.callbacks.measuring.ablation import ACCURACY, COUNT, Ablations
from emergence.callbacks.measuring.circuit_search import CircuitSearch
from emergence.callbacks.measuring.figures import HeatMaps
from emergence.callbacks.measuring.heads import default_period, draw_distinct, unmatched
from emergence.callbacks.measuring.metric import Chunk, Metric, Rows, Summary
from emergence.callbacks.measuring.prompts import require_next_token
from emergence.datamodules.examples import IGNORED
from emergence.datamodules.stream import Stream
from emergence.errors import require, require_at_least, require_share
from emergence.lightning_modules.inputs import Inputs
from emergence.lightning_modules.model import Model
from emergence.lightning_modules.sites import HEAD_INPUTS
from emergence.onsets import Mechanism, Stages
from emergence.run.circuit import HeadCircuit

logger = logging.getLogger(__name__)

RANDOM_SETS = 16


@dataclass
class Circuit(Metric):
    """Which attention heads a behaviour depends on, and which earlier heads feed them.

    A head is ablated by giving it its output on a donor input. `behaviour` is the accuracy, and its
    null is the accuracy with every head ablated. `effect/layerL/headH` is the accuracy that is lost
    without one head. Heads can stand in for each other, so a small necessary set is searched for,
    without which the behaviour falls to its null. `necessity` is the accuracy that is lost without
    that set, and its null is what random sets of the same `size` lose. The set and the paths
    between heads are found on other examples than those that are scored.

    Args:
        behaviour: `copying` is recall on a repeated sequence of distinct ids, whose donor has
            another first half. `targets` is the run's own objective on held-out windows, whose
            donors are other windows.
        positions: For `targets`, score only these positions of a window.
        answers: For `targets`, score only the positions whose target is one of these words.
        examples: How many examples are scored.
        search_examples: How many others the circuit is found on.
        remaining: The share of the behaviour, above its null, that may be left without the set.
        most_heads: The largest set to try.
        weakest_path: The least share of the behaviour's logit that a path must carry to count.
        chunk: Examples in one pass.
        stride: Measure at every `stride`-th scheduled step, and at the first and last.
    """

    behaviour: Literal["copying", "targets"] = "copying"
    positions: list[int] | None = None
    answers: list[str] | None = None
    examples: int = 32
    search_examples: int = 16
    remaining: float = 0.1
    most_heads: int = 16
    weakest_path: float = 0.05
    chunk: int = 16
    stride: int = 2

    def check(self, stream: Stream, model: Model) -> None:
        require_at_least(2, examples=self.examples, search_examples=self.search_examples)
        stream.check_counts(examples=self.examples, search_examples=self.search_examples)
        require_at_least(1, most_heads=self.most_heads)
        require(
            0 < self.remaining < 1, f"remaining is {self.remaining}; it must be between 0 and 1"
        )
        require_share(weakest_path=self.weakest_path)
        model.require_sites("resid_pre", "z")
        if self.behaviour == "copying":
            require_next_token(stream, model)
            require(
                self.positions is None and self.answers is None,
                "positions and answers choose among a window's targets; set behaviour to targets",
            )
            require(
                default_period(stream.language) >= 4,
                "copying needs 4 words, and a context of 8 tokens",
            )
        require(
            not stream.shape.root or (self.positions is None and self.answers is None),
            "a root label has no positions or words; leave out positions and answers",
        )
        context = stream.language.context
        require(
            all(0 <= position < context for position in self.positions or ()),
            f"positions is {self.positions}; a window has positions 0 to {context - 1}",
        )

    def prepare(self, stream: Stream, model: Model) -> Chunk:
        count = self.search_examples + self.examples
        drawn = (
            self._repeats(stream, count)
            if self.behaviour == "copying"
            else self._windows(stream, count)
        )
        searched, scored = slice(self.search_examples), slice(self.search_examples, None)
        require(
            all((drawn["targets"][part] != IGNORED).any() for part in (searched, scored)),
            "the examples have no such target; choose other positions or answers, or more examples",
        )
        self._searched = [
            {name: rows[searched][first : first + self.chunk] for name, rows in drawn.items()}
            for first in range(0, self.search_examples, self.chunk)
        ]
        self._finds_paths = set(HEAD_INPUTS) <= set(model.sites)
        if not self._finds_paths:
            logger.warning(
                "note: Circuit finds no paths between heads, since that needs the sites %s",
                ", ".join(HEAD_INPUTS),
            )
        draws = stream.rng("circuit", "random sets").random(
            (RANDOM_SETS, model.layers * model.heads)
        )
        self._ranks = torch.as_tensor(draws.argsort(1)).unflatten(1, (model.layers, model.heads))
        return {name: rows[scored] for name, rows in drawn.items()}

    def _repeats(self, stream: Stream, count: int) -> Chunk:
        rng = stream.rng("circuit")
        ids = draw_distinct(stream.language, rng, count, default_period(stream.language))
        targets = np.concatenate([np.full_like(ids, IGNORED), np.roll(ids, -1, axis=1)], axis=1)
        return {
            "inputs": Inputs(torch.as_tensor(np.tile(ids, 2))),
            "donors": Inputs(torch.as_tensor(unmatched(ids, stream.language, rng))),
            "targets": torch.as_tensor(targets),
        }

    def _windows(self, stream: Stream, count: int) -> Chunk:
        own = stream.examples("validation", np.arange(count))
        donors = stream.examples("validation", count + np.arange(count))
        scored = own.targets != IGNORED
        if self.positions is not None:
            scored &= np.isin(np.arange(scored.shape[1]), self.positions)
        if self.answers is not None:
            scored &= np.isin(own.targets, stream.language.encode(self.answers))
        return {
            "inputs": Inputs.from_examples(own),
            "donors": Inputs.from_examples(donors),
            "targets": torch.as_tensor(np.where(scored, own.targets, IGNORED)),
        }

    def fit(self, model: Model) -> HeadCircuit:
        """Find the circuit."""
        chunks = [
            Ablations(model, {name: rows.to(model.device) for name, rows in chunk.items()})
            for chunk in self._searched
        ]
        search = CircuitSearch(model, chunks)
        return search.find(self.remaining, self.most_heads, self.weakest_path, self._finds_paths)

    def measure(self, model: Model, inputs: Chunk, circuit: HeadCircuit) -> Rows:
        """Count each example's correct answers. `without_one` is [batch, layer, head]."""
        ablations, device = Ablations(model, inputs), model.device
        necessary = torch.as_tensor(circuit.necessary, device=device)
        singles = torch.eye(necessary.numel(), dtype=torch.bool, device=device)

        def correct(sets: Tensor) -> Tensor:
            scores = [ablations.without(each.view_as(necessary))[:, ACCURACY] for each in sets]
            return torch.stack(scores, 1)

        return {
            "positions": ablations.intact[:, COUNT],
            "intact": ablations.intact[:, ACCURACY],
            "without_all": correct(torch.ones_like(singles[:1]))[:, 0],
            "without_set": correct(necessary[None])[:, 0],
            "without_random": correct(self._ranks.to(device) < necessary.sum()).mean(1),
            "without_one": correct(singles).unflatten(1, necessary.shape),
        }

    def summarize_scalars(self, rows: Mapping[str, Tensor], circuit: HeadCircuit) -> Summary:
        positions = max(float(rows["positions"].sum()), 1.0)
        accuracy = {name: rows[name].double().numpy().sum(0) / positions for name in rows}
        intact = float(accuracy["intact"])
        summary = Summary(arrays={"effects": intact - accuracy["without_one"]})
        pairs = {
            "behaviour": (intact, accuracy["without_all"]),
            "necessity": (intact - accuracy["without_set"], intact - accuracy["without_random"]),
        }
        for (layer, head), effect in np.ndenumerate(summary.arrays["effects"]):
            pairs[f"effect/layer{layer}/head{head}"] = effect, 0.0
        for name, (value, null) in pairs.items():
            summary.scalars[name], summary.nulls[name] = float(value), float(null)
        return summary

    def summarize(self, rows: Rows, circuit: HeadCircuit) -> Summary:
        summary = self.summarize_scalars(rows, circuit)
        effects = {"accuracy lost without one head": summary.arrays["effects"]}
        summary.scalars |= {"size": int(circuit.necessary.sum()), "paths": len(circuit.paths())}
        summary.arrays |= vars(circuit)
        summary.heads["necessity"] = [
            (layer, head) for layer, head in np.argwhere(circuit.necessary)
        ]
        summary.figures["effects"] = HeatMaps(effects, "head", "layer")
        summary.figures["circuit"] = lambda: _drawing(circuit)
        return summary

    def onsets(self) -> list[Mechanism | Stages]:
        return [Mechanism("behaviour"), Mechanism("necessity")]


def _drawing(circuit: HeadCircuit) -> Figure:
    figure = Figure(figsize=(6.4, 1.6 + 0.7 * min(len(circuit.necessary), 12)), dpi=90)
    circuit.draw(axes := figure.add_axes((0, 0, 0.68, 1)))
    axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    return figure
