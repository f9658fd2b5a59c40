from dataclasses import dataclass

import numpy as np
import pytest

from emergence.callbacks.measuring.heads import best_head, unmatched
from emergence.datamodules import Language


@dataclass
class Classes(Language):
    classes: tuple | None
    context: int = 12
    vocabulary = tuple("abcdefg")
    special = (6,)

    def word_classes(self):
        return self.classes and np.array(self.classes)


@pytest.mark.parametrize(
    ("classes", "groups"),
    [
        (None, [0] * 6),
        ((0, 1, 0, 1, 1, 0, 1), [0, 1, 0, 1, 1, 0]),
        ((0, 1, 2, 3, 3, 3, 4), [0, 0, 0, 1, 1, 1]),
    ],
)
def test_a_control_changes_every_id_of_the_first_half_within_its_class(classes, groups):
    rng = np.random.default_rng(0)
    ids = rng.permuted(np.tile(np.arange(6), (50, 1)), axis=1)[:, :4]
    first, second = np.split(unmatched(ids, Classes(classes), rng), 2, axis=1)
    assert (second == ids).all() and (first != ids).all()
    assert (np.array(groups)[first] == np.array(groups)[ids]).all()
    assert all(len(set(row)) == 4 for row in first)


def test_a_false_head_with_a_higher_score_does_not_hide_a_true_one():
    free = np.ones((1, 2), bool)
    clear = best_head(np.array([[0.9, 0.1]]), np.array([[0.02, 0.1]]), free)
    assert clear[:2] == pytest.approx((0.9, 0.02)) and clear.head == (0, 0)
    score, null, head = best_head(np.array([[0.6, 0.4]]), np.array([[0.6, 0.02]]), free)
    assert (score, score - null) == pytest.approx((0.6, 0.38)) and head == (0, 1)
