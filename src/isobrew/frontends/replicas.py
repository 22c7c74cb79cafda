"""Lets calls of one model overlap. Each runs on a replica of the graph, and all share the weights, packed or not."""

import itertools
from collections.abc import Sequence
from threading import get_ident

from isobrew.devices import core_count
from isobrew.devices.base import KernelDevice
from isobrew.ir.float_mode import default_float_mode
from isobrew.locks import ProcessLock
from isobrew.runtime.storage import ChangeCount

from .graph import Graph
from .replica import Replica


class Replicas:
    def __init__(self, net: Graph, outputs: Sequence[str], lock: ProcessLock) -> None:
        """`lock` is that of the graph itself, which is the first replica."""
        self._first, self._outputs = Replica(net, outputs, lock), outputs
        self.all = [self._first]
        cores = device.cores if isinstance(device := net.device(), KernelDevice) else None
        # More calls at once would take more memory, and only get in each other's way.
        self._limit = max(core_count(), cores.threads) if cores else 1
        self._is_contended = False
        self._changing, self._turns = ProcessLock(), itertools.count()
        self._change_counts: set[ChangeCount] = set()
        self._shared_at = -1  # the parameters' changes when they were last found fit to share

    def choose(self) -> Replica:
        """One that is probably idle. A call within a call gets the same one, which refuses it."""
        if not (self._is_contended or self._first.is_busy) or self._limit == 1:
            return self._first
        self._is_contended, changes = True, 0
        for count in self._change_counts:
            changes += count.total
        if changes == self._shared_at and (idle := self._idle()):
            return idle
        if changes != self._shared_at or len(self.all) < self._limit:
            # Whoever holds `_changing` may be waiting for this thread's lock.
            if own := next((replica for replica in self.all if replica.lock.is_owned()), None):
                return own
            if found := self._changing.run(self._another):
                return found
        return self.all[next(self._turns) % len(self.all)]

    def _idle(self) -> Replica | None:
        """This thread's last, whose memory may be in its cache and whose sizes are probably right, or else any."""
        me, found = get_ident(), None
        for replica in self.all:
            if replica.last_user == me:
                return replica
            if not (found or replica.is_busy):
                found = replica
        return found

    def _another(self) -> Replica | None:
        if self._changes() != self._shared_at and not self._first.lock.run(self._share_parameters):
            return self._first
        if (found := self._idle()) is None and len(self.all) < self._limit:
            with default_float_mode():
                found = Replica(self._first.net.replica(), self._outputs, ProcessLock())
            found.is_busy, found.last_user = True, get_ident()
            self.all.append(found)
        return found

    def _changes(self) -> int:
        return sum(count.total for count in self._change_counts)

    def _share_parameters(self) -> bool:
        """Places them all, so that calls only read them: placing one counts as a change, and packs it again."""
        net = self._first.net
        if not self._first.has_run:  # which shows what state it keeps
            return False
        if not net.is_pure():
            self._limit = 1
            return False
        parameters = net.parameters
        for variable in parameters:
            variable.storage.place(net.device(), variable.shape)
        if any(variable.storage.is_leased for variable in parameters):
            return False
        self._change_counts = {changes for variable in parameters if (changes := variable.storage.changes)}
        self._shared_at = self._changes()
        return True
