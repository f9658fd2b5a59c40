"""Bracketed trees, as in the Penn Treebank: `(ROOT (S (NP-SBJ (NNP NASA)) ...))`."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from emergence.datamodules.files.lines import MAX_TREEBANK_BYTES, fault, quoted, read_lines

MAX_NESTING = 1_000
_TOKEN = re.compile(r"[()]|[^\s()]+")
_FUNCTION_TAGS = re.compile(r"[-=].*")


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
            pending += [child for child in reversed(node.children) if isinstance(child, Tree)]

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


def read_trees(path: Path) -> Iterator[Tree]:
    """Read the file's trees, dropping traces (`-NONE-`) and function tags (`-SBJ`, `=2`).

    A top bracket with no label is `ROOT`. Between trees, `#` starts a comment.
    """
    unclosed: list[Tree] = []
    previous = ""
    for line, text in read_lines(path, MAX_TREEBANK_BYTES):
        for match in _TOKEN.finditer(text):
            token = match[0]
            if token == "(":
                if len(unclosed) == MAX_NESTING:
                    message = (
                        f"brackets nest over the limit of {MAX_NESTING:,}; close or drop this tree"
                    )
                    raise fault(path, unclosed[0].line, message)
                if previous == "(" and len(unclosed) > 1:
                    message = f"a bracket with no label inside the tree of line {unclosed[0].line}"
                    raise fault(path, unclosed[-1].line, f"{message}; label it, or close that tree")
                unclosed.append(Tree("ROOT", line=line))
            elif not unclosed:
                if token.startswith("#"):
                    break
                message = f"{quoted(token)} is outside any tree; remove it, or balance the brackets"
                raise fault(path, line, message)
            elif token == ")":
                if previous in ("(", "label"):
                    message = "a bracket with no word; write a round bracket as -LRB- or -RRB-"
                    raise fault(path, line, f"{message}, or remove the node")
                if _keep(node := unclosed.pop()):
                    if unclosed:
                        unclosed[-1].children.append(node)
                    else:
                        yield node
            elif previous == "(":
                unclosed[-1].label, token = token, "label"
            else:
                unclosed[-1].children.append(token)
                token = "word"
            previous = token
    if unclosed:
        raise fault(
            path, unclosed[0].line, f"this tree is never closed; add {len(unclosed)} more )"
        )


def _keep(node: Tree) -> bool:
    """Strip a finished phrase's function tags, and return whether the node contains a word."""
    if node.children and isinstance(node.children[0], Tree):
        node.label = _FUNCTION_TAGS.sub("", node.label) or node.label
    return bool(node.children) and node.label != "-NONE-"
