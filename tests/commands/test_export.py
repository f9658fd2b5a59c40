import pytest
import torch

from emergence.commands import analyze
from emergence.commands.export import main
from emergence.datamodules import Grammar, Stream, Text
from emergence.errors import UserError
from emergence.lightning_modules import HuggingFace, Transformer, load_model
from emergence.lightning_modules.adapters.huggingface.export import export
from emergence.run.folder import RunFolder
from tests.runs import fit
from tests.tiny_hub import CONFIGS, save_tokenizer

transformers = pytest.importorskip("transformers")

SENTENCE = "s1 v2 o3 k0 s0 v5 o1 <eos>"
IDS = torch.tensor([[1, 8, 15, 18, 0, 11, 13, 20]])
NETWORKS = {
    "gpt2": [],
    "gpt_neox": ["positions=rotary"],
    "llama": ["positions=rotary", "norm=rms", "mlp=swiglu", "bias=false"],
}


@pytest.fixture(scope="module", params=NETWORKS)
def exported(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    network = [f"--model.network.{setting}" for setting in NETWORKS[request.param]]
    run = fit(folder / "run", *network, "--metrics.validation=null")
    main([str(run.path), "--step", "10", str(folder / "hf")])
    return folder / "hf", load_model(run.path, 10).requires_grad_(False)


def test_transformers_loads_the_folder_with_the_same_ids_and_logits(exported):
    folder, ours = exported
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    inputs = tokenizer(SENTENCE, return_tensors="pt")
    assert torch.equal(inputs["input_ids"], IDS)
    assert tokenizer.decode(IDS[0]) == SENTENCE and tokenizer.eos_token_id == 20
    theirs = transformers.AutoModelForCausalLM.from_pretrained(folder)
    torch.testing.assert_close(theirs(**inputs).logits, ours(IDS), atol=1e-5, rtol=0)


def test_transformer_lens_loads_the_folder_with_the_same_ids_and_logits(exported):
    bridge = pytest.importorskip("transformer_lens.model_bridge").TransformerBridge
    folder, ours = exported
    theirs = bridge.boot_transformers(str(folder), device="cpu")
    assert torch.equal(theirs.to_tokens(SENTENCE, prepend_bos=False), IDS)
    logits, cache = theirs.run_with_cache(IDS)
    trace = ours.run(IDS, read="pattern")
    torch.testing.assert_close(logits, trace.logits, atol=1e-5, rtol=0)
    torch.testing.assert_close(cache["blocks.0.attn.hook_pattern"], trace["pattern", 0])


def test_an_export_is_measured_as_its_run_is(tmp_path):
    run = fit(tmp_path / "run", "--metrics.induction=Induction", "--analysis.live=false")
    main([str(run.path), str(tmp_path / "hf")])
    analyze.main([str(run.path), "--steps=12", "--metrics.induction=Induction"])
    analyze.main([str(tmp_path / "hf"), f"--run_dir={tmp_path / 'again'}"])
    ours, theirs = run.table.curves(), RunFolder(tmp_path / "again").table.curves()
    for name in ("prefix_matching", "logit_attribution", "recall_rank", "recall_rank/null"):
        assert theirs[f"induction/{name}"][0] == pytest.approx(ours[f"induction/{name}"][12], 1e-3)
    (tmp_path / "a.txt").write_text("s1 v2 zebra")
    with pytest.raises(UserError, match="the model has no word 'zebra'"):
        Text(str(tmp_path / "hf"), str(tmp_path / "a.txt")).build()


def test_a_word_with_a_space_keeps_its_id(tmp_path):
    (tmp_path / "a.pcfg").write_text("S -> 'New York' 'is' 'New' [0.5] | 'York' [0.5]")
    stream = Stream(Grammar.from_file(tmp_path / "a.pcfg"))
    export(Transformer(stream.shape), stream, tmp_path / "hf")
    words = ["New York", "is", "New", "<eos>", "York"]
    ids = transformers.AutoTokenizer.from_pretrained(tmp_path / "hf").encode(" ".join(words))
    assert ids == [stream.language.vocabulary.index(word) for word in words]


def test_a_model_of_text_keeps_its_tokenizer(tmp_path):
    (tmp_path / "a.txt").write_text("the cat saw a bird " * 99)
    stream = Stream(Text(save_tokenizer(tmp_path / "own"), str(tmp_path / "a.txt"), context=8))
    export(Transformer(stream.shape), stream, tmp_path / "hf")
    own, kept = (transformers.AutoTokenizer.from_pretrained(tmp_path / n) for n in ("own", "hf"))
    assert kept.encode("a bird saw the <end>") == own.encode("a bird saw the <end>")
    assert kept.eos_token == "<end>"


def test_a_bert_that_was_trained_here_is_exported_with_its_mask_token(tmp_path):
    config = (
        '{"model_type": "bert", "hidden_size": 12, "num_hidden_layers": 1, "intermediate_size": 8}'
    )
    network = ["--model.network=HuggingFace", f"--model.network.config={config}"]
    run = fit(tmp_path / "run", *network, "--data.objective=masked")
    main([str(run.path), str(tmp_path / "hf")])
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "hf")
    ids = tokenizer(f"s1 {tokenizer.mask_token} o3", return_tensors="pt")["input_ids"]
    assert ids.tolist() == [[1, 21, 15]]
    theirs = transformers.AutoModelForMaskedLM.from_pretrained(tmp_path / "hf")(ids).logits
    torch.testing.assert_close(theirs[..., :21], load_model(run.path)(ids))


def test_a_refusal_leaves_no_folder_and_spoils_none(tmp_path):
    run = fit(tmp_path / "run", "--model.network.positions=offset_bias", "--trainer.max_steps=1")
    with pytest.raises(UserError, match="positions is offset_bias"):
        main([str(run.path), str(tmp_path / "hf")])
    with pytest.raises(UserError, match="already exists"):
        main([str(run.path), str(run.path)])
    with pytest.raises(UserError, match="no snapshot at step 7"):
        main([str(run.path), "--step=7", str(tmp_path / "hf")])
    assert [path.name for path in tmp_path.iterdir()] == ["run"]


def test_a_model_that_reads_a_prefix_both_ways_is_refused(tmp_path):
    from emergence.datamodules import Pairs

    (tmp_path / "a.tsv").write_text("".join(f"a{n} b\tc\n" for n in range(20)))
    stream = Stream(Pairs(str(tmp_path / "a.tsv"), context=8))
    with pytest.raises(UserError, match="has a prefix"):
        export(Transformer(stream.shape), stream, tmp_path / "hf")


def test_a_folder_whose_tokenizer_transformers_would_replace_is_not_written(tmp_path):
    stream = Stream(Grammar("agreement"))
    model = HuggingFace(stream.shape, config=CONFIGS["qwen2"], pretrained=False)
    with pytest.raises(UserError, match="would give a qwen2 model its own tokenizer"):
        export(model, stream, tmp_path / "hf")
    assert not list(tmp_path.iterdir())
