"""Held-out examples with their oracles' answers, against which a model is scored."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor

from emergence.callbacks.measuring.figures import CARD_INCHES, DOTS_PER_INCH
from emergence.callbacks.measuring.metric import Chunk, Rows, Summary
from emergence.callbacks.measuring.standard_errors import ratio_error
from emergence.datamodules.examples import IGNORED, Examples
from emergence.lightning_modules.inputs import Inputs
from emergence.lightning_modules.model import Model

RANKED_PAIRS = 1 << 16
PLOTTED_PAIRS = 2000
SHORTFALL = "accuracy_shortfall"

TIE = 1e-6
"""A probability within this relative distance of the largest counts as tied with it."""


@dataclass
class Slots:
    """The positions of a test set at which the model and the oracles are queried.

    Attributes:
        positions: The position of each slot in its window, [window, slot].
        scored: A mask of the slots that are scored. The rest pad windows that have fewer targets.
    """

    positions: np.ndarray
    scored: np.ndarray


@dataclass
class Answers:
    """The predictions of one language's oracles on a test set.

    Attributes:
        probabilities: [window, slot, output] for each oracle that answers at every scored slot.
        stages: The oracles that a model can reach, simplest first, including any that do not
            answer. The other oracles are informed.
        references: The stages from which gaps are measured. The first is the best oracle, which
            the calibration plot uses.
    """

    probabilities: dict[str, np.ndarray]
    stages: Sequence[str]
    references: Sequence[str]

    def gaps(self) -> list[tuple[str, str]]:
        """The pairs of oracles whose divergence is logged."""
        informed = [name for name in self.probabilities if name not in self.stages]
        pairs = [(one, other) for one in [*self.references, *informed] for other in self.stages]
        return [
            (one, other)
            for one, other in dict.fromkeys([*pairs, *pairwise(reversed(self.stages))])
            if one != other and one in self.probabilities and other in self.probabilities
        ]


class AnswerKey:
    """One test set, with each oracle's predictions on it. Every mean is over all scored slots.

    Args:
        examples: What the model reads.
        slots: Where the model is queried.
        targets: The true target at each slot, or `IGNORED` where there is none.
            Losses and accuracies are left out unless every scored slot has a target.
        outputs: How many ids or labels the model predicts.
        answers: Each language's answers, by the prefix of the names that they are logged under.
        rng: Samples the probabilities for the rank correlation, if there are too many.

    Attributes:
        inputs: The model's inputs and the answers. `score` takes a chunk of them.
        constants: The scalars that do not depend on the model.
    """

    def __init__(
        self,
        examples: Examples,
        slots: Slots,
        targets: np.ndarray,
        outputs: int,
        answers: Mapping[str, Answers],
        rng: np.random.Generator,
    ) -> None:
        self.answers = answers
        oracles = {
            (prefix, name): rows
            for prefix, each in answers.items()
            for name, rows in each.probabilities.items()
        }
        self._oracles = list(oracles)
        positions, scored = slots.positions, slots.scored
        windows, width = positions.shape
        pairs = min(width * outputs, max(1, RANKED_PAIRS // windows))
        picks = np.array(
            [rng.choice(width * outputs, pairs, replace=False) for _ in range(windows)]
        )
        arrays = {"positions": positions, "targets": targets, "picks": picks}
        arrays |= {f"{prefix}answers/{name}": rows for (prefix, name), rows in oracles.items()}
        self.inputs: Chunk = {name: torch.as_tensor(rows) for name, rows in arrays.items()}
        self.inputs["inputs"] = Inputs.from_examples(examples)
        self._scored = torch.as_tensor(scored)
        self._has_targets = bool((targets[scored] != IGNORED).all())
        self._picked = np.take_along_axis(scored, picks // outputs, axis=1)
        picked = {
            oracle: np.take_along_axis(rows.reshape(windows, -1), picks, axis=1)[self._picked]
            for oracle, rows in oracles.items()
        }
        self._ranks = {oracle: _unit_ranks(values) for oracle, values in picked.items()}
        self._plotted = {
            (prefix, name): values[:PLOTTED_PAIRS]
            for (prefix, name), values in picked.items()
            if name in answers[prefix].references[:1]
        }
        self.constants = self._constants()
        uniform_log_probs = torch.full(
            (windows, width, outputs), -np.log(outputs), dtype=torch.float64
        )
        self._nulls = self._means(self._compare(uniform_log_probs, self.inputs))

    def _mean(self, rows: Tensor) -> float:
        return float(rows[self._scored].mean())

    def _constants(self) -> dict[str, float]:
        constants = {"positions": float(self._scored.sum())}
        if self._has_targets:
            for prefix, name in self._oracles:
                log_probs = self.inputs[f"{prefix}answers/{name}"].log()
                for score, rows in _against_truth(log_probs, self.inputs["targets"]).items():
                    constants[f"{prefix}{score}/{name}"] = self._mean(rows)
        for prefix, answers in self.answers.items():
            for pair in answers.gaps():
                one, other = (self.inputs[f"{prefix}answers/{name}"] for name in pair)
                gap = self._mean(_kl_divergence(one, other.log()))
                constants[f"{prefix}gap/{'/'.join(pair)}"] = gap
        # An oracle for another distribution may give probability 0 to events in this one.
        return {name: value for name, value in constants.items() if np.isfinite(value)}

    def score(self, model: Model, inputs: Chunk) -> Rows:
        """Score the model on a chunk of `inputs`."""
        logits = model(inputs["inputs"])
        asked = logits.take_along_dim(inputs["positions"][..., None], dim=1)
        return self._compare(asked.double().log_softmax(-1), inputs)

    def _compare(self, log_probs: Tensor, inputs: Chunk) -> Rows:
        rows, choice = _against_truth(log_probs, inputs["targets"]), _argmax_distribution(log_probs)
        for prefix, name in self._oracles:
            distribution = inputs[f"{prefix}answers/{name}"]
            rows[f"{prefix}kl/{name}"] = _kl_divergence(distribution, log_probs)
            rows[f"{prefix}agreement/{name}"] = (choice * _likeliest(distribution)).sum(-1)
        return {**rows, "probabilities": log_probs.flatten(1).gather(1, inputs["picks"]).exp()}

    def _averaged(self) -> list[str]:
        """The names of the model's scores that are means over the slots."""
        compared = [
            f"{prefix}{score}/{name}"
            for score in ("kl", "agreement")
            for prefix, name in self._oracles
        ]
        return [*compared, "loss", "accuracy"] if self._has_targets else compared

    def _means(self, rows: Rows) -> dict[str, float]:
        means = {name: self._mean(rows[name]) for name in self._averaged()}
        for prefix, answers in self.answers.items():
            # The nearest of only some of the stages need not be the model's stage.
            if answers.stages and set(answers.stages) <= answers.probabilities.keys():
                distances = np.array([means[f"{prefix}kl/{name}"] for name in answers.stages])
                if np.isfinite(distances.min()):
                    means[f"{prefix}stage"] = float(distances.argmin())
        return means

    def summarize(self, rows: Rows) -> Summary:
        """Turn the scores of all windows into results."""
        summary = Summary(scalars=self._means(rows))
        summary.nulls = {name: self._nulls[name] for name in summary.scalars}
        summary.scalars |= self.constants
        for name in self._averaged():
            totals = rows[name].where(self._scored, 0).sum(1)
            summary.errors[name] = ratio_error(totals, self._scored.sum(1))
        self._add_shortfall(summary, rows)
        probabilities = rows["probabilities"].numpy()[self._picked]
        ranks = _unit_ranks(probabilities)
        for (prefix, name), other in self._ranks.items():
            if ranks is not None and other is not None:
                summary.scalars[f"{prefix}spearman/{name}"] = float(ranks @ other)
                summary.nulls[f"{prefix}spearman/{name}"] = 0.0
        for prefix, answers in self.answers.items():
            if (stage := summary.scalars.get(f"{prefix}stage")) is not None:
                summary.texts[f"{prefix}nearest"] = answers.stages[int(stage)]
        for (prefix, name), reference in self._plotted.items():
            points = np.stack([reference, probabilities[:PLOTTED_PAIRS]]).astype(np.float32)
            summary.arrays[f"{prefix}calibration"] = points
            summary.figures[f"{prefix}calibration"] = partial(_calibration_plot, points, name)
        return summary

    def _add_shortfall(self, summary: Summary, rows: Rows) -> None:
        """Add how far the model's accuracy is below the best oracle's, on the same targets."""
        answers = self.answers[""]
        best = next(iter(answers.references), None)
        if self._has_targets and best in answers.probabilities:
            oracle = _against_truth(self.inputs[f"answers/{best}"].log(), self.inputs["targets"])
            short = oracle["accuracy"] - rows["accuracy"]
            summary.scalars[SHORTFALL] = self._mean(short)
            summary.nulls[SHORTFALL] = self._mean(oracle["accuracy"]) - self._nulls["accuracy"]
            totals = short.where(self._scored, 0).sum(1)
            summary.errors[SHORTFALL] = ratio_error(totals, self._scored.sum(1))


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
    figure = Figure(figsize=(2.6, CARD_INCHES[1]), dpi=DOTS_PER_INCH)
    axes = figure.add_axes((0.23, 0.21, 0.72, 0.75))
    axes.plot([0, 1], [0, 1], color="grey", linewidth=0.8)
    axes.plot(*points, ".", markersize=3, alpha=0.35)
    axes.set_xlabel(f"oracle {oracle}", parse_math=False)
    axes.set(ylabel="model's probability", xticks=[0, 0.5, 1], yticks=[0, 0.5, 1])
    return figure
