"""The two parameters of `MinimalModel`, as numbers and pictures."""

from dataclasses import dataclass

import numpy as np
import torch

from emergence.callbacks.measuring.figures import heat_maps, lines
from emergence.callbacks.measuring.metric import Metric, Rows, Summary
from emergence.datamodules.stream import Stream
from emergence.errors import require
from emergence.lightning_modules.model import Model
from emergence.lightning_modules.networks.constructions.minimal_model import MinimalModel
from emergence.onsets import Mechanism, Stages


@dataclass
class MinimalParameters(Metric):
    """The minimal model's attention to the previous token, and its token-matching weights.

    Its two parameters, `offset_scores` (v) and `matching` (W), are saved and plotted at each step.
    `previous_token` is the attention that the last position gives to offset 1, and
    `diagonal_excess` is the mean of W's diagonal minus the mean of its other entries. Their nulls
    are their values in an untrained model.
    """

    def check(self, stream: Stream, model: Model) -> None:
        require(isinstance(model, MinimalModel), "it needs model.network to be MinimalModel")

    def prepare(self, stream: Stream, model: Model) -> dict[str, np.ndarray]:
        """Return one placeholder row, since this metric reads only the weights."""
        return {"model": np.zeros(1)}

    def measure(self, model: Model, inputs: Rows) -> Rows:
        return {name: weight.detach()[None] for name, weight in model.named_parameters()}

    def summarize(self, rows: Rows) -> Summary:
        scores, matching = rows["offset_scores"][0], rows["matching"][0]
        diagonal = torch.eye(len(matching), dtype=torch.bool)
        limit = float(matching.abs().max())
        return Summary(
            scalars={
                "previous_token": float(scores.softmax(0)[1]),
                "diagonal_excess": float(matching[diagonal].mean() - matching[~diagonal].mean()),
            },
            nulls={"previous_token": 1 / len(scores), "diagonal_excess": 0.0},
            errors={"previous_token": 0.0},  # It is read from the weights, with no sample.
            arrays={"offset_scores": scores.numpy(), "matching": matching.numpy()},
            figures={
                "offset_scores": lambda: lines({"v": scores.numpy()}, "offset", "score"),
                "matching": lambda: heat_maps(
                    {"W": matching.numpy()},
                    "attended token",
                    "current token",
                    (-limit, limit),
                    "RdBu_r",
                ),
            },
        )

    def onsets(self) -> list[Mechanism | Stages]:
        return [Mechanism("previous_token")]
