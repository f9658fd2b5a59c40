"""Documents whose clauses nest, so that a sentence's tree does not follow from position."""

from dataclasses import dataclass, field

from emergence.datamodules.languages.documents.clauses import Syntax
from emergence.datamodules.languages.documents.language import Documents
from emergence.errors import require, require_share

MAX_LEVELS = 16


@dataclass
class RecursiveDocuments(Documents):
    """Documents in which a sentence is one clause, and a noun may carry a clause of its own.

    Clause → Subj V Obj; Subj → S | S K Clause; Obj → O | O K Clause. Topics, bindings and the
    other settings are those of `Documents`.

    Args:
        recursion: The probability that a subject or an object takes a clause.
        levels: How deep clauses nest. Nouns at the deepest level take no clause.
    """

    clauses: int = field(default=1, init=False, repr=False)
    inversion: float = field(default=0.0, init=False, repr=False)
    recursion: float = 0.3
    levels: int = 4

    def __post_init__(self) -> None:
        super().__post_init__()
        require_share(recursion=self.recursion)
        require(1 <= self.levels <= MAX_LEVELS, f"levels is {self.levels}; use 1 to {MAX_LEVELS}")

    @property
    def syntax(self) -> Syntax:
        return Syntax(self.eos, levels=self.levels, recursion=float(self.recursion))
