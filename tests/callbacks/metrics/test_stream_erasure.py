import pytest
import torch

from emergence.callbacks import StreamErasure, evaluate
from emergence.datamodules import Markov, Stream
from emergence.errors import UserError
from emergence.lightning_modules import Transformer
from emergence.lightning_modules.model import seeded

STREAM = Stream(Markov(context=12))


def network(**settings):
    with seeded(0):
        return Transformer(STREAM.shape, layers=3, width=16, **settings).eval()


def test_the_drop_is_that_of_zeroing_a_blocks_output_by_a_hook():
    model, metric = network(), StreamErasure(prompts=20)
    inputs = metric.prepare(STREAM, model)

    def logit(read, zeroed=None):
        kept = []
        hooks = [model.blocks[read].register_forward_hook(lambda *call: kept.append(call[2]))]
        if zeroed is not None:
            hooks.append(model.blocks[zeroed].register_forward_hook(lambda *call: call[2] * 0))
        model(inputs["inputs"])
        for hook in hooks:
            hook.remove()
        logits = model.head(model.last_norm(kept[0][torch.arange(20), inputs["last"]]))
        return float((logits[torch.arange(20), inputs["target"]] - logits.mean(1)).mean().detach())

    found = evaluate(metric, STREAM, model).scalars
    one_back = [logit(layer) - logit(layer, layer - 1) for layer in (1, 2)]
    assert found["drop/k1"] == pytest.approx(sum(one_back) / 2, abs=1e-5)
    assert found["drop/k2"] == pytest.approx(logit(2) - logit(2, 0), abs=1e-5)


def test_without_biases_the_drop_is_exactly_the_clean_logit():
    summary = evaluate(StreamErasure(), STREAM, network(bias=False))
    assert summary.scalars == pytest.approx(summary.nulls) and summary.scalars["drop/k1"] != 0


def test_a_distance_that_the_model_has_no_room_for_is_refused():
    with pytest.raises(UserError, match="below the model's 3 layers"):
        evaluate(StreamErasure(distances=3), STREAM, network())
