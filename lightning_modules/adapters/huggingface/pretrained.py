"""Read a config and weights from the hub or a folder, and refuse what would load wrongly."""

from collections.abc import Iterator
from contextlib import contextmanager
from pickle import UnpicklingError
from typing import Any

import torch
from safetensors import SafetensorError

from emergence.datamodules.files.hub import fetching, import_extra
from emergence.errors import UserError, require
from emergence.lightning_modules.adapters.huggingface.families import FAMILIES, family_of


def read_config(name: str | None, revision: str | None, overrides: dict[str, Any]) -> Any:
    """The transformers config of a supported model, with some settings replaced."""
    transformers = import_extra()
    published: dict[str, Any] = {}
    if name is not None:
        with fetching("config", name, revision):
            published, _ = transformers.PreTrainedConfig.get_config_dict(name, revision=revision)
        require(published, f"{name} holds neither a run nor a Hugging Face model's config.json")
    settings = {**published, **overrides}
    family_of(settings, name or "model.network.config")
    kind = transformers.CONFIG_MAPPING[settings["model_type"]]
    aliases = kind.attribute_map
    # A config that transformers wrote may hold any keys; one that a user typed may hold a typo.
    if "transformers_version" not in overrides:
        unknown = sorted(set(overrides) - set(kind().to_dict()) - set(aliases))
        require(not unknown, f"{kind.__name__} has no setting {', '.join(unknown)}")
    return kind.from_dict({aliases.get(key, key): value for key, value in settings.items()})


def _auto_class(config: Any) -> Any:
    transformers = import_extra()
    causal = FAMILIES[config.model_type].causal
    return transformers.AutoModelForCausalLM if causal else transformers.AutoModelForMaskedLM


def fresh_network(config: Any) -> Any:
    """A model with newly drawn weights."""
    return _auto_class(config).from_config(config, dtype=torch.float32, attn_implementation="eager")


def pretrained_network(name: str, revision: str | None, config: Any) -> Any:
    """A model with all its published weights, in float32."""
    try:
        with fetching("weights", name, revision), quiet():
            network, report = _auto_class(config).from_pretrained(
                name,
                revision=revision,
                config=config,
                dtype=torch.float32,
                attn_implementation="eager",
                trust_remote_code=False,
                weights_only=True,
                ignore_mismatched_sizes=True,
                output_loading_info=True,
            )
    except (SafetensorError, UnpicklingError) as error:
        raise UserError(f"the weights of {name} are damaged, or more than tensors") from error
    absent = sorted({*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])})
    require(
        not absent,
        f"{name} lacks {len(absent)} of a {type(network).__name__}'s weights, or has them in other "
        f"sizes ({', '.join(absent[:3])}); use a checkpoint with its language-modelling head",
    )
    return network


@contextmanager
def quiet() -> Iterator[None]:
    """Hold back transformers' table of unused weights, and its bars, which would break ours."""
    logging = import_extra().logging
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()
