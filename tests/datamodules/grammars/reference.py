"""Seeded random grammars, and their probabilities by enumeration. It shares no code with ours."""

import itertools

import numpy as np

WORDS = "ab"


def random_rules(seed):
    """{left: [(right, probability)]}, with empty rules, unary cycles and left recursion."""
    rng = np.random.default_rng(seed)
    while True:
        names = "STUV"[: rng.integers(1, 5)]
        rules = {}
        for left in names:
            rights = [rng.choice(list(names + WORDS), rng.integers(5)) for _ in range(3)]
            rights.append(rng.choice(list(WORDS), rng.integers(left == "S", 3)))
            rules[left] = list(zip(map("".join, rights), rng.dirichlet([2] * 4), strict=True))
        means = [[sum(p * right.count(b) for right, p in rules[a]) for b in names] for a in names]
        if np.abs(np.linalg.eigvals(means)).max() < 0.85:
            return rules


def as_text(rules):
    return "\n".join(
        f"{left} -> {' '.join(repr(s) if s in WORDS else s for s in right)} [{p:.17g}]"
        for left, alternatives in rules.items()
        for right, p in alternatives
    )


def beginnings(rules, most):
    """The distribution of the first `most` words, by iterating the rules on all such strings."""
    strings = ["".join(s) for n in range(most + 1) for s in itertools.product(WORDS, repeat=n)]
    joined = np.array([strings.index((a + b)[:most]) for a in strings for b in strings])
    unit = np.eye(len(strings))
    distributions = {word: unit[strings.index(word)] for word in WORDS} | dict.fromkeys(
        rules, 0 * unit[0]
    )
    while distributions["S"].sum() < 1 - 1e-13:
        for left, alternatives in rules.items():
            total = 0
            for right, p in alternatives:
                distribution = unit[0]
                for symbol in right:
                    distribution = np.bincount(
                        joined, np.outer(distribution, distributions[symbol]).ravel()
                    )
                total = total + p * distribution
            distributions[left] = total
    return dict(zip(strings, distributions["S"], strict=True))
