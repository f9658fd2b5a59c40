"""What the callbacks of one run share."""

from dataclasses import dataclass, field

from lightning import Trainer

from emergence.core.ranks import Ranks
from emergence.run.folder import RunFolder
from emergence.run.logger import Recorder


@dataclass
class RunContext:
    """One process's view of a run.

    Attributes:
        folder: The run's files.
        steps: The scheduled steps, in order; the last ends the run.
        figures: Whether the metrics' pictures are drawn.
        recorder: On rank 0 alone.
        stop: The signal that the ranks have agreed to stop for, as `signals.received` gives it.
        diverged: Whether the loss or a weight is no longer a number.
        finished: Whether the last step has been taken and analysed.
    """

    folder: RunFolder
    steps: list[int]
    figures: bool = True
    ranks: Ranks = field(default_factory=Ranks)
    recorder: Recorder | None = None
    stop: int = 0
    diverged: bool = False
    finished: bool = False


def ends_step(trainer: Trainer, batch_idx: int) -> bool:
    """Whether the optimiser stepped after this batch."""
    return (batch_idx + 1) % trainer.accumulate_grad_batches == 0
