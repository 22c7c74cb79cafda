"""How local workers find each other: over Unix sockets in a private folder, or over named pipes on Windows.

A job's uid is a secret key and that place. Both ends of a connection prove that they hold the key.
"""

import contextlib
import os
import re
import secrets
import shutil
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from multiprocessing import AuthenticationError
from multiprocessing.connection import Client, Connection, Listener, answer_challenge, deliver_challenge

from isobrew.errors import Error
from isobrew.temporaries import detached_folder, temporary_folder

JOIN_SECONDS = 600  # for the slowest worker to build its nets
POLL_SECONDS = 0.01
RANK_BYTES = 4
MAX_PARENT_BYTES = 69  # leaves room for a folder and a rank in a socket's address, which macOS cuts at 104
ADVICE = "Each job needs a new uid, and each of its workers another rank"


def _short_parent() -> str:
    parent = os.path.abspath(tempfile.gettempdir())
    return parent if len(os.fsencode(parent)) <= MAX_PARENT_BYTES else "/tmp"


def _uid(place: str) -> str:
    return f"{secrets.token_hex(32)}:{place}"


def new_uid() -> str:
    """Its workers may start after this process has ended."""
    if sys.platform == "win32":
        return _uid(rf"\\.\pipe\isobrew-{secrets.token_hex(16)}")
    return _uid(detached_folder(_short_parent()))


@contextlib.contextmanager
def temporary_uid() -> Iterator[str]:
    """For workers that end before this process does."""
    if sys.platform == "win32":
        yield new_uid()
    else:
        with temporary_folder(_short_parent()) as place:
            yield _uid(place)


def _parse(uid: str) -> tuple[bytes, str]:
    if not (match := re.fullmatch(r"([0-9a-f]{64}):(.*isobrew-\w+(?:\.tmp)?)", uid, re.DOTALL)):
        raise Error(f"the uid is not one that NCCL.new_uid() gave. {ADVICE}")
    return bytes.fromhex(match[1]), match[2]


def remove_folder(uid: str) -> None:
    """Once every worker has closed its listener, or has ended."""
    if sys.platform != "win32":
        shutil.rmtree(_parse(uid)[1], ignore_errors=True)


def _address(place: str, rank: int) -> str:
    return os.path.join(place, str(rank))


def connect_all(uid: str, rank: int, count: int) -> dict[int, Connection]:
    """A connection to each other worker, by rank. A worker calls those below it, then answers those above."""
    key, place = _parse(uid)
    connections: dict[int, Connection] = {}
    failures: list[Exception] = []
    deadline = time.monotonic() + JOIN_SECONDS

    def call(lower: int) -> None:
        while lower not in connections and time.monotonic() < deadline:
            try:
                connection = Client(_address(place, lower), authkey=key)
                connection.send_bytes(rank.to_bytes(RANK_BYTES))
                connections[lower] = connection
            except (EOFError, OSError):  # it is not listening yet
                time.sleep(POLL_SECONDS)

    def answer(connection: Connection) -> None:
        # A caller without the key is dropped, and must not end the job. Python 3.11 asserts on a malformed challenge.
        with contextlib.suppress(AuthenticationError, AssertionError, EOFError, OSError):
            deliver_challenge(connection, key)
            answer_challenge(connection, key)
            connections[int.from_bytes(connection.recv_bytes(RANK_BYTES))] = connection

    def meet(listener: Listener) -> None:
        try:
            for lower in range(rank):
                call(lower)
            while len(connections) < count - 1:
                answer(listener.accept())
        except Exception as error:
            failures.append(error)

    try:
        with Listener(_address(place, rank), backlog=count) as listener:
            # The library's waits have no time limit, so they get a thread that can be left behind.
            threading.Thread(target=meet, args=(listener,), name="isobrew-rendezvous", daemon=True).start()
            while absent := [other for other in range(count) if other != rank and other not in connections]:
                if failures:
                    raise failures[0]
                if time.monotonic() > deadline:
                    raise Error(f"worker {absent[0]} has not joined within {JOIN_SECONDS} s")
                time.sleep(POLL_SECONDS)
    except (AuthenticationError, OSError) as error:
        cause = getattr(error, "strerror", None) or error
        raise Error(f"worker {rank} cannot meet the others in {place}: {cause}. {ADVICE}") from None
    return connections
