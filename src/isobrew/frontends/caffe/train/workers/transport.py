"""Moves rows of storages between the workers' devices, while those go on computing."""

import abc
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from isobrew.ir.tensor import Tensor
from isobrew.ir.types import Array
from isobrew.runtime.storage import Storage
from isobrew.runtime.tracer import Tracer

from .link import Link


class Rows:
    """A matrix on the device, whose rows travel one by one."""

    def __init__(self, count: int, width: int) -> None:
        self.storage, self.shape = Storage(), (count, width)

    def read(self, tracer: Tracer) -> Tensor:
        return tracer.read(self.storage, self.shape)


Sends = Sequence[tuple[int, Rows, int]]  # to this worker, which may be the sender, that row
Finish = Callable[[], None]


class Transport(abc.ABC):
    name: str

    def __init__(self, link: Link) -> None:
        self.link = link

    @abc.abstractmethod
    def start(self, sends: Sends, target: Rows, senders: Sequence[int]) -> Finish:
        """Sends rows, and fills row i of the target from worker `senders[i]`. Every worker calls in the same order.

        Programs may use the target, and overwrite what was sent, once the function that it returns has been called.
        """

    def settle(self) -> None:  # noqa: B027
        """After this, nothing that waits for the device can be waiting for another worker."""

    def start_gather(self, row: Rows, target: Rows) -> Finish:
        """Fills the target with every worker's one row."""
        everyone = range(self.link.count)
        return self.start([(rank, row, 0) for rank in everyone], target, everyone)


class HostTransport(Transport):
    """Through the host's memory and the link, for any mix of devices."""

    def __init__(self, link: Link) -> None:
        super().__init__(link)
        self.name, self._executor = link.name, ThreadPoolExecutor(1, "isobrew-exchange")

    def start(self, sends: Sends, target: Rows, senders: Sequence[int]) -> Finish:
        outgoing = [(rank, rows.storage.peek(rows.shape)[row]) for rank, rows, row in sends]
        matrix = target.storage.peek(target.shape)
        moving = self._executor.submit(self._move, outgoing, list(zip(senders, matrix, strict=True)))

        def finish() -> None:
            moving.result()
            target.storage.write(matrix)

        return finish

    def _move(self, sends: list[tuple[int, Array]], receives: list[tuple[int, Array]]) -> None:
        own = self.link.rank
        kept, rooms = ([array for rank, array in side if rank == own] for side in (sends, receives))
        for array, room in zip(kept, rooms, strict=True):
            room[...] = array
        self.link.swap(*([(rank, array) for rank, array in side if rank != own] for side in (sends, receives)))
