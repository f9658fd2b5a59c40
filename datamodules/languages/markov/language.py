"""In-context Markov chains, after Edelman et al. (arXiv 2402.11004)."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Literal

import numpy as np
from numba import njit

from emergence.datamodules.counter_rng import start, uniform
from emergence.datamodules.examples import Examples, Objective, Windows
from emergence.datamodules.language import Language, Predictor
from emergence.datamodules.languages.markov.random_chains import (
    draw_dirichlet,
    draw_doubly_stochastic,
    draw_index,
    stationary_distribution,
)
from emergence.datamodules.ngram_counts import count_successors, ngram_name
from emergence.errors import require, require_at_least, require_share

MAX_CONTEXTS = 512
"""Each window solves for a stationary distribution, at a cost cubic in the number of states."""

MAX_DOUBLY_STOCHASTIC = 8
"""Exact sampling rejects 99.8% of its draws at this size."""


@dataclass
class Markov(Language):
    """Each window follows a Markov chain of its own, which a model must infer in context.

    A state of the chain is its last `ngram - 1` symbols, read as a number in base `symbols` with
    the oldest first. Windows carry the latents `transitions` [batch, state, symbol] and `start`
    [batch, state].

    Args:
        context: Tokens in a window. One more is drawn, so the last position has a target too.
        symbols: The size of the vocabulary (k).
        ngram: A token depends on the `ngram - 1` before it.
        prior: The distribution over chains: independent Dirichlet rows; uniform over doubly
            stochastic matrices; one Dirichlet row, repeated; or a mix of the last two.
        alpha: The Dirichlet concentration, which the counting strategies add to each count.
        doubly_stochastic_share: Under the mix prior, the share of windows whose chain is doubly
            stochastic.
        start: The distribution of the first `ngram - 1` tokens.
    """

    context: int = 100
    symbols: int = 3
    ngram: int = 2
    prior: Literal["dirichlet", "doubly_stochastic", "identical_rows", "mix"] = "dirichlet"
    alpha: float = 1.0
    doubly_stochastic_share: float = 0.75
    start: Literal["stationary", "uniform"] = "stationary"

    def __post_init__(self) -> None:
        require_at_least(2, symbols=self.symbols, ngram=self.ngram)
        require_at_least(self.ngram, context=self.context)
        require(1e-3 <= self.alpha <= 1e6, f"alpha is {self.alpha}; use 0.001 to 1,000,000")
        require_share(doubly_stochastic_share=self.doubly_stochastic_share)
        require(
            self.ngram <= MAX_CONTEXTS and self.symbols ** (self.ngram - 1) <= MAX_CONTEXTS,
            f"symbols ** (ngram - 1) is above the limit of {MAX_CONTEXTS}; lower either",
        )
        require(
            self.ngram == 2 or self.prior == "dirichlet",
            f"the {self.prior} prior is defined for ngram 2 only; set ngram 2 or prior dirichlet",
        )
        if self.prior in ("doubly_stochastic", "mix"):
            require(
                self.symbols <= MAX_DOUBLY_STOCHASTIC,
                f"the {self.prior} prior takes up to {MAX_DOUBLY_STOCHASTIC} symbols, not "
                f"{self.symbols}: exact sampling would reject nearly every draw",
            )
            require(self.alpha == 1, f"the {self.prior} prior is flat; leave alpha at 1")

    @cached_property
    def vocabulary(self) -> list[str]:
        return [str(symbol) for symbol in range(self.symbols)]

    def draw(self, key: int, indices: np.ndarray) -> Windows:
        shares = {"doubly_stochastic": 1.0, "mix": float(self.doubly_stochastic_share)}
        tokens, transitions, first = _draw(
            key,
            np.asarray(indices, dtype=np.int64),
            self.context + 1,
            self.symbols,
            self.ngram,
            float(self.alpha),
            self.prior == "dirichlet",
            shares.get(self.prior, 0.0),
            self.start == "stationary",
        )
        latents = {"targets": tokens[:, 1:].copy(), "transitions": transitions, "start": first}
        return Windows(tokens[:, :-1].copy(), latents)

    def oracles(self, objective: Objective = "next_token") -> dict[str, Predictor]:
        """The uniform guess, then the counting strategies up to the chain's own order."""
        if objective != "next_token":
            return {}
        counting = {ngram_name(n): partial(self._count, n) for n in range(1, self.ngram + 1)}
        return {"uniform": self._uniform, **counting}

    def informed_oracles(self, objective: Objective = "next_token") -> dict[str, Predictor]:
        return {"true": self._true_rows} if objective == "next_token" else {}

    def bayes_optimal(self, objective: Objective = "next_token") -> str | None:
        """Name the counting strategy that is exact for this prior and start, if there is one.

        A stationary start carries information about a Dirichlet chain, which counting ignores.
        """
        exact = {
            ("dirichlet", "uniform"): ngram_name(self.ngram),
            ("identical_rows", "stationary"): "unigram",
        }
        return exact.get((self.prior, self.start)) if objective == "next_token" else None

    def _uniform(self, examples: Examples) -> np.ndarray:
        return np.full((*examples.inputs.shape, self.symbols), 1 / self.symbols)

    def _count(self, ngram: int, examples: Examples) -> np.ndarray:
        counts = count_successors(examples.inputs, self.symbols, ngram) + self.alpha
        return counts / counts.sum(-1, keepdims=True)

    def _true_rows(self, examples: Examples) -> np.ndarray:
        tokens, latents = examples.inputs, examples.windows.latents
        batch, context = np.arange(len(tokens)), np.zeros(len(tokens), np.int64)
        rows = np.empty((*tokens.shape, self.symbols))
        for position in range(tokens.shape[1]):
            context = (context * self.symbols + tokens[:, position]) % latents["start"].shape[1]
            if position >= self.ngram - 2:
                rows[:, position] = latents["transitions"][batch, context]
            else:
                # The next token is still one of the first `ngram - 1`, which are drawn jointly from
                # `start`.
                shape = len(tokens), self.symbols ** (position + 1), self.symbols, -1
                joint = latents["start"].reshape(shape)[batch, context].sum(-1)
                rows[:, position] = joint / joint.sum(-1, keepdims=True)
        return rows


@njit(cache=True)
def _draw(
    key: int,
    indices: np.ndarray,
    length: int,
    symbols: int,
    ngram: int,
    alpha: float,
    independent_rows: bool,
    doubly_stochastic_share: float,
    stationary: bool,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    contexts = symbols ** (ngram - 1)
    tokens = np.empty((len(indices), length), np.int64)
    transitions = np.empty((len(indices), contexts, symbols))
    first = np.full((len(indices), contexts), 1 / contexts)
    for row, index in enumerate(indices):
        state, chain = start(key, index), transitions[row]
        if independent_rows:
            for context in range(contexts):
                draw_dirichlet(state, alpha, chain[context])
        elif uniform(state) < doubly_stochastic_share:
            draw_doubly_stochastic(state, chain)
        else:
            draw_dirichlet(state, alpha, chain[0])
            for context in range(1, contexts):
                for symbol in range(symbols):
                    chain[context, symbol] = chain[0, symbol]
        if stationary:
            stationary_distribution(chain, first[row])
        context = draw_index(state, first[row])
        for position in range(ngram - 1):
            tokens[row, position] = context // symbols ** (ngram - 2 - position) % symbols
        for position in range(ngram - 1, length):
            tokens[row, position] = draw_index(state, chain[context])
            context = (context * symbols + tokens[row, position]) % contexts
    return tokens, transitions, first
