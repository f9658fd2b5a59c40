"""Natural text: the user's files as words, or under a Hugging Face tokenizer."""

import copy
import dataclasses
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np

from emergence.core.digests import content_digest, file_digest
from emergence.core.waiting import announcing
from emergence.datamodules.counter_rng import below, start
from emergence.datamodules.examples import END, Windows
from emergence.datamodules.files.encoder import Encoder
from emergence.datamodules.files.formats import PairFormat, TextFormat, listed
from emergence.datamodules.files.parsed_sentences import read_parsed
from emergence.datamodules.files.tables import Layout
from emergence.datamodules.files.text_files import TextFiles
from emergence.datamodules.files.token_file import is_intact, mapped, token_path, tokenise
from emergence.datamodules.files.word_pairs import WordPairs, split_template
from emergence.datamodules.language import Language
from emergence.datamodules.sentences import Sentence
from emergence.datamodules.stream import TRAIN
from emergence.errors import UserError, require

MAX_WORDS = 1_000_000


@dataclass
class Text(Language):
    """Windows of text that start at uniformly drawn tokens. It has no oracle.

    Args:
        tokenizer: A hub name or a folder. Null takes the files' words as tokens, and each line or
            paragraph as a document.
        files: Files or folders of plain text, JSON records, tables or treebanks.
        context: The number of tokens in a window, including those that the tokenizer adds around
            any input.
        documents: What the end token follows: each file or record, paragraph or line.
        held_out: The share of the tokens, at the end, from which every split but `train` is drawn.
        treebank: CoNLL or bracketed trees, as a file or a folder, for the syntax metrics. It is
            not trained on.
        tasks: Files of input-output pairs, one task each, for function vectors. They are not
            trained on.
        template: How a prompt shows a pair.
        format: The format of `files`; null settles it by their extension and content.
        field: The field or column of `files` that holds the text, by title or by number from 1;
            null looks for a known title, such as `text`.
        header: Whether a table's first row holds titles; null assumes so if they are known ones.
        task_format: The format of `tasks`.
        task_columns: The input's column in `tasks` and the output's; null takes those with known
            titles, or else the first two.
    """

    tokenizer: str | None = None
    files: list[str] | str = dataclasses.field(default_factory=list)
    context: int = 128
    documents: Literal["file", "paragraph", "line"] = "file"
    held_out: float = 0.05
    treebank: str | None = None
    tasks: list[str] | str = dataclasses.field(default_factory=list)
    template: str = "Q: {input}\nA: {output}\n\n"
    format: TextFormat | None = None
    field: int | str | None = None
    header: bool | None = None
    task_format: PairFormat | None = None
    task_columns: list[int | str] | None = None

    input_files = ("tokenizer", "files", "treebank", "tasks")

    def __post_init__(self) -> None:
        require(0 < self.held_out <= 1, f"held_out is {self.held_out}; it must be above 0, up to 1")
        split_template(self.template)
        self._training = True

    def build(self) -> dict[str, np.ndarray]:
        """Store the tokenizer, and digests that let a resumed run check its data."""
        files = self._text_files() if self.files else None
        tables = {
            f"digest/{place}": _digest(name) for place, name in enumerate(self._probe_files())
        }
        encoder = Encoder.load(self.tokenizer) if self.tokenizer else _word_encoder(files)
        tables["tokenizer"] = np.frombuffer(encoder.dumps(), np.uint8)
        if files:
            digest = tokenise(files, encoder)
            tables["digest"] = np.array(digest)
            count = len(mapped(token_path(digest), len(encoder.names)))
            for training in (False, True) if self.held_out < 1 else (False,):
                self._starts(count, encoder, training)
        return tables

    def _text_files(self) -> TextFiles:
        unit = "line" if self.documents == "file" and not self.tokenizer else self.documents
        columns = None if self.field is None else [self.field]
        return TextFiles(
            self.files, unit, Layout(self.format, columns, self.header, "format", "field")
        )

    def _probe_files(self) -> list[str]:
        return list(dict.fromkeys(listed(self.tasks) + listed(self.treebank)))

    def _unchanged(self, name: str) -> Path:
        kept = [digest for key, digest in self.tables.items() if key.startswith("digest/")]
        require(
            _digest(name) == kept[self._probe_files().index(name)],
            f"{name} has changed since the run began; restore it, or start another run",
        )
        return Path(name).expanduser()

    @cached_property
    def encoder(self) -> Encoder:
        """The tokenizer, as the run keeps it."""
        return Encoder.loads(self.tables["tokenizer"].tobytes())

    @property
    def vocabulary(self) -> list[str]:
        return self.encoder.names

    @property
    def special(self) -> tuple[int, ...]:
        return self.encoder.special

    def encode(self, words: str | Iterable[str]) -> list[int]:
        """Convert a text to ids, without the tokens that the tokenizer adds around any input."""
        text = words if isinstance(words, str) else " ".join(words)
        return self.encoder.encode([text], "the text")[0].ids

    def decode(self, tokens: Iterable[int]) -> str:
        return self.encoder.backend.decode(list(map(int, tokens)), skip_special_tokens=False)

    @cached_property
    def _token_path(self) -> Path:
        require(self.files, "this needs text; give data.language.files")
        digest = str(self.tables["digest"])
        require(
            is_intact(digest) or tokenise(self._text_files(), self.encoder) == digest,
            "data.language.files have changed since the run began; "
            "restore them, or start another run",
        )
        return token_path(digest)

    def _starts(self, count: int, encoder: Encoder, training: bool) -> tuple[range, int]:
        """Where a split's windows may start, and how many of their tokens are text."""
        length = self.context - sum(map(len, encoder.frame))
        require(length > 0, f"a context of {self.context} leaves no room for text; raise it")
        cut = count - round(count * self.held_out)
        first, end = (0, cut) if training else (cut, count)
        require(
            end - first >= length,
            f"the {'training' if training else 'held-out'} part has {end - first:,} tokens, fewer "
            f"than a window's {length}; give more text, or change held_out or the context",
        )
        return range(first, end - length + 1), length

    def for_split(self, split: str) -> Language:
        # Compute these cached properties before copying, so that they are computed only once.
        _ = self.encoder.frame, self._token_path
        part = copy.copy(self)
        part._training = split == TRAIN
        return part

    def draw(self, key: int, indices: np.ndarray) -> Windows:
        ids, (before, after) = mapped(self._token_path, len(self.vocabulary)), self.encoder.frame
        starts, length = self._starts(len(ids), self.encoder, self._training)
        tokens = np.tile(np.array(before + [0] * length + after), (len(indices), 1))
        text = slice(len(before), len(before) + length)
        for row, index in zip(tokens, indices, strict=True):
            first = starts[below(start(key, index), len(starts))]
            row[text] = ids[first : first + length]
        maskable = np.zeros(tokens.shape, bool)
        maskable[:, text] = True
        return Windows(tokens, {"maskable": maskable})

    @cached_property
    def _sentences(self) -> list[Sentence]:
        require(self.treebank, "it needs parsed sentences; give data.language.treebank")
        with announcing("reading the treebank"):
            return read_parsed(self._unchanged(self.treebank or ""), self.encoder)

    def list_sentences(self, split: str) -> list[Sentence]:
        """The whole treebank, whatever the split: none of it is trained on."""
        return self._sentences

    @cached_property
    def task_prompts(self) -> WordPairs:
        """The pairs, for `FunctionVector`."""
        require(self.tasks, "it needs input-output pairs; give data.language.tasks")
        files = [str(self._unchanged(name)) for name in listed(self.tasks)]
        layout = Layout(
            self.task_format, self.task_columns, self.header, "task_format", "task_columns"
        )
        return WordPairs(files, layout, self.template, self.encoder)

    def report(self) -> dict[str, int]:
        """What the treebank and the tasks hold, for `emergence inspect`."""
        found = {"parsed_sentences": len(self._sentences)} if self.treebank else {}
        return found | ({"task_pairs": sum(self.task_prompts.pair_counts())} if self.tasks else {})


def _word_encoder(files: TextFiles | None) -> Encoder:
    if files is None:
        raise UserError("Text needs files whose words are its tokens, or a tokenizer")
    words: set[str] = set()
    for word in files.words(tally := files.tally()):
        words.add(word)
        if len(words) > MAX_WORDS:
            raise UserError(f"{files.name} has over {MAX_WORDS:,} distinct words; give a tokenizer")
    tally.summary()  # It refuses files that cannot be read.
    return Encoder.of_words([*sorted(words - {END}), END], [END])


def _digest(name: str) -> np.ndarray:
    path = Path(name).expanduser()
    require(path.exists(), f"{name}: no such file; check the path")
    return np.array(content_digest(path) if path.is_dir() else file_digest(path))
