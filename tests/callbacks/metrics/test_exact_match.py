import numpy as np
import pytest
import torch
from torch.nn import functional

from emergence.callbacks import ExactMatch, evaluate
from emergence.datamodules import Balancer, Pairs, Stream
from emergence.datamodules.files.pairs import read_pairs
from emergence.datamodules.pair_table import END, SEPARATOR, START
from emergence.errors import UserError
from emergence.lightning_modules import Inputs, Transformer
from tests.cases.syntax import PAIRS


def follower(stream, successors):
    """A model that names a fixed word after each word."""
    names = stream.language.vocabulary
    model = Transformer(stream.shape, 1, len(names), 1, "none", positions="none").untrained()
    model.blocks[0].attention.out.weight.zero_()
    model.blocks[0].attention.out.bias.zero_()
    model.embedding.copy_(torch.eye(len(names)))
    model.head.weight.zero_()
    for word, successor in successors.items():
        model.head.weight[names.index(successor), names.index(word)] = 1
    return model


def decode(model, language, source):
    tokens = [START, *map(language.vocabulary.index, source), SEPARATOR]
    prefix = len(tokens)
    while tokens[-1] != END and len(tokens) <= language.context:
        tokens.append(
            int(model(Inputs(torch.tensor([tokens]), torch.tensor([prefix])))[0, -1].argmax())
        )
    return language.decode(tokens[prefix:]).split()


def test_an_output_counts_only_if_it_is_whole_and_ends(tmp_path):
    files = {"all": "a\tx y\nb c\tx y\n", "some": "a\tx y\nb\tx\nc\tx y x\na b\ty\n"}
    for name, text in files.items():
        (tmp_path / f"{name}.tsv").write_text(text)
    splits = {name: str(tmp_path / f"{name}.tsv") for name in files}
    stream = Stream(Pairs(splits["all"], splits))
    model = follower(stream, {"<sep>": "x", "x": "y", "y": "<eos>"})
    assert evaluate(ExactMatch("all"), stream, model).scalars["accuracy"] == 1
    summary = evaluate(ExactMatch("some", chunk=3), stream, model)
    assert summary.scalars == {"accuracy": 1 / 4, "token_accuracy": 7 / 11}
    assert summary.nulls == {"accuracy": 1 / 4, "token_accuracy": 4 / 11}
    endless = follower(stream, {"<sep>": "x", "x": "y", "y": "y"})
    assert evaluate(ExactMatch("all"), stream, endless).scalars["accuracy"] == 0


def test_one_pass_agrees_with_greedy_decoding_as_a_model_learns_the_pairs():
    stream = Stream(Pairs(PAIRS, {"validation": PAIRS}, context=10))
    model = Transformer(stream.shape, width=32).untrained().requires_grad_()
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    examples, accuracies = stream.examples("train", np.arange(36)), []
    inputs, prefix = torch.tensor(examples.inputs), torch.tensor(examples.windows.latents["prefix"])
    for step in range(101):
        if step in (0, 30, 100):
            right = [
                decode(model, stream.language, source) == [*target, "<eos>"]
                for source, target in (map(str.split, pair[:2]) for pair in read_pairs(PAIRS))
            ]
            accuracies.append(evaluate(ExactMatch(chunk=7), stream, model).scalars["accuracy"])
            assert accuracies[-1] == np.mean(right)
        optimizer.zero_grad()
        logits = model(Inputs(inputs, prefix)).transpose(1, 2)
        functional.cross_entropy(logits, torch.tensor(examples.targets)).backward()
        optimizer.step()
    assert 0 == accuracies[0] < accuracies[1] < accuracies[2] == 1


@pytest.mark.parametrize(
    ("stream", "split", "message"),
    [
        (Stream(Pairs(PAIRS)), "test", "no split named 'test', only train, validation"),
        (Stream(Pairs(PAIRS), "masked"), "train", "next token"),
        (Stream(Balancer()), "train", "Pairs"),
    ],
)
def test_what_cannot_apply_is_refused_before_training(stream, split, message):
    with pytest.raises(UserError, match=message):
        ExactMatch(split).check(stream, Transformer(stream.shape))
