"""Resample ablation of attention heads, and path patching (Wang et al., arXiv 2211.00593)."""

from dataclasses import dataclass

import torch
from torch import Tensor

from emergence.callbacks.measuring.metric import Chunk
from emergence.callbacks.measuring.prompts import hits
from emergence.datamodules.examples import IGNORED
from emergence.lightning_modules.model import Model
from emergence.lightning_modules.sites import Address, Edit, Trace

ACCURACY, LOGIT, COUNT = range(3)
"""The last axis of a score: the correct answers, their centred logits, and the scored positions."""


@dataclass
class Ablations:
    """A chunk of inputs, on which a head's output can be replaced by its output on the donors.

    Each method sums over an example's scored positions, and returns [batch, 3].

    Args:
        model: The model.
        chunk: `inputs` and `donors` as `Inputs`, and `targets`, which is `IGNORED` where unscored.

    Attributes:
        intact: The score with nothing ablated.
    """

    model: Model
    chunk: Chunk

    def __post_init__(self) -> None:
        self._inputs, self._targets = self.chunk["inputs"], self.chunk["targets"]
        clean = self.model.run(self._inputs, ["resid_pre", "z"])
        donated = self.model.run(self.chunk["donors"], "z", logits=False)
        self._residual, self._clean, self._donated = clean["resid_pre"], clean["z"], donated["z"]
        self.intact = self._score(clean)

    def _score(self, trace: Trace) -> Tensor:
        scored = self._targets != IGNORED
        logits, answers = trace.logits[scored].float(), self._targets[scored]
        centred = logits.gather(1, answers[:, None])[:, 0] - logits.mean(1)
        scores = logits.new_zeros(*scored.shape, 3)
        scores[scored] = torch.stack([hits(logits, answers), centred, torch.ones_like(centred)], 1)
        return scores.sum(1)

    def _run_from(self, layer: int, write: dict[Address, Edit], read: list[Address]) -> Trace:
        write = {("resid_pre", layer): self._residual[:, layer], **write}
        return self.model.run(self._inputs, read, write, start=layer)

    def without(self, heads: Tensor) -> Tensor:
        """Score with the heads that are true in [layer, head] ablated."""
        layers = heads.any(1).nonzero()[:, 0].tolist()
        if not layers:
            return self.intact
        write: dict[Address, Edit] = {
            ("z", layer): _taking(self._donated[:, layer], heads[layer]) for layer in layers
        }
        return self._score(self._run_from(layers[0], write, []))

    def send(self, layer: int, head: int, sites: tuple[str, ...]) -> tuple[Tensor, Trace]:
        """Ablate one head while every other head's output stays as it was.

        Returns:
            The score, which then shows the head's direct path to the logits; and a trace with these
            sites of the later layers. MLPs respond, so the paths include those through them.
        """
        later = range(layer + 1, self.model.layers)
        write: dict[Address, Edit] = {("z", at): self._clean[:, at] for at in (layer, *later)}
        own = write["z", layer] = self._clean[:, layer].clone()
        own[:, :, head] = self._donated[:, layer, :, head]
        trace = self._run_from(layer, write, [(site, at) for site in sites for at in later])
        score = self._score(trace)
        del trace.logits  # The trace is kept, and its logits are large.
        return score, trace

    def receive(self, sent: Trace, site: str, layer: int, head: int) -> Tensor:
        """Score with one head's query, key or value taken from a trace that `send` gave."""
        chosen = torch.arange(self.model.heads, device=self.model.device) == head
        return self._score(
            self._run_from(layer, {(site, layer): _taking(sent[site, layer], chosen)}, [])
        )


def _taking(other: Tensor, heads: Tensor) -> Edit:
    """An edit that takes these heads' part from another value, [batch, position, head, width]."""
    return lambda value: torch.where(heads[:, None], other, value)
