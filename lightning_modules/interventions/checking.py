"""Check a run's interventions against its model, before training."""

from collections.abc import Mapping

import torch

from emergence.errors import UserError, require, require_at_least
from emergence.lightning_modules.interventions.intervention import Intervention
from emergence.lightning_modules.model import Model, seeded


def check_interventions(interventions: Mapping[str, Intervention], model: Model) -> None:
    """Refuse an intervention that cannot apply, by its own check and by one pass with its edits."""
    for name, each in interventions.items():
        try:
            require(
                isinstance(each, Intervention), f"it is a {type(each).__name__}, no Intervention"
            )
            require_at_least(0, start=each.start)
            require_at_least(each.start, end=each.end)
            each.check(model)
            unknown = set(each.frozen_weights(model)) - dict(model.named_parameters()).keys()
            require(not unknown, f"the model has no weight named {', '.join(sorted(unknown))}")
            if edits := each.edits(model):
                length = model.shape.context if model.shape.root else min(4, model.shape.context)
                with torch.no_grad(), seeded(0, model.device):
                    model.run(
                        torch.zeros(1, length, dtype=torch.long, device=model.device), write=edits
                    )
        except UserError as error:
            raise UserError(f"interventions.{name}: {error}") from None


def check_starts(interventions: Mapping[str, Intervention], last_step: float) -> None:
    """Refuse an intervention that would begin only once the run has ended."""
    for name, each in interventions.items():
        require(
            each.start < last_step,
            f"interventions.{name} starts at step {each.start:,}, but the run ends at step "
            f"{last_step:,}; start it sooner, or raise trainer.max_steps",
        )
