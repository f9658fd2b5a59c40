"""Launch a sweep round after round, as its forks become ready and its comparisons ask for seeds."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from emergence.core import signals
from emergence.run.reading import Run, read_run
from emergence.sweeping.cells import Sweep
from emergence.sweeping.folder import SweepFolder
from emergence.sweeping.status import states


@dataclass
class Rounds:
    """A sweep that grows.

    Attributes:
        sweep: Its runs so far.
        judge: Takes a comparison's name, the comparison and the finished runs. It returns a
            verdict, which can be printed and has the `needed_cells`.
    """

    sweep: Sweep
    folder: SweepFolder
    judge: Callable[[str, Any, Mapping[str, Run]], Any]

    @property
    def ended(self) -> bool:
        """Whether every run is done."""
        return len(self._done(self.sweep)) == len(self.sweep.cells)

    @property
    def awaits_runs(self) -> bool:
        """Whether a fork or a comparison may need more runs once the present ones are done."""
        return bool(self.sweep.further) or any(cell.parent for cell in self.sweep.cells)

    def add_needed_seeds(self) -> str:
        """Add the runs of each comparison's next look, and return a line for each verdict."""
        sweep, study = self.sweep, self.sweep.study
        if not study.comparisons:
            return ""
        done = self._done(sweep.including({cell.name for cell in sweep.further}))
        places = self.folder.manifest().folders()
        runs = {name: read_run(self.folder.run(places[name]), name, study.scores) for name in done}
        verdicts = [self.judge(name, each, runs) for name, each in study.comparisons.items()]
        self.sweep = sweep.including({cell for each in verdicts for cell in each.needed_cells})
        return "".join(f"{verdict}\n" for verdict in verdicts)

    def run(self, launch: Callable[[Sweep], int]) -> int:
        """Launch until a round changes nothing, and return how many runs failed."""
        while True:
            before = self.sweep.cells, self._done(self.sweep)
            failures = launch(self.sweep)
            if signals.received():
                return failures
            print(self.add_needed_seeds(), end="", flush=True)
            cells, done = self.sweep.cells, self._done(self.sweep)
            if failures or len(done) == len(cells) or before == (cells, done):
                return failures

    def _done(self, sweep: Sweep) -> list[str]:
        return [name for name, state in states(sweep.cells, self.folder).items() if state == "done"]
