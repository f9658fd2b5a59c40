"""Sentences with their gold trees, as the structural probe and tree projections read them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Literal, Protocol, runtime_checkable

import numpy as np

from emergence.datamodules.examples import Windows
from emergence.datamodules.stream import Stream
from emergence.errors import require

SHORTEST = 3
"""The fewest words in a sentence. A shorter one has only one possible tree."""

MAX_WORDS = 512
MAX_SENTENCES = 100_000

PATIENCE = 50
"""How many windows to try for each sentence that is wanted."""


@dataclass(eq=False)
class Sentence:
    """One sentence of n words, with the model input that contains it.

    Attributes:
        tokens: The whole input, with no padding. Tokens that are part of no word, such as start and
            end tokens, belong to no span and are never hidden.
        bounds: [n, 2]: each word's first token, and the one after its last.
        words: The text of each word, for drawing trees.
        heads: [n]: the index of each word's head among the words; -1 at the root.
        leaf_depth: [n]: each word's depth below the root of the constituency tree.
        join_depth: [n - 1]: the depth of the lowest node above each word and the next.
        classes: [n]: each word's part of speech, as a number from 0.
        punctuation: [n]: true at the words that UUAS leaves out.
        prefix: How many leading tokens see each other in both directions, in a causal model.
    """

    tokens: np.ndarray
    bounds: np.ndarray
    words: Sequence[str]
    heads: np.ndarray | None = None
    leaf_depth: np.ndarray | None = None
    join_depth: np.ndarray | None = None
    classes: np.ndarray | None = None
    punctuation: np.ndarray | None = None
    prefix: int = 0

    def __len__(self) -> int:
        return len(self.bounds)


@runtime_checkable
class SentenceSource(Protocol):
    """A language that lists its sentences, such as those of a file, instead of drawing windows."""

    def list_sentences(self, split: str) -> Sequence[Sentence]:
        """List all of a split's sentences. Metrics do their own shuffling and holding out."""
        ...


def choose_sentences(
    stream: Stream,
    split: str,
    count: int,
    longest: int,
    causal: bool,
    tree: Literal["heads", "leaf_depth"] | None = None,
    edges: int | None = None,
) -> tuple[list[Sentence], float]:
    """Choose up to `count` sentences of 3 to `longest` words, in a fixed random order.

    Each window contributes its first sentence. For a causal model the tokens after that sentence
    are dropped; any other model reads the whole window, as in training.

    Args:
        stream: The data that the sentences come from.
        split: The split that they come from.
        count: How many are wanted. Fewer are returned if the source runs out, or if too few of its
            sentences are usable.
        longest: The most words in a sentence.
        causal: Whether the model is causal.
        tree: A field of `Sentence` that every chosen sentence must have.
        edges: Stop sooner, once the sentences' trees have this many edges between words in all.

    Returns:
        The sentences, and the share of those tried that was too long for `longest` or the context.
    """
    require(
        SHORTEST <= longest <= MAX_WORDS,
        f"longest is {longest}; it must be from {SHORTEST} to {MAX_WORDS} words",
    )
    require(count <= MAX_SENTENCES, f"sentences is above the limit of {MAX_SENTENCES:,}; use fewer")
    chosen: list[Sentence] = []
    too_long: list[int] = []
    tried = found_edges = 0
    for sentence in _candidates(stream, split, PATIENCE * count, causal):
        if tree is not None and getattr(sentence, tree) is None:
            continue
        tried += 1
        if len(sentence) > longest or len(sentence.tokens) > stream.language.context:
            too_long.append(len(sentence))
        elif len(sentence) >= SHORTEST:
            chosen.append(sentence)
            found_edges += len(sentence) - 1
        if len(chosen) == count or (edges and found_edges >= edges):
            break
    name = type(stream.language).__name__
    trees = {None: "", "heads": " with gold dependency trees", "leaf_depth": " with gold trees"}
    require(
        tried,
        f"it needs whole sentences{trees[tree]}, and {name} gave none; use a language that has "
        "them, and a context that holds them",
    )
    require(
        chosen or not too_long,
        f"the sentences of {name} are too long, with {min(too_long, default=0)} to "
        f"{max(too_long, default=0)} words; raise longest, which is {longest}, or the context",
    )
    require(chosen, f"it needs sentences of {SHORTEST} words or more, and {name} gave none")
    return chosen, len(too_long) / tried


def _candidates(stream: Stream, split: str, windows: int, causal: bool) -> Iterator[Sentence]:
    language = stream.language
    if isinstance(language, SentenceSource):
        listed = language.list_sentences(split)
        return (listed[index] for index in stream.rng("sentences").permutation(len(listed)))
    names, classes, size = language.vocabulary, language.word_classes(), 64
    batches = (stream.windows(split, first + np.arange(size)) for first in range(0, windows, size))
    return chain.from_iterable(_first_sentences(each, names, classes, causal) for each in batches)


def _first_sentences(
    windows: Windows, names: list[str], classes: np.ndarray | None, causal: bool
) -> Iterator[Sentence]:
    latents = windows.latents
    for row, numbers in enumerate(latents.get("sentence", ())):
        if numbers.max() < 0:
            continue
        places = np.flatnonzero(numbers == numbers[numbers >= 0][0])
        tokens, prefix = windows.tokens[row], 0
        if "prefix" in latents:
            prefix = int(latents["prefix"][row])
        sentence = Sentence(
            tokens[: max(places[-1] + 1, prefix) if causal else None].copy(),
            np.column_stack([places, places + 1]),
            [names[token] for token in tokens[places]],
            classes=None if classes is None else classes[tokens[places]],
            prefix=prefix,
        )
        # A language may parse only some of its sentences, and leave -1 throughout the others.
        if "head" in latents and (heads := latents["head"][row, places]).max() >= 0:
            sentence.heads = np.where(heads < 0, -1, np.searchsorted(places, heads))
        if "leaf_depth" in latents and (depths := latents["leaf_depth"][row, places]).min() >= 0:
            sentence.leaf_depth = depths
            sentence.join_depth = latents["join_depth"][row, places[:-1]]
        yield sentence
