"""Reweight a grammar to a chosen mean length, and find the probability of the empty string.

Both need the partition function: the total weight of all trees below each symbol. Reweighting
multiplies a sentence's probability by x to the power of its length and normalises, so sentences and
trees of equal length keep their relative probabilities. The result is again a PCFG, with the same
rules.
"""

import numpy as np

from emergence.datamodules.grammars.rules import Rules
from emergence.datamodules.grammars.series import Diverges, Series

_MAX_TILT = 30.0
"""The search keeps log x within this distance of 0."""


def _normalise(
    rules: Rules, log_weights: np.ndarray, lower_bounds: np.ndarray
) -> tuple[np.ndarray, Rules]:
    """Return each nonterminal's log total weight, and the PCFG with the same odds between trees.

    It uses Newton's method in log space, where the system is convex and nothing underflows.

    Args:
        rules: The grammar's rules; their probabilities are ignored.
        log_weights: The log weight of each rule. Each nonterminal needs a tree of finite log
            weight.
        lower_bounds: A starting log total for each nonterminal. One iteration of the fixed-point
            equations must not lower it.

    Raises:
        Diverges: If a total is infinite.
    """
    totals, firsts = lower_bounds, rules.first_rule[:-1]
    for _ in range(100):
        terms = log_weights + rules.children @ totals
        updated = np.logaddexp.reduceat(terms, firsts)
        probability = np.exp(terms - updated[rules.left])
        step = Series(rules.by_left(probability) @ rules.children).times(updated - totals)
        totals = totals + step
        if (np.abs(step) <= 1e-9 * (1 + np.abs(totals))).all():
            shares = np.exp(log_weights + rules.children @ totals - totals[rules.left])
            return totals, rules.weighted(shares / np.add.reduceat(shares, firsts)[rules.left])
    raise Diverges


def empty_chances(rules: Rules) -> np.ndarray:
    """The probability that each nonterminal derives the empty string."""
    chances = np.zeros(len(rules.nonterminals))
    if not np.diff(rules.bounds).all():
        cheapest = rules.cheapest(np.where(rules.words == 0, -np.log(rules.probability), np.inf))
        nullable = np.isfinite(cheapest)
        wordless = rules.only((rules.words == 0) & (rules.children @ ~nullable == 0))
        totals, _ = _normalise(wordless, np.log(wordless.probability), -cheapest[nullable])
        chances[nullable] = np.exp(totals)
    return chances


def reweight(rules: Rules, mean_length: float, tolerance: float = 1e-9) -> Rules | None:
    """Reweight the grammar to this mean length, within a relative tolerance.

    Returns None if no value of x gives that length.
    """
    low, high = -_MAX_TILT, _MAX_TILT
    log_weights = np.log(rules.probability)
    # Totals rise with x, so those at `low` are a valid start for Newton's method at any higher x.
    lower_bounds = -rules.cheapest(-log_weights - low * rules.words)
    relative_error = np.inf
    for _ in range(64):
        tilt = (low + high) / 2
        try:
            with np.errstate(all="ignore"):
                totals, tilted = _normalise(rules, log_weights + tilt * rules.words, lower_bounds)
                relative_error = tilted.mean_length / mean_length - 1
        except Diverges:
            high = tilt
            continue
        if abs(relative_error) <= tolerance:
            break
        if relative_error < 0:
            low, lower_bounds = tilt, totals
        else:
            high = tilt
    # Near the x at which the mean diverges, float64 cannot always meet a tight tolerance.
    reached = abs(relative_error) <= max(tolerance, 1e-6)
    return tilted if reached and tilted.probability.all() else None
