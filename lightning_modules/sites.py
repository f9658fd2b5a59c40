"""Named activation sites, and the record of one pass through them."""

from collections.abc import Callable, Iterable, Mapping, Sequence

import torch
from torch import Tensor

from emergence.errors import require

SITES = ("resid_pre", "scores", "pattern", "z", "attn_out", "resid_mid", "mlp_out", "resid_post")

HEAD_INPUTS = ("query", "key", "value")
"""Sites that a model may have besides, for path patching. They come after any rotary positions."""

Address = str | tuple[str, int]
"""A site in every layer, or `(site, layer)`."""

Edit = Tensor | Callable[[Tensor], Tensor]
"""A replacement that broadcasts to the activation, or a function that returns one."""


class Trace:
    """What a pass read, and its output.

    `trace["z", 1]` is one layer's activation; `trace["z"]` stacks the layers read, on axis 1.
    `scores` (scaled, with -inf where masked) and `pattern` are [batch, head, query, key]; `z`,
    `query`, `key` and `value` are [batch, position, head, head width]; the rest are
    [batch, position, width]. A site that is both written and read gives the value written.

    Attributes:
        logits: [batch, position, output], or [batch, 1, label] from a root head. Absent if the
            pass was asked for none or stopped early.
    """

    logits: Tensor

    def __init__(
        self,
        layer_sites: Callable[[int], Sequence[str]],
        layers: range,
        read: Address | Iterable[Address] = (),
        write: Mapping[Address, Edit] | None = None,
        standing: Iterable[Mapping[Address, Edit]] = (),
    ) -> None:
        self._layer_sites, self._layers = layer_sites, layers
        single = isinstance(read, str) or (isinstance(read, tuple) and int in map(type, read))
        addresses: Iterable[Address] = [read] if single else read  # type: ignore[list-item, assignment]
        self._read = {place for address in addresses for place in self._places(address)}
        self._write: dict[tuple[str, int], list[Edit]] = {}
        for edits in standing:  # the model's interventions, which come before the pass's own edits
            for address, edit in edits.items():
                if isinstance(address, str) or address[1] in layers:
                    for place in self._places(address):
                        self._write.setdefault(place, []).append(edit)
        own = {place: edit for at, edit in (write or {}).items() for place in self._places(at)}
        for place, edit in own.items():
            self._write.setdefault(place, []).append(edit)
        self._values: dict[tuple[str, int], Tensor] = {}

    def _places(self, address: Address) -> list[tuple[str, int]]:
        site = address if isinstance(address, str) else address[0]
        layers = list(self._layers) if isinstance(address, str) else [int(address[1])]
        for layer in layers:
            require(
                layer in self._layers,
                f"layer {layer} is not among the layers run, "
                f"{self._layers.start} to {self._layers.stop - 1}",
            )
            sites = self._layer_sites(layer)
            require(
                site in sites,
                f"this model has no site {site!r} in layer {layer}; "
                f"that layer has {', '.join(sites) or 'none'}",
            )
        return [(site, layer) for layer in layers]

    def touches(self, site: str, layer: int) -> bool:
        """Whether the site is read or written, so that a model must compute it."""
        return (site, layer) in self._read or (site, layer) in self._write

    def visit(self, site: str, layer: int, value: Tensor) -> Tensor:
        """A model calls this at each site, and continues with the value that it returns."""
        for edit in self._write.get((site, layer), ()):
            # A function gets a copy, so that editing in place cannot reach an earlier site.
            replacement = edit if isinstance(edit, Tensor) else edit(value.clone())
            value = replacement.to(value).expand_as(value)
        if (site, layer) in self._read:
            self._values[site, layer] = value
        return value

    def visit_head_inputs(self, layer: int, *values: Tensor) -> list[Tensor]:
        """Visit the `HEAD_INPUTS`, which attention holds as [batch, head, position, head width]."""
        return [
            self.visit(site, layer, value.transpose(1, 2)).transpose(1, 2)
            if self.touches(site, layer)
            else value
            for site, value in zip(HEAD_INPUTS, values, strict=True)
        ]

    def __getitem__(self, address: Address) -> Tensor:
        if not isinstance(address, str):
            return self._values[address]
        layers = [layer for layer in self._layers if (address, layer) in self._values]
        if not layers:
            raise KeyError(f"{address} was not read")
        return torch.stack([self._values[address, layer] for layer in layers], dim=1)
