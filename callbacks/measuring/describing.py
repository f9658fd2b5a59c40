"""Describe the objects in a user's own Trainer as a config, which gives their run an identity."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import (
    Checkpoint,
    DeviceStatsMonitor,
    EarlyStopping,
    LearningRateMonitor,
    ModelSummary,
    ProgressBar,
    Timer,
)
from torch import Tensor

from emergence.callbacks.changes import Changes
from emergence.callbacks.measuring.identifying import identify
from emergence.callbacks.measuring.metric import Metric
from emergence.core.classes import class_path, describe, is_shipped
from emergence.core.digests import array_digest
from emergence.core.monitoring import callbacks_of
from emergence.core.settings import fill_seeds
from emergence.datamodules.corpus import Corpus, global_seed
from emergence.datamodules.stream import Stream
from emergence.lightning_modules.language_model import LanguageModel
from emergence.lightning_modules.model import Model
from emergence.run.identity import Identity
from emergence.run.schedule import Schedule

_BASE_ATTRIBUTES = vars(LightningModule()).keys()
_NOT_SETTINGS = ("params", "param_names", "optimizer")
_ONLY_WATCHING = (
    Checkpoint,
    DeviceStatsMonitor,
    EarlyStopping,
    LearningRateMonitor,
    ModelSummary,
    ProgressBar,
    Timer,
)


def describe_data(stream: Stream) -> dict[str, Any]:
    """Describe a stream as the `data` group of a config."""
    data = describe(stream)["init_args"] | {"seed": stream.seed or 0}
    fill_seeds(data, getattr(stream.language, "seed", None) or 0)
    return data


def identify_objects(
    trainer: Trainer,
    network: Model,
    data: Stream,
    schedule: Schedule,
    metrics: Mapping[str, Metric],
) -> Identity:
    """The identity of a run in a user's own Trainer, with `data` as its data."""
    settings: dict[str, Any] = {
        "max_steps": trainer.max_steps,
        "precision": None if trainer.precision == "32-true" else trainer.precision,
        "gradient_clip_val": trainer.gradient_clip_val,
        "gradient_clip_algorithm": getattr(trainer.gradient_clip_algorithm, "value", None),
    }
    automatic = trainer.lightning_module.automatic_optimization
    if not (automatic and isinstance(trainer.datamodule, Corpus)):  # type: ignore[attr-defined]
        # Only a Corpus keeps the global batch the same whatever the ranks and the accumulation.
        settings["batches_per_step"] = trainer.world_size * trainer.accumulate_grad_batches
    others = (type(each) for each in callbacks_of(trainer) if not isinstance(each, _ONLY_WATCHING))
    settings["callbacks"] = sorted(class_path(kind) for kind in others if not is_shipped(kind))
    if trainer.max_steps < 0:
        settings["max_epochs"] = trainer.max_epochs
    config = {
        "seed_everything": global_seed() or 0,
        "data": describe_data(data),
        "model": _describe_model(trainer, trainer.lightning_module, network),
        "analysis": asdict(schedule),
        "trainer": settings,
        "metrics": describe(metrics),
    }
    module = trainer.lightning_module
    if isinstance(module, LanguageModel) and module.interventions:
        config["interventions"] = describe(module.interventions)
    for each in callbacks_of(trainer):
        if isinstance(each, Changes) and each.timeline:
            config["changes"] = describe(each.timeline)
    return identify(config, data)


def _describe_model(trainer: Trainer, module: LightningModule, network: Model) -> dict[str, Any]:
    if type(module) is LanguageModel:
        return module.config()
    numbers = {
        name: value
        for name, value in vars(module).items()
        if isinstance(value, int | float) and not (name.startswith("_") or name in _BASE_ATTRIBUTES)
    }
    # DeepSpeed wraps an optimiser, and keeps it under this name.
    optimizers = [getattr(each, "optimizer", each) for each in trainer.optimizers]
    return {
        **(module.config() if isinstance(module, LanguageModel) else {"seed": global_seed() or 0}),
        "module": class_path(type(module)),
        "hparams": describe(module.hparams),
        "network": network.description(),
        "initial": {
            "attributes": numbers,
            "optimizers": [_describe_state(each, *each.param_groups) for each in optimizers],
            "schedulers": [
                _describe_state(each.scheduler, vars(each.scheduler) | {"interval": each.interval})
                for each in trainer.lr_scheduler_configs
            ],
        },
    }


def _describe_state(owner: object, *groups: Mapping[str, Any]) -> dict[str, Any]:
    """An optimiser's or a scheduler's class, with the settings of each of its groups."""
    settings = [
        {
            name: value
            for name, value in group.items()
            if name[0] != "_" and name not in _NOT_SETTINGS
        }
        for group in groups
    ]
    return {"class": class_path(type(owner)), "groups": describe(settings)}


def with_initial_state_of(kept: Identity, resumed: Identity) -> Identity:
    """Take the module's initial state from the folder. A checkpoint has since replaced it."""
    model, initial = resumed.config["model"], kept.config.get("model", {}).get("initial")
    if initial is None or "initial" not in model:
        return resumed
    return replace(resumed, config={**resumed.config, "model": {**model, "initial": initial}})


def with_first_weights(identity: Identity, weights: Mapping[str, Tensor]) -> Identity:
    """Add a fingerprint of the initial weights, for when no recorded seed determines them."""
    fingerprint = array_digest(weight.float().cpu().numpy() for weight in weights.values())
    return replace(identity, samples={**identity.samples, "the first weights": fingerprint})
