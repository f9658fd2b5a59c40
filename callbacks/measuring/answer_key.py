"""Held-out examples with their oracles' answers, against which a model is scored."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor

from emergence.callbacks.measuring.metric import Chunk, Rows, Summary
from emergence.callbacks.measuring.standard_errors import ratio_error
from emergence.datamodules.examples import IGNORED, Examples
from emergence.lightning_modules.inputs import Inputs
from emergence.lightning_modules.model import Model

RANKED_PAIRS = 1 << 16
PLOTTED_PAIRS = 2000
TIE = 1e-6
"""A probability within this relative distance of the largest counts as tied with it."""


class AnswerKey:
    """One test set, with each oracle's predictions on it.

    Args:
        examples: What the model reads.
        positions: The positions at which the model is queried, [window, slot].
        targets: The true target at each of those positions, or `IGNORED` where there is none.
        scored: A mask of the slots that are scored.
        answers: Each oracle's probabilities, [window, slot, output].
        stages: The oracles that a model can reach, simplest first. The others are informed.
        best: The stage that the gaps and the calibration plot refer to.
        rng: Samples the probabilities for the rank correlation, if there are too many.

    Attributes:
        inputs: The model's inputs and the answers. `score` takes a chunk of them.
        constants: The scalars that do not depend on the model.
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
        arrays = {"positions": positions, "targets": targets}
        arrays |= {f"answers/{name}": rows for name, rows in answers.items()} | {"picks": picks}
        self.inputs: Chunk = {name: torch.as_tensor(rows) for name, rows in arrays.items()}
        self.inputs["inputs"] = Inputs.from_examples(examples)
        self._scored = torch.as_tensor(scored)
        self._known = torch.as_tensor(scored & (targets != IGNORED))
        self._picked = np.take_along_axis(scored, picks // outputs, axis=1)
        picked = {
            name: np.take_along_axis(rows.reshape(windows, -1), picks, axis=1)[self._picked]
            for name, rows in answers.items()
        }
        self._ranks = {name: _unit_ranks(values) for name, values in picked.items()}
        self._reference = picked[best]
        self.constants = self._constants()
        uniform_log_probs = torch.full(
            (windows, slots, outputs), -np.log(outputs), dtype=torch.float64
        )
        self._nulls = self._means(self._compare(uniform_log_probs, self.inputs))

    def _constants(self) -> dict[str, float]:
        distributions = {name: self.inputs[f"answers/{name}"] for name in self.names}
        constants = {"positions": float(self._scored.sum())}
        if self._known.any():
            for name, distribution in distributions.items():
                for score, rows in _against_truth(
                    distribution.log(), self.inputs["targets"]
                ).items():
                    constants[f"{score}/{name}"] = float(rows[self._known].mean())
        sources = [self.best, *(name for name in self.names if name not in self.stages)]
        gaps = [(source, name) for source in sources for name in self.stages if name != source]
        for source, name in dict.fromkeys([*gaps, *pairwise(reversed(self.stages))]):
            gap = _kl_divergence(distributions[source], distributions[name].log())
            constants[f"gap/{source}/{name}"] = float(gap[self._scored].mean())
        # An oracle for another distribution may give probability 0 to events in this one.
        return {name: value for name, value in constants.items() if np.isfinite(value)}

    def score(self, model: Model, inputs: Chunk) -> Rows:
        """Score the model on a chunk of `inputs`."""
        logits = model(inputs["inputs"])
        asked = logits.take_along_dim(inputs["positions"][..., None], dim=1)
        return self._compare(asked.double().log_softmax(-1), inputs)

    def _compare(self, log_probs: Tensor, inputs: Chunk) -> Rows:
        rows, choice = _against_truth(log_probs, inputs["targets"]), _argmax_distribution(log_probs)
        for name in self.names:
            distribution = inputs[f"answers/{name}"]
            rows[f"kl/{name}"] = _kl_divergence(distribution, log_probs)
            rows[f"agreement/{name}"] = (choice * _likeliest(distribution)).sum(-1)
        return {**rows, "probabilities": log_probs.flatten(1).gather(1, inputs["picks"]).exp()}

    def _slots(self) -> dict[str, Tensor]:
        """The slots over which each score is averaged, [window, slot]."""
        compared = [f"{score}/{name}" for score in ("kl", "agreement") for name in self.names]
        against_truth = ["loss", "accuracy"] if self._known.any() else []
        return dict.fromkeys(compared, self._scored) | dict.fromkeys(against_truth, self._known)

    def _means(self, rows: Rows) -> dict[str, float]:
        means = {name: float(rows[name][slots].mean()) for name, slots in self._slots().items()}
        distances = np.array([means[f"kl/{name}"] for name in self.stages])
        if np.isfinite(distances.min()):
            means["stage"] = float(distances.argmin())
        return means

    def summarize(self, rows: Rows) -> Summary:
        """Turn the scores of all windows into results."""
        summary = Summary(scalars=self._means(rows))
        summary.nulls = {name: self._nulls[name] for name in summary.scalars}
        summary.scalars |= self.constants
        for name, slots in self._slots().items():
            summary.errors[name] = ratio_error(rows[name].where(slots, 0).sum(1), slots.sum(1))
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


def _kl_divergence(distribution: Tensor, log_probs: Tensor) -> Tensor:
    """KL(distribution ‖ exp(log_probs)) over the last axis, with 0 log 0 = 0."""
    return torch.where(distribution > 0, distribution * (distribution.log() - log_probs), 0).sum(-1)


def _likeliest(distribution: Tensor) -> Tensor:
    return distribution >= distribution.amax(-1, keepdim=True) * (1 - TIE)


def _argmax_distribution(log_probs: Tensor) -> Tensor:
    """The distribution of the argmax, with ties broken at random."""
    likeliest = _likeliest(log_probs.exp()).double()
    return likeliest / likeliest.sum(-1, keepdim=True)


def _against_truth(log_probs: Tensor, targets: Tensor) -> Rows:
    truth = targets.clamp(min=0)[..., None]
    return {
        "loss": -log_probs.gather(-1, truth)[..., 0],
        "accuracy": _argmax_distribution(log_probs).gather(-1, truth)[..., 0],
    }


def _unit_ranks(values: np.ndarray) -> np.ndarray | None:
    """Rank the values, averaging ties, then centre and scale to unit norm; None if all tie."""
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
