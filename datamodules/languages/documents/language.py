"""Documents from the hierarchical PCFG of Rohweder, Dutta and Gurevych (arXiv 2603.06592)."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from numba import njit

from emergence.datamodules.counter_rng import below, choose, make_key, start, uniform
from emergence.datamodules.examples import Examples, Objective, Windows
from emergence.datamodules.language import Language, Predictor
from emergence.datamodules.languages.documents.clauses import (
    CONNECTOR,
    END,
    OBJECT,
    SUBJECT,
    VERB,
    Syntax,
    class_shares,
    draw_sentence,
    empty_tree,
    next_classes,
)
from emergence.datamodules.languages.documents.lexicon import SHARED, next_words, rank_words
from emergence.errors import require, require_at_least, require_share

LATENTS = ("sentence", "head", "leaf_depth", "join_depth", "document")
MAX_WORDS = 1_000_000

MAX_CACHED_WORDS = 1 << 22
"""The limit on topics × words for which a batch keeps every topic's lexicon, at 8 bytes each."""

UNLIMITED_TOPICS = 1 << 53
"""With this many topics, each document in effect has a new one."""


@dataclass
class Documents(Language):
    """Documents of `V S O` sentences and of `S V O` clauses joined by connectors.

    A document's topic ranks the subjects, the verbs and the objects in its own order, and words
    are drawn by Zipf's law over those ranks. The defaults are the paper's sizes.

    Args:
        context: Tokens in a window.
        subjects: Words in the class S.
        verbs: Words in the class V.
        objects: Words in the class O.
        connectors: Words in the class K, which are drawn uniformly.
        sections: Sections in a document.
        paragraphs: Paragraphs in a section.
        sentences: Sentences in a paragraph.
        clauses: The most clauses in an `S V O` sentence; each count is equally likely.
        inversion: The share of sentences that are `V S O`.
        zipf: The exponent of Zipf's law.
        topics: Topics in each split, of which each document draws one; null gives every document a
            new topic.
        eos: Whether a token ends each sentence.
        reliability: Turns on bindings, which are not in the paper. Within a clause, the word that
            first followed a word in this document follows it again with this probability, and a
            uniform word otherwise.
        word_order: False keeps the documents' lengths and the classes' shares, but draws each
            position's class independently. There are then no trees.
        topic_lexicon: False gives the whole corpus one ranking of the words, that of their ids.
    """

    context: int = 512
    subjects: int = 300
    verbs: int = 300
    objects: int = 300
    connectors: int = 100
    sections: int = 2
    paragraphs: int = 4
    sentences: int = 2
    clauses: int = 3
    inversion: float = 0.5
    zipf: float = 1.0
    topics: int | None = None
    eos: bool = True
    reliability: float | None = None
    word_order: bool = True
    topic_lexicon: bool = True

    def __post_init__(self) -> None:
        sizes = ("subjects", "verbs", "objects", "connectors")
        counts = ("sections", "paragraphs", "sentences", "clauses", "topics")
        require_at_least(1, **{name: getattr(self, name) for name in sizes + counts})
        require_at_least(0, zipf=self.zipf)
        require_share(inversion=self.inversion, reliability=self.reliability)
        require(self._sizes.sum() <= MAX_WORDS, f"Documents takes up to {MAX_WORDS:,} words")
        require(self.clauses <= 10_000, "Documents takes up to 10,000 clauses a sentence")

    @cached_property
    def _sizes(self) -> np.ndarray:
        return np.array([self.subjects, self.verbs, self.objects, self.connectors, int(self.eos)])

    @property
    def _sentences(self) -> int:
        return self.sections * self.paragraphs * self.sentences

    @property
    def _reliability(self) -> float:
        return -1.0 if self.reliability is None else float(self.reliability)

    @property
    def syntax(self) -> Syntax:
        """The settings that determine the shape of sentences."""
        return Syntax(self.eos, self.clauses, float(self.inversion))

    @cached_property
    def vocabulary(self) -> list[str]:
        words = zip("svok", self._sizes[:END], strict=True)
        names = [f"{name}{n}" for name, size in words for n in range(size)]
        return [*names, "<eos>"] if self.eos else names

    @property
    def special(self) -> tuple[int, ...]:
        return (len(self.vocabulary) - 1,) if self.eos else ()

    def word_classes(self) -> np.ndarray:
        return np.repeat(np.arange(5), self._sizes)

    def build(self) -> dict[str, np.ndarray]:
        ranks = np.arange(1.0, self._sizes[:CONNECTOR].max() + 1)
        return {"zipf_cumulative": np.cumsum(ranks**-self.zipf)}

    def draw(self, key: int, indices: np.ndarray) -> Windows:
        """Draw windows with their trees, and with each token's `document` and `topic`.

        The known-topic oracle reads three more latents for each window: `topic_key`, which turns a
        topic into a lexicon; `next_document`, the document of the token after the window; and
        `next_topic`, the topic that would be drawn next.
        """
        topic_key = make_key(key, "topics")
        tokens, latents, topic, after = _draw(
            key,
            topic_key,
            np.asarray(indices, dtype=np.int64),
            self.context,
            self._sizes,
            self.tables["zipf_cumulative"],
            self._sentences,
            self.syntax,
            np.empty(0) if self.word_order else np.cumsum(class_shares(self.syntax)),
            (self.topics or UNLIMITED_TOPICS) if self.topic_lexicon else 0,
            self._reliability,
        )
        named = dict(zip(LATENTS, latents, strict=True))
        named |= {"topic": topic, "topic_key": np.full(len(tokens), topic_key)}
        return Windows(tokens, named | {"next_document": after[0], "next_topic": after[1]})

    def oracles(self, objective: Objective = "next_token") -> dict[str, Predictor]:
        """The oracles `classes`, `grammar`, `lexicon` and `bindings`, where they apply.

        `classes` knows the frequency of each word class, and `grammar` also knows their order.
        `lexicon` adds the word ranking, if the whole corpus shares one. `bindings` adds which word
        followed each word earlier in the document.
        """
        if objective != "next_token":
            return {}
        oracles: dict[str, Predictor] = {}
        if self.word_order:
            oracles["classes"] = partial(self._predict, order=False)
        oracles["grammar"] = self._predict
        if not self.topic_lexicon and self.reliability is None:
            oracles["lexicon"] = partial(self._predict, ranks=True)
        # Without word order the tokens do not show where a document, and its bindings, end.
        if self.reliability is not None and self.word_order:
            oracles["bindings"] = partial(self._predict, ranks=not self.topic_lexicon, bound=True)
        return oracles

    def informed_oracles(self, objective: Objective = "next_token") -> dict[str, Predictor]:
        """`known_topic` is told each document's start and topic, and follows any bindings."""
        if objective != "next_token":
            return {}
        return {"known_topic": partial(self._predict, ranks=True, bound=True, informed=True)}

    def bayes_optimal(self, objective: Objective = "next_token") -> str | None:
        hidden_topic = self.topic_lexicon and self.zipf > 0
        hidden_starts = self.reliability is not None and not self.word_order
        names = [] if hidden_topic or hidden_starts else list(self.oracles(objective))
        return names[-1] if names else None

    def _predict(
        self,
        examples: Examples,
        order: bool = True,
        ranks: bool = False,
        bound: bool = False,
        informed: bool = False,
    ) -> np.ndarray:
        tokens, latents = examples.inputs, examples.windows.latents
        batch, length = tokens.shape
        if order and self.word_order:
            class_probabilities, sentences = next_classes(self.word_classes()[tokens], self.syntax)
            documents = sentences // self._sentences
        else:
            class_probabilities = np.tile(class_shares(self.syntax), (batch, length, 1))
            documents = np.zeros((batch, length), np.int64)
        topics, keys = np.full((batch, length + 1), SHARED), np.zeros(batch, np.int64)
        if informed:
            topics[:], keys = latents["next_topic"][:, None], latents["topic_key"]
            np.put_along_axis(topics, latents["document"], latents["topic"], axis=1)
            if not self.word_order:
                documents = np.column_stack([latents["document"][:, 1:], latents["next_document"]])
        exponent = -self.zipf if ranks else 0.0
        weights = [np.arange(1.0, size + 1) ** exponent for size in self._sizes[:CONNECTOR]]
        by_rank = np.concatenate([weight / weight.sum() for weight in weights])
        reliability = self._reliability if bound else -1.0
        return next_words(
            tokens, class_probabilities, documents, topics, keys, self._sizes, by_rank, reliability
        )

    def grammatical_ids(self, rng: np.random.Generator, most: int) -> np.ndarray:
        """Draw one-clause sentences or, if sentences have an end token, one chain of clauses.

        The ids must be distinct, and several sentences would repeat the end token.
        """
        fewest = self._sizes[:CONNECTOR].min()
        if self.eos:
            clauses = min(most // 4, fewest, self.connectors)
            classes = np.tile([SUBJECT, VERB, OBJECT, CONNECTOR], clauses)
        else:
            inverted = rng.random((min(most // 3, fewest), 1)) < self.inversion
            classes = np.where(inverted, [VERB, SUBJECT, OBJECT], [SUBJECT, VERB, OBJECT]).ravel()
        ids = np.empty_like(classes)
        for kind in range(END):
            words = np.flatnonzero(self.word_classes() == kind)
            ids[classes == kind] = rng.choice(words, (classes == kind).sum(), replace=False)
        return ids


@njit(cache=True)
def _draw(
    key: int,
    topic_key: int,
    indices: np.ndarray,
    context: int,
    sizes: np.ndarray,
    zipf: np.ndarray,
    sentences: int,
    syntax: Syntax,
    free_classes: np.ndarray,
    topics: int,
    reliability: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Draw the tokens, their `LATENTS`, their topics, and each window's next document and topic.

    `free_classes` is empty if `word_order` is on, and `topics` is 0 if the corpus has one lexicon.
    `reliability` is negative if there are no bindings. Otherwise `cue` is the previous word if it
    is a subject or a verb, and `bound[cue, class]` is the word that first followed it.
    """
    tokens = np.empty((len(indices), context), np.int64)
    topic_of = np.empty((len(indices), context), np.int64)
    latents = np.full((len(LATENTS), len(indices), context), -1, np.int32)
    after = np.empty((2, len(indices)), np.int64)
    offsets = np.cumsum(sizes) - sizes
    # Ranking a large lexicon takes longer than drawing a document, so lexicons are reused.
    slots = topics if 0 < topics <= MAX_CACHED_WORDS // offsets[CONNECTOR] else 1
    lexicons = np.empty((slots, offsets[CONNECTOR]), np.int64)
    topic_in_slot = np.full(slots, UNLIMITED_TOPICS)  # no topic has this number
    bound = np.empty((offsets[OBJECT], CONNECTOR), np.int64)
    tree, ordered = empty_tree(syntax), len(free_classes) == 0
    for row, index in enumerate(indices):
        state = start(key, index)
        position = sentence = topic = slot = 0
        cue = -1
        while position < context:
            if sentence % sentences == 0:
                topic, cue = below(state, topics) if topics else SHARED, -1
                slot = topic % slots
                if topic_in_slot[slot] != topic:
                    rank_words(topic_key, topic, offsets, lexicons[slot])
                    topic_in_slot[slot] = topic
                if reliability >= 0:
                    bound[:] = -1
            length = draw_sentence(state, syntax, tree)
            first, end = position, position + length + sizes[END]
            for position in range(first, min(end, context)):
                place = position - first
                if ordered:
                    kind = END if place == length else tree[place, 0]
                else:
                    kind = choose(state, free_classes)
                if kind >= CONNECTOR:
                    word = offsets[kind] + below(state, sizes[kind])
                elif cue < 0:
                    word = lexicons[slot, offsets[kind] + choose(state, zipf[: sizes[kind]])]
                else:
                    word = offsets[kind] + below(state, sizes[kind])
                    if bound[cue, kind] < 0:
                        bound[cue, kind] = word
                    elif uniform(state) < reliability:
                        word = bound[cue, kind]
                cue = word if reliability >= 0 and kind < OBJECT else -1
                tokens[row, position] = word
                topic_of[row, position] = topic
                latents[4, row, position] = sentence // sentences
                if ordered and kind != END and first + length <= context:
                    latents[0, row, position] = sentence
                    latents[1, row, position] = -1 if tree[place, 1] < 0 else first + tree[place, 1]
                    latents[2, row, position] = tree[place, 2]
                    latents[3, row, position] = -1 if place == length - 1 else tree[place, 3]
            position = end
            sentence += 1
        next_sentence = sentence - 1 if position > context else sentence
        after[0, row] = next_sentence // sentences
        after[1, row] = below(state, topics) if topics else SHARED
    return tokens, latents, topic_of, after
