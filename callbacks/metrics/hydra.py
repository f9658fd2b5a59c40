"""The Hydra effect, or self-repair, after McGrath et al. (arXiv 2307.15771)."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from emergence.callbacks.measuring.figures import heat_maps
from emergence.callbacks.measuring.metric import Chunk, Metric, Rows, Summary
from emergence.callbacks.measuring.nulls import on_untrained
from emergence.callbacks.measuring.prompts import Prompts, read_out, scored_windows
from emergence.datamodules.stream import Stream
from emergence.errors import require, require_at_least
from emergence.lightning_modules.inputs import Inputs
from emergence.lightning_modules.model import Model
from emergence.lightning_modules.sites import Address, Edit, Trace
from emergence.onsets import Mechanism, Stages

EFFECTS = ("loss", "compensation")

LEAST_SPREAD = 1e-4
"""A loss whose standard deviation over prompts is below this many logits is rounding error."""

LEAST_LOSS = 0.1
"""A unit whose mean loss is below this many logits has nothing to be repaired."""


def reading_directions(model: Model, residual: Tensor, tokens: Tensor) -> Tensor:
    """The directions in which final residual vectors [batch, width] raise the tokens' logits.

    A vector's dot product with one is the change in that token's centred logit, with the final
    norm's divisor held fixed. `tokens` is [batch, token], and the result is [batch, token, width].
    """
    norm, rows = model.final_norm(), model.unembedding()
    directions = (rows[tokens] - rows.mean(0)) * norm.gain
    if norm.centred:
        directions = directions - directions.mean(-1, keepdim=True)
        residual = residual - residual.mean(-1, keepdim=True)
    return directions / (residual.square().mean(-1) + norm.epsilon).sqrt()[:, None, None]


def direct_effects(model: Model, prompts: Prompts, trace: Trace, directions: Tensor) -> Tensor:
    """The direct effect of each sublayer that ran, [batch, token, layer, attention or MLP]."""
    outputs = [prompts.at_last(trace[site].transpose(1, 2)) for site in _sublayers(model)]
    return torch.einsum("sblw,btw->btls", torch.stack(outputs), directions)


def repair(loss: np.ndarray, compensation: np.ndarray) -> float:
    """Σ D·C / Σ D² over the units' mean loss D and mean compensation C; both are [prompt, unit].

    A unit counts if its D is above `LEAST_LOSS`, and above 0 by as many standard errors as an onset
    needs. With no such unit, the result is NaN.
    """
    lost, regained = loss.mean(0), compensation.mean(0)
    clear = lost > np.maximum(LEAST_LOSS, Mechanism.errors * loss.std(0, ddof=1) / len(loss) ** 0.5)
    lost, regained = lost[clear], regained[clear]
    return float(lost @ regained / (lost @ lost)) if clear.any() else np.nan


def slopes(loss: np.ndarray, compensation: np.ndarray) -> dict[str, np.ndarray]:
    """Regress compensation on loss across prompts; both are [prompt, layer, unit].

    Returns:
        The slope of each of the `units` and `layers`, that of `all` units, and the standard `error`
        of the last. A slope that is undefined is NaN.
    """
    spread = loss - loss.mean(0)
    products = np.stack([spread * (compensation - compensation.mean(0)), np.square(spread)])
    moments = products.mean(1)

    def slope(covariance: np.ndarray, variance: np.ndarray) -> np.ndarray:
        return covariance / np.where(variance > LEAST_SPREAD**2, variance, np.nan)

    covariance, variance = moments.sum((1, 2))
    overall = slope(covariance, variance)
    # The units of one prompt are not independent, so the error is clustered by prompt.
    residuals = (products[0] - overall * products[1]).sum((1, 2))
    return {
        "units": slope(*moments),
        "layers": slope(*moments.sum(2)),
        "all": overall,
        "error": slope(residuals.std(ddof=1) / len(loss) ** 0.5, variance),
    }


def _sublayers(model: Model) -> list[str]:
    return [site for site in ("attn_out", "mlp_out") if site in model.sites]


def _followed_layers(model: Model) -> int:
    """How many attention layers, from the first, have a sublayer that reads their output."""
    feeds_own_mlp = "mlp_out" in model.sites and not model.parallel
    return model.layers if feeds_own_mlp else model.layers - 1


@dataclass
class Hydra(Metric):
    """How much later sublayers compensate when an attention layer or head is ablated.

    At one position, the unit's output is replaced by its output on other windows (resample
    ablation). Its `loss` is the drop in its direct effect on the true token's logit, and its
    `compensation` is the rise in the direct effects of all later sublayers. `repair` is the share
    of the mean loss that is made up, over the units that have a sublayer after them and a clear
    loss; 1 is full repair. Its null is 0, which is what later sublayers that do not respond give.

    `slope` is the paper's score. It regresses compensation on loss across prompts, for the model's
    top token, and `slope_error` is its standard error. It has no onset, because its intercept is
    free: it can be positive while later sublayers make the damage worse.

    Args:
        units: Ablate each attention layer, or each head.
        prompts: Held-out windows, each read at one of its scored positions.
        donors: How many other windows each prompt has, whose outputs are patched in one at a time.
        chunk: Prompts in one pass.
        stride: Measure at every `stride`-th scheduled step, and at the first and last.
    """

    units: Literal["layers", "heads"] = "layers"
    prompts: int = 512
    donors: int = 2
    chunk: int = 32
    stride: int = 2

    version = 2

    def check(self, stream: Stream, model: Model) -> None:
        require_at_least(3, prompts=self.prompts)
        stream.check_counts(prompts=self.prompts, donors=self.donors)
        stream.check_counts(**{"prompts × donors": self.prompts * self.donors})
        model.require_sites("resid_pre", "z", "attn_out", "resid_post")
        model.unembedding()
        model.final_norm()
        require(
            _followed_layers(model),
            "it needs a sublayer after the first attention: add a layer or an MLP",
        )

    def prepare(self, stream: Stream, model: Model) -> Chunk:
        inputs, order = scored_windows(stream, self.prompts, stream.rng("hydra"))
        for donor in range(self.donors):
            donated = stream.examples("validation", order + (1 + donor) * self.prompts)
            inputs[f"donor{donor}"] = Inputs.from_examples(donated)
        self._followed = _followed_layers(model)

        def untrained_rows(untrained: Model) -> dict[str, np.ndarray]:
            chunks = []
            for rows in torch.arange(self.prompts).split(self.chunk):
                chunk = {name: values[rows].to(model.device) for name, values in inputs.items()}
                chunks.append(self.measure(untrained, chunk))
            return {name: torch.cat([c[name] for c in chunks]).cpu().numpy() for name in chunks[0]}

        rows = on_untrained(self, stream, model, untrained_rows)
        self._untrained_means = {
            name: [rows[name][:, layer].mean() for layer in range(model.layers)] for name in EFFECTS
        }
        self._untrained_slopes = self._slopes({name: torch.as_tensor(rows[name]) for name in rows})
        return inputs

    def measure(self, model: Model, inputs: Chunk) -> Rows:
        """Ablate each unit in turn, and measure the changes in direct effect.

        `loss` and `compensation` are [batch, layer, unit], for the true token. The names that begin
        with `top_` are for the top token. `response` is for the true token, and is
        [batch, layer, unit, responding layer, sublayer].
        """
        last, sites, final = inputs["last"], _sublayers(model), model.layers - 1
        windows = _up_to(model, inputs["inputs"], last)
        prompts = Prompts(windows.tokens, last)
        read: list[Address] = [*sites, "resid_pre", ("resid_post", final)]
        clean = model.run(windows, read, logits=False)
        residual = prompts.at_last(clean["resid_post", final])
        tokens = torch.stack([inputs["target"], read_out(model, residual).argmax(-1)], 1)
        directions = reading_directions(model, residual, tokens)
        before = direct_effects(model, prompts, clean, directions)
        units = torch.eye(model.heads, dtype=torch.bool, device=model.device)[..., None]
        units = units if self.units == "heads" else units.any(0, keepdim=True)
        change = before.new_zeros(*before.shape[:2], model.layers, len(units), *before.shape[2:])
        for donor in range(self.donors):
            donated = model.run(_up_to(model, inputs[f"donor{donor}"], last), "z", logits=False)
            for layer, unit in np.ndindex(model.layers, len(units)):
                write: dict[Address, Edit] = {
                    ("resid_pre", layer): clean["resid_pre", layer],
                    ("z", layer): prompts.replace(
                        prompts.at_last(donated["z", layer]), units[unit]
                    ),
                }
                ablated = model.run(windows, sites, write, start=layer, logits=False)
                after = direct_effects(model, prompts, ablated, directions)
                change[:, :, layer, unit, layer:] += (after - before[:, :, layer:]) / self.donors
        # The ablated attention's own change is the loss. Once it is zeroed, the rest compensates.
        own = change[..., 0].diagonal(dim1=2, dim2=4)
        loss = -own.transpose(2, 3)
        own.zero_()
        compensation = change.sum((-1, -2))
        return {
            "loss": loss[:, 0],
            "compensation": compensation[:, 0],
            "top_loss": loss[:, 1],
            "top_compensation": compensation[:, 1],
            "response": change[:, 0],
        }

    def _slopes(self, rows: Mapping[str, Tensor]) -> dict[str, np.ndarray]:
        loss, compensation = (rows[f"top_{name}"].double().numpy() for name in EFFECTS)
        followed = np.arange(loss.shape[1]) < self._followed
        return slopes(loss * followed[:, None], compensation)

    def summarize_scalars(self, rows: Mapping[str, Tensor]) -> Summary:
        effects = {name: rows[name].double().numpy() for name in EFFECTS}
        followed = (each[:, : self._followed].reshape(len(each), -1) for each in effects.values())
        found, untrained = self._slopes(rows), self._untrained_slopes
        pairs: dict[str, tuple] = {
            "repair": (repair(*followed), 0.0),
            "slope": (found["all"], np.fmax(untrained["all"], 0)),
        }
        for layer, slope in enumerate(found["layers"]):
            pairs[f"slope/layer{layer}"] = slope, np.fmax(untrained["layers"][layer], 0)
            for name, values in effects.items():
                null = self._untrained_means[name][layer]
                pairs[f"{name}/layer{layer}"] = values[:, layer].mean(), null
        summary = Summary(arrays={name: each.mean(0) for name, each in effects.items()})
        summary.arrays["slope"] = found["units"]
        for name, (value, null) in pairs.items():
            if np.isfinite(value):
                summary.scalars[name], summary.nulls[name] = float(value), float(null)
        if "slope" in summary.scalars:
            summary.scalars["slope_error"] = summary.errors["slope"] = float(found["error"])
        return summary

    def summarize(self, rows: Rows) -> Summary:
        summary = self.summarize_scalars(rows)
        response = summary.arrays["response"] = rows["response"].double().numpy().mean(0)
        by_sublayer = np.moveaxis(response.reshape(-1, *response.shape[2:]), 2, 0)
        maps = dict(zip(("attention's response", "MLP's response"), by_sublayer, strict=False))
        limit = float(np.abs(by_sublayer).max()) or 1.0
        ablated = "ablated layer" if self.units == "layers" else "ablated head, layer by layer"
        summary.figures["response"] = lambda: heat_maps(
            maps, "responding layer", ablated, (-limit, limit), "RdBu_r"
        )
        return summary

    def onsets(self) -> list[Mechanism | Stages]:
        return [Mechanism("repair")]


def _up_to(model: Model, windows: Inputs, last: Tensor) -> Inputs:
    """Drop the tokens that come after every position in `last`, if the model cannot see them."""
    if model.causal and windows.prefix is None:
        return Inputs(windows.tokens[:, : int(last.max()) + 1])
    return windows
