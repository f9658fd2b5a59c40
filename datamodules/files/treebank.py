"""Bracketed trees, as in the Penn Treebank: `(ROOT (S (NP-SBJ (NNP NASA)) ...))`."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from emergence.datamodules.files.formats import extension
from emergence.datamodules.files.lines import (
    MAX_DATA_BYTES,
    fault,
    number_lines,
    quoted,
    read_text,
    require_text,
)
from emergence.datamodules.files.tally import Tally

MAX_NESTING = 1_000
_TOKEN = re.compile(r"\(([^\s()]++) ([^\s()]++)\)|([()]|[^\s()]+)")
"""Most nodes are a tag and its word, which for speed are one token."""

_FUNCTION_TAGS = re.compile(r"[-=].*")
_COMMENT = re.compile(r"^(#|\*x\*).*", re.MULTILINE)
_UNIT_MARK = re.compile(r"^\( *(@\S+|END_OF_TEXT_UNIT) *\)", re.MULTILINE)
"""The ATIS part of the Penn Treebank has these between its trees."""

_EMPTY_ELEMENT = re.compile(r"\*(\w+\*|\?\*)?(-\d+)*")
_BARE_MARKUP = re.compile(
    r"\s\*((T|ICH|U|pro|con|exp)\*(-\d+)?|-\d+)[\s)]|\(ID [^\s(),]+,[^\s()]+\)"
)
"""What shows that a file marks its empty elements by their spelling alone."""

_MARKUP_LABELS = {"ID", "CODE", "METADATA"}
_NUMBER_LABELS = {"CD", "NUM", "QP", "NP", "ADJP", "ADVP"}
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


@dataclass(slots=True)
class Tree:
    """A node: its label, its subtrees and words in order, and the line on which it opens."""

    label: str
    children: list["Tree | str"] = field(default_factory=list)
    line: int = 0

    def nodes(self) -> Iterator["Tree"]:
        """Yield this node and all of its descendants."""
        pending = [self]
        while pending:
            node = pending.pop()
            yield node
            for child in reversed(node.children):
                if not isinstance(child, str):
                    pending.append(child)

    def leaves(self) -> tuple[list[str], list[int], list[int]]:
        """Return the words, their depths, and their join depths.

        A word's join depth is the depth of its lowest common ancestor with the next word; the last
        word's is -1.
        """
        words, leaf_depth, join_depth = [], [], []
        pending: list[tuple[Tree | str, int]] = [(self, 0)]
        while pending:
            node, depth = pending.pop()
            if isinstance(node, Tree):
                pending += [(child, depth + 1) for child in reversed(node.children)]
            else:
                words.append(node)
                leaf_depth.append(depth)
                join_depth.append(pending[-1][1] - 1 if pending else -1)
        return words, leaf_depth, join_depth


def plain_word(word: str) -> str:
    """Undo the Penn Treebank's escapes, which a pretrained model has not seen."""
    return _ESCAPES.get(word.upper(), word.replace("\\/", "/").replace("\\*", "*"))


def read_trees(path: Path, tally: Tally) -> Iterator[Tree]:
    """Read the file's trees, without empty elements, markup and function tags (`-SBJ`, `=2`).

    A top bracket with no label is `ROOT`. Between trees, `#` starts a comment.
    """
    text = _UNIT_MARK.sub("", _COMMENT.sub("", read_text(path, MAX_DATA_BYTES)))
    # Elsewhere `*`, `0` and `ID` may be words and tags, as in a treebank of arithmetic.
    bare = "-NONE-" not in text and bool(
        extension(path) in (".prd", ".psd") or _BARE_MARKUP.search(text)
    )
    for block in _blocks(text):
        try:
            trees = list(_parse(path, block, bare, tally))
        except _Malformed as error:
            tally.leave_out(fault(path, *error.args))
        else:
            yield from trees


class _Malformed(Exception):
    """A fault in one tree. The arguments are its line and the message."""


def _blocks(text: str) -> Iterator[list[tuple[int, str]]]:
    """Split the numbered lines where a tree begins, so that a fault in one spoils no other.

    If the file's brackets do not balance, a tree is taken to begin at each unindented bracket.
    """
    balanced = text.count("(") == text.count(")")
    block: list[tuple[int, str]] = []
    depth = 0
    for number, line in number_lines(text):
        if (depth <= 0 and line.lstrip()[:1] == "(") or (not balanced and line[:1] == "("):
            yield block
            block, depth = [], 0
        block.append((number, line))
        depth += line.count("(") - line.count(")")
    yield block


def _parse(path: Path, lines: list[tuple[int, str]], bare: bool, tally: Tally) -> Iterator[Tree]:
    unclosed: list[Tree] = []
    previous = ""
    for line, text in lines:
        suspect = not text.isascii()
        for tag, word, token in _TOKEN.findall(text):
            if tag or token == "(":
                if len(unclosed) == MAX_NESTING:
                    problem = f"brackets nest over the limit of {MAX_NESTING:,}"
                    raise _Malformed(unclosed[0].line, f"{problem}; close or drop this tree")
                if previous == "(" and len(unclosed) > 1:
                    problem = f"a bracket with no label inside the tree of line {unclosed[0].line}"
                    raise _Malformed(unclosed[-1].line, f"{problem}; label it, or close that tree")
                if not tag:
                    unclosed.append(Tree("ROOT", [], line))
                else:
                    if suspect:
                        require_text(path, line, tag + word)
                    node = Tree(tag, [word], line)
                    if not (bare or tag == "-NONE-") or _keep(node, bare, tally):
                        if unclosed:
                            unclosed[-1].children.append(node)
                        else:
                            yield node
            elif not unclosed:
                if token.startswith("#"):
                    break
                problem = f"{quoted(token)} is outside any tree"
                raise _Malformed(line, f"{problem}; remove it, or balance the brackets")
            elif token == ")":
                if previous in ("(", "label"):
                    problem = "a bracket with no word; write a round bracket as -LRB- or -RRB-"
                    raise _Malformed(line, f"{problem}, or remove the node")
                if _keep(node := unclosed.pop(), bare, tally):
                    if unclosed:
                        unclosed[-1].children.append(node)
                    else:
                        yield node
            elif previous == "(":
                unclosed[-1].label, token = require_text(path, line, token), "label"
            else:
                unclosed[-1].children.append(require_text(path, line, token))
                token = "word"
            previous = token
    if unclosed:
        raise _Malformed(unclosed[0].line, f"this tree is never closed; add {len(unclosed)} more )")


def _keep(node: Tree, bare: bool, tally: Tally) -> bool:
    """Strip a finished node's function tags and empty elements; return whether a word is left."""
    if bare or (node.children and isinstance(node.children[0], Tree)):
        node.label = _FUNCTION_TAGS.sub("", node.label) or node.label
    before = len(node.children)
    if node.label == "-NONE-" or (bare and node.label in _MARKUP_LABELS):
        node.children = []
    elif bare:
        node.children = [child for child in node.children if not _is_empty(child, node.label)]
    if len(node.children) < before:
        tally.dropped["empty elements and markup"] += before - len(node.children)
    return bool(node.children)


def _is_empty(child: Tree | str, parent: str) -> bool:
    """Whether a bare leaf is a trace, or the 0 that stands for an omitted `that`."""
    if child == "0":
        return parent not in _NUMBER_LABELS
    return isinstance(child, str) and bool(_EMPTY_ELEMENT.fullmatch(child))
