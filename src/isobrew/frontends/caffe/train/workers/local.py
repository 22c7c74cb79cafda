"""The link between workers on one machine that no MPI launcher started, as pycaffe's scripts start theirs.

Only bytes cross it: a Connection's `send` and `recv` would unpickle what another process wrote.
"""

import contextlib
import mmap
import os
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from multiprocessing import reduction
from multiprocessing.connection import Connection

import numpy as np

from isobrew.ir.types import Array

from .link import Link, Messages, WorkerLost
from .rendezvous import connect_all, remove_folder

HEAD_BYTES = 2**12  # of an array, which go as a message of their own, so that `check_alive` can read ahead

if sys.platform == "win32":
    PIECE_BYTES = 2**20  # a Connection copies what it receives, which is cheap while that stays in the cache

    def _write(connection: Connection, piece: memoryview) -> int:
        connection.send_bytes(piece)
        return len(piece)

    def _read(connection: Connection, room: memoryview) -> int:
        return connection.recv_bytes_into(room)

else:  # where a Connection is a stream of bytes, and sparing its copies doubles the speed
    PIECE_BYTES = 2**30  # macOS refuses 2 GiB at once

    def _write(connection: Connection, piece: memoryview) -> int:
        return os.write(connection.fileno(), piece)

    def _read(connection: Connection, room: memoryview) -> int:
        if not (size := os.readv(connection.fileno(), [room])):
            raise EOFError
        return size


class LocalLink(Link):
    name = "named pipes" if sys.platform == "win32" else "local sockets"

    def __init__(self, uid: str, rank: int, count: int) -> None:
        self.rank, self.count = rank, count
        self._connections = connect_all(uid, rank, count)
        self._read_ahead: dict[int, bytes] = {}
        self._executor = ThreadPoolExecutor(1, "isobrew-link")
        self.share(None)
        if rank == 0:
            remove_folder(uid)

    def swap(self, sends: Messages, receives: Messages) -> None:
        if sys.platform == "win32" and threading.current_thread() is threading.main_thread():
            # There Ctrl-C cancels the main thread's transfer halfway, even if its handler only asks for a snapshot.
            self._executor.submit(self._swap, sends, receives).result()
        else:
            self._swap(sends, receives)

    def _swap(self, sends: Messages, receives: Messages) -> None:
        turns = [(self._send, sends), (self._receive, receives)]
        # In each round the workers pair off, and the lower of a pair sends first, so nobody waits in a circle.
        for rank in sorted(self._connections, key=lambda other: other ^ self.rank):
            with _noticing_loss(rank):
                for move, messages in turns if self.rank < rank else reversed(turns):
                    for array in (array for peer, array in messages if peer == rank and array.size):
                        move(rank, array.data.cast("B"))

    def _send(self, rank: int, content: memoryview) -> None:
        connection, done = self._connections[rank], HEAD_BYTES
        connection.send_bytes(content[:done])
        while done < len(content):
            done += _write(connection, content[done : done + PIECE_BYTES])

    def _receive(self, rank: int, room: memoryview) -> None:
        connection, done = self._connections[rank], HEAD_BYTES
        room[:done] = self._read_ahead.pop(rank, b"") or connection.recv_bytes()
        while done < len(room):
            done += _read(connection, room[done : done + PIECE_BYTES])

    def shared_memory(self, nbytes: int) -> Array | None:
        """A file that has no name, so nothing can be left behind, and a container's small /dev/shm does not matter."""
        if sys.platform != "linux":
            return None
        descriptor, memory = None, None
        try:
            with contextlib.suppress(OSError, AttributeError):  # a sandbox or an old C library may lack it
                descriptor = os.memfd_create("isobrew-exchange") if self.rank == 0 else None
            if not self.share(descriptor is not None)[0]:
                return None
            if descriptor is None:
                with _noticing_loss(0):
                    descriptor = reduction.recv_handle(self._connections[0])
            else:
                with contextlib.suppress(OSError):  # then it is too short to be mapped
                    os.ftruncate(descriptor, nbytes)
                for rank, connection in self._connections.items():
                    with _noticing_loss(rank):
                        reduction.send_handle(connection, descriptor, None)
            with contextlib.suppress(OSError, ValueError):
                memory = np.frombuffer(mmap.mmap(descriptor, nbytes), np.uint8)
        finally:
            if descriptor is not None:
                os.close(descriptor)
        return memory if all(self.share(memory is not None)) else None

    def check_alive(self) -> None:
        """Only reading tells a closed connection from a message that has come early."""
        for rank, connection in self._connections.items():
            with _noticing_loss(rank):
                if rank not in self._read_ahead and connection.poll():
                    self._read_ahead[rank] = connection.recv_bytes()


@contextlib.contextmanager
def _noticing_loss(rank: int) -> Iterator[None]:
    try:
        yield
    except (EOFError, OSError):
        raise WorkerLost(f"worker {rank} has ended, so the others cannot go on") from None
