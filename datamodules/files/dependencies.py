"""Sentences with dependency trees, from CoNLL-U files."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from conllu.exceptions import ParseException
from conllu.parser import DEFAULT_FIELD_PARSERS, DEFAULT_FIELDS, parse_line

from emergence.datamodules.files.lines import MAX_TREEBANK_BYTES, fault, read_lines

_FIELDS = DEFAULT_FIELDS[: DEFAULT_FIELDS.index("head") + 1]
_PARSERS = {name: DEFAULT_FIELD_PARSERS[name] for name in ("id", "head")}


@dataclass
class Sentence:
    """A sentence's words, their UPOS tags, their heads' indices (-1 at the root), and its line."""

    words: list[str]
    tags: list[str]
    heads: list[int]
    line: int

    def dependents(self) -> list[list[int]]:
        """Each word's dependents, in order."""
        found: list[list[int]] = [[] for _ in self.heads]
        for place, head in enumerate(self.heads):
            if head >= 0:
                found[head].append(place)
        return found


def read_sentences(path: Path) -> Iterator[Sentence]:
    """Read the file's sentences, skipping multiword ranges (`3-4`) and empty nodes (`5.1`)."""
    lines = read_lines(path, MAX_TREEBANK_BYTES)
    for _, block in groupby(lines, key=lambda numbered: bool(numbered[1])):
        sentence = Sentence([], [], [], 0)
        for line, text in block:
            if text and not text.startswith("#"):
                _add_word(path, line, text, sentence)
        if sentence.words:
            _check_tree(path, sentence)
            yield sentence


def _add_word(path: Path, line: int, text: str, sentence: Sentence) -> None:
    if (columns := text.count("\t") + 1) != len(DEFAULT_FIELDS):
        message = f"{columns} columns, not 10; separate them by tabs, with _ for an empty one"
        raise fault(path, line, message)
    try:
        token = parse_line(text, _FIELDS, _PARSERS)
    except (ParseException, ValueError):
        raise fault(path, line, "cannot read ID or HEAD; write whole numbers") from None
    if isinstance(token["id"], tuple):
        return
    if token["id"] != (expected := len(sentence.words) + 1):
        message = (
            f"expected ID {expected}; number the words from 1, with a blank line between sentences"
        )
        raise fault(path, line, message)
    if token["head"] is None or token["head"] < 0:
        raise fault(path, line, "the word has no HEAD; give its head's ID, or 0 for the root")
    sentence.line = sentence.line or line
    sentence.words.append(token["form"])
    sentence.tags.append(token["upos"])
    sentence.heads.append(token["head"] - 1)


def _check_tree(path: Path, sentence: Sentence) -> None:
    heads, problem = sentence.heads, ""
    if max(heads) >= len(heads):
        problem = f"a HEAD of {max(heads) + 1} but {len(heads)} words; correct it, or add the rest"
    elif heads.count(-1) != 1:
        problem = f"{heads.count(-1)} roots; give exactly one word HEAD 0"
    else:
        dependents, reached = sentence.dependents(), [heads.index(-1)]
        for word in reached:
            reached += dependents[word]
        if len(reached) < len(heads):
            problem = "a cycle of heads; make every word lead to the root"
    if problem:
        raise fault(path, sentence.line, f"this sentence has {problem}")
