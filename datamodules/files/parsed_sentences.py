"""Tokenize a treebank's sentences. A word may become several tokens."""

from pathlib import Path

import numpy as np

from emergence.datamodules.files.dependencies import read_sentences
from emergence.datamodules.files.encoder import Encoder
from emergence.datamodules.files.treebank import read_trees
from emergence.datamodules.sentences import Sentence
from emergence.errors import require

_ESCAPES = {
    "``": '"',
    "''": '"',
    "-LRB-": "(",
    "-RRB-": ")",
    "-LSB-": "[",
    "-RSB-": "]",
    "-LCB-": "{",
    "-RCB-": "}",
}
"""Penn Treebank escapes, and the plain punctuation that a pretrained model has seen instead."""


def read_parsed(path: Path, encoder: Encoder) -> list[Sentence]:
    """Read the sentences of a CoNLL-U file. A file with another extension holds bracketed trees."""
    read = _dependencies if path.suffix.lower() in (".conllu", ".conll") else _constituents
    tagged = read(path, encoder)
    require(tagged, f"{path} holds no sentences")
    names = sorted({tag for _, tags in tagged for tag in tags})
    if len(names) > 1 and all(len(tags) == len(sentence) for sentence, tags in tagged):
        for sentence, tags in tagged:
            sentence.classes = np.searchsorted(names, tags)
    return [sentence for sentence, _ in tagged]


def _dependencies(path: Path, encoder: Encoder) -> list[tuple[Sentence, list[str]]]:
    tagged = []
    for parsed in read_sentences(path):
        sentence = _encode(parsed.words, encoder, f"{path}:{parsed.line}")
        sentence.heads = np.array(parsed.heads)
        sentence.punctuation = np.array(parsed.tags) == "PUNCT"
        tagged.append((sentence, parsed.tags))
    return tagged


def _constituents(path: Path, encoder: Encoder) -> list[tuple[Sentence, list[str]]]:
    tagged = []
    for tree in read_trees(path):
        words, leaf_depth, join_depth = tree.leaves()
        plain = [_ESCAPES.get(word, word) for word in words]
        sentence = _encode(plain, encoder, f"{path}:{tree.line}")
        sentence.leaf_depth = np.array(leaf_depth)
        sentence.join_depth = np.array(join_depth[:-1], dtype=np.int64)
        unary = (node for node in tree.nodes() if len(node.children) == 1)
        tags = [node.label for node in unary if isinstance(node.children[0], str)]
        tagged.append((sentence, tags))
    return tagged


def _encode(words: list[str], encoder: Encoder, place: str) -> Sentence:
    """Tokenize the words, joined by spaces.

    A token belongs to the word in which it ends, or to the next word if it ends on a space.
    """
    (encoding,) = encoder.encode([" ".join(words)], place)
    word_ends = np.cumsum([len(word) + 1 for word in words]) - 1
    owners = np.searchsorted(word_ends, [end for _, end in encoding.offsets])
    counts = np.bincount(owners, minlength=len(words))
    require(
        counts.all(),
        f"{place}: the tokenizer gives the word {words[counts.argmin()]!r} no token of its own; "
        "correct the word, or remove the sentence",
    )
    before, after = encoder.frame
    ends = len(before) + np.cumsum(counts)
    return Sentence(
        np.array(before + encoding.ids + after), np.column_stack([ends - counts, ends]), words
    )
