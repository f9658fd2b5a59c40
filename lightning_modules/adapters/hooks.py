"""Where a site is in a user's module, and the hook that reads and replaces it there."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import count, takewhile
from typing import Any, Self

from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from emergence.errors import UserError, require
from emergence.lightning_modules.sites import SITES

Visitor = Callable[[Tensor], Tensor]
"""Takes an activation, and returns the one that the pass continues with."""


def submodule(module: nn.Module, path: str, purpose: str) -> nn.Module:
    """Return the submodule at a dotted path, or raise an error that suggests similar paths."""
    try:
        return module.get_submodule(path)
    except AttributeError:
        names = [name for name, _ in module.named_modules() if name]
        near = ", ".join(get_close_matches(path, names) or names[:8])
        raise UserError(
            f"{purpose}: {type(module).__name__} has no submodule {path!r}; it has {near}"
        ) from None


@dataclass(frozen=True)
class Place:
    """A submodule's first input, or one of its outputs.

    Attributes:
        path: The submodule's dotted path.
        output: The index of the output, or None for the input.
    """

    path: str
    output: int | None

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read `PATH` (the first output), `PATH:N` (output N) or `PATH:input`."""
        path, _, port = text.partition(":")
        require(
            re.fullmatch(r"|input|\d+", port),
            f"the place {text!r} must end in nothing, in :input, or in an output's number",
        )
        return cls(path, None if port == "input" else int(port or 0))

    @property
    def writable(self) -> bool:
        """Whether a replacement affects the pass. Later outputs are only copies for the caller."""
        return self.output in (None, 0)

    def hook(self, module: nn.Module, visit: Visitor) -> RemovableHandle:
        """Pass the activation through `visit` in every pass, until the handle is removed."""

        def replaced(values: Any, index: int) -> Any:
            several = isinstance(values, tuple | list)
            items = list(values) if several else [values]
            require(
                index < len(items) and isinstance(items[index], Tensor),
                f"{self.path} has no tensor as its "
                + ("first positional input" if self.output is None else f"output {index}"),
            )
            items[index] = visit(items[index])
            if not several:
                return items[0]
            return values._make(items) if hasattr(values, "_make") else type(values)(items)

        target, output = module.get_submodule(self.path), self.output
        if output is None:
            return target.register_forward_pre_hook(lambda _, inputs: replaced(inputs, 0))
        return target.register_forward_hook(lambda _, __, outputs: replaced(outputs, output))


def _exists(module: nn.Module, path: str) -> bool:
    try:
        module.get_submodule(path)
    except AttributeError:
        return False
    return True


def find_places(module: nn.Module, sites: Mapping[str, Any]) -> dict[tuple[str, int], Place]:
    """Each site's place in each layer, in the order in which a pass reaches them."""
    places = {}
    for site, given in sites.items():
        require(site in SITES, f"{site!r} is not a site; the sites are {', '.join(SITES)}")
        texts = [given] if isinstance(given, str) else list(given)
        if isinstance(given, str) and "{layer}" in given:
            layers = takewhile(
                lambda text: _exists(module, Place.parse(text).path),
                (given.replace("{layer}", str(layer)) for layer in count()),
            )
            texts = list(layers) or [given.replace("{layer}", "0")]
        for layer, text in enumerate(texts):
            if text is not None:
                places[site, layer] = Place.parse(text)
                submodule(module, places[site, layer].path, f"the site {site}")
    return dict(sorted(places.items(), key=lambda item: (item[0][1], SITES.index(item[0][0]))))
