"""A compiled sampler of windows and their trees. An explicit stack avoids any recursion limit."""

import numpy as np
from numba import njit

from emergence.datamodules.counter_rng import choose, start
from emergence.datamodules.examples import Windows
from emergence.datamodules.grammars.rules import Rules

_LATENTS = ("sentence", "leaf_depth", "join_depth")


class Sampler:
    """Draws sentences, each followed by the end token, until a window is full."""

    def __init__(self, rules: Rules) -> None:
        shares = np.split(rules.probability, rules.first_rule[1:-1])
        cumulative = np.concatenate([np.cumsum(share) for share in shares])
        self.rules = rules
        self._tables = rules.first_rule, cumulative, rules.bounds, rules.right, len(rules.terminals)

    def windows(self, key: int, indices: np.ndarray, context: int, root: int = 0) -> Windows:
        """Draw windows with the latents `sentence`, `leaf_depth` and `join_depth`.

        A headed grammar also gives `head`. Another `root` draws that nonterminal's phrases.
        """
        indices = np.asarray(indices, np.int64)
        tokens, trees = _draw(*self._tables, root, key, indices, context, np.empty(0, np.int64))
        latents = dict(zip(_LATENTS, trees, strict=True))
        if self.rules.headed:
            latents["head"] = _heads(trees[1], trees[2])
        return Windows(tokens, latents)

    def bracketed(self, key: int, index: int, most: int) -> str:
        """The tree of a window's first sentence, cut after `most` expansions."""
        rules, choices = self.rules, np.full(most, -1)
        _draw(*self._tables, 0, key, np.array([index]), most, choices)
        names, text = [*rules.nonterminals, *rules.terminals], ""
        chosen, pending = iter(choices), [0]
        while pending:
            symbol = pending.pop()
            if symbol < 0:
                text += ")"
            elif symbol >= len(rules.nonterminals):
                text += " " + names[symbol].replace("(", "-LRB-").replace(")", "-RRB-")
            elif (rule := next(chosen, -1)) < 0:
                return f"{text} ...".strip()
            else:
                text += f" ({names[symbol]}"
                pending += [-1, *reversed(rules.right_side(rule))]
        return text.strip()


@njit(cache=True)
def _draw(
    first_rule: np.ndarray,
    cumulative: np.ndarray,
    bounds: np.ndarray,
    right: np.ndarray,
    end: int,
    root: int,
    key: int,
    indices: np.ndarray,
    context: int,
    choices: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Draw tokens and latents, and record the rules chosen in `choices` until it is full."""
    nonterminals = len(first_rule) - 1
    tokens = np.full((len(indices), context), end, np.int64)
    trees = np.full((3, len(indices), context), -1, np.int32)
    # Each pending symbol takes two entries of the stack: the symbol and its depth.
    stack = np.empty(256, np.int64)
    chosen = 0
    for row in range(len(indices)):
        state = start(key, indices[row])
        position = sentence = 0
        while position < context:
            first, size, join = position, 2, 0
            stack[0], stack[1] = root, 0
            while size:
                size -= 2
                symbol, depth = stack[size], stack[size + 1]
                join = min(join, depth - 1)
                if symbol < nonterminals:
                    rule = first_rule[symbol]
                    if first_rule[symbol + 1] > rule + 1:
                        rule += choose(state, cumulative[rule : first_rule[symbol + 1]])
                    if chosen < len(choices):
                        choices[chosen] = rule
                        chosen += 1
                    while size + 2 * (bounds[rule + 1] - bounds[rule]) > len(stack):
                        stack = np.concatenate((stack, stack))
                    for place in range(bounds[rule + 1] - 1, bounds[rule] - 1, -1):
                        stack[size], stack[size + 1] = right[place], depth + 1
                        size += 2
                elif position == context:
                    trees[:, row, first:] = -1
                    break
                else:
                    tokens[row, position] = symbol - nonterminals
                    trees[0, row, position], trees[1, row, position] = sentence, depth
                    if position > first:
                        trees[2, row, position - 1] = join
                    join = depth
                    position += 1
            if position > first:
                sentence += 1
            position += 1
    return tokens, trees


@njit(cache=True)
def _heads(leaf_depth: np.ndarray, join_depth: np.ndarray) -> np.ndarray:
    """Find each word's head, which is the head word of the phrase above the word's own phrase."""
    heads = np.full(leaf_depth.shape, -1, np.int32)
    for row in range(len(heads)):
        for word in range(leaf_depth.shape[1]):
            # Above a word are its tag, its phrase, and then its head's phrase or the start symbol.
            phrase = leaf_depth[row, word] - 3
            if phrase > 0:
                other = word
                while other and join_depth[row, other - 1] >= phrase:
                    other -= 1
                while leaf_depth[row, other] != phrase + 2:
                    other += 1
                heads[row, word] = other
    return heads
