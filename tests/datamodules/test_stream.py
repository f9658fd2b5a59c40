from dataclasses import dataclass
from itertools import combinations, islice

import numpy as np
import pytest
import torch
from scipy import stats

from emergence.datamodules import Corpus, Documents, Language, Stream
from emergence.datamodules.corpus import Steps
from emergence.datamodules.counter_rng import choose, start, uniform
from emergence.datamodules.examples import IGNORED
from emergence.errors import UserError


@dataclass
class Coins(Language):
    context: int = 40
    vocabulary = ("heads", "tails")

    def sample(self, rng):
        return rng.integers(2, size=self.context)


def rows(tokens):
    return sorted(map(tuple, tokens))


def test_neighbouring_samples_get_independent_uniform_numbers():
    states = [start(5, index) for index in range(40_000)]
    draws = np.array([[uniform(state), uniform(state)] for state in states])
    assert stats.kstest(draws.ravel(), "uniform").pvalue > 0.01
    pairs = [draws[:-1, 0], draws[:-1, 1], draws[1:, 0]]
    assert np.abs(np.corrcoef(pairs) - np.eye(3)).max() < 4 / 40_000**0.5


def test_choose_follows_the_weights_and_never_draws_a_zero():
    state, cumulative = start(1, 1), np.cumsum([0.0, 1, 0, 3, 0])
    counts = np.bincount([choose(state, cumulative) for _ in range(4000)], minlength=5)
    assert list(counts[::2]) == [0, 0, 0]
    assert counts[3] / 4000 == pytest.approx(0.75, abs=0.025)


@pytest.mark.parametrize("language", [Coins(), Documents(32)])
def test_splits_and_seeds_share_no_windows(language):
    sets = [
        set(rows(Stream(language, seed=seed).windows(split, np.arange(200)).tokens))
        for seed in (0, 1)
        for split in ("train", "validation")
    ]
    assert len(set.union(*sets)) == 800


def test_each_position_is_to_predict_the_next():
    examples = Stream(Coins()).examples("train", np.arange(3))
    assert (examples.targets[:, :-1] == examples.inputs[:, 1:]).all()
    assert (examples.targets[:, -1] == IGNORED).all()


def test_masks_are_a_uniform_subset_and_the_only_targets():
    stream = Stream(Coins(4), "masked", masks=2)
    examples = stream.examples("train", np.arange(3000))
    hidden = examples.inputs == 2
    assert (examples.targets == np.where(hidden, examples.windows.tokens, IGNORED)).all()
    counts = [hidden[:, list(pair)].all(1).sum() for pair in combinations(range(4), 2)]
    assert sum(counts) == 3000
    assert stats.chisquare(counts).pvalue > 0.01
    assert (stream.shape.inputs, stream.shape.outputs) == (3, 2)


def test_a_finite_set_is_seen_once_a_pass_in_a_new_order():
    first, second = (
        Stream(Coins(), train_size=10).windows("train", np.arange(20)).tokens.reshape(2, 10, -1)
    )
    assert (
        rows(first) == rows(second) == rows(Stream(Coins()).windows("train", np.arange(10)).tokens)
    )
    assert (first != second).any()


@pytest.mark.parametrize("ranks", [1, 2, 4])
def test_ranks_share_out_the_same_windows_from_any_step(ranks):
    corpus = Corpus(Coins(), batch_size=8)
    shares = [list(islice(Steps(corpus, "train", 3, None, n, ranks), 2)) for n in range(ranks)]
    seen = torch.cat([share[step]["inputs"] for step in range(2) for share in shares])
    assert (seen.numpy() == corpus.windows("train", np.arange(24, 40)).tokens).all()


def test_the_root_objective_needs_labels():
    with pytest.raises(UserError, match="no root labels"):
        _ = Stream(Coins(), "root").shape
