"""Communication between ranks, separate from the collectives that training uses."""

import signal
from datetime import timedelta
from itertools import compress
from typing import Any

import torch
from torch import distributed

from emergence.core import signals
from emergence.errors import UserError

PATIENCE = timedelta(days=30)
CONNECTING_PATIENCE = timedelta(minutes=2)


class Ranks:
    """The ranks, joined in a separate CPU process group that in practice never times out.

    A rank that waits here for a slow metric or disk is not in a training collective, so it cannot
    trigger that collective's timeout. A rank that dies still closes its sockets, which wakes the
    others.
    """

    def __init__(self) -> None:
        self.rank, self.count, self._group = 0, 1, None

    def connect(self) -> None:
        """Make the group. Every rank calls this, once training's own group exists."""
        self.rank, self.count, self._group = 0, 1, None
        if distributed.is_initialized() and distributed.get_world_size() > 1:
            self.rank, self.count = distributed.get_rank(), distributed.get_world_size()
            _check_gloo_connects()
            self._group = distributed.new_group(backend="gloo", timeout=PATIENCE)

    def disconnect(self) -> None:
        """End the group's threads, which can abort the process if they outlive the interpreter."""
        if self._group is not None and distributed.is_initialized():
            distributed.destroy_process_group(self._group)
        self.rank, self.count, self._group = 0, 1, None

    def any(self, *flags: object) -> list[bool]:
        """For each flag, whether it is true on any rank."""
        if self._group is None:
            return list(map(bool, flags))
        values = torch.tensor(list(map(bool, flags)), dtype=torch.uint8)
        distributed.all_reduce(values, distributed.ReduceOp.MAX, self._group)
        return values.bool().tolist()

    def agree_on_signal(self, *flags: object) -> tuple[signal.Signals | None, list[bool]]:
        """Return the most final signal that any rank has received, and `any` of the flags.

        Both take a single all-reduce.
        """
        count = len(signals.STOPPING)
        agreed = self.any(*(signals.received() == each for each in signals.STOPPING), *flags)
        return signals.most_final(list(compress(signals.STOPPING, agreed[:count]))), agreed[count:]

    def wait(self) -> None:
        """Return once every rank has got here."""
        self.any(False)

    def broadcast(self, value: Any) -> Any:
        """Return rank 0's value on every rank."""
        values = [value]
        if self._group is not None:
            distributed.broadcast_object_list(values, src=0, group=self._group)
        return values[0]

    def gather(self, value: Any) -> list[Any]:
        """Return every rank's value on rank 0, and an empty list on the other ranks."""
        if self._group is None:
            return [value]
        values = [None] * self.count if self.rank == 0 else None
        distributed.gather_object(value, values, dst=0, group=self._group)
        return values or []


def _check_gloo_connects() -> None:
    """Make a group that does time out, since a group's timeout also applies to connecting."""
    try:
        group = distributed.new_group(backend="gloo", timeout=CONNECTING_PATIENCE)
        distributed.all_reduce(torch.zeros(1), group=group)
    except RuntimeError as error:
        # Gloo binds to the address of the host's name, which may not span the nodes as NCCL's does.
        raise UserError(
            f"the ranks cannot reach each other through Gloo ({str(error).splitlines()[0]}); "
            "export GLOO_SOCKET_IFNAME=NAME, where NAME is the network interface that joins the "
            "nodes, as listed by: ip -brief address"
        ) from None
    distributed.destroy_process_group(group)
