"""Find the heads that a behaviour rests on, and the paths between them."""

from itertools import product

import numpy as np
import torch
from torch import Tensor

from emergence.callbacks.measuring.ablation import ACCURACY, COUNT, LOGIT, Ablations
from emergence.callbacks.measuring.standard_errors import ratio_error
from emergence.lightning_modules.model import Model
from emergence.lightning_modules.sites import HEAD_INPUTS
from emergence.onsets import MARGIN, Mechanism
from emergence.run.circuit import HeadCircuit


class CircuitSearch:
    """Searches one model, on examples that are not scored afterwards.

    Args:
        model: The model.
        chunks: The examples.
    """

    def __init__(self, model: Model, chunks: list[Ablations]) -> None:
        self._model, self._chunks = model, chunks
        self._no_heads = torch.zeros(
            model.layers, model.heads, dtype=torch.bool, device=model.device
        )
        intact = torch.cat([chunk.intact for chunk in chunks])
        lead = intact - torch.cat([chunk.without(~self._no_heads) for chunk in chunks])
        self._intact, self._lead = intact.sum(0), lead.sum(0)
        # The behaviour has a circuit only if it is as far above its null as an onset needs.
        least = max(MARGIN, Mechanism.errors * ratio_error(lead[:, ACCURACY], intact[:, COUNT]))
        self._present = self._lead[ACCURACY] / self._intact[COUNT] > least and self._lead[LOGIT] > 0

    def find(self, remaining: float, most_heads: int, weakest: float, paths: bool) -> HeadCircuit:
        """Find the circuit. It is empty unless the behaviour is clearly above its null.

        Args:
            remaining: The most of the behaviour that may be left without the necessary set.
            most_heads: The largest set to try.
            weakest: The least strength of a path that counts.
            paths: Whether to look for the paths between heads.
        """
        if not self._present:
            return HeadCircuit.empty(self._model.layers, self._model.heads)
        necessary = self._necessary_set(remaining, most_heads).cpu().numpy()
        to_logits, edges = np.zeros(necessary.shape), dict[tuple[int, ...], float]()
        members, sites = necessary.copy(), HEAD_INPUTS if paths else ()
        # From the last layer back, so that all of a head's possible receivers are known.
        for layer, head in product(reversed(range(len(members))), range(self._model.heads)):
            scores, traces = zip(*(c.send(layer, head, sites) for c in self._chunks), strict=True)
            direct = self._lost(list(scores))[LOGIT]
            to_logits[layer, head] = direct if abs(direct) >= weakest else 0
            members[layer, head] |= abs(direct) >= weakest
            receivers = [
                (later, other) for later, other in np.argwhere(members).tolist() if later > layer
            ]
            for (later, other), (kind, site) in product(receivers, enumerate(sites)):
                pairs = zip(self._chunks, traces, strict=True)
                strength = self._lost([c.receive(t, site, later, other) for c, t in pairs])[LOGIT]
                if abs(strength) >= weakest:
                    edges[layer, head, later, other, kind] = strength
                    members[layer, head] = True
        places = np.array(list(edges), int).reshape(-1, 5)
        return HeadCircuit(necessary, to_logits, places, np.array(list(edges.values())))

    def _lost(self, scores: list[Tensor]) -> list[float]:
        """The shares of the accuracy and the logit, above their nulls, that these scores lose."""
        return ((self._intact - torch.cat(scores).sum(0)) / self._lead)[:COUNT].tolist()

    def _necessary_set(self, remaining: float, most_heads: int) -> Tensor:
        """Add heads greedily until the behaviour is gone, then drop those that are not needed.

        Heads are ranked by the logit, which falls even while other heads keep the accuracy up. The
        set is empty if no set of `most_heads` was found.
        """

        def lost(heads: Tensor) -> list[float]:
            return self._lost([chunk.without(heads) for chunk in self._chunks])

        def is_gone(heads: Tensor) -> bool:
            return lost(heads)[ACCURACY] >= 1 - remaining

        chosen, order = self._no_heads, list[list[int]]()
        while not is_gone(chosen):
            if len(order) == most_heads:
                return self._no_heads
            others = (~chosen).nonzero().tolist()
            order.append(
                others[np.argmax([lost(_toggled(chosen, each))[LOGIT] for each in others])]
            )
            chosen = _toggled(chosen, order[-1])
        for head in order[:-1]:
            if is_gone(fewer := _toggled(chosen, head)):
                chosen = fewer
        return chosen


def _toggled(heads: Tensor, head: list[int]) -> Tensor:
    changed = heads.clone()
    changed[tuple(head)] ^= True
    return changed
