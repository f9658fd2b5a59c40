"""Find the data and the model that an analysis measures, and copy the model."""

import numpy as np
import torch
from lightning import LightningModule, Trainer
from lightning.pytorch.strategies import FSDPStrategy, ModelParallelStrategy

from emergence.datamodules.stream import Stream
from emergence.errors import UserError, require
from emergence.lightning_modules.adapters.copying import copy_module
from emergence.lightning_modules.inputs import Inputs
from emergence.lightning_modules.model import Model, seeded


def find_data(trainer: Trainer, given: Stream | None) -> Stream:
    """Return the given data, or else the trainer's `Corpus`."""
    data = given or trainer.datamodule  # type: ignore[attr-defined]
    if not isinstance(data, Stream):
        raise UserError(
            "Analysis needs a language to measure on; train on a Corpus, or give "
            "Analysis(..., data=Corpus(language))"
        )
    return data


def find_network(trainer: Trainer, module: LightningModule, given: Model | None) -> Model:
    """Return the given model, or else the only `Model` among the module's children."""
    require(
        not isinstance(trainer.strategy, FSDPStrategy | ModelParallelStrategy),
        f"Analysis cannot gather the weights under {type(trainer.strategy).__name__}; "
        "use DDP or DeepSpeed",
    )
    children = [child for child in module.children() if isinstance(child, Model)]
    network = children[0] if given is None and len(children) == 1 else given
    if not isinstance(network, Model):
        raise UserError(
            f"Analysis does not know which part of {type(module).__name__} maps token ids to "
            "logits; give Analysis(..., model=Adapter(network, data.shape))"
        )
    weights = set(map(id, network.parameters()))
    require(
        not weights or weights & set(map(id, module.parameters())),
        f"the model given to Analysis shares no weight with the {type(module).__name__} that the "
        "trainer runs, so its scores would never change; wrap that module's own network",
    )
    return network


def replicate(network: Model) -> Model:
    """Make a float32 copy in eval mode, which metrics can use without affecting training."""
    return copy_module(network).float().eval().requires_grad_(False)


def gives_nan(model: Model, stream: Stream) -> bool:
    """Whether a model's logits on a held-out window are NaN, which finite weights can give too."""
    inputs = Inputs.from_examples(stream.examples("validation", np.arange(1)))
    with torch.no_grad(), seeded(0, model.device):
        return bool(model(inputs.to(model.device)).isnan().any())
