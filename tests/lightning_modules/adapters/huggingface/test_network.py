import json
from pathlib import Path

import pytest
import torch

from emergence.callbacks.metrics.induction import HEAD_SCORES, head_scores
from emergence.datamodules import Shape
from emergence.errors import UserError
from emergence.lightning_modules.adapters.huggingface.network import HuggingFace
from tests.tiny_hub import CONFIGS, WORDS, downloaded, save_tiny

transformers = pytest.importorskip("transformers")

TOKENS = torch.randint(len(WORDS), (3, 11), generator=torch.Generator().manual_seed(0))
PRE_NORM = [name for name in CONFIGS if name != "bert"]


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


@pytest.mark.parametrize("name", PRE_NORM)
def test_sublayers_add_up_to_the_residual_stream_and_the_logits(saved, name):
    model = saved[name][2]
    trace = model.run(TOKENS, read=model.sites)
    stream = trace["resid_pre", 0] + (trace["attn_out"] + trace["mlp_out"]).sum(1)
    close(stream, trace["resid_post", model.layers - 1])
    norm = model.final_norm()
    stream = stream - stream.mean(-1, keepdim=True) * norm.centred
    stream = norm.gain * stream / (stream.square().mean(-1, keepdim=True) + norm.epsilon).sqrt()
    close((stream + (0 if norm.bias is None else norm.bias)) @ model.unembedding().T, trace.logits)


@pytest.mark.parametrize("name", CONFIGS)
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


def test_a_parallel_residual_has_no_resid_mid(saved):
    with pytest.raises(UserError, match="no site 'resid_mid'"):
        saved["gpt_neox"][2].run(TOKENS, read="resid_mid")
    assert "resid_mid" in saved["gpt_neox_sequential"][2].sites


def test_bert_refuses_what_needs_a_linear_read_out(saved):
    with pytest.raises(UserError, match="pre-norm"):
        saved["bert"][2].final_norm()
    with pytest.raises(UserError, match="no unembedding"):
        saved["bert"][2].unembedding()


@pytest.mark.parametrize("name", CONFIGS)
def test_settings_rebuild_the_architecture_with_new_weights(saved, name):
    model = saved[name][2]
    assert json.loads(json.dumps(model.settings()))["name"] is None
    twin = model.untrained()
    assert (twin(TOKENS) - model(TOKENS)).abs().max() > 0.1
    twin.load_state_dict(model.state_dict())
    close(twin(TOKENS), model(TOKENS))


def test_a_masked_position_reads_the_tokenizers_mask_token(saved):
    folder, own, _ = saved["bert"]
    model = HuggingFace(Shape(len(WORDS) + 1, len(WORDS), 16), str(folder)).eval()
    ours, theirs = TOKENS.clone(), TOKENS.clone()
    ours[:, 4], theirs[:, 4] = len(WORDS), WORDS.index("[MASK]")
    close(model(ours), own(theirs).logits)


@pytest.mark.parametrize("name", ["gpt2", "bert"])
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
        ({"model_type": "mistral"}, "'mistral', which is not supported"),
        ({"model_type": "olmo2"}, "'olmo2', which is not supported"),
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
