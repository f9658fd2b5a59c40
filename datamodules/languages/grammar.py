"""Sentences from a grammar file, with their trees and their exact probabilities."""

import math
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from emergence.datamodules.counter_rng import make_key
from emergence.datamodules.examples import END, Objective, Windows
from emergence.datamodules.files.formats import GrammarFormat
from emergence.datamodules.files.grammars import read_listing
from emergence.datamodules.files.lines import note
from emergence.datamodules.grammars.checks import check
from emergence.datamodules.grammars.ngrams import Bigram, unigram
from emergence.datamodules.grammars.prefix_parser import PrefixParser
from emergence.datamodules.grammars.rules import Rules
from emergence.datamodules.grammars.sampler import Sampler
from emergence.datamodules.language import Language, Predictor
from emergence.errors import UserError, require


@dataclass
class Grammar(Language):
    """Sentences of a probabilistic context-free grammar, each followed by `<eos>`.

    Args:
        path: A grammar or a treebank, as a file, a folder or a list of files; or the name of a
            shipped grammar: agreement, agreement_shallow, arithmetic or dyck.
        context: The number of tokens in a window. The window's last sentence is cut there, and no
            sentence is ever dropped.
        target_length: Reweight the rules to this mean sentence length, in words.
        switches: For a .gr file with switches, one bit for each switch, such as "011101".
        format: The files' format; null settles it by their extension and content.
        start: The start symbol, if not the one that the format implies.
        drop_undefined: Leave out the rules that need a symbol with no rules.
    """

    path: list[str] | str = "agreement"
    context: int = 64
    target_length: float | None = None
    switches: str | None = None
    format: GrammarFormat | None = None
    start: str | None = None
    drop_undefined: bool = False

    input_files = ("path",)

    def __post_init__(self) -> None:
        require(
            self.target_length is None or 0 < self.target_length < math.inf,
            f"target_length is {self.target_length}; it must be a positive number of words",
        )

    @classmethod
    def from_file(cls, path: str | Path, **settings: Any) -> Self:
        """Read and check a file now. The settings are the class's other fields."""
        grammar = cls(str(path), **settings)
        grammar.tables = grammar.build()
        return grammar

    def build(self) -> dict[str, np.ndarray]:
        listing = read_listing(self.path, self.format, self.switches)
        listing.start = self.start or listing.start
        if self.drop_undefined:
            listing.drop_undefined()
        rules, notes = check(listing, self.target_length)
        if rules.mean_length > self.context * 2 / 3:
            notes.append(
                f"sentences average {rules.mean_length:.0f} words, so a context of "
                f"{self.context} cuts many; the oracle stays exact, but only whole ones have trees"
            )
        for each in notes:
            note(listing.source, each)
        return rules.to_tables()

    @cached_property
    def rules(self) -> Rules:
        """The reachable rules, normalised."""
        return Rules.from_tables(self.tables)

    @cached_property
    def parser(self) -> PrefixParser:
        """The exact oracle, on token ids."""
        return PrefixParser(self.rules)

    @cached_property
    def bigram(self) -> Bigram:
        """The exact bigram predictor, on token ids."""
        return Bigram(self.rules)

    @cached_property
    def _sampler(self) -> Sampler:
        return Sampler(self.rules)

    @cached_property
    def _ids(self) -> dict[str, int]:
        return {word: token for token, word in enumerate(self.terminals)}

    @property
    def terminals(self) -> list[str]:
        """Every word in the file, sorted, whether or not the start symbol leads to it."""
        return self.rules.terminals

    @property
    def mean_length(self) -> float:
        """The expected number of words in a sentence, without `<eos>`."""
        return self.rules.mean_length

    @cached_property
    def vocabulary(self) -> list[str]:
        return [*self.terminals, END]

    @property
    def special(self) -> tuple[int, ...]:
        return (len(self.terminals),)

    def draw(self, key: int, indices: np.ndarray) -> Windows:
        return self._sampler.windows(key, indices, self.context)

    def _ids_or_missing(self, words: Sequence[str]) -> np.ndarray:
        """The words' ids, with -1 for any that the grammar lacks."""
        require(
            not isinstance(words, str) and all(isinstance(word, str) for word in words),
            "give the words as a list of strings, such as ['a', 'b']",
        )
        require(END not in words, f"give the words of one sentence, without {END}")
        composed = (unicodedata.normalize("NFC", word) for word in words)
        return np.array([self._ids.get(word, -1) for word in composed], np.int64)

    def log_probability(self, words: Sequence[str]) -> float:
        """The log of `probability`, in nats. It does not underflow on a long sentence."""
        if ((tokens := self._ids_or_missing(words)) < 0).any():
            return -math.inf
        return self.parser.log_probability(np.append(tokens, self.special))

    def probability(self, words: Sequence[str]) -> float:
        """The probability of a sentence, summed over all its trees."""
        return math.exp(self.log_probability(words))

    def next_token(self, words: Sequence[str]) -> dict[str, float]:
        """The probability of each token that can follow these first words of a sentence."""
        tokens = self._ids_or_missing(words)
        distributions = self.parser.sentence(tokens[: np.append(tokens, -1).argmin()])
        if (possible := int(distributions.any(1).sum())) <= len(words):
            raise UserError(f"no sentence of {self.path} begins with {list(words[:possible])}")
        return {
            self.vocabulary[token]: float(distributions[-1, token])
            for token in np.flatnonzero(distributions[-1])
        }

    def oracles(self, objective: Objective = "next_token") -> dict[str, Predictor]:
        if objective != "next_token":
            return {}
        return {
            "unigram": lambda examples: np.tile(unigram(self.rules), (*examples.inputs.shape, 1)),
            "bigram": lambda examples: self.bigram.after(examples.inputs),
            "grammar": lambda examples: self.parser.windows(examples.inputs),
        }

    def bayes_optimal(self, objective: Objective = "next_token") -> str | None:
        return "grammar" if objective == "next_token" else None

    def report(self) -> dict[str, float | int | str | list[str]]:
        """Exact figures and a few trees, for `emergence inspect`. Lengths are in words."""
        rules = self.rules
        # A rule adds to the variance the squared difference between the expected lengths of its
        # right side and its left side, each time that it is used.
        means = rules.expected(rules.words)
        variance = rules.uses @ (rules.words + rules.children @ means - means[rules.left]) ** 2
        entropy = max(0.0, float(rules.uses @ -np.log(rules.probability)))
        return {
            "start_symbol": rules.nonterminals[0],
            "rules": len(rules.left),
            "nonterminals": len(rules.nonterminals),
            "terminals": len(rules.terminals),
            "mean_length": rules.mean_length,
            "length_standard_deviation": math.sqrt(variance),
            "shortest_length": int(rules.cheapest(rules.words)[0]),
            "tree_entropy_nats_per_token": entropy / (rules.mean_length + 1),
            "trees": [self._sampler.bracketed(make_key("trees"), index, 120) for index in range(3)],
        }
