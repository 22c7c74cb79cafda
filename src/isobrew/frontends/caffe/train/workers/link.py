"""How workers reach each other's host memory. A link moves bytes and never adds."""

import abc
import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from isobrew.errors import Error
from isobrew.ir.types import Array

Messages = Sequence[tuple[int, Array]]  # another worker's rank, and a contiguous array


class WorkerLost(Error):
    """Another worker has ended, so this one is not the cause."""


class Link(abc.ABC):
    name: str
    rank: int
    count: int

    @abc.abstractmethod
    def swap(self, sends: Messages, receives: Messages) -> None:
        """Returns when all have gone and come. Messages between two workers keep their order."""

    def check_alive(self) -> None:  # noqa: B027
        """Raises WorkerLost if another worker has ended, unless that is for a launcher to notice."""

    def abort(self) -> None:  # noqa: B027
        """Tells the launcher to end every worker, unless this one's exit is enough."""

    def shared_memory(self, nbytes: int) -> Array | None:
        """Zeroed bytes that every worker can read and write, from a page's start. None for all if any cannot."""
        return None

    def barrier(self) -> None:
        self.gather(np.zeros(1, np.uint8))

    @property
    def others(self) -> list[int]:
        return [rank for rank in range(self.count) if rank != self.rank]

    def gather(self, array: Array, sizes: Sequence[int] = ()) -> list[Array]:
        """Every worker's flat array, by rank. Without `sizes` they are all of one size."""
        arrays = [np.empty(size, array.dtype) for size in sizes or [array.size] * self.count]
        arrays[self.rank] = array
        self.swap([(rank, array) for rank in self.others], [(rank, arrays[rank]) for rank in self.others])
        return arrays

    def share_bytes(self, content: bytes) -> list[bytes]:
        sizes = [int(size) for (size,) in self.gather(np.array([len(content)], "<i8"))]
        return [array.tobytes() for array in self.gather(np.frombuffer(content, np.uint8), sizes)]

    def share(self, value: Any) -> list[Any]:
        """Every worker's value, by rank, as JSON carries it."""
        return [json.loads(text) for text in self.share_bytes(json.dumps(value).encode())]

    def broadcast(self, array: Array) -> None:
        """Overwrites an array with worker 0's."""
        if self.rank == 0:
            self.swap([(rank, array) for rank in self.others], [])
        else:
            self.swap([], [(0, array)])
