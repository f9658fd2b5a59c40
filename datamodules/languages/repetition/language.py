"""Controlled bigram repetition, after Aoyama, Wilcox and Schneider (arXiv 2511.16893)."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np

from emergence.core.cache import cached
from emergence.core.digests import file_digest
from emergence.datamodules.counter_rng import make_key
from emergence.datamodules.examples import Examples, Objective, Windows
from emergence.datamodules.files.bigram_counts import count_bigrams
from emergence.datamodules.language import Language, Predictor
from emergence.datamodules.languages.repetition.optimised_matrix import Targets, optimise
from emergence.datamodules.languages.repetition.sampler import block_sums, draw_repetitions
from emergence.errors import require, require_at_least, require_share

MAX_WORDS = 1_000_000
MAX_MATRIX_WORDS = 15_000
"""Optimising holds four float32 matrices: 3.6 GB at this size."""

TOLERANCES = {"marginal_kl": 0.05, "entropy": 1.0, "within": 0.05, "between": 0.05}
"""How far the optimiser may end from each target. Its objective trades them against each other."""

OPTIMISER_SETTINGS = ("categories", "category_count", "entropy", "iterations", "accept_misses")


@dataclass
class Repetition(Language):
    """Windows whose second half repeats bigrams with a chosen frequency and reliability.

    The first half has no repeats. Every token is drawn from the base matrix's row for the token
    before it, within the ids that are allowed: earlier followers, other seen ids, or unseen ones.

    Args:
        context: The number of tokens in a window.
        words: The size of the vocabulary; with `text`, its upper limit.
        frequency: The share of the second half's tokens that came earlier in the window.
        reliability: The share of those repeated tokens whose next token also followed them earlier.
        text: A UTF-8 file whose bigram counts make the base matrix. The settings below then do not
            apply.
        marginal: The shape of the base matrix's stationary distribution.
        dependency: Whether the base matrix's rows differ, in which case they are optimised. If not,
            each row is the marginal.
        categories: Whether rows of one category are alike: a mean cosine of 0.4, not 0.1.
        category_count: How many equal blocks of consecutive ids there are.
        entropy: The entropy of the next id given the current one under the base matrix, in bits.
        iterations: The number of iterations that the optimiser runs.
        accept_misses: Use a matrix that ended far from its targets, which is otherwise refused.
        seed: Seeds the optimiser.
    """

    context: int = 64
    words: int = 1000
    frequency: float = 0.5
    reliability: float = 0.5
    text: str | None = None
    marginal: Literal["uniform", "gaussian", "zipf"] = "zipf"
    dependency: bool = True
    categories: bool = False
    category_count: int = 50
    entropy: float = 6.2
    iterations: int = 500
    accept_misses: bool = False
    seed: int | None = None

    input_files = ("text",)

    def __post_init__(self) -> None:
        require_at_least(16, context=self.context)
        require_share(frequency=self.frequency, reliability=self.reliability)
        require(
            self.words >= self.context,
            f"words is {self.words}, but a window with no repeats needs {self.context} distinct "
            "ids; raise words or lower context",
        )
        most = MAX_MATRIX_WORDS if self.dependency else MAX_WORDS
        require(self.words <= most, f"words is {self.words:,}, above the limit of {most:,}")
        if self.text is not None:
            self._require_defaults("with text", "marginal", "dependency", *OPTIMISER_SETTINGS)
        elif not self.dependency:
            self._require_defaults(
                "without dependency, when all rows are equal", *OPTIMISER_SETTINGS
            )
        else:
            self._check_targets()

    def _require_defaults(self, when: str, *settings: str) -> None:
        for name in settings:
            default = getattr(Repetition, name)
            require(
                getattr(self, name) == default,
                f"{name} does not apply {when}; set it back to {str(default).lower()}",
            )

    def _check_targets(self) -> None:
        require_at_least(2, category_count=self.category_count)
        require_at_least(1, iterations=self.iterations)
        require_at_least(0, entropy=self.entropy)
        require(
            self.words % self.category_count == 0 and self.words > self.category_count,
            f"{self.words} words do not make {self.category_count} equal categories of two or "
            "more; change words or category_count",
        )
        marginal = self._marginal()
        bits = -marginal @ np.log2(marginal)
        require(
            self.entropy <= bits + 1e-9,
            f"entropy is {self.entropy} bits, but cannot exceed the {bits:.2f} of a "
            f"{self.marginal} marginal over {self.words} words; lower it or raise words",
        )

    def _marginal(self) -> np.ndarray:
        ids = np.arange(self.words)
        weights = {
            "uniform": np.ones(self.words),
            "gaussian": np.exp(-0.5 * ((ids - self.words / 2) / (self.words / 8)) ** 2),
            "zipf": 1 / (ids + 1),
        }[self.marginal]
        return weights / weights.sum()

    @cached_property
    def vocabulary(self) -> list[str]:
        if self.text is None:
            return [f"w{word}" for word in range(self.words)]
        return self.tables["words"].tobytes().decode().split()

    def build(self) -> dict[str, np.ndarray]:
        """Build `transitions` [word or 1, word], its `stationary` distribution and statistics."""
        if self.text is not None:
            tables = self._counted(Path(self.text).expanduser())
        elif self.dependency:
            tables = self._optimised()
        else:
            marginal = self._marginal()
            tables = {"transitions": marginal[None].astype(np.float32), "stationary": marginal}
        return {**tables, "block_sums": block_sums(tables["transitions"])}

    def _counted(self, path: Path) -> dict[str, np.ndarray]:
        def compute() -> dict[str, np.ndarray]:
            words, counts = count_bigrams(path, self.words)
            require(
                len(words) >= self.context,
                f"{path} has {len(words)} distinct words, but a window with no repeats needs "
                f"{self.context}; use a longer text or a shorter context",
            )
            totals = counts.sum(1)
            return {
                "transitions": np.divide(counts, totals[:, None], dtype=np.float32),
                "stationary": totals / totals.sum(),
                "words": np.frombuffer(" ".join(words).encode(), np.uint8),
            }

        require(path.is_file(), f"{path} is not a file; text must name a UTF-8 text file")
        digest = file_digest(path)
        return cached("base-matrices", f"counted 1 {digest} {self.words} {self.context}", compute)

    def _optimised(self) -> dict[str, np.ndarray]:
        within = 0.4 if self.categories else 0.1
        targets = Targets(self._marginal(), float(self.entropy), self.category_count, within)
        seed = make_key("base matrix", self.seed or 0)

        def compute() -> dict[str, np.ndarray]:
            result = optimise(targets, self.iterations, seed)
            reached = {name: np.array(value) for name, value in result.reached.items()}
            return {"transitions": result.transitions, "stationary": result.stationary, **reached}

        settings = self.words, self.marginal, targets.entropy, self.category_count, within
        tables = cached(
            "base-matrices", f"optimised 1 {settings} {self.iterations} {seed}", compute
        )
        wanted = {"marginal_kl": 0.0, **vars(targets)}
        misses = [
            f"{name} {tables[name]:.3g}, not {wanted[name]:g}"
            for name, tolerance in TOLERANCES.items()
            if not abs(tables[name] - wanted[name]) <= tolerance
        ]
        require(
            self.accept_misses or not misses,
            f"the base matrix reached {'; '.join(misses)}. Change entropy, raise words or "
            "iterations, or set accept_misses to use it as it is",
        )
        return tables

    def report(self) -> dict[str, float]:
        """The statistics that the optimised matrix reached. It is empty for any other matrix."""
        labels = {
            "marginal_kl": "base_marginal_kl",
            "entropy": "base_entropy_in_bits",
            "within": "base_cosine_within",
            "between": "base_cosine_between",
        }
        tables = self.tables
        return {label: float(tables[name]) for name, label in labels.items() if name in tables}

    @cached_property
    def _gates(self) -> np.ndarray:
        """For positions 0 to `context`, the probability g of a repeat that is not a follower.

        A follower is an id that came after the current token earlier in the window. With frequency
        f and reliability r, a position is a repeat with probability f r + (1 - f r) g, and g is
        chosen to make that equal f. The token before the second half is never a repeat, so at the
        start of that half g is f itself.
        """
        both, half = self.frequency * self.reliability, self.context // 2
        gates = np.zeros(self.context + 1)
        gates[half:] = (self.frequency - both) / (1 - both) if both < 1 else 1.0
        gates[half] = self.frequency
        return gates

    def draw(self, key: int, indices: np.ndarray) -> Windows:
        tokens = draw_repetitions(
            key,
            np.asarray(indices, dtype=np.int64),
            self.context,
            self.tables["transitions"],
            self.tables["block_sums"],
            self.tables["stationary"].cumsum(),
            float(self.reliability),
            self._gates,
        )
        return Windows(tokens)

    def oracles(self, objective: Objective = "next_token") -> dict[str, Predictor]:
        """The uniform guess, the base matrix's row, and the sampler's own distribution."""
        if objective != "next_token":
            return {}
        return {"uniform": self._uniform, "base": self._base_rows, "exact": self._exact}

    def bayes_optimal(self, objective: Objective = "next_token") -> str | None:
        return "exact" if objective == "next_token" else None

    def _uniform(self, examples: Examples) -> np.ndarray:
        return np.full((*examples.inputs.shape, len(self.vocabulary)), 1 / len(self.vocabulary))

    def _base_rows(self, examples: Examples) -> np.ndarray:
        transitions = self.tables["transitions"]
        rows = transitions[examples.inputs % len(transitions)].astype(np.float64)
        rows /= rows.sum(-1, keepdims=True)
        return rows

    def _exact(self, examples: Examples) -> np.ndarray:
        tokens, distributions = examples.inputs, self._base_rows(examples)
        batch, seen = np.arange(len(tokens)), np.zeros_like(distributions[:, 0], bool)
        for position, current in enumerate(tokens.T):
            seen[batch, current] = True
            followers = np.zeros_like(seen)
            window, earlier = np.nonzero(tokens[:, :position] == current[:, None])
            followers[window, tokens[window, earlier + 1]] = True
            others = seen & ~followers
            others[batch, current] = False
            row, gate = distributions[:, position], self._gates[position + 1]
            follow = self.reliability * followers.any(1, keepdims=True)
            rest = gate * _restricted(row, others) + (1 - gate) * _restricted(row, ~seen)
            distributions[:, position] = follow * _restricted(row, followers) + (1 - follow) * rest
        return distributions


def _restricted(rows: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """Renormalise each row over its allowed ids, or make it uniform there if they have no mass.

    An empty set allows every id. Such a row has weight only past the end of a window that has used
    every id.
    """
    allowed = allowed | ~allowed.any(1, keepdims=True)
    weights = rows * allowed
    weights = np.where(weights.any(1, keepdims=True), weights, allowed)
    return weights / weights.sum(1, keepdims=True)
