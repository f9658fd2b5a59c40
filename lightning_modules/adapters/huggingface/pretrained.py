"""Read a config and weights from the hub or a folder, and refuse what would load wrongly."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pickle import UnpicklingError
from typing import Any

import torch
from safetensors import SafetensorError

from emergence.datamodules.files.hub import fetching, import_extra
from emergence.errors import UserError, require
from emergence.lightning_modules.adapters.huggingface.families import (
    FAMILIES,
    NO_PADDING,
    family_of,
)


def read_config(name: str | None, revision: str | None, overrides: dict[str, Any]) -> Any:
    """Read the transformers config of a supported model, and replace the settings given."""
    transformers = import_extra()
    published: dict[str, Any] = {}
    if name is not None:
        with fetching("config", name, revision):
            published, _ = transformers.PreTrainedConfig.get_config_dict(name, revision=revision)
        require(published, f"{name} holds neither a run nor a Hugging Face model's config.json")
    settings = {**published, **overrides}
    source = name or "model.network.config"
    family_of(settings, source)
    kind = transformers.CONFIG_MAPPING[settings["model_type"]]
    aliases = kind.attribute_map
    # A config that transformers wrote may hold any keys; one that a user typed may hold a typo.
    if "transformers_version" not in overrides:
        unknown = sorted(set(overrides) - set(kind().to_dict()) - set(aliases))
        require(not unknown, f"{kind.__name__} has no setting {', '.join(unknown)}")
    settings = {aliases.get(key, key): value for key, value in settings.items()}
    try:
        # transformers warns about a padding id outside the vocabulary, which we set on purpose.
        with quiet() if settings.get("pad_token_id") == NO_PADDING else nullcontext():
            config = kind.from_dict(settings)
    except import_extra("huggingface_hub.errors").StrictDataclassError as error:
        reason = " ".join(str(error).split())
        raise UserError(f"the settings of {source} are not valid: {reason}") from error
    _check_attention(config, source)
    return config


def _check_attention(config: Any, source: str) -> None:
    """Refuse attention settings that transformers accepts in a config but cannot run."""
    heads = config.num_attention_heads
    key_value_heads = getattr(config, "num_key_value_heads", None) or heads
    require(
        heads % key_value_heads == 0,
        f"{source} has {heads} attention heads and {key_value_heads} key-value heads; "
        f"set num_key_value_heads to a divisor of {heads}",
    )
    if "sliding_attention" in (getattr(config, "layer_types", None) or ()):
        require(
            getattr(config, "sliding_window", None) is not None,
            f"{source} has sliding_attention in layer_types, but no window; "
            "set sliding_window and, for Qwen, use_sliding_window to true",
        )


def _auto_class(config: Any) -> Any:
    transformers = import_extra()
    causal = FAMILIES[config.model_type].causal
    return transformers.AutoModelForCausalLM if causal else transformers.AutoModelForMaskedLM


def fresh_network(config: Any) -> Any:
    """Build a transformers model with random weights, in float32."""
    return _auto_class(config).from_config(config, dtype=torch.float32, attn_implementation="eager")


def pretrained_network(name: str, revision: str | None, config: Any) -> Any:
    """Load a transformers model in float32, and refuse it if any weight is missing."""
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
        raise UserError(
            f"the weights of {name} are damaged, or their file holds objects other than tensors"
        ) from error
    absent = sorted({*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])})
    require(
        not absent,
        f"{name} lacks {len(absent)} of a {type(network).__name__}'s weights, or has them in other "
        f"sizes ({', '.join(absent[:3])}); use a checkpoint with its language-modelling head",
    )
    return network


@contextmanager
def quiet() -> Iterator[None]:
    """Silence transformers' warnings and progress bars, which would garble our own output."""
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
