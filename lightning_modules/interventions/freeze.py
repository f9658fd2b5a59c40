"""Freezing weights by name."""

import difflib
from dataclasses import dataclass
from fnmatch import fnmatchcase

from emergence.errors import require
from emergence.lightning_modules.interventions.intervention import Intervention
from emergence.lightning_modules.model import Model


@dataclass(kw_only=True)
class Freeze(Intervention):
    """Keeps weights exactly as they are, whatever momentum and weight decay would do.

    Args:
        weights: A name from the model's `state_dict`, or a list of names. A module's name stands
            for all of its weights, and `*` for any text, as in `blocks.*.attention`.
    """

    weights: str | list[str]

    @property
    def _patterns(self) -> list[str]:
        return [self.weights] if isinstance(self.weights, str) else list(self.weights)

    def check(self, model: Model) -> None:
        require(self._patterns, "weights is empty; name the weights to freeze")
        names = [name for name, _ in model.named_parameters()]
        for pattern in self._patterns:
            near = ", ".join(difflib.get_close_matches(pattern, names) or names[:3])
            require(
                any(_matches(name, pattern) for name in names),
                f"the model has no weight named {pattern}; it has weights like {near}",
            )

    def frozen_weights(self, model: Model) -> list[str]:
        names = (name for name, _ in model.named_parameters())
        return [name for name in names if any(_matches(name, each) for each in self._patterns)]


def _matches(name: str, pattern: str) -> bool:
    return fnmatchcase(name, pattern) or fnmatchcase(name, f"{pattern}.*")
