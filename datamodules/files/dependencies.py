"""Sentences with dependency trees, from CoNLL-U and CoNLL-X files."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path

from emergence.datamodules.files.lines import MAX_DATA_BYTES, fault, read_lines, require_text
from emergence.datamodules.files.tally import Tally
from emergence.errors import UserError

_COLUMNS = 10
_NO_WORD = re.compile(r"\d+[-.]\d+")
_PUNCTUATION_TAGS = {"PUNCT", ".", ",", ":", "``", "''", "-LRB-", "-RRB-"}
"""Universal Dependencies' tag, and the Penn tags that Hewitt and Manning leave out of UUAS."""

_UNIVERSAL_TAGS = set(
    "ADJ ADP ADV AUX CCONJ DET INTJ NOUN NUM PART PRON PROPN PUNCT SCONJ SYM VERB X".split()  # noqa: SIM905
)


@dataclass
class Sentence:
    """A sentence's words, their tags, their heads' indices (-1 at the root), and its line."""

    words: list[str] = field(default_factory=list)
    tags: list[str] = field(default_factory=list)
    heads: list[int] = field(default_factory=list)
    punctuation: list[bool] = field(default_factory=list)
    line: int = 0

    def dependents(self) -> list[list[int]]:
        """Each word's dependents, in order."""
        found: list[list[int]] = [[] for _ in self.heads]
        for place, head in enumerate(self.heads):
            if head >= 0:
                found[head].append(place)
        return found


def read_sentences(path: Path, tally: Tally) -> Iterator[Sentence]:
    """Read the file's sentences, skipping multiword ranges (`3-4`) and empty nodes (`5.1`)."""
    for _, block in groupby(read_lines(path, MAX_DATA_BYTES), key=lambda each: bool(each[1])):
        rows = [
            (line, require_text(path, line, text))
            for line, text in block
            if text and not text.startswith("#")
        ]
        sentence = Sentence()
        try:
            for line, text in rows:
                _add_word(path, line, text, sentence)
            if sentence.words:
                _check_tree(path, sentence)
        except UserError as error:
            tally.leave_out(error)
            continue
        if sentence.words:
            yield sentence


def _add_word(path: Path, line: int, text: str, sentence: Sentence) -> None:
    if len(cells := text.split("\t")) != _COLUMNS:
        message = f"{len(cells)} columns, not 10; separate them by tabs, with _ for an empty one"
        raise fault(path, line, message)
    number, word, _, tag, own_tag, _, head, relation, _, _ = cells
    if not (word := word.strip()):
        raise fault(path, line, "the word is white space alone; remove it from the sentence")
    try:
        position, parent = int(number), -1 if head == "_" else int(head)
    except ValueError:
        if _NO_WORD.fullmatch(number.strip()):
            return
        raise fault(path, line, "cannot read ID or HEAD; write whole numbers") from None
    if position != (expected := len(sentence.words) + 1):
        message = (
            f"expected ID {expected}; number the words from 1, with a blank line between sentences"
        )
        raise fault(path, line, message)
    if parent < 0:
        raise fault(path, line, "the word has no HEAD; give its head's ID, or 0 for the root")
    sentence.line = sentence.line or line
    sentence.words.append(word)
    sentence.tags.append(tag := own_tag.strip() if tag.strip() == "_" else tag.strip())
    # In any other tag set, punctuation is known by its relation.
    related = tag not in _UNIVERSAL_TAGS and relation.lower() in ("punct", "punc", "p")
    sentence.punctuation.append(tag in _PUNCTUATION_TAGS or related)
    sentence.heads.append(parent - 1)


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
