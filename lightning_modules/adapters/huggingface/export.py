"""Write a model and its language's tokenizer as a folder that transformers loads."""

import shutil
import uuid
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from emergence.core.atomic import PARTIAL
from emergence.datamodules.files.encoder import NO_ROW, Encoder
from emergence.datamodules.files.hub import import_extra, load_tokenizer
from emergence.datamodules.languages.text import Text
from emergence.datamodules.stream import Stream
from emergence.errors import UserError, require
from emergence.lightning_modules.adapters.huggingface.conversion import to_transformers
from emergence.lightning_modules.adapters.huggingface.network import HuggingFace
from emergence.lightning_modules.adapters.huggingface.pretrained import (
    fresh_network,
    quiet,
    read_config,
)
from emergence.lightning_modules.model import Model
from emergence.lightning_modules.networks.transformer.network import Transformer

MASK = "<mask>"


def export(model: Model, stream: Stream, target: Path) -> str:
    """Write the folder atomically, and return the name of the model's class in transformers."""
    require(
        not target.exists() or (target.is_dir() and not any(target.iterdir())),
        f"{target} already exists; choose a new or empty folder",
    )
    network, tokenizer = _network(model), _tokenizer(model, stream)
    require(
        isinstance(stream.language, Text)
        or "prefix" not in stream.windows("validation", np.arange(1)).latents,
        "data.language has a prefix whose tokens all see each other, which has no equivalent in "
        "transformers; export takes models that were trained with plain causal attention",
    )
    network.config.eos_token_id = tokenizer.eos_token_id
    if network.can_generate():
        network.generation_config.eos_token_id = tokenizer.eos_token_id
    target = target.resolve()
    temporary = target.with_name(f".{target.name}.{uuid.uuid4().hex[:8]}{PARTIAL}")
    try:
        with quiet():
            network.save_pretrained(temporary)
        tokenizer.save_pretrained(temporary)
        _check_tokenizer(temporary, tokenizer, stream, network.config.model_type)
        temporary.replace(target)
    finally:
        shutil.rmtree(temporary, ignore_errors=True)
    return type(network).__name__


def _check_tokenizer(folder: Path, tokenizer: Any, stream: Stream, family: str) -> None:
    """Refuse a family, such as Qwen2, for which transformers substitutes its own tokenizer."""
    words = stream.language.vocabulary
    text = " ".join(words[:: max(1, len(words) // 100)])
    with quiet():
        loaded = load_tokenizer(str(folder))
        same = loaded(text)["input_ids"] == tokenizer(text)["input_ids"]
    require(
        same,
        f"transformers would give a {family} model its own tokenizer, and so other ids than those "
        "of data.language; use load_model, or train another family, such as llama",
    )


def _network(model: Model) -> Any:
    if isinstance(model, HuggingFace):
        network = fresh_network(read_config(None, None, model.settings()["config"]))
        network.load_state_dict(model.network.state_dict())
        return network
    if isinstance(model, Transformer):
        return to_transformers(model)
    raise UserError(
        f"model.network is {type(model).__name__}, which has no equivalent in transformers; "
        "export takes Transformer and HuggingFace"
    )


def _tokenizer(model: Model, stream: Stream) -> Any:
    """Return the language's own tokenizer, or else a word-level one that splits at spaces."""
    language, tokenizers = stream.language, import_extra("tokenizers")
    # A masked model has a row for the mask token after the last word, unless it uses its
    # tokenizer's own mask token.
    masks = model.shape.inputs > model.shape.outputs and getattr(model, "mask_id", None) is None
    if isinstance(language, Text):
        backend = tokenizers.Tokenizer.from_str(language.encoder.definition)
        roles = dict(language.encoder.roles)
        if masks:
            backend.add_special_tokens([name := f"<mask {len(language.vocabulary)}>"])
            roles["mask_token"] = name
    else:
        names = [*language.vocabulary, *([MASK] if masks else []), NO_ROW]
        twice = [name for name, count in Counter(names).items() if count > 1]
        require(not twice, f"data.language gives several ids one name: {twice[:3]}; rename them")
        encoder = Encoder.of_words(names[:-1], [names[index] for index in language.special])
        backend, roles = encoder.backend, encoder.roles | ({"mask_token": MASK} if masks else {})
    return import_extra().PreTrainedTokenizerFast(
        tokenizer_object=backend, model_max_length=model.shape.context, **roles
    )
