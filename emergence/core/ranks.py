"""What ranks tell each other outside of training."""

from datetime import timedelta
from typing import Any

import torch
from torch import distributed

PATIENCE = timedelta(days=30)


class Ranks:
    """A CPU process group of its own, which never times out in practice.

    A rank that waits here for a slow metric or disk is in no training collective, whose timeout
    it could trip; and a rank that dies still closes its sockets, which wakes the others.
    """

    def __init__(self) -> None:
        self.rank, self.count, self._group = 0, 1, None

    def connect(self) -> None:
        """Called by every rank, once training's own group exists."""
        if distributed.is_initialized() and distributed.get_world_size() > 1:
            self.rank, self.count = distributed.get_rank(), distributed.get_world_size()
            self._group = distributed.new_group(backend="gloo", timeout=PATIENCE)

    def highest(self, value: int) -> int:
        """The highest value that any rank gave."""
        if self._group is None:
            return value
        values = torch.tensor([value])
        distributed.all_reduce(values, distributed.ReduceOp.MAX, self._group)
        return int(values)

    def wait(self) -> None:
        """Return once every rank has got here."""
        self.highest(0)

    def gather(self, value: Any) -> list[Any]:
        """Every rank's value on rank 0, and nothing on the others."""
        if self._group is None:
            return [value]
        values = [None] * self.count if self.rank == 0 else None
        distributed.gather_object(value, values, dst=0, group=self._group)
        return values or []
