import pytest
import torch

from emergence.callbacks.measuring.prompts import hits, pad
from emergence.datamodules import Shape
from emergence.lightning_modules import Transformer


@pytest.mark.parametrize("settings", [{}, {"layers": 1}, {"pre_norm": False, "tied": True}])
def test_padded_prompts_give_the_logits_that_each_gives_alone(settings):
    model, prompts = Transformer(Shape(9, 9, 8), width=8, **settings), [[3], [1, 2, 3, 4], [5, 6]]
    alone = torch.stack([model(torch.tensor([prompt]))[0, -1] for prompt in prompts])
    torch.testing.assert_close(pad(prompts).run(model)[0], alone)


def test_an_edit_reaches_each_prompts_last_position_only():
    edited = pad([[3], [1, 2]]).edit(lambda old: old + 1)(torch.zeros(2, 2))
    assert edited.tolist() == [[1, 0], [0, 1]]


def test_tied_answers_share_a_hit():
    logits = torch.tensor([[1.0, 1, 0], [2, 1, 0], [2, 1, 0]])
    assert hits(logits, torch.tensor([1, 0, 1])).tolist() == [0.5, 1, 0]
