"""pycaffe's calls for training in several processes."""

import operator
import os
from typing import Protocol

from isobrew.errors import Error, warn
from isobrew.frontends.caffe.train.solver import Solver
from isobrew.frontends.caffe.train.workers.launchers import least_ranks
from isobrew.frontends.caffe.train.workers.local import LocalLink
from isobrew.frontends.caffe.train.workers.rendezvous import new_uid
from isobrew.frontends.caffe.worker import WORKER


class _WrapsSolver(Protocol):
    _isobrew_solver: Solver


def solver_count() -> int:
    return WORKER.count


def set_solver_count(count: int) -> None:
    """How many workers share the data and the cores. Call it before making the solver."""
    if operator.index(count) < 1:
        raise Error(f"the solver count must be at least 1, not {count}")
    WORKER.count, WORKER.is_count_set = int(count), True


def solver_rank() -> int:
    return WORKER.rank


def set_solver_rank(rank: int) -> None:
    """Which of the workers this is. Worker 0 logs, tests and writes snapshots."""
    if operator.index(rank) < 0:
        raise Error(f"the solver rank must be at least 0, not {rank}")
    WORKER.rank = int(rank)


def set_multiprocess(multiprocess: bool) -> None:
    """Changes nothing, since every worker is a process."""


def has_nccl() -> bool:
    """Whether the class NCCL works, which it does on every device."""
    return True


def warn_if_alone_in_a_job() -> None:
    """Only a script can join its solvers, since it may as well mean them to be independent."""
    if not WORKER.is_count_set and least_ranks() > 1:
        warn(
            "an MPI launcher started several ranks, but this solver trains by itself. For one job, call"
            " set_solver_count and set_solver_rank, and join the solvers with caffe.NCCL; for independent ranks,"
            " caffe.set_solver_count(1) silences this"
        )


class _Uid(bytes):
    """Bytes, as in Caffe, which a script that takes them for a string can still print, format and encode."""

    def __str__(self) -> str:
        return os.fsdecode(self)

    def encode(self, encoding: str = "utf-8", errors: str = "strict") -> bytes:
        return str(self).encode(encoding, errors)


class NCCL:
    """Joins a solver to those of the other workers on this machine. Its steps then sum the gradients of all."""

    def __init__(self, solver: _WrapsSolver, uid: bytes | str) -> None:
        rank, count = WORKER.rank, WORKER.count
        if rank >= count:
            raise Error(f"the solver rank, {rank}, must be below the solver count, {count}")
        if not isinstance(uid, bytes | str):
            raise TypeError("the uid must be what NCCL.new_uid() gave")
        self._group = solver._isobrew_solver.join(LocalLink(os.fsdecode(uid), rank, count))

    @staticmethod
    def new_uid() -> bytes:
        """Call it once for a job, and hand the result to each worker. It holds the job's secret key."""
        return _Uid(os.fsencode(new_uid()))

    def bcast(self) -> None:
        """Gives every worker the weights of worker 0."""
        self._group.copy_weights()
