"""Estimate a grammar from a treebank by counting each node as one use of a rule.

A grammar estimated by relative frequency always terminates, and has the treebank's mean sentence
length (Chi 1999).
"""

from collections import Counter
from pathlib import Path

from emergence.datamodules.files.dependencies import Sentence, read_sentences
from emergence.datamodules.files.listing import Listing, Word
from emergence.datamodules.files.treebank import Tree, read_trees


def count_trees(path: Path) -> Listing:
    """Count the rules of a bracketed treebank. If its roots differ, add a start symbol."""
    listing = Listing(str(path))
    roots: Counter[str] = Counter()
    for tree in read_trees(path):
        roots[tree.label] += 1
        for node in tree.nodes():
            right = tuple(c.label if isinstance(c, Tree) else Word(c) for c in node.children)
            listing.add(node.label, right, 1.0, node.line)
    listing.notes.append(f"counted {roots.total():,} trees, without function tags and traces")
    if len(roots) == 1:
        [listing.start] = roots
    else:
        _add_start(listing, roots)
    return listing


def count_dependencies(path: Path) -> Listing:
    """Count the rules of a CoNLL-U file.

    A word tagged `NOUN` heads a `NOUN-phrase`, which rewrites to its dependents' phrases and its
    own tag in the order of the sentence.
    """
    listing = Listing(str(path), headed=True)
    roots: Counter[str] = Counter()
    crossing = 0
    for sentence in read_sentences(path):
        phrases = [f"{tag}-phrase" for tag in sentence.tags]
        roots[phrases[sentence.heads.index(-1)]] += 1
        crossing += _crosses(sentence)
        for word, dependents in enumerate(sentence.dependents()):
            tag = sentence.tags[word]
            right = tuple(tag if at == word else phrases[at] for at in sorted([word, *dependents]))
            listing.add(phrases[word], right, 1.0, sentence.line)
            listing.add(tag, (Word(sentence.words[word]),), 1.0, sentence.line)
    listing.notes.append(
        f"counted {roots.total():,} sentences, with a phrase symbol for each UPOS tag; "
        f"{crossing:,} with crossing arcs were reordered so that each phrase is unbroken"
    )
    _add_start(listing, roots)
    return listing


def _add_start(listing: Listing, roots: Counter[str]) -> None:
    listing.start = "START"
    while listing.start in listing.weights:
        listing.start += "_"
    for root, count in roots.items():
        listing.add(listing.start, (root,), count, 0)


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
