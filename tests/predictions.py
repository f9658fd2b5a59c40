"""Hold a next-token oracle against its language's own samples."""

import numpy as np

from emergence.datamodules import Stream


def predictor(language, name):
    return {**language.oracles(), **language.informed_oracles()}[name]


def loss(language, name, windows):
    """Nats a token, in chunks of windows."""
    losses = []
    for indices in np.array_split(np.arange(windows), max(windows // 10, 1)):
        examples = Stream(language).examples("validation", indices)
        distributions = predictor(language, name)(examples)[:, :-1]
        losses.append(
            -np.log(np.take_along_axis(distributions, examples.targets[:, :-1, None], -1))
        )
    return np.concatenate(losses).mean()


def miscalibration(language, name, windows):
    """The largest z-score of how often tokens came, among those given the same probability.

    Infinite if a token of probability 0 came.
    """
    examples = Stream(language).examples("validation", np.arange(windows))
    distributions = predictor(language, name)(examples)
    np.testing.assert_allclose(distributions.sum(-1), 1)
    came = (examples.targets[:, :-1, None] == np.arange(distributions.shape[-1])).ravel()
    distributions = distributions[:, :-1].ravel()
    if (distributions[came] == 0).any():
        return np.inf
    groups = np.ceil(distributions * 50).astype(int)
    variance = np.bincount(groups, distributions * (1 - distributions))
    return np.max(
        np.abs(np.bincount(groups, came - distributions)) / np.sqrt(np.maximum(variance, 1))
    )
