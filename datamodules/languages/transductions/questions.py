"""Question formation, on data that fits both the hierarchical rule and the linear one."""

from collections.abc import Iterator
from dataclasses import dataclass
from random import Random

from emergence.datamodules.languages.transductions.generated import GeneratedPairs, Pair
from emergence.datamodules.pair_table import SEPARATOR, SPECIAL
from emergence.datamodules.stream import TRAIN
from emergence.errors import require

GENERALISATION = "generalisation"
ASK, SAY = "ask", "say"

NOUNS = ("owl", "fox", "hare", "crow", "otter", "heron", "goat", "toad")
AUXILIARIES = ("can", "will", "must", "may")
INTRANSITIVE = ("sleep", "run", "wait", "swim")
TRANSITIVE = ("see", "chase", "hear", "greet")
PREPOSITIONS = ("near", "behind")


@dataclass
class Questions(GeneratedPairs):
    """A statement is to be repeated (`say`), or turned into a question (`ask`).

    The hierarchical rule fronts the main clause's auxiliary, and the linear rule the first one. In
    training they agree, since no question has a relative clause on its subject, although statements
    do. The split `generalisation` has such questions alone, with two different auxiliaries. The
    design is that of McCoy, Frank and Linzen (2020); the grammar is ours.

    Args:
        symbols: How many nouns there are.
    """

    context: int = 32
    pairs: int = 20_000

    def __post_init__(self) -> None:
        require(self.symbols <= len(NOUNS), f"symbols is {self.symbols}; use 2 to {len(NOUNS)}")
        super().__post_init__()

    @property
    def longest_pair(self) -> int:
        return 2 * len("the owl that can see the fox will greet the toad".split()) + 1  # noqa: SIM905

    @property
    def test_splits(self) -> list[str]:
        return [GENERALISATION]

    @property
    def words(self) -> list[str]:
        content = (*NOUNS[: self.symbols], *AUXILIARIES, *INTRANSITIVE, *TRANSITIVE, *PREPOSITIONS)
        return [ASK, SAY, "the", "that", *content]

    def _noun(self, rng: Random) -> list[str]:
        return ["the", rng.choice(NOUNS[: self.symbols])]

    def _modifier(self, rng: Random, kind: str) -> list[str]:
        if kind == "none":
            return []
        if kind == "phrase":
            return [rng.choice(PREPOSITIONS), *self._noun(rng)]
        auxiliary, verb, noun = rng.choice(AUXILIARIES), rng.choice(TRANSITIVE), self._noun(rng)
        clauses = (
            [auxiliary, rng.choice(INTRANSITIVE)],
            [auxiliary, verb, *noun],
            [*noun, auxiliary, verb],
        )
        return ["that", *rng.choice(clauses)]

    def draw_pair(self, rng: Random, split: str) -> Pair | None:
        task = rng.choice((ASK, SAY)) if split == TRAIN else ASK
        kind = rng.choice(("none", "phrase", "clause")) if split == TRAIN else "clause"
        transitive = rng.random() < 2 / 3
        # At most one noun is modified. A training question has any relative clause on its object.
        on_subject = split != TRAIN or not transitive or rng.random() < 0.5
        if split == TRAIN and (task, kind, on_subject) == (ASK, "clause", True):
            return None
        modifier, auxiliary = self._modifier(rng, kind), rng.choice(AUXILIARIES)
        if split != TRAIN and auxiliary in modifier:
            return None
        subject = self._noun(rng) + (modifier if on_subject else [])
        predicate = [rng.choice(INTRANSITIVE)]
        if transitive:
            predicate = [rng.choice(TRANSITIVE), *self._noun(rng)]
            predicate += [] if on_subject else modifier
        statement = [*subject, auxiliary, *predicate]
        return [*statement, task], [auxiliary, *subject, *predicate] if task == ASK else statement

    def minimal_pairs(self) -> Iterator[tuple[str, str, str]]:
        """The hierarchical rule's question against the linear rule's: its first word, and all."""
        for pair, sentence in zip(
            self.members(GENERALISATION), self.list_sentences(GENERALISATION), strict=True
        ):
            statement, question = list(sentence.words[:-1]), self.decode(self.output(pair)).split()
            first = next(at for at, word in enumerate(statement) if word in AUXILIARIES)
            linear = [statement[first], *statement[:first], *statement[first + 1 :]]
            prompt = f"{' '.join(sentence.words)} {SPECIAL[SEPARATOR]}"
            yield "first_word", f"{prompt} {question[0]}", f"{prompt} {linear[0]}"
            good, bad = (f"{prompt} {' '.join(each)} <eos>" for each in (question, linear))
            yield "whole_question", good, bad
