"""Probe each layer for a leaf's ancestors, after Garnier-Brun et al. (arXiv 2408.15138)."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from emergence.callbacks.measuring.figures import HeatMaps
from emergence.callbacks.measuring.metric import Metric, Rows, Summary
from emergence.callbacks.measuring.nulls import on_untrained
from emergence.datamodules.languages.filtered_tree.language import FilteredTree
from emergence.datamodules.stream import Stream
from emergence.errors import UserError, require_at_least
from emergence.lightning_modules.model import Model, seeded
from emergence.onsets import Mechanism, Stages

POSITIONS = 16
"""The most positions that are probed in each window."""

BATCH = 256
RATE = 0.02
SMALLEST_SCALE = 1e-4


class Probes(nn.Module):
    """A separate classifier for each layer and height, all computed in one batched product."""

    def __init__(self, vectors: Tensor, heights: int, hidden: int, symbols: int) -> None:
        super().__init__()
        _, layers, width = vectors.shape
        self.centre, self.scale = vectors.mean(0), vectors.std(0, correction=0) + SMALLEST_SCALE
        sizes = [width, hidden, symbols] if hidden else [width, symbols]
        self.weights, self.biases = nn.ParameterList(), nn.ParameterList()
        for reads, writes in pairwise(sizes):
            self.weights.append(torch.randn(layers, heights, reads, writes) * reads**-0.5)
            self.biases.append(torch.zeros(layers, heights, 1, writes))

    def forward(self, vectors: Tensor) -> Tensor:
        """Map vectors [example, layer, width] to logits [example, symbol, layer, height]."""
        values = ((vectors - self.centre) / self.scale).transpose(0, 1)[:, None]
        for index, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            values = (values.relu() if index else values) @ weight + bias
        return values.permute(2, 3, 0, 1)


@dataclass
class AncestorProbe(Metric):
    """How accurately a probe reads a token's ancestors in the tree from each layer's output.

    `layerL/heightH` probes the output of layer L, which is also the output of the encoder
    truncated there; `heightH` is the best layer's. The null is the better of `untrained/...`, the
    same probe on an untrained model, and `majority/heightH`, each position's commonest ancestor.
    `exact/heightH` is the accuracy of belief propagation that sees every leaf.

    Args:
        fit_windows: Windows that the probes are fitted on.
        windows: Held-out windows that the probes are scored on.
        hidden: Units in a probe's hidden layer; 0 makes it linear.
        steps: Adam steps in each fit.
        filtering: The filtering level of the probed windows; null uses the language's own.
        chunk: Windows in one pass.
        stride: Measure at every `stride`-th scheduled step.
    """

    fit_windows: int = 2048
    windows: int = 1024
    hidden: int = 64
    steps: int = 300
    filtering: int | None = None
    chunk: int = 128
    stride: int = 4

    def _tree(self, stream: Stream) -> FilteredTree:
        language = stream.language
        if not isinstance(language, FilteredTree):
            raise UserError("it needs the language FilteredTree")
        if self.filtering is None:
            return language
        tree = replace(language, filtering=self.filtering)
        tree.restore(language.tables)
        return tree

    def check(self, stream: Stream, model: Model) -> None:
        stream.check_counts(fit_windows=self.fit_windows, windows=self.windows)
        require_at_least(1, steps=self.steps)
        require_at_least(0, hidden=self.hidden)
        model.require_sites("resid_post")
        self._tree(stream)

    def prepare(self, stream: Stream, model: Model) -> Rows:
        tree = self._tree(stream)
        self._symbols = tree.labels
        self._heights = [tree.depth - level for level in tree.levels[-2::-1]]
        self._training, nodes = self._examples(stream, tree, "probe", self.fit_windows)
        inputs, _ = self._examples(stream, tree, "test", self.windows)

        # `bincount` takes no negative number, and a node that filtering removes is -1.
        commonest = np.array([np.bincount(symbols + 1).argmax() - 1 for symbols in nodes.T])
        places, truth = inputs["positions"].numpy(), inputs["ancestors"].numpy()
        self._constants = {}
        for index, height in enumerate(self._heights):
            beliefs = tree.node_posterior(inputs["tokens"].numpy(), tree.depth - height)
            guesses = {
                "majority": commonest[(tree.context + places) >> height],
                "exact": np.take_along_axis(beliefs.argmax(-1), places >> height, axis=1),
            }
            for name, guess in guesses.items():
                self._constants[f"{name}/height{height}"] = float(
                    np.mean(guess == truth[..., index])
                )

        def untrained_hits(untrained: Model) -> dict[str, np.ndarray]:
            probes = self.fit(untrained)
            hits = [_hits(untrained, part, probes) for part in self._chunks(inputs, untrained)]
            return {"untrained": torch.cat(hits).cpu().numpy()}

        hits = on_untrained(self, stream, model, untrained_hits)["untrained"]
        return inputs | {"untrained": torch.as_tensor(hits)}

    def _examples(
        self, stream: Stream, tree: FilteredTree, split: str, count: int
    ) -> tuple[Rows, np.ndarray]:
        """Draw unmasked windows, with the positions to probe and the ancestors of those.

        The second result holds all the nodes of each window's tree.
        """
        windows = tree.draw(stream.key("ancestors", split), np.arange(count))
        positions = stream.rng(split).random(windows.tokens.shape).argsort(1)[:, :POSITIONS]
        above = (tree.context + positions[..., None]) >> np.array(self._heights)
        ancestors = windows.latents["nodes"][np.arange(count)[:, None, None], above]
        rows = {"tokens": windows.tokens, "positions": positions, "ancestors": ancestors}
        return {name: torch.tensor(part) for name, part in rows.items()}, windows.latents["nodes"]

    def _chunks(self, inputs: Rows, model: Model) -> Iterator[Rows]:
        for parts in zip(*(rows.split(self.chunk) for rows in inputs.values()), strict=True):
            yield {name: part.to(model.device) for name, part in zip(inputs, parts, strict=True)}

    def fit(self, model: Model) -> Probes:
        vectors = torch.cat([_vectors(model, part) for part in self._chunks(self._training, model)])
        ancestors = self._training["ancestors"].flatten(0, 1).to(model.device)
        with seeded(0), torch.enable_grad():
            probes = Probes(vectors, len(self._heights), self.hidden, self._symbols).to(
                model.device
            )
            optimizer = torch.optim.Adam(probes.parameters(), RATE)
            schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.0, self.steps)
            for batch in torch.randint(len(vectors), (self.steps, BATCH)):
                truth = ancestors[batch, None].expand(-1, model.layers, -1)
                optimizer.zero_grad()
                # CUDA has no deterministic loss for logits of more than two axes.
                logits = probes(vectors[batch]).movedim(1, -1).flatten(0, -2)
                functional.cross_entropy(logits, truth.ravel()).backward()
                optimizer.step()
                schedule.step()
        return probes.requires_grad_(False)

    def measure(self, model: Model, inputs: Rows, probes: Probes) -> Rows:
        return {"hits": _hits(model, inputs, probes), "untrained": inputs["untrained"]}

    def summarize(self, rows: Rows, probes: Probes) -> Summary:
        accuracy, untrained = rows["hits"].mean(0).numpy(), rows["untrained"].mean(0).numpy()
        summary = Summary(scalars=dict(self._constants))
        for height, scores, controls in zip(self._heights, accuracy.T, untrained.T, strict=True):
            results = {f"height{height}": (scores.max(), controls.max())}
            for layer, pair in enumerate(zip(scores, controls, strict=True)):
                results[f"layer{layer}/height{height}"] = pair
            for name, (score, control) in results.items():
                summary.scalars |= {name: float(score), f"untrained/{name}": float(control)}
                summary.nulls[name] = max(
                    float(control), self._constants[f"majority/height{height}"]
                )
        # Columns are heights, so a height that has no ancestors stays blank.
        tables = np.full((2, len(accuracy), self._heights[-1] + 1), np.nan)
        tables[..., self._heights] = accuracy, untrained
        summary.arrays = panels = {"accuracy": tables[0], "untrained": tables[1]}
        summary.figures["accuracy"] = HeatMaps(panels, "height", "layer")
        return summary

    def onsets(self) -> list[Mechanism | Stages]:
        return [Mechanism(f"height{height}") for height in self._heights]


def _hits(model: Model, inputs: Rows, probes: Probes) -> Tensor:
    """Each probe's accuracy in each window, [window, layer, height]."""
    guesses = probes(_vectors(model, inputs)).argmax(1).unflatten(0, inputs["positions"].shape)
    return (guesses == inputs["ancestors"][:, :, None]).double().mean(1)


def _vectors(model: Model, inputs: Rows) -> Tensor:
    """Each layer's output at the probed positions, [window × position, layer, width]."""
    residual = model.run(inputs["tokens"], read="resid_post", logits=False)["resid_post"]
    probed = residual.transpose(1, 2).take_along_dim(inputs["positions"][..., None, None], dim=1)
    return probed.flatten(0, 1)
