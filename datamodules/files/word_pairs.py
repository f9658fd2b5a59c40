"""Tokenize input-output pairs into the prompts on which function vectors are measured."""

import re
from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

from emergence.datamodules.files.encoder import Encoder
from emergence.datamodules.files.formats import Source
from emergence.datamodules.files.lines import fault
from emergence.datamodules.files.pairs import pair_sources, pairs_of
from emergence.datamodules.files.tables import Layout
from emergence.datamodules.files.tally import Tally
from emergence.errors import require


def split_template(template: str) -> tuple[str, str, str]:
    """Split a template into its text before `{input}`, between the fields, and after `{output}`.

    A backslash and an `n` or a `t`, as a shell passes them on, are a newline or a tab.
    """
    text = template.replace("\\n", "\n").replace("\\t", "\t")
    parts = re.split(r"(\{input\}|\{output\})", text)
    require(
        parts[1::2] == ["{input}", "{output}"],
        f"template is {template!r}; it must hold {{input}} and then {{output}}, once each",
    )
    return parts[0], parts[2], parts[4]


class _Example(NamedTuple):
    """A pair, the ids of any white space with which its output begins, and the id after those."""

    input: str
    output: str
    spaces: list[int]
    answer: int


class WordPairs:
    """Implements `TaskPrompts` for files of pairs. Each file is one task."""

    def __init__(self, paths: list[str], layout: Layout, template: str, encoder: Encoder) -> None:
        self._encoder = encoder
        self._before, self._between, self._after = split_template(template)
        self._tasks = [self._read(source, layout) for source in pair_sources(paths, layout)]

    def _read(self, source: Source, layout: Layout) -> list[_Example]:
        tally, examples = Tally(source.path, "pairs"), dict[str, _Example]()
        for first, second, path, line in pairs_of(source, layout, tally):
            if first in examples:
                tally.dropped["later pairs with the same input"] += 1
                continue
            texts = [self._query(first), self._before + first + self._between + second]
            query, whole = (each.ids for each in self._encoder.encode(texts, f"{path}:{line}"))
            rest = whole[len(query) :] if whole[: len(query)] == query else []
            # A bare space, which many tokenizers put before a digit, tells no answers apart.
            spaces = list(
                takewhile(lambda id_: not self._encoder.backend.decode([id_]).strip(), rest)
            )
            if len(spaces) == len(rest):
                problem = f"the answer {second!r} does not begin with a token of its own"
                remedy = "change what the template has before {output}"
                tally.leave_out(fault(path, line, f"{problem}; {remedy}"))
                continue
            tally.keep(first, second)
            examples[first] = _Example(first, second, spaces, rest[len(spaces)])
        tally.report()
        return list(examples.values())

    def _query(self, source: str) -> str:
        # A space belongs to the token that follows it.
        return (self._before + source + self._between).rstrip(" ")

    def pair_counts(self) -> list[int]:
        """How many pairs each task has."""
        return list(map(len, self._tasks))

    def prompt(
        self, task: int, inputs: Sequence[int], answers: Sequence[int], query: int
    ) -> list[int]:
        """Build a prompt that opens as documents do, with the start token or else the end token."""
        pairs = self._tasks[task]
        text = "".join(
            self._before + pairs[shown].input + self._between + pairs[answer].output + self._after
            for shown, answer in zip(inputs, answers, strict=True)
        )
        (encoding,) = self._encoder.encode([text + self._query(pairs[query].input)], "template")
        return self._encoder.opening + encoding.ids + pairs[query].spaces

    def answer(self, task: int, pair: int) -> int:
        """The first id of a pair's answer that is not white space."""
        return self._tasks[task][pair].answer
