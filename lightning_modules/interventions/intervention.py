"""The contract that every intervention keeps."""

from abc import ABC
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from emergence.lightning_modules.sites import Address, Edit

if TYPE_CHECKING:
    from emergence.lightning_modules.model import Model

Head = tuple[int, int]
"""A layer, and a head within it."""


@dataclass(kw_only=True)
class Intervention(ABC):  # noqa: B024  (jsonargparse accepts no subclasses of a plain dataclass)
    """Edits to sites, or frozen weights, between two steps. Subclasses are dataclasses of settings.

    The edits belong to the model that they trained, so metrics and snapshots have them after step
    `start`, and up to step `end`. An intervention that starts at 0 is in the untrained model too.

    Args:
        start: The first update that it applies to is the one after this many steps.
        end: It ends once this many steps have been taken; null lasts to the end of the run.
    """

    start: int = 0
    end: int | None = None

    def applies_after(self, steps: int) -> bool:
        """Whether it applies to the update that follows this many steps."""
        return self.start <= steps and (self.end is None or steps < self.end)

    def check(self, model: "Model") -> None:  # noqa: B027
        """Raise a `UserError` if it cannot apply to the model. Nothing has been written yet."""

    def edits(self, model: "Model") -> Mapping[Address, Edit]:
        """The edits to make in every pass, in the form that `Model.run` takes as `write`."""
        return {}

    def frozen_weights(self, model: "Model") -> Collection[str]:
        """The names of the parameters that must not change."""
        return ()

    def overridden_heads(self, model: "Model") -> Collection[Head]:
        """The heads whose attention is imposed or unused. None of them counts as the best head."""
        return ()
