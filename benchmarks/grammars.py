"""Grammar files: the sampler beside plain Python, and the exact oracle beside genlm-grammar."""

import random
from argparse import Namespace
from itertools import accumulate
from pathlib import Path

import numpy as np

from emergence.datamodules import Grammar
from timing import Result, lowest, race

POSITIONS = 1000


def sampler_vs_python(options: Namespace) -> Result:
    """A batch of windows with their trees, beside as many tokens with none."""
    grammar = Grammar.from_file(options.grammars / "base-grammar.gr", context=512)
    rules, indices, rng = grammar.rules, np.arange(32), random.Random(0)
    choices = {}
    for symbol in range(len(rules.nonterminals)):
        own = np.flatnonzero(rules.left == symbol)
        sides = [rules.right_side(rule) for rule in own]
        choices[symbol] = sides, list(accumulate(rules.probability[own].tolist()))

    def expand(symbol: int) -> list[int]:
        if symbol not in choices:
            return [symbol]
        sides, weights = choices[symbol]
        return [w for child in rng.choices(sides, cum_weights=weights)[0] for w in expand(child)]

    def plain() -> None:
        tokens = 0
        while tokens < len(indices) * grammar.context:
            tokens += len(expand(0)) + 1

    return race("16,384 tokens", lambda: grammar.draw(0, indices), plain)


def oracle_vs_genlm(options: Namespace) -> Result:
    """Every next-token distribution of about `POSITIONS` tokens of sentences, without set-up."""
    names = "base-grammar.gr", "cfg3b.json", "cfg3f.json"
    return lowest([_oracle_race(options.grammars / name) for name in names])


def _oracle_race(path: Path) -> Result:
    from genlm.grammar import CFG, EOS, Float
    from genlm.grammar.parse.earley import EarleyLM

    # In genlm-grammar 0.2.0 the default solver gives up silently after 100,000 updates, which on a
    # large recursive grammar moves probabilities by as much as 0.04. Its other solver converges.
    # Both run only in the set-up.
    CFG.agenda = CFG.naive_bottom_up
    grammar = Grammar.from_file(path, context=POSITIONS)
    rules, [tokens] = grammar.rules, grammar.draw(0, np.arange(1)).tokens
    *whole, _ = np.split(tokens, np.flatnonzero(tokens == grammar.special) + 1)
    sentences = [sentence[:-1] for sentence in whole]
    names = [f"nonterminal {name}" for name in rules.nonterminals] + rules.terminals
    copy = CFG(Float, names[0], set(rules.terminals))
    for rule, (left, chance) in enumerate(zip(rules.left, rules.probability, strict=True)):
        copy.add(float(chance), names[left], *(names[symbol] for symbol in rules.right_side(rule)))
    peer = EarleyLM(copy)

    def ours() -> list[np.ndarray]:
        return [grammar.parser.sentence(sentence) for sentence in sentences]

    def theirs() -> list[dict]:
        laws = []
        for sentence in sentences:
            words = tuple(grammar.terminals[token] for token in sentence)
            laws += [peer.p_next(words[:length]) for length in range(len(words) + 1)]
            peer.clear_cache()
        return laws

    expected = [[row[word] for word in [*grammar.terminals, EOS]] for row in theirs()]
    np.testing.assert_allclose(np.concatenate(ours()), expected, atol=1e-6)
    return race(f"{path.name}, {len(expected)} prefixes", ours, theirs, turns=3)
