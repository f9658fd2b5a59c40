"""Tiny random Hugging Face models and tokenizers, saved as the hub holds them."""

import pytest
import torch

SPECIAL = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "<end>"]
LETTERS = "abcdefghijklmnopqrstuvwxyzé.:"
WORDS = [*SPECIAL, *LETTERS, *(f"##{letter}" for letter in LETTERS), "the", "cat", "dog", "saw"]

_SIZES = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 4}
_WIDE = {**_SIZES, "intermediate_size": 24}
_GROUPED = {**_WIDE, "num_key_value_heads": 2}
_GEMMA = {**_GROUPED, "head_dim": 6, "rms_norm_eps": 0.01}
# The window is shorter than the tests' inputs. Qwen has it in layer 1, and Gemma in layer 0.
_WINDOW = {"sliding_window": 4}
_QWEN = {**_GROUPED, **_WINDOW, "use_sliding_window": True, "max_window_layers": 1}
CONFIGS = {
    "gpt2": {"model_type": "gpt2", **_SIZES},
    "gpt2_scaled": {"model_type": "gpt2", **_SIZES, "scale_attn_by_inverse_layer_idx": True},
    "gpt_neox": {"model_type": "gpt_neox", **_WIDE, "hidden_size": 32},
    "gpt_neox_sequential": {
        "model_type": "gpt_neox",
        **_WIDE,
        "hidden_size": 32,
        "use_parallel_residual": False,
    },
    "llama": {"model_type": "llama", **_WIDE, "num_key_value_heads": 2, "head_dim": 6},
    "olmo": {"model_type": "olmo", **_WIDE, "clip_qkv": 1.0},
    "bert": {"model_type": "bert", **_WIDE},
    "mistral": {"model_type": "mistral", **_GROUPED, **_WINDOW},
    "qwen2": {"model_type": "qwen2", **_QWEN},
    "qwen3": {"model_type": "qwen3", **_QWEN, "head_dim": 6, "tie_word_embeddings": True},
    "olmo2": {"model_type": "olmo2", **_GROUPED, "rms_norm_eps": 0.01},
    "gemma": {"model_type": "gemma", **_GEMMA},
    "gemma2": {
        "model_type": "gemma2",
        **_GEMMA,
        **_WINDOW,
        "query_pre_attn_scalar": 3,
        "attn_logit_softcapping": 1.5,
        "final_logit_softcapping": 2.0,
    },
    "gemma3_text": {
        "model_type": "gemma3_text",
        **_GEMMA,
        **_WINDOW,
        "query_pre_attn_scalar": 3,
        "layer_types": ["sliding_attention", "full_attention"],
    },
    "roberta": {"model_type": "roberta", **_WIDE},
}
MASKED = ("bert", "roberta")


def save_tokenizer(folder, bert=False):
    """Spells most words letter by letter. BERT's wraps its input in [CLS] and [SEP]."""
    transformers = pytest.importorskip("transformers")
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

    ids = {word: index for index, word in enumerate(WORDS)}
    tokenizer = Tokenizer(models.WordPiece(ids, unk_token="[UNK]"))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Whitespace(), decoders.WordPiece()
    tokenizer.add_special_tokens(SPECIAL)
    roles = {"eos_token": "<end>"}
    if bert:
        tokenizer.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
        roles = {"mask_token": "[MASK]", "sep_token": "[SEP]", "cls_token": "[CLS]"}
    wrapped = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, unk_token="[UNK]", **roles
    )
    wrapped.save_pretrained(folder)
    return str(folder)


def save_tiny(folder, name, seed=0):
    """Save one of `CONFIGS` with a tokenizer, and return transformers' own model of it."""
    transformers = pytest.importorskip("transformers")
    ends = dict.fromkeys(("bos_token_id", "eos_token_id"))
    config = transformers.AutoConfig.for_model(
        **CONFIGS[name], **ends, vocab_size=len(WORDS), max_position_embeddings=64
    )
    bert = name in MASKED
    auto = transformers.AutoModelForMaskedLM if bert else transformers.AutoModelForCausalLM
    model = auto.from_config(config, attn_implementation="eager").eval().requires_grad_(False)
    # Norms and biases too, or a test could not tell whether they are applied.
    generator = torch.Generator().manual_seed(seed)
    for weight in model.parameters():
        weight += 0.3 * torch.randn(weight.shape, generator=generator)
    model.save_pretrained(folder)
    save_tokenizer(folder, bert)
    return model


def downloaded(name, file="model.safetensors"):
    """The name, once this file is in the local cache; the test skips if it cannot be had."""
    pytest.importorskip("transformers")
    from huggingface_hub import hf_hub_download

    try:
        hf_hub_download(name, file)
    except OSError as error:
        pytest.skip(f"{name} cannot be downloaded: {error}")
    return name
