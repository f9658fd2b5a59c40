"""Whether a model prefers the grammatical sentence of each minimal pair."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from emergence.callbacks.measuring.metric import Metric, Rows, Summary
from emergence.callbacks.measuring.prompts import require_next_token
from emergence.callbacks.measuring.sentence_scores import (
    Framed,
    Framing,
    as_arrays,
    log_probs,
    pseudo_log_probs,
)
from emergence.callbacks.measuring.standard_errors import error_of_mean
from emergence.datamodules.baselines import ngram_log_probs
from emergence.datamodules.files.formats import TableFormat, listed
from emergence.datamodules.files.lines import fault, note
from emergence.datamodules.files.pairs import Pair, read_minimal_pairs
from emergence.datamodules.files.tables import Layout
from emergence.datamodules.files.tally import Tally
from emergence.datamodules.grammars.swaps import Swaps
from emergence.datamodules.languages.grammar import Grammar
from emergence.datamodules.pair_table import PairTable
from emergence.datamodules.stream import Stream
from emergence.errors import require, require_at_least
from emergence.lightning_modules.model import Model
from emergence.onsets import ERROR, MARGIN, NULL, Mechanism, Stages

DRAWN_PAIRS = 200
MAX_PAIRS = 1_000_000
MAX_CONDITIONS = 500

FEWEST_TIMED = 10
"""A smaller condition gets no onset, since luck can make all its pairs right, with no error."""

TIE = 1e-6
"""Log probabilities this close are equal, and the pair counts as half right."""


@dataclass
class MinimalPairs(Metric):
    """Whether the model prefers the grammatical sentence of each minimal pair.

    `accuracy/CONDITION` is the share of pairs whose good sentence is the more probable, and
    `difference/CONDITION` is the mean of its log probability less the bad sentence's, in nats. A
    masked model is scored by pseudo-log-likelihood. An accuracy's null is the best of chance and
    the language's unigram and bigram predictors, so a cue in the last word does not count.

    The pairs come from `path`, or are drawn by `swap`, or are the language's own.

    Args:
        path: A table with the columns good, bad and condition, or BLiMP's files or their folder.
        format: The files' format; null settles it by their extension and content.
        columns: The good, bad and condition columns, by title or by number from 1.
        header: Whether a table's first row holds titles; null assumes so if they are known ones.
        swap: Pairs of a grammar's word classes, such as `[[V_sg, V_pl]]`. A bad sentence has one
            word replaced by that of the same rank in the other class.
        conditions: Templates of the grammar's symbols and words for each condition, with the class
            to swap in square brackets: `{across_pp: ['the N_sg P the N_pl [V_sg]']}`. With none,
            pairs are made from the grammar's own sentences.
        grammar: The grammar that draws and checks the pairs, if it is not the run's.
        pairs: The most pairs in a condition; null scores all that are given, and draws 200.
        chunk: Pairs in one pass.
        stride: Measure at every `stride`-th scheduled step.
    """

    path: list[str] | str | None = None
    format: TableFormat | None = None
    columns: list[int | str] | None = None
    header: bool | None = None
    swap: list[list[str]] = field(default_factory=list)
    conditions: dict[str, list[str] | str] = field(default_factory=dict)
    grammar: str | None = None
    pairs: int | None = None
    chunk: int = 32
    stride: int = 1

    input_files = ("path", "grammar")
    resamples = 0  # the errors have a closed form

    def check(self, stream: Stream, model: Model) -> None:
        require_at_least(1, pairs=self.pairs)
        require((self.pairs or 0) <= MAX_PAIRS, f"pairs is above the limit of {MAX_PAIRS:,}")
        require(not (self.path and self.swap), "give either path or swap")
        require(
            self.swap or not (self.conditions or self.grammar), "conditions and grammar need swap"
        )
        require(stream.objective != "root", "it needs the next_token or the masked objective")
        if stream.objective == "next_token":
            require_next_token(stream, model)
        self._framing = Framing(stream)
        self._framed = self._read(stream, min(stream.language.context, model.shape.context))

    def _given(self, stream: Stream, longest: int, tally: Tally) -> Iterator[tuple[str, Pair]]:
        """Each pair with its condition, from whichever source the settings name."""
        language = stream.language
        if self.path:
            return read_minimal_pairs(
                self.path, Layout(self.format, self.columns, self.header), tally
            )
        if self.swap:
            grammar = Grammar(self.grammar, language.context) if self.grammar else language
            require(isinstance(grammar, Grammar), "swap needs the language Grammar, or grammar")
            assert isinstance(grammar, Grammar)
            swaps = Swaps(grammar.rules, self.swap, longest - 2, stream.key("minimal pairs"))
            templates = {name: listed(each) for name, each in self.conditions.items()}
            found = list(swaps.pairs(templates, self.pairs or DRAWN_PAIRS))
        else:
            found = list(language.minimal_pairs()) if isinstance(language, PairTable) else []
            require(found, "it needs pairs; give path, or for a grammar, swap")
        return ((name, Pair(good, bad, str(tally.source))) for name, good, bad in found)

    def _read(self, stream: Stream, longest: int) -> dict[str, list[list[Framed]]]:
        """The framed pairs of each condition, under the name that it is logged by."""
        tally = Tally(", ".join(listed(self.path)) or "MinimalPairs", "pairs")
        found: dict[str, list[list[Framed]]] = defaultdict(list)
        # A causal model does not read a sentence's last token.
        room = longest + (stream.objective == "next_token")
        for condition, pair in self._given(stream, longest, tally):
            good, bad = framed = self._framing(pair)
            if good.tokens == bad.tokens:
                tally.leave_out(fault(*pair[2:], "both sentences are the same; correct one"))
            elif max(len(good.tokens), len(bad.tokens)) > room:
                problem = (
                    f"the pair does not fit a context of {longest}; raise data.language.context"
                )
                tally.leave_out(fault(*pair[2:], problem))
            else:
                tally.keep(pair.first, pair.second)
                found[condition].append(framed)
            require(
                len(found) <= MAX_CONDITIONS and tally.kept <= MAX_PAIRS,
                f"{tally.source} is over the limit of {MAX_CONDITIONS} conditions or {MAX_PAIRS:,} "
                "pairs; check that columns names the condition, or use a part of it",
            )
        tally.report()
        named = {re.sub(r"[^\w.+-]+", "_", name): pairs for name, pairs in found.items()}
        require(
            len(named) == len(found) and not {NULL[1:], ERROR[1:]} & named.keys(),
            "two conditions differ in punctuation alone, or one is named null; rename it",
        )
        return named

    def prepare(self, stream: Stream, model: Model) -> dict[str, np.ndarray]:
        chosen = [
            (number, pairs[at])
            for number, (name, pairs) in enumerate(self._framed.items())
            for at in stream.rng("minimal pairs", name).permutation(len(pairs))[: self.pairs]
        ]
        # Sorting by length keeps the padding in each chunk small.
        chosen.sort(key=lambda each: len(each[1][0].tokens))
        pairs, conditions = [pair for _, pair in chosen], np.array([number for number, _ in chosen])
        self._members = {name: conditions == number for number, name in enumerate(self._framed)}
        self._mask_id = stream.shape.outputs if stream.objective == "masked" else None
        lead = self._framing.lead or [0]
        spans = [(lead + each.tokens)[each.first : each.end + 1] for pair in pairs for each in pair]
        predictors = ngram_log_probs(stream, spans)
        if not predictors:
            note(
                "MinimalPairs",
                "the null is chance alone; for n-gram nulls, give data.language.files",
            )
        self._nulls = [torch.full((len(pairs),), 0.5, dtype=torch.float64)]
        self._nulls += [
            _right(torch.as_tensor(each[::2] - each[1::2])) for each in predictors.values()
        ]
        self._timed = [name for name in self._members if self._can_be_timed(name)]
        filled = self._framing.filled
        return as_arrays(
            pairs, stream.windows("validation", np.arange(len(pairs))).tokens if filled else None
        )

    def _null(self, condition: str) -> Tensor:
        """Whether the best of the null predictors gets each of a condition's pairs right."""
        members = self._members[condition]
        return max((each[members] for each in self._nulls), key=lambda each: float(each.mean()))

    def _can_be_timed(self, condition: str) -> bool:
        """Whether a condition can have an onset. If not, a note says why."""
        null = self._null(condition)
        if len(null) < FEWEST_TIMED:
            reason = f"it has fewer than {FEWEST_TIMED} pairs"
        elif null.mean() > 1 - MARGIN:
            reason = f"an n-gram predictor already gets {null.mean():.0%} of its pairs right"
        else:
            return True
        note("MinimalPairs", f"{condition} can have no onset, since {reason}")
        return False

    def measure(self, model: Model, inputs: Rows) -> Rows:
        tokens, spans = inputs["tokens"].flatten(0, 1), inputs["spans"].flatten(0, 1)
        if self._mask_id is None:
            totals = log_probs(model, tokens, spans, self._framing.prefixed)
        else:
            totals = pseudo_log_probs(model, tokens, spans, self._mask_id)
        return {"difference": totals[::2] - totals[1::2]}

    def summarize(self, rows: Rows) -> Summary:
        summary, differences = Summary(), rows["difference"]
        for name, members in self._members.items():
            own, null = differences[members], self._null(name)
            for score, values, nulls in (
                ("accuracy", _right(own), null),
                ("difference", own, torch.zeros_like(own)),
            ):
                summary.scalars[f"{score}/{name}"] = float(values.mean())
                summary.nulls[f"{score}/{name}"] = float(nulls.mean())
                summary.errors[f"{score}/{name}"] = error_of_mean(values - nulls)
        return summary

    def onsets(self) -> list[Mechanism | Stages]:
        # Pairs share their words, so an untrained model's quirks can put it 0.2 from chance on any
        # number of them. An accuracy must therefore come half of the way from its null to 1.
        halves = {name: (1 - float(self._null(name).mean())) / 2 for name in self._timed}
        return [Mechanism(f"accuracy/{n}", margin=max(MARGIN, half)) for n, half in halves.items()]


def _right(differences: Tensor) -> Tensor:
    return ((differences > TIE).double() + (differences >= -TIE).double()) / 2
