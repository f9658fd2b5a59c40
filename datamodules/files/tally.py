"""Count the records that are read from a file and those that are left out, and tell the user."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from emergence.datamodules.files.lines import fault, note, quoted
from emergence.errors import UserError

MAX_ODD_SHARE = 0.1
"""If more of a file's records than this cannot be read, the file itself is probably misread."""


@dataclass
class Tally:
    """What became of a source's records.

    Attributes:
        source: The file or folder.
        records: What its records are, in the plural.
        kept: How many are used.
        remark: Something to add to the first record, such as how to say that it is a header.
        dropped: How many of each kind of thing were left out on purpose, such as traces.
    """

    source: Path | str
    records: str
    kept: int = 0
    remark: str = ""
    dropped: Counter[str] = field(default_factory=Counter)
    _first: tuple[str, ...] = ()
    _odd: int = 0
    _first_fault: UserError | None = None

    def keep(self, *parts: str) -> None:
        """Count a record that is used, given by its parts as they were read."""
        self.kept += 1
        self._first = self._first or parts

    def leave_out(self, reason: UserError) -> None:
        """Count a record that cannot be used."""
        self._odd += 1
        self._first_fault = self._first_fault or reason

    def summary(self) -> str:
        """Say what was read, or raise an error if too little of it could be used."""
        total, reason = self.kept + self._odd, self._first_fault
        if reason and (not self.kept or self._odd > max(1, MAX_ODD_SHARE * total)):
            share = f" ({self._odd:,} of {total:,} {self.records} cannot be read)"
            raise UserError(f"{reason}{share if total > 1 else ''}")
        if not self.kept:
            raise fault(
                self.source, 0, f"it holds no {self.records}; check that it is the right file"
            )
        first = " → ".join(map(quoted, self._first))
        parts = [f"{self.records} read: {self.kept:,}; the first is {first}{self.remark}"]
        parts += [f"{what} left out: {count:,}" for what, count in self.dropped.items()]
        if reason:
            parts.append(f"faulty {self.records} left out: {self._odd:,}, the first at {reason}")
        return "; ".join(parts)

    def report(self) -> None:
        """Show the summary."""
        note(self.source, self.summary())
