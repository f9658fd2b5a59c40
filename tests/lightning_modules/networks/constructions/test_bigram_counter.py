import numpy as np
import pytest
import torch

from emergence.callbacks import Oracle, evaluate
from emergence.datamodules import Markov, Shape, Stream, Windows
from emergence.datamodules.objectives import next_token
from emergence.lightning_modules import BigramCounter

SHAPE = Shape(3, 3, 9)


@pytest.mark.parametrize(
    ("tokens", "smoothing", "distribution"),
    [
        ([0, 1, 2, 1, 0, 1, 1, 2, 1], 0, [1 / 4, 1 / 4, 1 / 2]),
        ([0, 1, 2, 1, 0, 1, 1, 2, 1], 1, [2 / 7, 2 / 7, 3 / 7]),
        ([0, 1, 2, 1, 0], 0, [1 / 2, 1 / 2, 0]),
        ([0, 1, 2, 1, 0], 1, [1 / 4, 1 / 2, 1 / 4]),
        ([0, 1, 1, 2], 0, [1 / 4, 1 / 2, 1 / 4]),
    ],
)
def test_both_constructions_match_worked_examples(tokens, smoothing, distribution):
    logits = BigramCounter(SHAPE, smoothing)(torch.tensor([tokens]))
    assert logits[0, -1].exp().tolist() == pytest.approx(distribution, abs=1e-5)


@pytest.mark.parametrize("alpha", [1.0, 0.2])
def test_it_is_the_bigram_strategy_at_every_position(alpha):
    stream = Stream(Markov(symbols=4, alpha=alpha))
    examples = stream.examples("test", np.arange(8))
    distributions = BigramCounter(stream.shape, alpha)(torch.tensor(examples.inputs)).exp().detach()
    np.testing.assert_allclose(
        distributions, stream.language.oracles()["bigram"](examples), atol=2e-5
    )


class Strategy(BigramCounter):
    def forward(self, inputs):
        return torch.tensor(self.predict(next_token(Windows(inputs.tokens.numpy())))).log()


@pytest.mark.parametrize("stage", range(4))
def test_a_strategy_as_the_model_gets_kl_zero_and_its_own_phase(stage):
    stream = Stream(Markov(ngram=3))
    model = Strategy(stream.shape)
    name, model.predict = list(stream.language.oracles().items())[stage]
    found = evaluate(Oracle(windows=32, positions="last"), stream, model).scalars
    assert found[f"kl/{name}"] == pytest.approx(0, abs=1e-12)
    assert found["stage"] == stage
    assert found["kl/true"] == pytest.approx(found[f"gap/true/{name}"])


@pytest.mark.parametrize("smoothing", [0, 1])
def test_a_later_token_changes_no_earlier_output(smoothing):
    logits = BigramCounter(SHAPE, smoothing)(torch.tensor([[0, 1, 0, 0, 1], [0, 1, 0, 2, 1]]))
    assert torch.equal(logits[0, :3], logits[1, :3])
    assert not torch.allclose(logits[0, 3], logits[1, 3])


def test_sites_line_up_with_the_tokens_despite_the_start_token():
    model, tokens = BigramCounter(SHAPE), torch.tensor([[0, 1, 2, 1, 0]])
    trace = model.run(tokens, read=["pattern", "resid_pre"])
    assert torch.allclose(trace["pattern", 0][0, 0], torch.ones(4).diag(-1), atol=1e-6)
    resumed = model.run(tokens * 0, write={("resid_pre", 1): trace["resid_pre", 1]}, start=1)
    assert torch.allclose(resumed.logits, trace.logits)
    ablated = model.run(tokens, write={("attn_out", 0): torch.zeros(())})
    assert torch.allclose(ablated.logits.exp(), torch.tensor(1 / 3))
    masked = model.run(tokens, allowed=torch.ones(1, 5, 5, dtype=torch.bool))
    assert torch.allclose(masked.logits, trace.logits)
