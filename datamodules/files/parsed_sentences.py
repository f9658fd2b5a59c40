"""Tokenize a treebank's sentences. A word may become several tokens."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from emergence.datamodules.files.dependencies import read_sentences
from emergence.datamodules.files.encoder import Encoder
from emergence.datamodules.files.formats import TREEBANKS, find_sources
from emergence.datamodules.files.lines import fault
from emergence.datamodules.files.tally import Tally
from emergence.datamodules.files.treebank import plain_word, read_trees
from emergence.datamodules.sentences import Sentence

Tagged = Iterator[tuple[Sentence, list[str]]]


def read_parsed(path: Path, encoder: Encoder) -> list[Sentence]:
    """Read the sentences of a treebank, which holds dependencies or bracketed trees."""
    tally, tagged = Tally(path, "sentences"), list[tuple[Sentence, list[str]]]()
    for file, kind in find_sources(path, TREEBANKS, setting=None):
        tagged += (_dependencies if kind == "conll" else _constituents)(file, encoder, tally)
    tally.report()
    names = sorted({tag for _, tags in tagged for tag in tags})
    if len(names) > 1 and all(len(tags) == len(sentence) for sentence, tags in tagged):
        for sentence, tags in tagged:
            sentence.classes = np.searchsorted(names, tags)
    return [sentence for sentence, _ in tagged]


def _dependencies(path: Path, encoder: Encoder, tally: Tally) -> Tagged:
    for parsed in read_sentences(path, tally):
        if sentence := _encode(parsed.words, encoder, path, parsed.line, tally):
            sentence.heads = np.array(parsed.heads)
            sentence.punctuation = np.array(parsed.punctuation)
            yield sentence, parsed.tags


def _constituents(path: Path, encoder: Encoder, tally: Tally) -> Tagged:
    for tree in read_trees(path, tally):
        words, leaf_depth, join_depth = tree.leaves()
        if sentence := _encode(words, encoder, path, tree.line, tally):
            sentence.leaf_depth = np.array(leaf_depth)
            sentence.join_depth = np.array(join_depth[:-1], dtype=np.int64)
            unary = (node for node in tree.nodes() if len(node.children) == 1)
            yield sentence, [node.label for node in unary if isinstance(node.children[0], str)]


def _encode(
    words: list[str], encoder: Encoder, path: Path, line: int, tally: Tally
) -> Sentence | None:
    """Tokenize the words, joined by spaces, or leave the sentence out if a word gets no token.

    A token belongs to the word in which it ends, or to the next word if it ends on a space.
    """
    words = list(map(plain_word, words))
    (encoding,) = encoder.encode([" ".join(words)], f"{path}:{line}")
    word_ends = np.cumsum([len(word) + 1 for word in words]) - 1
    owners = np.searchsorted(word_ends, [end for _, end in encoding.offsets])
    counts = np.bincount(owners, minlength=len(words))
    if not counts.all():
        problem = f"the tokenizer gives the word {words[counts.argmin()]!r} no token of its own"
        tally.leave_out(fault(path, line, f"{problem}; correct the word"))
        return None
    tally.keep(" ".join(words))
    before, after = encoder.frame
    ends = len(before) + np.cumsum(counts)
    return Sentence(
        np.array(before + encoding.ids + after), np.column_stack([ends - counts, ends]), words
    )
