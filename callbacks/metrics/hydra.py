"""The Hydra effect, or self-repair, after McGrath et al. (arXiv 2307.15771)."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from emergence.callbacks.measuring.figures import heat_maps
from emergence.callbacks.measuring.metric import Chunk, Metric, Rows, Summary
from emergence.callbacks.measuring.prompts import Prompts, read_out
from emergence.datamodules.examples import IGNORED
from emergence.datamodules.stream import Stream
from emergence.errors import require, require_at_least
from emergence.lightning_modules.inputs import Inputs
from emergence.lightning_modules.model import Model
from emergence.lightning_modules.sites import Address, Edit, Trace
from emergence.onsets import Mechanism, Stages

LEAST_SPREAD = 1e-4
"""A loss whose standard deviation over prompts is below this many logits is rounding error."""


def reading_direction(model: Model, residual: Tensor) -> Tensor:
    """The direction in which the final residual vectors [batch, width] raise the top logit.

    A vector's dot product with it is the change in the top token's centred logit, with the final
    norm's divisor held fixed.
    """
    norm, rows = model.final_norm(), model.unembedding()
    direction = (rows[read_out(model, residual).argmax(-1)] - rows.mean(0)) * norm.gain
    if norm.centred:
        direction = direction - direction.mean(-1, keepdim=True)
        residual = residual - residual.mean(-1, keepdim=True)
    return direction / (residual.square().mean(-1, keepdim=True) + norm.epsilon).sqrt()


def direct_effects(model: Model, prompts: Prompts, trace: Trace, direction: Tensor) -> Tensor:
    """The direct effect of each sublayer that ran, [batch, layer, attention or MLP]."""
    outputs = [prompts.at_last(trace[site].transpose(1, 2)) for site in _sublayers(model)]
    return torch.einsum("sblw,bw->bls", torch.stack(outputs), direction)


def _sublayers(model: Model) -> list[str]:
    return [site for site in ("attn_out", "mlp_out") if site in model.sites]


@dataclass
class Hydra(Metric):
    """How much later sublayers compensate when an attention layer or head is ablated.

    At one position, the unit's output is replaced by its output on other windows (resample
    ablation). Its `loss` is the drop in its direct effect on the top token's logit, and its
    `compensation` is the rise in the direct effects of all later sublayers. `slope` regresses
    compensation on loss across prompts, pooled over the units that have a sublayer after them; 1 is
    full repair. The null is an untrained model's slope, or 0 if that is higher. `slope_error` is
    the standard error over prompts.

    Args:
        units: Ablate each attention layer, or each head.
        prompts: Held-out windows, each read at one of its scored positions.
        donors: Other windows whose outputs are patched in, one at a time.
        chunk: Prompts in one pass.
        stride: Measure at every `stride`-th scheduled step, and at the first and last.
    """

    units: Literal["layers", "heads"] = "layers"
    prompts: int = 128
    donors: int = 4
    chunk: int = 16
    stride: int = 2

    def check(self, stream: Stream, model: Model) -> None:
        require_at_least(3, prompts=self.prompts)
        stream.check_counts(prompts=self.prompts, donors=self.donors)
        model.require_sites("resid_pre", "z", "attn_out", "resid_post")
        model.unembedding()
        model.final_norm()
        require(
            model.layers * len(_sublayers(model)) > 1,
            "it needs a sublayer after the first attention: add a layer or an MLP",
        )

    def prepare(self, stream: Stream, model: Model) -> Chunk:
        examples = stream.examples("validation", np.arange(self.prompts + self.donors))
        scored = examples.targets[: self.prompts] != IGNORED
        require(scored.any(1).all(), "a validation window has no target")
        last = np.where(scored, stream.rng("hydra").random(scored.shape), -1).argmax(1)
        windows = Inputs.from_examples(examples)
        self._donors = windows[self.prompts :]
        # Sorting by position lets a causal model's chunks be truncated.
        order = np.argsort(last, kind="stable")
        inputs: Chunk = {"inputs": windows[order], "last": torch.as_tensor(last[order])}
        self._last_has_follower = len(_sublayers(model)) > 1
        untrained = model.untrained()
        donated, chunks = self.fit(untrained), []
        for rows in torch.arange(self.prompts).split(self.chunk):
            chunk = {name: values[rows].to(model.device) for name, values in inputs.items()}
            chunks.append(self.measure(untrained, chunk, donated))
        self._untrained = self._statistics(
            {name: torch.cat([chunk[name].cpu() for chunk in chunks]) for name in chunks[0]}
        )
        return inputs

    def fit(self, model: Model) -> Tensor:
        """The donors' head outputs, [donor, layer, position, head, head width]."""
        return model.run(self._donors.to(model.device), "z", logits=False)["z"]

    def measure(self, model: Model, inputs: Chunk, donated: Tensor) -> Rows:
        """Ablate each unit in turn, and measure the changes in direct effect.

        `loss` is [batch, layer, unit], and `response` is
        [batch, layer, unit, responding layer, sublayer].
        """
        windows, last = inputs["inputs"], inputs["last"]
        if model.causal and windows.prefix is None:
            windows = Inputs(windows.tokens[:, : int(last.max()) + 1])
        prompts, sites, final = Prompts(windows.tokens, last), _sublayers(model), model.layers - 1
        read: list[Address] = [*sites, "resid_pre", ("resid_post", final)]
        clean = model.run(windows, read, logits=False)
        direction = reading_direction(model, prompts.at_last(clean["resid_post", final]))
        before = direct_effects(model, prompts, clean, direction)
        units = torch.eye(model.heads, dtype=torch.bool, device=model.device)[..., None]
        units = units if self.units == "heads" else units.any(0, keepdim=True)
        change = before.new_zeros(len(windows), model.layers, len(units), *before.shape[1:])
        for layer, unit, donor in np.ndindex(model.layers, len(units), self.donors):
            write: dict[Address, Edit] = {
                ("resid_pre", layer): clean["resid_pre", layer],
                ("z", layer): prompts.replace(donated[donor, layer, last], units[unit]),
            }
            ablated = model.run(windows, sites, write, start=layer, logits=False)
            after = direct_effects(model, prompts, ablated, direction)
            change[:, layer, unit, layer:] += (after - before[:, layer:]) / self.donors
        own = change[..., 0].diagonal(dim1=1, dim2=3)
        loss = -own.transpose(1, 2)
        own.zero_()
        return {"loss": loss, "response": change}

    def _statistics(self, rows: Rows) -> dict[str, np.ndarray]:
        """Compute the means and regression slopes over prompts.

        `loss`, `compensation` and `slope` are [layer, unit], and `response` has two more axes.
        `pooled` is the slope of each layer, `all` is the slope over all units, and `error` is its
        standard error. A slope that is undefined is NaN.
        """
        loss, response = rows["loss"].double().numpy(), rows["response"].double().numpy()
        compensation = response.sum((-1, -2))
        spread = loss - loss.mean(0)
        if not self._last_has_follower:
            spread[:, -1] = 0
        products = np.stack([spread * (compensation - compensation.mean(0)), np.square(spread)])
        moments = products.mean(1)

        def slope(covariance: np.ndarray, variance: np.ndarray) -> np.ndarray:
            return covariance / np.where(variance > LEAST_SPREAD**2, variance, np.nan)

        covariance, variance = moments.sum((1, 2))
        overall = slope(covariance, variance)
        # The units of one prompt are not independent, so the error is clustered by prompt.
        residuals = (products[0] - overall * products[1]).sum((1, 2))
        return {
            "loss": loss.mean(0),
            "compensation": compensation.mean(0),
            "response": response.mean(0),
            "slope": slope(*moments),
            "pooled": slope(*moments.sum(2)),
            "all": overall,
            "error": slope(residuals.std(ddof=1) / len(loss) ** 0.5, variance),
        }

    def summarize(self, rows: Rows, donated: Tensor) -> Summary:
        found, untrained = self._statistics(rows), self._untrained
        arrays = {name: found[name] for name in ("loss", "compensation", "slope", "response")}
        summary = Summary(arrays=arrays)
        pairs = {"slope": (found["all"], np.fmax(untrained["all"], 0))}
        for layer, slope in enumerate(found["pooled"]):
            pairs[f"slope/layer{layer}"] = slope, np.fmax(untrained["pooled"][layer], 0)
            for name in ("loss", "compensation"):
                pairs[f"{name}/layer{layer}"] = (
                    found[name][layer].mean(),
                    untrained[name][layer].mean(),
                )
        for name, (value, null) in pairs.items():
            if np.isfinite(value):
                summary.scalars[name], summary.nulls[name] = float(value), float(null)
        if "slope" in summary.scalars:
            summary.scalars["slope_error"] = summary.errors["slope"] = float(found["error"])
        by_sublayer = np.moveaxis(found["response"].reshape(-1, *found["response"].shape[2:]), 2, 0)
        maps = dict(zip(("attention's response", "MLP's response"), by_sublayer, strict=False))
        limit = float(np.abs(by_sublayer).max()) or 1.0
        ablated = "ablated layer" if self.units == "layers" else "ablated head, layer by layer"
        summary.figures["response"] = lambda: heat_maps(
            maps, "responding layer", ablated, (-limit, limit), "RdBu_r"
        )
        return summary

    def onsets(self) -> list[Mechanism | Stages]:
        return [Mechanism("slope")]
