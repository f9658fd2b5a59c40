"""Documents that draw an inventory of constituents, each built from those below, and reuse it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from emergence.datamodules.counter_rng import make_key
from emergence.datamodules.examples import Examples, Objective, Windows
from emergence.datamodules.language import Language, Predictor
from emergence.datamodules.languages.phrases.oracles import longest_match, posterior_predictive
from emergence.datamodules.languages.phrases.prompts import PhrasePrompts
from emergence.datamodules.languages.phrases.sampler import (
    Sizes,
    choose_tasks,
    draw_documents,
    draw_inventories,
)
from emergence.datamodules.ngram_counts import ngram_name
from emergence.datamodules.sentences import MAX_SENTENCES, Sentence
from emergence.datamodules.task_prompts import TaskPrompts
from emergence.errors import require, require_at_least

TREE_LATENTS = ("sentence", "head", "leaf_depth", "join_depth")

MAX_WORDS = 1 << 16
MAX_NGRAM = 32

MAX_INVENTORY = 1 << 16
"""The most words in one inventory when it is written out. Every window carries its inventory."""

MAX_POOL = 10_000_000
"""The most words in all of a pool's inventories."""


@dataclass
class Phrases(Language):
    """Documents that each draw an inventory of nested phrases, and then reuse them.

    A window is one document, whose phrases are chosen uniformly from its inventory.

    An inventory has levels. The lowest holds single words. A constituent of any other level is a
    head word of its own, followed by parts that are drawn from the level below. The constituents of
    the top level are the phrases. Within a level, the head words are distinct.

    Args:
        context: Tokens in a window.
        words: The size of the vocabulary, from which every level draws its words.
        depth: The number of levels above the single words.
        phrases: The number of constituents in the top level.
        constituents: The number in each level below it.
        min_parts: The fewest parts that follow a head word.
        max_parts: The most parts that follow a head word.
        shared_parts: If false, every part is new and no word occurs twice in an inventory. Phrases
            keep their mean length, and one token of context then tells what follows.
        inventories: The size of a fixed pool from which each document takes its inventory, so that
            1 gives all documents the same one; null draws a new one for each document.
        ngram: The longest n-gram that an in-context oracle counts.
        smoothing: The weight, in counts, that the longer n-grams give to the unigram estimate.
        seed: Seeds the pool; null follows the run's seed.
    """

    context: int = 64
    words: int = 32
    depth: int = 2
    phrases: int = 4
    constituents: int = 3
    min_parts: int = 1
    max_parts: int = 2
    shared_parts: bool = True
    inventories: int | None = None
    ngram: int = 4
    smoothing: float = 0.5
    seed: int | None = None

    def __post_init__(self) -> None:
        counts = {"phrases": self.phrases, "constituents": self.constituents}
        require_at_least(
            1, depth=self.depth, min_parts=self.min_parts, inventories=self.inventories, **counts
        )
        require_at_least(self.min_parts, max_parts=self.max_parts)
        require(2 <= self.words <= MAX_WORDS, f"words is {self.words}; use 2 to {MAX_WORDS:,}")
        require(1 <= self.ngram <= MAX_NGRAM, f"ngram is {self.ngram}; use 1 to {MAX_NGRAM}")
        require(
            1e-6 <= self.smoothing <= 1e6,
            f"smoothing is {self.smoothing}; use 0.000001 to 1,000,000",
        )
        longest = self._longest_phrase()
        for name, count in counts.items():
            require(
                count <= self.words,
                f"{name} is {count}, but each needs a head word of its own; use at most "
                f"words = {self.words}",
            )
            require(
                count * longest <= MAX_INVENTORY,
                f"{count:,} {name} of up to {longest:,} words are above the limit of "
                f"{MAX_INVENTORY:,} words in an inventory; lower {name}, depth or max_parts",
            )
        require(
            self.shared_parts or self.phrases * longest <= self.words,
            f"with shared_parts false, the phrases need up to {self.phrases * longest:,} "
            f"distinct words, and words is {self.words}; raise it, or lower phrases or depth",
        )
        require(
            (self.inventories or 0) * self.phrases * longest <= MAX_POOL,
            f"inventories is {self.inventories}, and a pool holds at most {MAX_POOL:,} words; use "
            f"at most {MAX_POOL // (self.phrases * longest):,}, or null for one in each document",
        )

    def _longest_phrase(self) -> int:
        """The most words in a phrase. A phrase that a window could not hold is refused."""
        longest, most = 1, min(self.context, MAX_INVENTORY)
        for _ in range(self.depth):
            longest = 1 + self.max_parts * longest
            require(
                longest <= most,
                f"with depth {self.depth} and max_parts {self.max_parts}, a phrase can have "
                f"{longest:,} words or more, but it must fit in the context of {self.context:,} "
                f"and in {MAX_INVENTORY:,} words; lower either, or lengthen the context",
            )
        return longest

    @property
    def _sizes(self) -> Sizes:
        return Sizes(
            self.words,
            self.depth,
            self.phrases,
            self.constituents,
            self.min_parts,
            self.max_parts,
            self.shared_parts,
            self._longest_phrase(),
        )

    @cached_property
    def vocabulary(self) -> list[str]:
        return [f"w{word}" for word in range(self.words)]

    def build(self) -> dict[str, np.ndarray]:
        """Draw the pool, if there is one, as `words` and `depths` [inventory, phrase, place]."""
        if self.inventories is None:
            return {}
        key = make_key("phrases", self.seed or 0)
        words, depths = draw_inventories(key, np.arange(self.inventories), self._sizes)
        return {"words": words, "depths": depths}

    def draw(self, key: int, indices: np.ndarray) -> Windows:
        """Draw windows with gold trees, in which each phrase is a sentence.

        The latent `inventory` [batch, phrase, place] holds the phrases' words, padded with -1. With
        a pool, `task` [batch] is the inventory's number.
        """
        indices, latents = np.asarray(indices, dtype=np.int64), {}
        inventory_key = make_key(key, "inventory")
        if self.inventories is None:
            words, depths = draw_inventories(inventory_key, indices, self._sizes)
        else:
            latents["task"] = tasks = choose_tasks(inventory_key, indices, self.inventories)
            words, depths = self.tables["words"][tasks], self.tables["depths"][tasks]
        tokens, *trees = draw_documents(key, indices, self.context, words, depths)
        latents |= dict(zip(TREE_LATENTS, trees, strict=True))
        return Windows(tokens, latents | {"inventory": words})

    def list_sentences(self, split: str) -> Sequence[Sentence]:
        """List the last whole phrase of each document.

        Metrics would otherwise read the first, whose tree no causal model can know if the inventory
        is new.
        """
        return _LastPhrases(self, make_key("phrases", self.seed or 0, "sentences", split))

    def oracles(self, objective: Objective = "next_token") -> dict[str, Predictor]:
        """The uniform guess, the in-context n-grams, and `posterior` if there is a pool."""
        if objective != "next_token":
            return {}
        counting = {ngram_name(n): partial(self._count, n) for n in range(1, self.ngram + 1)}
        exact = {} if self.inventories is None else {"posterior": self._posterior}
        return {"uniform": self._uniform, **counting, **exact}

    def informed_oracles(self, objective: Objective = "next_token") -> dict[str, Predictor]:
        """`known_inventory` is told the document's phrases, but not where they begin."""
        return {"known_inventory": self._known_inventory} if objective == "next_token" else {}

    def bayes_optimal(self, objective: Objective = "next_token") -> str | None:
        return "posterior" if "posterior" in self.oracles(objective) else None

    def _uniform(self, examples: Examples) -> np.ndarray:
        return np.full((*examples.inputs.shape, self.words), 1 / self.words)

    def _count(self, ngram: int, examples: Examples) -> np.ndarray:
        return longest_match(examples.inputs, self.words, ngram, self.smoothing)

    def _posterior(self, examples: Examples) -> np.ndarray:
        pool = self.tables["words"]
        return np.array([posterior_predictive(row, pool, self.words) for row in examples.inputs])

    def _known_inventory(self, examples: Examples) -> np.ndarray:
        rows = zip(examples.inputs, examples.windows.latents["inventory"], strict=True)
        return np.array([posterior_predictive(row, own[None], self.words) for row, own in rows])

    @property
    def task_prompts(self) -> TaskPrompts | None:
        """Prompts in which each of the pool's inventories is a task, if there is a pool."""
        return None if self.inventories is None else PhrasePrompts(self.tables["words"])


@dataclass
class _LastPhrases(Sequence[Sentence]):
    """As many sentences as a metric may ask for, each drawn when it is read."""

    language: Phrases
    key: int

    def __len__(self) -> int:
        return MAX_SENTENCES

    def __getitem__(self, index: int) -> Sentence:  # type: ignore[override]
        index = range(len(self))[index]  # wraps a negative index, or raises IndexError
        windows = self.language.draw(self.key, np.array([index]))
        tokens = windows.tokens[0]
        numbers, heads, leaf_depth, join_depth = (windows.latents[name][0] for name in TREE_LATENTS)
        places = np.flatnonzero(numbers == numbers.max())
        return Sentence(
            tokens,
            np.column_stack([places, places + 1]),
            [self.language.vocabulary[token] for token in tokens[places]],
            heads=np.where(heads[places] < 0, -1, heads[places] - places[0]),
            leaf_depth=leaf_depth[places],
            join_depth=join_depth[places[:-1]],
        )
