"""A circuit of attention heads, as the `Circuit` metric stores it and as figures show it."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any, Self

import numpy as np

if TYPE_CHECKING:
    from matplotlib.axes import Axes

INPUTS = ("query", "key", "value")
ROLES = ("none", "feeds queries", "feeds keys", "feeds values", "writes the logits")
COLOURS = ("#f0f0f0", "#009e73", "#0072b2", "#cc79a7", "#d55e00")
"""A colour for each of the `ROLES`, from Okabe and Ito's palette for colour-blind readers."""


@dataclass(frozen=True)
class HeadCircuit:
    """The heads that a behaviour rests on, and the paths between them.

    A path's strength is the share of the behaviour's logit that is lost when that path alone is
    ablated. It is negative if the path works against the behaviour, or makes up for a loss. A path
    that is too weak to count has strength 0.

    Attributes:
        necessary: Booleans [layer, head]: a small set without which the behaviour is at its null.
        to_logits: The strength of each head's direct path to the logits, [layer, head].
        edges: The paths between heads, [edge, (layer, head, later layer, later head, input)]. The
            input is an index into `INPUTS`.
        strengths: The strength of each of those paths, [edge].
    """

    necessary: np.ndarray
    to_logits: np.ndarray
    edges: np.ndarray
    strengths: np.ndarray

    @classmethod
    def empty(cls, layers: int, heads: int) -> Self:
        """The circuit of a model that does not have the behaviour."""
        nothing = np.zeros((layers, heads))
        return cls(nothing.astype(bool), nothing, np.zeros((0, 5), int), np.zeros(0))

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        """Read it from the arrays of a measurement."""
        return cls(*(arrays[item.name] for item in fields(cls)))

    def roles(self) -> np.ndarray:
        """Each head's strongest kind of outgoing path, as an index into `ROLES`: [layer, head]."""
        totals = np.zeros((*self.to_logits.shape, len(ROLES)))
        totals[..., -1] = np.abs(self.to_logits)
        layer, head, *_, kind = self.edges.T
        np.add.at(totals, (layer, head, 1 + kind), np.abs(self.strengths))
        return totals.argmax(-1)

    def paths(self) -> list[tuple[str, str, str, float]]:
        """List each path's source, target, input and strength. A head is named `layer.head`."""
        between = [
            (f"{layer}.{head}", f"{later}.{other}", INPUTS[kind], float(strength))
            for (layer, head, later, other, kind), strength in zip(
                self.edges, self.strengths, strict=True
            )
        ]
        writers = np.argwhere(self.to_logits)
        return between + [
            (f"{layer}.{head}", "logits", "", float(self.to_logits[layer, head]))
            for layer, head in writers
        ]

    def draw(self, axes: "Axes") -> None:
        """Draw the heads in their layers, from the bottom up, with a line for each path."""
        layers, heads = self.necessary.shape
        logits = ((heads - 1) / 2, layers)
        lines = [
            ((head, layer), (other, later), 1 + kind, strength)
            for (layer, head, later, other, kind), strength in zip(
                self.edges, self.strengths, strict=True
            )
        ]
        for layer, head in np.argwhere(self.to_logits):
            lines.append(((head, layer), logits, len(ROLES) - 1, self.to_logits[layer, head]))
        for source, target, role, strength in lines:
            arrow = {"arrowstyle": "-|>", "color": COLOURS[role], "shrinkA": 12, "shrinkB": 12}
            # Each input bends differently, so that paths between the same two heads stay apart.
            arrow |= {"connectionstyle": f"arc3,rad={0.1 * role - 0.25:.2f}"}
            arrow |= {"lw": 0.7 + 3 * min(abs(strength), 1), "ls": "-" if strength > 0 else ":"}
            axes.annotate("", target, source, arrowprops=arrow)
        roles = self.roles()
        for layer, head in np.ndindex(layers, heads):
            role, needed = roles[layer, head], self.necessary[layer, head]
            box = {
                "boxstyle": "circle",
                "fc": COLOURS[role],
                "ec": "k" if needed else "none",
                "lw": 2,
            }
            text: dict[str, Any] = {"ha": "center", "va": "center", "color": "w" if role else "0.4"}
            axes.text(head, layer, f"{layer}.{head}", size=min(8, 50 / heads), bbox=box, **text)
        axes.text(*logits, "logits", ha="center", va="center")
        for role, colour in zip(ROLES[1:], COLOURS[1:], strict=True):
            axes.plot([], [], color=colour, label=role)
        axes.plot([], [], "o", color="k", mfc="none", label="in the necessary set")
        axes.set(xlim=(-0.6, heads - 0.4), ylim=(-0.5, layers + 0.3))
        axes.set_axis_off()
