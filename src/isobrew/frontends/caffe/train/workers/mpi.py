"""The link between workers that `mpiexec` or `srun` started."""

import os
import stat
import sys
import time

from isobrew.errors import Error
from isobrew.extras import needs

from .launchers import least_ranks
from .link import Link, Messages

MAX_POLL_SECONDS = 0.001
ABORT_FLUSH_SECONDS = 1  # on an abort, a launcher drops the output that it has not yet passed on
IF_INDEPENDENT = "To train by itself, give each process -workers 1"


def _require_own_connection() -> None:
    """A rank's child inherits its variables but seldom its socket, and MPI would write to whatever has that number."""
    if sys.platform == "win32" or "OMPI_COMM_WORLD_SIZE" in os.environ:  # neither uses that socket
        return
    if (number := os.environ.get("PMI_FD", "")).isdecimal():
        try:
            is_socket = stat.S_ISSOCK(os.fstat(int(number)).st_mode)
        except (OSError, OverflowError):
            is_socket = False
        if not is_socket:
            raise Error(
                "this process has an MPI rank's environment but not its connection to the launcher (PMI_FD), which"
                f" a program in between has closed. {IF_INDEPENDENT}"
            )


class MpiLink(Link):
    name = "MPI"

    def __init__(self) -> None:
        _require_own_connection()
        try:
            from mpi4py import MPI
        except (ImportError, RuntimeError) as error:
            cause = str(error).partition("\n")[0]
            raise Error(f"{needs(f'{cause}; a job under MPI', 'mpi')}\n{IF_INDEPENDENT}") from None
        self._mpi, self._world = MPI, MPI.COMM_WORLD.Dup()  # apart from any messages of Python layers
        self.rank, self.count = self._world.rank, self._world.size
        self.vendor = MPI.get_vendor()[0]
        if self.count == 1 and least_ranks() > 1:
            raise Error(
                f"the launcher started at least {least_ranks()} ranks, but {self.vendor} sees only this one: use the"
                " mpiexec of the MPI that mpi4py loads, give srun the --mpi option that suits it, or name the"
                f" launcher's MPI library in MPI4PY_LIBMPI. {IF_INDEPENDENT}"
            )

    def swap(self, sends: Messages, receives: Messages) -> None:
        requests = [self._world.Irecv(array, rank) for rank, array in receives]
        requests += [self._world.Isend(array, rank) for rank, array in sends]
        # MPI's own wait spins, on a core that the backward pass or another worker needs.
        start = time.monotonic()
        while not self._mpi.Request.Testall(requests):
            time.sleep(min((time.monotonic() - start) / 20, MAX_POLL_SECONDS))

    def abort(self) -> None:
        time.sleep(ABORT_FLUSH_SECONDS)
        self._mpi.COMM_WORLD.Abort(1)
