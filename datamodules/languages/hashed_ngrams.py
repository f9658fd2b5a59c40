"""The n-gram baseline of Rohweder, Dutta and Gurevych (arXiv 2603.06592)."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numba import njit

from emergence.datamodules.counter_rng import below, choose, make_key, start
from emergence.datamodules.examples import Examples, Objective, Windows
from emergence.datamodules.language import Language, Predictor
from emergence.errors import require, require_at_least

MAX_ENTRIES = 50_000_000
MAX_ORDERS = 21
_MULTIPLIER = np.uint64(0xD6E8FEB86659FD93)


@dataclass
class HashedNgrams(Language):
    """An n-gram language in which a hash of the last tokens chooses the next one's power law.

    Every table ranks the words in the same order and differs only in its exponent. The defaults
    are the paper's.

    Args:
        context: Tokens in a window.
        words: The number of words. The end token has the next id.
        table_count: The number of power laws to choose from.
        exponent_mean: The mean of the normal distribution from which each table's exponent is
            drawn.
        exponent_std: The standard deviation of that distribution.
        least_exponent: Exponents drawn below this are raised to it.
        orders: For each token, j is drawn from 1..orders and the last 2^(j-1) tokens are hashed.
        order_decay: j has weight j^-order_decay.
        shortest: The fewest words in a sentence; each length is equally likely.
        longest: The most words in a sentence.
        seed: Seeds the exponents; null follows the run's seed.
    """

    context: int = 512
    words: int = 999
    table_count: int = 1000
    exponent_mean: float = 2.0
    exponent_std: float = 1.2
    least_exponent: float = 1.2
    orders: int = 8
    order_decay: float = 1.5
    shortest: int = 10
    longest: int = 109
    seed: int | None = None

    def __post_init__(self) -> None:
        require_at_least(1, words=self.words, table_count=self.table_count, shortest=self.shortest)
        require_at_least(0, exponent_std=self.exponent_std, least_exponent=self.least_exponent)
        require_at_least(0, order_decay=self.order_decay)
        require_at_least(self.shortest, longest=self.longest)
        require(np.isfinite(self.exponent_mean), "exponent_mean must be a finite number")
        require(1 <= self.orders <= MAX_ORDERS, f"orders is {self.orders}; use 1 to {MAX_ORDERS}")
        require(
            self.words * self.table_count <= MAX_ENTRIES,
            f"words × table_count must be at most {MAX_ENTRIES:,}",
        )

    @cached_property
    def vocabulary(self) -> list[str]:
        return [f"w{word}" for word in range(self.words)] + ["<eos>"]

    @property
    def special(self) -> tuple[int, ...]:
        return (self.words,)

    def build(self) -> dict[str, np.ndarray]:
        rng = np.random.default_rng(make_key("ngrams", self.seed or 0))
        drawn = rng.normal(self.exponent_mean, self.exponent_std, self.table_count)
        return {"exponents": np.maximum(drawn, self.least_exponent)}

    @cached_property
    def _word_probabilities(self) -> np.ndarray:
        weights = np.arange(1.0, self.words + 1) ** -self.tables["exponents"][:, None]
        return weights / weights.sum(1, keepdims=True)

    @cached_property
    def _cumulative(self) -> np.ndarray:
        return self._word_probabilities.cumsum(1)

    @property
    def _order_shares(self) -> np.ndarray:
        weights = np.arange(1.0, self.orders + 1) ** -self.order_decay
        return weights / weights.sum()

    def draw(self, key: int, indices: np.ndarray) -> Windows:
        indices, orders = np.asarray(indices, dtype=np.int64), self._order_shares.cumsum()
        tokens, sentence = _draw(
            key, indices, self.context, self._cumulative, orders, self.shortest, self.longest
        )
        return Windows(tokens, {"sentence": sentence})

    def oracles(self, objective: Objective = "next_token") -> dict[str, Predictor]:
        """Both oracles know the distribution of lengths; `mean_table` ignores the earlier words."""
        if objective != "next_token":
            return {}
        return {"mean_table": self._mean_table, "exact": self._exact}

    def bayes_optimal(self, objective: Objective = "next_token") -> str | None:
        return "exact" if objective == "next_token" else None

    def _mean_table(self, examples: Examples) -> np.ndarray:
        return self._predict(examples, self._word_probabilities.mean(0, keepdims=True))

    def _exact(self, examples: Examples) -> np.ndarray:
        return self._predict(examples, self._word_probabilities)

    def _predict(self, examples: Examples, tables: np.ndarray) -> np.ndarray:
        return _next_words(examples.inputs, tables, self._order_shares, self.shortest, self.longest)


@njit(cache=True)
def _table(sentence: np.ndarray, order: int, tables: int) -> int:
    """Hash a sentence's last 2^order tokens to the index of a table."""
    value = _MULTIPLIER
    for token in sentence[max(len(sentence) - (1 << order), 0) :]:
        value = (value + np.uint64(token + 1)) * _MULTIPLIER
        value ^= value >> np.uint64(32)
    return int(np.int64(value % np.uint64(tables)))


@njit(cache=True)
def _draw(
    key: int,
    indices: np.ndarray,
    context: int,
    cumulative: np.ndarray,
    orders: np.ndarray,
    shortest: int,
    longest: int,
) -> tuple[np.ndarray, np.ndarray]:
    tables, eos = cumulative.shape
    tokens = np.full((len(indices), context), eos)
    sentence = np.full((len(indices), context), -1, np.int32)
    for row, index in enumerate(indices):
        state, first, number = start(key, index), 0, 0
        while first < context:
            end = first + shortest + below(state, longest - shortest + 1)
            for position in range(first, min(end, context)):
                table = _table(tokens[row, first:position], choose(state, orders), tables)
                tokens[row, position] = choose(state, cumulative[table])
            if end <= context:
                sentence[row, first:end] = number
            first, number = end + 1, number + 1
    return tokens, sentence


@njit(cache=True)
def _next_words(
    tokens: np.ndarray, tables: np.ndarray, orders: np.ndarray, shortest: int, longest: int
) -> np.ndarray:
    count, eos = tables.shape
    distributions = np.zeros((*tokens.shape, eos + 1))
    for row in range(len(tokens)):
        first = 0
        for position, token in enumerate(tokens[row]):
            if token == eos:
                first = position + 1
            sentence, distribution = tokens[row, first : position + 1], distributions[row, position]
            if len(sentence) >= shortest:
                distribution[eos] = 1 / max(longest - len(sentence) + 1, 1)
            for order, share in enumerate(orders):
                distribution[:eos] += (
                    (1 - distribution[eos]) * share * tables[_table(sentence, order, count)]
                )
    return distributions
