import pytest
import torch
from torch.nn.functional import one_hot

from emergence.datamodules import Shape
from emergence.errors import UserError
from emergence.lightning_modules import MinimalModel

TOKENS = torch.tensor([[0, 1, 2, 1, 0, 1, 1, 2, 1]])


def hand_set(offset_scores, matching):
    model = MinimalModel(Shape(3, 3, 9))
    model.load_state_dict({"offset_scores": offset_scores, "matching": matching})
    return model


def noise(*size):
    return torch.randn(size, generator=torch.Generator().manual_seed(0))


def test_a_matching_of_ones_gives_unigram_counts_whatever_the_offsets():
    logits = hand_set(noise(9), torch.ones(3, 3))(TOKENS)
    assert torch.allclose(logits, one_hot(TOKENS).cumsum(1).float())


def test_the_identity_and_offset_one_give_bigram_counts_and_one_false_count():
    logits = hand_set(30 * torch.eye(9)[1], torch.eye(3))(TOKENS)[0]
    assert logits[8].tolist() == pytest.approx([1, 1, 2], abs=1e-6)
    assert logits[4].tolist() == pytest.approx([1, 1, 0], abs=1e-6)


def test_logits_match_the_formula_term_by_term():
    scores, matching, window = noise(9), noise(3, 3), TOKENS[0]
    expected = torch.zeros(9, 3)
    for query in range(9):
        for key in range(query + 1):
            for back, weight in enumerate(scores[: key + 1].softmax(0)):
                expected[query, window[key]] += weight * matching[window[query], window[key - back]]
    model = hand_set(scores, matching)
    assert torch.allclose(model(TOKENS)[0], expected, atol=1e-5)
    assert torch.allclose(model.run(TOKENS, read="pattern").logits[0], expected, atol=1e-5)


@pytest.mark.parametrize("place", range(1, 9))
def test_a_later_token_changes_no_earlier_output(place):
    model, changed = hand_set(noise(9), noise(3, 3)), TOKENS.clone()
    changed[0, place] = (changed[0, place] + 1) % 3
    assert torch.equal(model(TOKENS)[:, :place], model(changed)[:, :place])
    assert not torch.equal(model(TOKENS)[:, place], model(changed)[:, place])


def test_another_objective_is_refused():
    with pytest.raises(UserError, match="next_token"):
        MinimalModel(Shape(4, 3, 9))
