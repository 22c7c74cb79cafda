"""Starts local workers and watches over them. Finds out whether this process is a worker."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence

from isobrew.errors import Error

from .link import Link
from .local import LocalLink
from .mpi import MpiLink, launched_count
from .rendezvous import new_uid, remove_folder

WORKER_ENV = (
    "_ISOBREW_WORKER"  # a local worker's uid, rank and count. A command line would show the uid to other users.
)
POLL_SECONDS = 0.05


def find_link() -> Link | None:
    """The link to the others, if this process was started as one of several workers."""
    if seat := os.environ.pop(WORKER_ENV, None):
        threading.Thread(target=_end_with_parent, daemon=True).start()
        return LocalLink(*json.loads(seat))
    return MpiLink() if launched_count() > 1 else None


def _end_with_parent() -> None:
    """The parent holds the other end of the standard input, and writes nothing."""
    if sys.platform == "win32":
        import _winapi

        # While a thread waits in a read of that pipe, loading a DLL that looks at the standard streams hangs.
        with contextlib.suppress(OSError):
            while True:
                _winapi.PeekNamedPipe(_winapi.GetStdHandle(_winapi.STD_INPUT_HANDLE))
                time.sleep(POLL_SECONDS)
    else:
        os.read(0, 1)
    os._exit(1)


def run_workers(arguments: Sequence[str], count: int) -> None:
    """Runs `isobrew` with these arguments in each worker. The first that fails ends them all."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, contextlib.ExitStack() as stack:
        uid, workers = new_uid(), []
        stack.callback(remove_folder, uid)
        # Workers find the Python layers that this process would, and a killed one's temporary files go with the folder.
        shared = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)), "TMPDIR": folder}
        for rank in range(count):
            command = sys.executable, "-P", "-m", "isobrew", *arguments
            environment = shared | {WORKER_ENV: json.dumps([uid, rank, count])}
            workers.append(stack.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, env=environment)))
            stack.callback(workers[-1].kill)
        with _passing_signals(workers[0]):
            _watch(workers)


def _watch(workers: Sequence[subprocess.Popen[bytes]]) -> None:
    while True:
        statuses = [worker.poll() for worker in workers]
        for rank, status in enumerate(statuses):
            if status:
                fate = "failed" if status > 0 else f"was killed by signal {-status} ({signal.strsignal(-status)})"
                raise Error(f"worker {rank} (process {workers[rank].pid}) {fate}, so the job has ended")
        if None not in statuses:
            return
        time.sleep(POLL_SECONDS)


@contextlib.contextmanager
def _passing_signals(worker: subprocess.Popen[bytes]) -> Iterator[None]:
    """One worker is enough, since it tells the others. Windows itself gives Ctrl-C to every process of a console."""
    if sys.platform == "win32":
        previous = {signal.SIGINT: signal.signal(signal.SIGINT, lambda *_: None)}
    else:
        numbers = signal.SIGINT, signal.SIGTERM, signal.SIGHUP
        previous = {each: signal.signal(each, lambda received, _: worker.send_signal(received)) for each in numbers}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
