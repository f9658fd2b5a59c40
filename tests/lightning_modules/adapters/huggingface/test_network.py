import json
import pickle
import shutil
from pathlib import Path

import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from emergence.callbacks.metrics.induction import HEAD_SCORES, head_scores
from emergence.datamodules import Shape
from emergence.errors import UserError
from emergence.lightning_modules.adapters.huggingface.families import FAMILIES, longest_context
from emergence.lightning_modules.adapters.huggingface.network import HuggingFace
from emergence.lightning_modules.inputs import Inputs
from tests.tiny_hub import CONFIGS, MASKED, WORDS, downloaded, save_tiny

transformers = pytest.importorskip("transformers")

TOKENS = torch.randint(len(WORDS), (3, 11), generator=torch.Generator().manual_seed(0))
CAUSAL = [name for name in CONFIGS if name not in MASKED]
OUTPUT_NORM = ["olmo2", "gemma2", "gemma3_text"]
WINDOWED_LAYERS = {"mistral": [0, 1], "qwen2": [1], "qwen3": [1], "gemma2": [0], "gemma3_text": [0]}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """Each variant's folder, transformers' own model, and ours loaded from the folder."""
    folders = {name: tmp_path_factory.mktemp(name) for name in CONFIGS}
    return {
        name: (folder, save_tiny(folder, name), HuggingFace.from_pretrained(str(folder)))
        for name, folder in folders.items()
    }


def close(actual, expected):
    torch.testing.assert_close(actual, expected, atol=2e-5, rtol=1e-5)


def test_every_family_is_tested():
    assert {config["model_type"] for config in CONFIGS.values()} == set(FAMILIES)


@pytest.mark.parametrize("name", CONFIGS)
def test_run_gives_the_models_own_logits_patterns_and_states(saved, name):
    _, own, model = saved[name]
    expected = own(TOKENS, output_attentions=True, output_hidden_states=True)
    trace = model.run(TOKENS, read=model.sites)
    close(model(TOKENS), expected.logits)
    close(trace.logits, expected.logits)
    close(trace["pattern"], torch.stack(expected.attentions, dim=1))
    close(trace["scores"].softmax(-1), trace["pattern"])
    close(trace["resid_pre"], torch.stack(expected.hidden_states[:-1], dim=1))


@pytest.mark.parametrize("name", CONFIGS)
def test_writing_back_what_was_read_changes_nothing_and_writing_else_does(saved, name):
    model = saved[name][2]
    clean = model.run(TOKENS, read=model.sites)
    other = model.run(TOKENS.flip(0, 1), read=model.sites)
    for site in model.sites:
        same = {(site, layer): clean[site, layer] for layer in range(model.layers)}
        close(model.run(TOKENS, write=same).logits, clean.logits)
        changed = model.run(TOKENS, write={(site, 0): other[site, 0]}).logits
        assert (changed - clean.logits).abs().max() > 1e-2, site


@pytest.mark.parametrize("name", CAUSAL)
def test_sublayers_add_up_to_the_residual_stream_and_the_logits(saved, name):
    _, own, model = saved[name]
    trace = model.run(TOKENS, read=model.sites)
    residual = trace["resid_pre", 0] + (trace["attn_out"] + trace["mlp_out"]).sum(1)
    close(residual, trace["resid_post", model.layers - 1])
    norm = model.final_norm()
    residual = residual - residual.mean(-1, keepdim=True) * norm.centred
    normed = norm.gain * residual / (residual.square().mean(-1, keepdim=True) + norm.epsilon).sqrt()
    normed = normed + (0 if norm.bias is None else norm.bias)
    close(normed, own.base_model(TOKENS).last_hidden_state)
    if name != "gemma2":
        close(normed @ model.unembedding().T, trace.logits)


def test_soft_capped_logits_have_no_unembedding(saved):
    folder, _, capped = saved["gemma2"]
    with pytest.raises(UserError, match="soft-caps its logits"):
        capped.unembedding()
    uncapped = HuggingFace(capped.shape, str(folder), config={"final_logit_softcapping": None})
    assert uncapped.unembedding().shape == (len(WORDS), 16)
    assert capped(TOKENS).abs().max() < 2 < uncapped(TOKENS).abs().max()


def test_scores_are_read_after_their_soft_cap(saved):
    scores = saved["gemma2"][2].run(TOKENS, read="scores")["scores"]
    assert 1.4 < scores[scores.isfinite()].abs().max() <= 1.5


@pytest.mark.parametrize("name", OUTPUT_NORM)
def test_a_norm_on_the_attention_output_rules_out_logit_attribution(saved, name):
    model = saved[name][2]
    with pytest.raises(UserError, match="from z to the residual stream is not linear"):
        model.output_projection(0)
    scores = head_scores(model, torch.arange(12).repeat(1, 2))
    assert "prefix_matching" in scores and "logit_attribution" not in scores


@pytest.mark.parametrize("name", [name for name in CONFIGS if name not in OUTPUT_NORM])
def test_heads_add_up_to_the_attention_output_less_its_bias(saved, name):
    model = saved[name][2]
    trace = model.run(TOKENS, read=["z", "attn_out"])
    bias = model.run(TOKENS, read="attn_out", write={"z": torch.zeros(())})["attn_out", 1]
    heads = torch.einsum("bphd,hdw->bpw", trace["z", 1], model.output_projection(1))
    close(heads + bias, trace["attn_out", 1])


@pytest.mark.parametrize("name", CONFIGS)
def test_a_pass_from_a_later_layer_continues_one_that_stopped_there(saved, name):
    model = saved[name][2]
    middle = model.run(TOKENS, read="resid_post", stop=1)["resid_post", 0]
    close(model.run(TOKENS, write={("resid_pre", 1): middle}, start=1).logits, model(TOKENS))


@pytest.mark.parametrize("read", [(), "pattern"])
@pytest.mark.parametrize("name", CONFIGS)
def test_allowed_hides_keys_as_the_models_own_mask_does(saved, name, read):
    _, own, model = saved[name]
    visible = torch.ones_like(TOKENS, dtype=torch.bool)
    visible[:, 3:6] = False
    logits = model.run(TOKENS, read, allowed=visible[:, None].expand(-1, 11, -1)).logits
    close(logits[visible], own(TOKENS, attention_mask=visible.long()).logits[visible])


@pytest.mark.parametrize("prefix", [0, 7])
@pytest.mark.parametrize("name", WINDOWED_LAYERS)
def test_a_sliding_window_limits_its_own_layers_even_within_a_prefix(saved, name, prefix):
    model, keys = saved[name][2], torch.arange(11)
    inputs = Inputs(TOKENS, prefix=torch.full((3,), prefix) if prefix else None)
    trace = model.run(inputs, read="scores")
    for layer in range(model.layers):
        visible = (keys <= keys[:, None]) | (keys < prefix)
        if layer in WINDOWED_LAYERS[name]:
            visible &= (keys - keys[:, None]).abs() < 4
        assert (trace["scores", layer].isfinite() == visible).all()
    close(model(inputs), trace.logits)


@pytest.mark.parametrize("length", [1, 4, 5])
def test_a_window_starts_to_hide_keys_when_the_input_outgrows_it(saved, length):
    _, own, model = saved["mistral"]
    close(model(TOKENS[:, :length]), own(TOKENS[:, :length]).logits)


def test_a_window_of_no_keys_is_refused():
    model = HuggingFace(Shape(8, 8, 5), config=CONFIGS["mistral"] | {"sliding_window": 0})
    with pytest.raises(UserError, match="sliding_window is 0"):
        model(torch.arange(5)[None])


def test_pretrained_roberta_skips_padding_when_it_counts_positions(saved):
    _, own, model = saved["roberta"]
    tokens = TOKENS.clone()
    tokens[0, 0] = tokens[1, 4:6] = tokens[2, -1] = own.config.pad_token_id
    close(model(tokens), own(tokens).logits)


def test_robertas_longest_context_leaves_out_the_positions_up_to_its_padding_id(saved):
    folder, own, model = saved["roberta"]
    assert longest_context(own.config) == model.shape.context == 62
    assert longest_context(saved["bert"][1].config) == 64
    tokens = torch.full((1, 63), 7)
    close(model(tokens[:, :62]), own(tokens[:, :62]).logits)
    with pytest.raises((IndexError, RuntimeError)):
        own(tokens)
    with pytest.raises(UserError, match="reads at most 62 tokens"):
        HuggingFace(Shape(len(WORDS), len(WORDS), 63), str(folder))
    with pytest.raises(UserError, match="pad_token_id, which is null"):
        HuggingFace(model.shape, str(folder), config={"pad_token_id": None})


def test_from_scratch_roberta_treats_no_token_as_padding_and_trains_every_position():
    config = CONFIGS["roberta"] | {"tie_word_embeddings": False}
    model = HuggingFace(Shape(8, 7, 8), config=config).eval()
    assert longest_context(model.network.config) >= 8
    embeddings, positions = model.network.base_model.embeddings, []
    embeddings.position_embeddings.register_forward_pre_hook(lambda _, ids: positions.extend(ids))
    model(torch.tensor([[3, 1, 0, 2, 7, 4, 5, 6]])).square().sum().backward()
    assert positions[0].tolist() == [list(range(8))]
    for table in (embeddings.word_embeddings, embeddings.position_embeddings):
        assert table.weight.grad[:8].any(-1).all()


def test_a_parallel_residual_has_no_resid_mid(saved):
    with pytest.raises(UserError, match="no site 'resid_mid'"):
        saved["gpt_neox"][2].run(TOKENS, read="resid_mid")
    assert "resid_mid" in saved["gpt_neox_sequential"][2].sites


@pytest.mark.parametrize("name", MASKED)
def test_a_masked_model_refuses_what_needs_a_linear_read_out(saved, name):
    with pytest.raises(UserError, match="pre-norm"):
        saved[name][2].final_norm()
    with pytest.raises(UserError, match="no unembedding"):
        saved[name][2].unembedding()


@pytest.mark.parametrize("name", CONFIGS)
def test_settings_rebuild_the_architecture_with_new_weights(saved, name):
    model = saved[name][2]
    assert json.loads(json.dumps(model.settings()))["name"] is None
    twin = model.untrained()
    assert (twin(TOKENS) - model(TOKENS)).abs().max() > 0.1
    twin.load_state_dict(model.state_dict())
    close(twin(TOKENS), model(TOKENS))


def test_a_model_can_be_pickled(saved):
    model = saved["gemma2"][2]
    close(pickle.loads(pickle.dumps(model))(TOKENS), model(TOKENS))


@pytest.mark.parametrize("name", CONFIGS)
def test_the_meta_device_gets_the_published_sizes_without_the_weights(saved, name, tmp_path):
    folder, _, loaded = saved[name]
    shutil.copy(folder / "config.json", tmp_path)
    with torch.device("meta"):
        model = HuggingFace(Shape(len(WORDS), len(WORDS), 16), str(tmp_path))
    assert all(weight.is_meta for weight in model.parameters())
    sizes = [(key, weight.shape) for key, weight in model.named_parameters()]
    assert sizes == [(key, weight.shape) for key, weight in loaded.named_parameters()]


@pytest.mark.parametrize("name", CONFIGS)
def test_only_matrices_outside_the_embeddings_decay_even_when_flattened(saved, name):
    model = saved[name][2].untrained().requires_grad_(True)
    tables = {id(part.weight) for part in model.modules() if isinstance(part, torch.nn.Embedding)}
    decayed, others = [], []
    for weight in model.parameters():
        (decayed if weight.ndim > 1 and id(weight) not in tables else others).append(id(weight))
        weight.data = torch.empty(0)  # ZeRO-3 leaves a partitioned parameter like this.
    groups = model.parameter_groups()
    assert [list(map(id, group["params"])) for group in groups] == [decayed, others]
    assert [group.get("weight_decay") for group in groups] == [None, 0]


@pytest.mark.parametrize("name", ["gpt2", "gemma"])
def test_flops_are_those_that_torch_counts_whatever_the_head_width(name):
    model = HuggingFace(Shape(8, 8, 8), config=CONFIGS[name])
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        model(torch.arange(8)[None]).sum().backward()
    assert 8 * model.flops_per_token() == pytest.approx(counter.get_total_flops(), rel=1e-3)


@pytest.mark.parametrize("name", MASKED)
def test_a_masked_position_reads_the_tokenizers_mask_token(saved, name):
    folder, own, _ = saved[name]
    model = HuggingFace(Shape(len(WORDS) + 1, len(WORDS), 16), str(folder)).eval()
    ours, theirs = TOKENS.clone(), TOKENS.clone()
    ours[:, 4], theirs[:, 4] = len(WORDS), WORDS.index("[MASK]")
    close(model(ours), own(theirs).logits)


@pytest.mark.parametrize("name", ["gpt2", "bert", "olmo2", "gemma3_text"])
def test_from_scratch_the_data_sets_the_sizes_and_every_word_learns(saved, name):
    model = HuggingFace(Shape(8, 7, 5), str(saved[name][0]), pretrained=False)
    logits = model(torch.tensor([[0, 1, 2, 3, 7]]))
    assert logits.shape == (1, 5, 7)
    assert model.network.get_input_embeddings().padding_idx is None
    logits.square().sum().backward()
    grouped = [weight for group in model.parameter_groups() for weight in group["params"]]
    assert len(grouped) == len(list(model.parameters()))
    assert all(weight.grad is not None for weight in grouped)


@pytest.mark.parametrize(
    ("shape", "config", "message"),
    [
        (Shape(9, 9, 16), {}, "the language has 9 ids"),
        (Shape(len(WORDS), len(WORDS), 999), {}, "reads at most 64 tokens"),
        (Shape(9, 9, 16, root=True), {}, "no root head"),
        (Shape(len(WORDS), len(WORDS), 16), {"n_layres": 1}, "no setting n_layres"),
        (Shape(len(WORDS), len(WORDS), 16), {"n_layer": 3}, "lacks 12 of"),
        (Shape(len(WORDS), len(WORDS), 16), {"n_inner": 7}, "other sizes"),
    ],
)
def test_weights_that_do_not_fit_are_refused(saved, shape, config, message):
    with pytest.raises(UserError, match=message):
        HuggingFace(shape, str(saved["gpt2"][0]), config=config)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"model_type": "mixtral"}, "'mixtral', which is not supported"),
        ({"model_type": "gemma3"}, "'gemma3', which is not supported"),
        ({"model_type": "mistral", "layer_types": ["full_attention"]}, "sets layer_types"),
        ({"model_type": "gemma2", "use_bidirectional_attention": True}, "use_bidirectional"),
        ({"model_type": "gemma3_text", "attn_logit_softcapping": 5.0}, "attn_logit_softcapping"),
        ({"model_type": "qwen3", "is_causal": False}, "turns is_causal off"),
        ({"model_type": "qwen2", "num_attention_heads": 4}, "set num_key_value_heads"),
        ({"model_type": "qwen2", "layer_types": ["sliding_attention"] * 32}, "but no window"),
        ({"model_type": "qwen2", "layer_types": ["full_attention"]}, "not valid.*layer_type"),
        ({"model_type": "roberta", "is_decoder": True}, "is_decoder"),
        ({"model_type": "bert", "is_decoder": True}, "is_decoder"),
        ({"model_type": "gpt2", "add_cross_attention": True}, "add_cross_attention"),
        ({"model_type": "llama", "quantization_config": {"bits": 4}}, "quantization_config"),
        ({"model_type": "llama", "auto_map": {"AutoConfig": "custom.Config"}}, "auto_map"),
    ],
)
def test_an_unsupported_architecture_is_refused_by_name_and_its_code_never_runs(
    tmp_path, config, message
):
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "custom.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(UserError, match=message):
        HuggingFace.from_pretrained(str(tmp_path))
    assert not (tmp_path / "ran").exists()


def test_a_tokenizer_with_more_ids_than_the_embedding_is_refused(saved):
    shape, config = Shape(len(WORDS), len(WORDS), 16), {"vocab_size": len(WORDS) - 1}
    with pytest.raises(UserError, match=f"embeds only {len(WORDS) - 1}"):
        HuggingFace(shape, str(saved["gemma3_text"][0]), config=config)


def test_a_checkpoint_without_its_head_is_refused_not_given_a_random_one(saved, tmp_path):
    saved["bert"][1].bert.save_pretrained(tmp_path)
    with pytest.raises(UserError, match="language-modelling head"):
        HuggingFace.from_pretrained(str(tmp_path))


def test_damaged_weights_are_reported(saved, tmp_path):
    saved["gpt2"][1].save_pretrained(tmp_path)
    (tmp_path / "model.safetensors").write_bytes(b"half a download")
    with pytest.raises(UserError, match="damaged"):
        HuggingFace.from_pretrained(str(tmp_path))


def test_a_model_that_computes_something_else_is_refused_on_loading(saved, monkeypatch):
    block = transformers.models.gpt2.modeling_gpt2.GPT2Block
    forward = block.forward
    monkeypatch.setattr(block, "forward", lambda *given, **named: forward(*given, **named).relu())
    with pytest.raises(UserError, match="its logits and the adapter's differ"):
        HuggingFace.from_pretrained(str(saved["gpt2"][0]))


def test_head_scores_of_gpt2_match_the_golden_file():
    golden = json.loads((Path(__file__).parents[3] / "golden/gpt2-heads.json").read_text())
    model = HuggingFace.from_pretrained(downloaded("openai-community/gpt2"))
    scores = head_scores(model, golden["input_ids"])
    golden["recall_rank"] = golden["recall_mean_rank"]
    for name in (*HEAD_SCORES, "recall_accuracy", "recall_rank"):
        torch.testing.assert_close(scores[name], torch.tensor(golden[name]), atol=1e-4, rtol=0)
