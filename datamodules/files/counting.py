"""Estimate a grammar from a treebank by counting each node as one use of a rule.

A grammar estimated by relative frequency always terminates, and has the treebank's mean sentence
length (Chi 1999).
"""

from collections import Counter
from functools import cache
from pathlib import Path

from emergence.datamodules.files.dependencies import Sentence, read_sentences
from emergence.datamodules.files.listing import Listing, Word
from emergence.datamodules.files.tally import Tally
from emergence.datamodules.files.treebank import read_trees


def count_trees(paths: list[Path], listing: Listing) -> None:
    """Count the rules of a bracketed treebank. If its roots differ, add a start symbol."""
    tally, roots = Tally(listing.source, "trees"), Counter[str]()
    terminal = cache(Word)
    for path in paths:
        for tree in read_trees(path, tally):
            tally.keep("" if tally.kept else " ".join(tree.leaves()[0]))
            roots[tree.label] += 1
            for node in tree.nodes():
                right = [terminal(c) if isinstance(c, str) else c.label for c in node.children]
                listing.add(node.label, tuple(right), 1.0, (path, node.line))
    listing.notes += [tally.summary(), "each node counts as a rule, without its function tags"]
    if len(roots) == 1:
        [listing.start] = roots
    else:
        _add_start(listing, roots)


def count_dependencies(paths: list[Path], listing: Listing) -> None:
    """Count the rules of CoNLL files.

    A word tagged `NOUN` heads a `NOUN-phrase`, which rewrites to its dependents' phrases and its
    own tag in the order of the sentence.
    """
    tally, roots = Tally(listing.source, "sentences"), Counter[str]()
    listing.headed, crossing, terminal = True, 0, cache(Word)
    for path in paths:
        for sentence in read_sentences(path, tally):
            tally.keep(" ".join(sentence.words))
            phrases, place = [f"{tag}-phrase" for tag in sentence.tags], (path, sentence.line)
            roots[phrases[sentence.heads.index(-1)]] += 1
            crossing += _crosses(sentence)
            for word, dependents in enumerate(sentence.dependents()):
                tag, children = sentence.tags[word], sorted([word, *dependents])
                right = [tag if at == word else phrases[at] for at in children]
                listing.add(phrases[word], tuple(right), 1.0, place)
                listing.add(tag, (terminal(sentence.words[word]),), 1.0, place)
    listing.notes += [
        tally.summary(),
        f"each tag heads a phrase of its own; {crossing:,} with crossing arcs were reordered so "
        "that each phrase is unbroken",
    ]
    _add_start(listing, roots)


def _add_start(listing: Listing, roots: Counter[str]) -> None:
    listing.start = "START"
    while listing.start in listing.weights:
        listing.start += "_"
    for root, count in roots.items():
        listing.add(listing.start, (root,), count, (listing.source, 0))


def _crosses(sentence: Sentence) -> bool:
    """Whether any two arcs cross, counting an arc from before the sentence to its root."""
    arcs = sorted((min(arc), -max(arc)) for arc in enumerate(sentence.heads))
    ends: list[int] = []
    for first, negated_last in arcs:
        while ends and ends[-1] <= first:
            ends.pop()
        if ends and ends[-1] < -negated_last:
            return True
        ends.append(-negated_last)
    return False
