import json
import shutil

import pytest
import torch

from emergence.commands import export
from emergence.errors import UserError
from emergence.lightning_modules import load_model
from emergence.lightning_modules.adapters.huggingface.families import FAMILIES
from tests.runs import Job, assert_close, assert_identical, fit, needs_deepspeed
from tests.tiny_hub import CONFIGS, MASKED, save_tiny

transformers = pytest.importorskip("transformers")


def from_scratch(name, **more):
    network = [
        "--model.network=HuggingFace",
        f"--model.network.config={json.dumps(CONFIGS[name] | more)}",
    ]
    return network + ["--data.objective=masked", "--data.masks=4"] * (name in MASKED)


@pytest.mark.parametrize("name", FAMILIES)
def test_each_family_learns_from_scratch_and_transformers_loads_its_export(tmp_path, name):
    adam = ["--model.optimizer=AdamW", "--model.optimizer.lr=0.02"]
    run = fit(tmp_path / "run", *from_scratch(name), *adam)
    loss = run.table.curves()["validation/loss"]
    assert loss[12] < loss[0] - 0.1
    if name == "qwen2":
        with pytest.raises(UserError, match="would give a qwen2 model its own tokenizer"):
            export.main([str(run.path), str(tmp_path / "exported")])
        return
    export.main([str(run.path), str(tmp_path / "exported")])
    ours = load_model(run.path)
    auto = transformers.AutoModelForCausalLM if ours.causal else transformers.AutoModelForMaskedLM
    theirs = auto.from_pretrained(tmp_path / "exported", attn_implementation="eager")
    tokens = torch.arange(ours.shape.context)[None] % ours.shape.inputs
    for logits in (theirs(tokens).logits, load_model(tmp_path / "exported")(tokens)):
        torch.testing.assert_close(logits[..., : ours.shape.outputs], ours(tokens))


def test_training_starts_from_the_weights_and_resumes_with_dropout_on(tmp_path):
    own = save_tiny(tmp_path / "model", "gpt2")
    (tmp_path / "a.txt").write_text("the cat saw a bird and the dog. " * 50)
    settings = ["--model.network=HuggingFace", f"--model.network.name={tmp_path / 'model'}"]
    settings += ["--data.language=Text", f"--data.language.tokenizer={tmp_path / 'model'}"]
    settings += [f"--data.language.files={tmp_path / 'a.txt'}", "--data.language.context=16"]
    whole = fit(tmp_path / "whole", *settings)
    fit(tmp_path / "parts", *settings, "--trainer.max_steps=10")
    assert_identical(fit(tmp_path / "parts", *settings), whole)
    shutil.rmtree(tmp_path / "model")
    tokens, loss = torch.arange(16)[None], whole.table.curves()["validation/loss"]
    torch.testing.assert_close(load_model(whole.path, 0)(tokens), own(tokens).logits)
    assert loss[12] < loss[0] - 0.1


@pytest.mark.slow
@pytest.mark.parametrize("strategy", ["ddp", pytest.param("zero3", marks=needs_deepspeed)])
@pytest.mark.parametrize("name", ["gpt2", "bert"])
def test_every_strategy_trains_the_same_model(tmp_path, name, strategy):
    steady = {
        "gpt2": {"n_inner": 6400, "attn_pdrop": 0.0, "resid_pdrop": 0.0, "embd_pdrop": 0.0},
        "bert": {
            "intermediate_size": 6400,
            "hidden_dropout_prob": 0.0,
            "attention_probs_dropout_prob": 0.0,
        },
    }
    settings = [*from_scratch(name, **steady[name]), "--trainer.max_steps=3"]
    shared = Job(tmp_path / "shared", *settings, f"--config=strategy/{strategy}", ranks=2)
    assert_close(shared.finish(), fit(tmp_path / "alone", *settings), 1e-5)
