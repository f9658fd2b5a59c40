import pytest
import torch
from torch import nn

from emergence import read_onsets
from emergence.datamodules import Shape
from emergence.errors import UserError
from emergence.lightning_modules import Lstm
from tests.runs import fit

TOKENS = torch.randint(7, (3, 9), generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("causal", [True, False])
def test_it_is_torchs_stacked_lstm_between_an_embedding_and_a_head(causal):
    model = Lstm(Shape(7, 7, 9), layers=3, width=8, causal=causal)
    stack = nn.LSTM(8, 8 if causal else 4, 3, batch_first=True, bidirectional=not causal)
    blocks = enumerate(block.state_dict() for block in model.blocks)
    stack.load_state_dict(
        {n.replace("l0", f"l{at}"): w for at, own in blocks for n, w in own.items()}
    )
    states = stack(model.embedding[TOKENS])[0]
    trace = model.run(TOKENS, "resid_post")
    torch.testing.assert_close(trace["resid_post", 2], states)
    torch.testing.assert_close(trace.logits, model.head(states))


def test_the_command_trains_it_and_gives_it_the_scores_that_need_no_heads(tmp_path):
    lstm = ["--model.network=Lstm", "--model.optimizer=Adam", "--model.optimizer.lr=0.01"]
    metrics = [
        "--metrics.induction=Induction",
        "--metrics.oracle=Oracle",
        "--metrics.oracle.windows=8",
    ]
    metrics += ["--metrics.order=InductionOrder", "--metrics.order.orders=1"]
    metrics += ["--metrics.patch=ContextPatching", "--metrics.patch.prompts=4"]
    metrics += [
        "--metrics.probe=StructuralProbe",
        "--metrics.probe.sentences=9",
        "--metrics.probe.steps=2",
    ]
    run = fit(
        tmp_path / "run", *lstm, *metrics, "--trainer.max_steps=40", "--analysis.figures=false"
    )
    distances = run.table.curves()["oracle/kl/grammar"]
    assert distances[40] < distances[0] / 3
    timed = [name for name in read_onsets(run.path).mechanism if name.startswith(("ind", "ord"))]
    assert timed == ["induction/recall_accuracy", "order/accuracy/k1"]
    with pytest.raises(
        UserError, match="the site pattern in every layer, and this Lstm has resid_post"
    ):
        fit(tmp_path / "other", *lstm, "--metrics.heads=StatisticalInduction")
