"""Starts local workers and watches over them. Finds out whether this process is a worker."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import threading
import time
import warnings
from collections.abc import Sequence

from isobrew.errors import Error, ModelWarning
from isobrew.frontends.caffe.log import log
from isobrew.frontends.caffe.train.signals import handling
from isobrew.temporaries import temporary_folder

from . import launchers
from .link import Link
from .local import LocalLink
from .mpi import MpiLink
from .rendezvous import temporary_uid

# A local worker's uid, rank and count. A command line would show the uid to other users.
WORKER_ENV = "_ISOBREW_WORKER"
POLL_SECONDS = 0.05


def find_link(count: int | None) -> Link | None:
    """The link to the others, if this process was started as one of several workers. `count` is that of -workers."""
    if place := os.environ.pop(WORKER_ENV, None):
        threading.Thread(target=_end_with_parent, daemon=True).start()
        return LocalLink(*json.loads(place))
    if not launchers.may_have_other_ranks():
        if count is None:
            launchers.warn_of_separate_tasks()
        return None
    if count == 1:
        log("A launcher may have started other ranks, but with -workers 1 this one trains by itself", "caffe.cpp:0")
        return None
    if (link := MpiLink()).count > 1:
        return link
    warnings.warn(
        f"the launcher gave no count, and {link.vendor} sees no other rank, so this one trains by itself",
        ModelWarning,
        stacklevel=2,
    )
    return None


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
    with temporary_folder() as folder, temporary_uid() as uid, contextlib.ExitStack() as stack:
        workers = []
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


def _passing_signals(worker: subprocess.Popen[bytes]) -> contextlib.AbstractContextManager[None]:
    """One worker is enough, since it tells the others. Windows itself gives Ctrl-C to every process of a console."""
    if sys.platform == "win32":
        return handling([signal.SIGINT], lambda *_: None)
    return handling([signal.SIGINT, signal.SIGTERM, signal.SIGHUP], lambda number, _: worker.send_signal(number))
