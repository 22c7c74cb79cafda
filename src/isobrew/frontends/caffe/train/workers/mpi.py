"""The link between workers that `mpiexec` or `srun` started."""

import atexit
import functools
import os
import subprocess
import time
from collections.abc import Callable

from isobrew.errors import Error
from isobrew.extras import needs

from .link import Link, Messages

LAUNCHERS_COUNTS = "PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS"
MAX_POLL_SECONDS = 0.001  # seconds
ABORT_FLUSH_SECONDS = 1  # on an abort, a launcher drops the output that it has not yet passed on


def launched_count() -> int:
    """How many processes an MPI launcher says it has started; 1 without one."""
    return next((int(os.environ[name]) for name in LAUNCHERS_COUNTS if os.environ.get(name, "").isdecimal()), 1)


def _watch_for_death(rank: int) -> Callable[[], object]:
    """Leaves a child that names this worker if it dies before the returned function is called.

    A launcher kills the other workers too fast for them to say so, and may itself name the wrong one. The child
    keeps the launcher's pipes open until it has spoken.
    """
    message = f"Error: worker {rank} (process {os.getpid()}) was killed"
    script = 'trap "" HUP INT TERM; read line || echo "$0" >&2'
    child = subprocess.Popen(["sh", "-c", script, message], stdin=subprocess.PIPE, close_fds=False)
    return functools.cache(lambda: child.communicate(b"\n"))


class MpiLink(Link):
    name = "MPI"

    def __init__(self) -> None:
        try:
            from mpi4py import MPI
        except (ImportError, RuntimeError) as error:
            cause = str(error).partition("\n")[0]
            raise Error(needs(f"{cause}; a job under MPI", "mpi")) from None
        self._mpi, self._world = MPI, MPI.COMM_WORLD.Dup()  # apart from any messages of Python layers
        self.rank, self.count = self._world.rank, self._world.size
        if self.count != launched_count():
            raise Error(
                f"the launcher started {launched_count()} workers, but {MPI.get_vendor()[0]} sees {self.count}: use"
                " the mpiexec of the MPI that mpi4py loads, or give srun the --mpi option that suits it"
            )
        self._dismiss = _watch_for_death(self.rank) if os.name == "posix" else lambda: None
        atexit.register(self._dismiss)

    def swap(self, sends: Messages, receives: Messages) -> None:
        requests = [self._world.Irecv(array, rank) for rank, array in receives]
        requests += [self._world.Isend(array, rank) for rank, array in sends]
        # MPI's own wait spins, on a core that the backward pass or another worker needs.
        start = time.monotonic()
        while not self._mpi.Request.Testall(requests):
            time.sleep(min((time.monotonic() - start) / 20, MAX_POLL_SECONDS))

    def abort(self) -> None:
        self._dismiss()
        time.sleep(ABORT_FLUSH_SECONDS)
        self._mpi.COMM_WORLD.Abort(1)
