"""Check a file's listing and turn it into `Rules`, or raise an error that says what to fix."""

import difflib
import math
from collections.abc import Iterator

import numpy as np
from scipy.sparse.csgraph import connected_components

from emergence.datamodules.examples import END
from emergence.datamodules.files.lines import fault
from emergence.datamodules.files.listing import Listing, Place, Right, Word, show_rule, show_some
from emergence.datamodules.grammars.reweighting import reweight
from emergence.datamodules.grammars.rules import Rules
from emergence.datamodules.grammars.series import converges
from emergence.errors import UserError

MAX_MEAN_NODES = 1_000_000
MIN_PROBABILITY = 1e-100
_MARGIN = 1e-9

Named = list[tuple[str, Right]]
"""The rules by name, in the order of the arrays."""


def check(listing: Listing, target_length: float | None = None) -> tuple[Rules, list[str]]:
    """Return the reachable rules, normalised and in a canonical order, and notes for the user."""
    _check_rules(listing)
    reached = _reachable(listing)
    rules, named = _number_rules(listing, reached)
    notes = [*listing.notes, *_notes(listing, rules)]
    shortest = _shortest(listing, rules, named)
    if target_length is not None:
        if (tilted := reweight(rules, target_length)) is None:
            raise fault(
                listing.source,
                0,
                f"no reweighting gives a mean length of {target_length:g}; choose a target_length "
                f"between that of the shortest sentence, {shortest:g}, and that of the longest",
            )
        rules = tilted
        notes.append(f"the rules were reweighted to a mean length of {target_length:g}")
    if problem := _nontermination_error(listing, rules, named) or _size_error(listing, rules):
        target = max(10, 2 * int(shortest))
        if target_length is None and reweight(rules, target, tolerance=0.01):
            problem = UserError(
                f"{problem}, or reweight all rules to a chosen mean length with "
                f"--data.language.target_length {target}"
            )
        raise problem
    return rules, notes


def _check_rules(listing: Listing) -> None:
    """Raise an error for a fault in a single rule, or in the weights of one left side."""
    if not listing.weights:
        raise fault(listing.source, 0, "the file has no rules; check that it is the right one")
    for left, weights in listing.weights.items():
        total = sum(weights.values())
        for right, weight in weights.items():
            if not 0 < total < math.inf:
                problem = f"the weights of {left} sum to {total:g}; make that positive and finite"
            elif weight and weight / total < MIN_PROBABILITY:
                problem = f"the probability is below {MIN_PROBABILITY:g}; raise it, or make it 0"
            elif Word(END) in right:
                problem = f"the word {END} is added after each sentence; remove or rename it"
            else:
                continue
            raise fault(*listing.places[left, right], problem)


def _reachable(listing: Listing) -> set[str]:
    """Find the nonterminals reachable from the start symbol, and check that each has rules."""
    if listing.start not in listing.weights:
        problem = f"the start symbol {listing.start} has no rules"
        raise fault(
            listing.source, 0, f"{problem}; set start to one of {show_some(listing.weights)}"
        )
    reached, pending = {listing.start}, [listing.start]
    for left in pending:
        for right, weight in listing.weights[left].items():
            for symbol in right if weight else ():
                if isinstance(symbol, Word) or symbol in reached:
                    continue
                if symbol not in listing.weights:
                    near = difflib.get_close_matches(symbol[:50], listing.weights, 1)
                    hint = f" (did you mean {near[0]}?)" if near else ""
                    message = (
                        f"{symbol} has no rules{hint}; add some, or quote it if it is a word, or "
                        "set drop_undefined to true to leave out the rules that need it"
                    )
                    raise fault(*listing.places[left, right], message)
                reached.add(symbol)
                pending.append(symbol)
    return reached


def _number_rules(listing: Listing, reached: set[str]) -> tuple[Rules, Named]:
    """Sort symbols and rules, so that ids and samples do not depend on the order in the file."""
    nonterminals = [listing.start, *sorted(reached - {listing.start})]
    words = sorted(
        {item for _, right in listing.places for item in right if isinstance(item, Word)}
    )
    ids = {symbol: number for number, symbol in enumerate([*nonterminals, *words])}
    named: Named = []
    probability = []
    for left in nonterminals:
        weights = listing.weights[left]
        total = math.fsum(weights.values())
        for right in sorted(filter(weights.get, weights), key=lambda r: [ids[item] for item in r]):
            named.append((left, right))
            probability.append(weights[right] / total)
    rules = Rules(
        nonterminals,
        [word.text for word in words],
        left=np.array([ids[left] for left, _ in named], np.int64),
        bounds=np.cumsum([0, *(len(right) for _, right in named)]),
        right=np.array([ids[item] for _, right in named for item in right], np.int64),
        probability=np.array(probability),
        headed=listing.headed,
    )
    return rules, named


def _notes(listing: Listing, rules: Rules) -> Iterator[str]:
    if unreached := sorted(set(listing.weights) - set(rules.nonterminals)):
        yield f"the start symbol, {listing.start}, never leads to: {show_some(unreached)}"
    if len(empty := rules.left[np.diff(rules.bounds) == 0]):
        yield f"symbols with an empty rule: {show_some(rules.nonterminals[left] for left in empty)}"


def _shortest(listing: Listing, rules: Rules, named: Named) -> float:
    """Return the length of the shortest sentence, and check that every nonterminal derives one."""
    stuck = np.isinf(rules.cheapest(np.zeros(len(named))))
    if stuck.any():
        # Report the cause: a group of stuck symbols that depends on no other stuck symbol.
        _, group = connected_components(rules.offspring, connection="strong")
        above, below = rules.offspring.nonzero()
        waiting = group[above[stuck[below] & (group[above] != group[below])]]
        left, right = named[rules.first_rule[np.argmax(stuck & ~np.isin(group, waiting))]]
        message = f"{left} derives no sentence; give it a rule that does not lead back to it"
        raise fault(*listing.places[left, right], message)
    if not rules.words.any():
        raise fault(listing.source, 0, f"{listing.start} leads to no word; add a rule with one")
    shortest = rules.cheapest(rules.words)
    if shortest.max() > MAX_MEAN_NODES:
        name = rules.nonterminals[shortest.argmax()]
        message = f"each tree of {name} is over the limit of {MAX_MEAN_NODES:,} nodes; shorten it"
        raise fault(*_place(listing, name), message)
    return float(shortest[0])


def _nontermination_error(listing: Listing, rules: Rules, named: Named) -> UserError | None:
    """Return an error if the spectral radius is 1 or more (Booth and Thompson 1973)."""
    offspring = rules.offspring
    if converges(offspring / (1 - _MARGIN)):
        return None
    _, group = connected_components(offspring, connection="strong")
    above, below = offspring.nonzero()
    for number in np.unique(group[above[group[above] == group[below]]]):
        members = group == number
        within = offspring[members][:, members]
        if converges(within / (1 - _MARGIN)):
            continue
        effect = "the mean length of a derivation is infinite"
        if not converges(within / (1 + _MARGIN)):
            effect = "some sentences never finish"
        growth = rules.probability * members[rules.left] * (rules.children @ members)
        worst = [named[rule] for rule in np.argsort(-growth, kind="stable")[:3] if growth[rule]]
        shown = "; ".join(f"{show_rule(*rule)} (line {listing.places[rule][1]})" for rule in worst)
        message = f"{effect}; lower the weight of recursive rules ({shown})"
        return fault(*listing.places[worst[0]], message)
    return fault(listing.source, 0, "trees are too large to count; lower the weight of long rules")


def _size_error(listing: Listing, rules: Rules) -> UserError | None:
    nodes = np.nan_to_num(rules.expected(1.0 + rules.words), nan=np.inf)
    if nodes.max() <= MAX_MEAN_NODES:
        return None
    name = rules.nonterminals[nodes.argmax()]
    return fault(
        *_place(listing, name),
        f"the mean tree of {name} is over the limit of {MAX_MEAN_NODES:,} nodes; "
        "lower the weight of long or recursive rules",
    )


def _place(listing: Listing, left: str) -> Place:
    return listing.places[left, next(iter(listing.weights[left]))]
