"""Tokenize input-output pairs into the prompts on which function vectors are measured."""

import re
from collections.abc import Sequence
from pathlib import Path

from emergence.datamodules.files.encoder import Encoder
from emergence.datamodules.files.pairs import numbered_pairs
from emergence.errors import require


def split_template(template: str) -> tuple[str, str, str]:
    """Split a template into its text before `{input}`, between the fields, and after `{output}`."""
    parts = re.split(r"(\{input\}|\{output\})", template)
    require(
        parts[1::2] == ["{input}", "{output}"],
        f"template is {template!r}; it must hold {{input}} and then {{output}}, once each",
    )
    return parts[0], parts[2], parts[4]


class WordPairs:
    """Implements `TaskPrompts` for files of pairs. Each file is one task."""

    def __init__(self, files: list[Path], template: str, encoder: Encoder) -> None:
        self._encoder = encoder
        self._before, self._between, self._after = split_template(template)
        self._tasks = [self._read(path) for path in files]

    def _read(self, path: Path) -> list[tuple[str, str, int]]:
        """Each pair's input, its output, and the output's first id."""
        pairs: dict[str, tuple[str, str, int]] = {}
        for line, words in numbered_pairs(path):
            source, target = map(" ".join, words)
            place = f"{path}:{line}"
            require(source not in pairs, f"{place}: the input {source!r} is listed twice; keep one")
            texts = [self._query(source), self._before + source + self._between + target]
            query, whole = (encoding.ids for encoding in self._encoder.encode(texts, place))
            first = whole[len(query) :][:1]
            require(
                whole[: len(query)] == query and self._encoder.backend.decode(first).strip(),
                f"{place}: the answer {target!r} does not begin with a token of its own; "
                "change what the template has before {output}, or remove the pair",
            )
            pairs[source] = source, target, first[0]
        return list(pairs.values())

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
            self._before + pairs[shown][0] + self._between + pairs[answer][1] + self._after
            for shown, answer in zip(inputs, answers, strict=True)
        )
        (encoding,) = self._encoder.encode([text + self._query(pairs[query][0])], "template")
        return (self._encoder.frame[0] or self._encoder.end) + encoding.ids

    def answer(self, task: int, pair: int) -> int:
        """The first id of a pair's answer."""
        return self._tasks[task][pair][2]
