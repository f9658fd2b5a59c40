"""The syntax of `Documents`: sentences of word classes, their trees, and next-class prediction."""

from typing import NamedTuple

import numpy as np
from numba import njit

from emergence.datamodules.counter_rng import below, uniform

SUBJECT, VERB, OBJECT, CONNECTOR, END = range(5)


class Syntax(NamedTuple):
    """The shape of sentences: clauses are in a row, or are nested if `levels` is above 0.

    Attributes:
        eos: Whether a token ends each sentence.
        clauses: The most clauses in a row.
        inversion: The share of sentences that are `V S O`.
        levels: How deep clauses nest.
        recursion: The probability that a noun above the deepest level takes a clause.
    """

    eos: bool
    clauses: int = 1
    inversion: float = 0.0
    levels: int = 0
    recursion: float = 0.0


def class_shares(syntax: Syntax) -> np.ndarray:
    """Each class's share of all tokens."""
    if syntax.levels:
        clauses = sum((2 * syntax.recursion) ** level for level in range(syntax.levels))
    else:
        clauses = syntax.inversion + (1 - syntax.inversion) * (syntax.clauses + 1) / 2
    counts = np.array([clauses, clauses, clauses, clauses - 1, syntax.eos])
    return counts / counts.sum()


@njit(cache=True)
def empty_tree(syntax: Syntax) -> np.ndarray:
    """Allocate a tree for the longest sentence: [word, (class, head, leaf depth, join depth)]."""
    return np.empty((4 * max(syntax.clauses, 2**syntax.levels), 4), np.int64)


@njit(cache=True)
def draw_sentence(state: np.ndarray, syntax: Syntax, tree: np.ndarray) -> int:
    """Fill the tree with a sentence, and return its length without the end token."""
    if syntax.levels:
        return _nested_sentence(state, syntax.levels, syntax.recursion, tree)
    inverted = uniform(state) < syntax.inversion
    return _flat_sentence(inverted, 1 if inverted else 1 + below(state, syntax.clauses), tree)


@njit(cache=True)
def _flat_sentence(inverted: bool, clauses: int, tree: np.ndarray) -> int:
    """Fill the tree with clauses in a row, and return the sentence's length.

    A verb heads its subject and object. A connector depends on the verb before it and heads the
    verb after it. In a sentence of several clauses, the clauses and connectors are the children of
    the root.
    """
    depth = 1 if clauses > 1 else 0
    for clause in range(clauses):
        first = 4 * clause
        subject, verb = (first + 1, first) if inverted else (first, first + 1)
        tree[subject] = SUBJECT, verb, depth + 1, depth
        tree[verb] = VERB, first - 1, depth + 1, depth
        tree[first + 2] = OBJECT, verb, depth + 1, 0
        tree[first + 3] = CONNECTOR, verb, 1, 0
    return 4 * clauses - 1


@njit(cache=True)
def _nested_sentence(state: np.ndarray, levels: int, recursion: float, tree: np.ndarray) -> int:
    """Fill the tree with nested clauses, and return the sentence's length.

    A connector depends on the noun before it. A noun with no clause has no node of its own.
    """
    # Where each open clause starts, and where its verb is: -1 while its subject is unfinished.
    subjects, verbs = np.zeros(levels, np.int64), np.full(levels, -1)
    level = length = 0
    while True:
        noun, depth = SUBJECT if verbs[level] < 0 else OBJECT, 2 * level
        if level + 1 < levels and uniform(state) < recursion:
            tree[length] = noun, verbs[level], depth + 2, depth + 1
            tree[length + 1] = CONNECTOR, length, depth + 2, depth + 1
            length, level = length + 2, level + 1
            subjects[level], verbs[level] = length, -1
            continue
        tree[length] = noun, verbs[level], depth + 1, 0
        length += 1
        while level >= 0 and verbs[level] >= 0:
            level -= 1
        if level < 0:
            return length
        tree[length - 1, 3] = 2 * level
        tree[length] = VERB, subjects[level] - 1, 2 * level + 1, 2 * level
        tree[subjects[level], 1] = verbs[level] = length
        length += 1


@njit(cache=True)
def next_classes(classes: np.ndarray, syntax: Syntax) -> tuple[np.ndarray, np.ndarray]:
    """Predict the next word class from the classes of windows, [batch, position].

    Returns:
        The distribution of the class after each position, [batch, position, class]; and the number
        of the sentence that the next token would be in if it were a subject, verb or object,
        [batch, position].
    """
    distributions = np.zeros((*classes.shape, 5))
    sentence_numbers = np.zeros(classes.shape, np.int64)
    for row in range(len(classes)):
        # For each open clause, whether it still lacks its verb.
        waiting = np.ones(max(syntax.levels, 1), np.bool_)
        sentence = place = level = 0
        inverted, ending = False, 0.0
        for position, kind in enumerate(classes[row]):
            if kind == END or (ending > 0 and not syntax.eos and kind != CONNECTOR):
                sentence, place, level = sentence + 1, 0, 0
                waiting[0] = True
            distribution, ending = distributions[row, position], 1.0
            if kind != END:
                inverted = kind == VERB if place == 0 else inverted
                place += 1
                if syntax.levels:
                    level, ending = _after_nested(
                        kind, level, waiting, syntax.recursion, distribution
                    )
                else:
                    ending = _after_flat(place, inverted, syntax.clauses, distribution)
            if syntax.eos and kind != END:
                distribution[END] = ending
            else:
                distribution[SUBJECT] += ending * (1 - syntax.inversion)
                distribution[VERB] += ending * syntax.inversion
            may_start_next = ending > 0 and not syntax.eos
            sentence_numbers[row, position] = sentence + 1 if may_start_next else sentence
    return distributions, sentence_numbers


@njit(cache=True)
def _after_flat(words: int, inverted: bool, clauses: int, distribution: np.ndarray) -> float:
    """Fill in the next class's probabilities after `words` words of a flat sentence.

    Returns the probability that the sentence ends there, which `distribution` leaves out.
    """
    if words % 4 < 3:
        distribution[SUBJECT if inverted and words == 1 else words % 4] = 1
        return 0.0
    ending = 1.0 if inverted else 1 / max(clauses - words // 4, 1)
    distribution[CONNECTOR] = 1 - ending
    return ending


@njit(cache=True)
def _after_nested(
    kind: int, level: int, waiting: np.ndarray, recursion: float, distribution: np.ndarray
) -> tuple[int, float]:
    """Fill in the next class's probabilities after a word of class `kind` in a nested sentence.

    Returns the new nesting level and the probability that the sentence ends there.
    """
    if kind == CONNECTOR:
        level = min(level + 1, len(waiting) - 1)
        waiting[level], distribution[SUBJECT] = True, 1
        return level, 0.0
    resumed = level
    while resumed > 0 and not waiting[resumed]:
        resumed -= 1
    if kind == VERB:
        waiting[resumed], distribution[OBJECT] = False, 1
        return resumed, 0.0
    distribution[CONNECTOR] = recursion if level + 1 < len(waiting) else 0.0
    if not waiting[resumed]:
        return level, 1 - distribution[CONNECTOR]
    distribution[VERB] = 1 - distribution[CONNECTOR]
    return level, 0.0
