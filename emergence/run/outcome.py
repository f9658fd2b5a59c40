"""How a run ended."""

import signal as signals
from dataclasses import dataclass


@dataclass
class Outcome:
    """What has ended training, if anything has. All ranks hold the same values.

    Attributes:
        signal: The signal that the ranks have agreed to stop for.
        diverged: Whether the loss or a weight is no longer a number.
        out_of_time: Whether `trainer.max_time` has passed.
        finished: Whether the last step has been taken and analysed.
    """

    signal: signals.Signals | None = None
    diverged: bool = False
    out_of_time: bool = False
    finished: bool = False

    @property
    def interrupted(self) -> bool:
        """Whether training must end at once, without measuring this step."""
        return self.signal is not None or self.diverged

    @property
    def status(self) -> str:
        """The status for `run.json`."""
        if self.diverged:
            return "diverged"
        return "finished" if self.finished else "stopped"
