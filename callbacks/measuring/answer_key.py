"""Held-out examples with their oracles' answers, and the marking of a model against them."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor

from emergence.callbacks.measuring.metric import Rows, Summary
from emergence.datamodules.examples import IGNORED, Examples
from emergence.lightning_modules.model import Model

RANKED_PAIRS = 1 << 16
PLOTTED_PAIRS = 2000
TIE = 1e-6
"""Probabilities within this share of the largest tie with it."""


class AnswerKey:
    """One test set.

    Args:
        examples: What the model reads.
        positions: Where it is asked, [window, slot].
        targets: The truth there, `IGNORED` where there is none.
        scored: Which slots count.
        answers: Each oracle's probabilities, [window, slot, output].
        stages: The oracles that a model can reach, simplest first. The others are informed.
        best: The stage that the gaps and the calibration plot refer to.
        rng: Picks the probabilities to rank, where there are too many.

    Attributes:
        inputs: What `mark` takes a chunk of.
        facts: Scalars that do not depend on the model.
    """

    def __init__(
        self,
        examples: Examples,
        positions: np.ndarray,
        targets: np.ndarray,
        scored: np.ndarray,
        answers: Mapping[str, np.ndarray],
        stages: Sequence[str],
        best: str,
        rng: np.random.Generator,
    ) -> None:
        self.names, self.stages, self.best = list(answers), list(stages), best
        windows, slots, outputs = answers[best].shape
        pairs = min(slots * outputs, max(1, RANKED_PAIRS // windows))
        picks = np.array(
            [rng.choice(slots * outputs, pairs, replace=False) for _ in range(windows)]
        )
        arrays = {"tokens": examples.inputs, "positions": positions, "targets": targets}
        arrays |= {f"answers/{name}": rows for name, rows in answers.items()} | {"picks": picks}
        if "prefix" in examples.windows.latents:
            arrays["prefix"] = examples.windows.latents["prefix"]
        self.inputs = {name: torch.as_tensor(rows) for name, rows in arrays.items()}
        self._scored = torch.as_tensor(scored)
        self._known = torch.as_tensor(scored & (targets != IGNORED))
        self._picked = np.take_along_axis(scored, picks // outputs, axis=1)
        picked = {
            name: np.take_along_axis(rows.reshape(windows, -1), picks, axis=1)[self._picked]
            for name, rows in answers.items()
        }
        self._ranks = {name: _unit_ranks(values) for name, values in picked.items()}
        self._reference = picked[best]
        self.facts = self._facts()
        guess = torch.full((windows, slots, outputs), -np.log(outputs), dtype=torch.float64)
        self._nulls = self._means(self._compare(guess, self.inputs))

    def _facts(self) -> dict[str, float]:
        laws = {name: self.inputs[f"answers/{name}"] for name in self.names}
        facts = {"positions": float(self._scored.sum())}
        if self._known.any():
            for name, law in laws.items():
                for score, rows in _against_truth(law.log(), self.inputs["targets"]).items():
                    facts[f"{score}/{name}"] = float(rows[self._known].mean())
        sources = [self.best, *(name for name in self.names if name not in self.stages)]
        gaps = [(source, name) for source in sources for name in self.stages if name != source]
        for source, name in dict.fromkeys([*gaps, *pairwise(reversed(self.stages))]):
            gap = _divergence(laws[source], laws[name].log())
            facts[f"gap/{source}/{name}"] = float(gap[self._scored].mean())
        # An oracle of another distribution may rule out what happens in this one.
        return {name: value for name, value in facts.items() if np.isfinite(value)}

    def mark(self, model: Model, inputs: Rows) -> Rows:
        """Score the model on a chunk of `inputs`."""
        logits = model(inputs["tokens"], inputs.get("prefix"))
        asked = logits.take_along_dim(inputs["positions"][..., None], dim=1)
        return self._compare(asked.double().log_softmax(-1), inputs)

    def _compare(self, logs: Tensor, inputs: Rows) -> Rows:
        rows, choice = _against_truth(logs, inputs["targets"]), _choice(logs)
        for name in self.names:
            law = inputs[f"answers/{name}"]
            rows[f"kl/{name}"] = _divergence(law, logs)
            rows[f"agreement/{name}"] = (choice * _likeliest(law)).sum(-1)
        return {**rows, "probabilities": logs.flatten(1).gather(1, inputs["picks"]).exp()}

    def _means(self, rows: Rows) -> dict[str, float]:
        compared = [f"{score}/{name}" for score in ("kl", "agreement") for name in self.names]
        means = {name: float(rows[name][self._scored].mean()) for name in compared}
        if self._known.any():
            means |= {name: float(rows[name][self._known].mean()) for name in ("loss", "accuracy")}
        distances = np.array([means[f"kl/{name}"] for name in self.stages])
        if np.isfinite(distances.min()):
            means["stage"] = float(distances.argmin())
        return means

    def summarize(self, rows: Rows) -> Summary:
        """The results, from the marks of all windows."""
        summary = Summary(scalars=self._means(rows))
        summary.nulls = {name: self._nulls[name] for name in summary.scalars}
        summary.scalars |= self.facts
        probabilities = rows["probabilities"].numpy()[self._picked]
        ranks = _unit_ranks(probabilities)
        for name, other in self._ranks.items():
            if ranks is not None and other is not None:
                summary.scalars[f"spearman/{name}"] = float(ranks @ other)
                summary.nulls[f"spearman/{name}"] = 0.0
        if "stage" in summary.scalars:
            summary.texts["nearest"] = self.stages[int(summary.scalars["stage"])]
        points = np.stack([self._reference, probabilities])[:, :PLOTTED_PAIRS].astype(np.float32)
        summary.arrays["calibration"] = points
        summary.figures["calibration"] = lambda: _calibration_plot(points, self.best)
        return summary


def _divergence(law: Tensor, logs: Tensor) -> Tensor:
    """KL(law ‖ exp(logs)) over the last axis, with 0 log 0 = 0."""
    return torch.where(law > 0, law * (law.log() - logs), 0).sum(-1)


def _likeliest(law: Tensor) -> Tensor:
    return law >= law.amax(-1, keepdim=True) * (1 - TIE)


def _choice(logs: Tensor) -> Tensor:
    """The law of the argmax, with ties broken at random."""
    likeliest = _likeliest(logs.exp()).double()
    return likeliest / likeliest.sum(-1, keepdim=True)


def _against_truth(logs: Tensor, targets: Tensor) -> Rows:
    truth = targets.clamp(min=0)[..., None]
    return {
        "loss": -logs.gather(-1, truth)[..., 0],
        "accuracy": _choice(logs).gather(-1, truth)[..., 0],
    }


def _unit_ranks(values: np.ndarray) -> np.ndarray | None:
    """Mean ranks, centred and of length 1; None if all tie."""
    from scipy.stats import rankdata

    # Single precision keeps rounding errors from breaking exact ties.
    ranks = rankdata(values.astype(np.float32)) - (len(values) + 1) / 2
    length = np.linalg.norm(ranks)
    return ranks / length if length > 0 else None


def _calibration_plot(points: np.ndarray, oracle: str) -> Figure:
    figure = Figure(figsize=(3.4, 3.3), dpi=90)
    axes = figure.add_axes((0.18, 0.15, 0.78, 0.8))
    axes.plot([0, 1], [0, 1], color="grey", linewidth=0.8)
    axes.plot(*points, ".", markersize=3, alpha=0.35)
    axes.set_xlabel(f"probability under {oracle}", parse_math=False)
    axes.set(ylabel="probability under the model", xticks=[0, 0.5, 1], yticks=[0, 0.5, 1])
    return figure
