"""A Function that stores only its results, and yet leaves every variable readable.

Reading another one runs the call's program again, over copies of what that call read. Data and state are copied before
each call. A parameter is copied only when it is about to change.
"""

import functools
import itertools
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

from isobrew.devices.base import Device
from isobrew.ir.extent import hints
from isobrew.ir.tensor import Shape, Value

from .function import Function, HostCall, Operation, Traced
from .lazy import Lazy, trace_copies
from .storage import Storage
from .tracer import Slot, Tracer
from .variable import Variable
from .variant import Variant


class _Snapshot:
    """Storages as they were when it was made."""

    def __init__(self, storages: Iterable[Storage]) -> None:
        self.copies: dict[Storage, Storage] = {}
        for storage in storages:
            storage.watch(self)

    def will_change(self, storage: Storage) -> None:
        if storage not in self.copies:
            self.copies[storage] = storage.clone()


class _Backup(NamedTuple):
    original: Storage  # an alias, since placing a storage again would upload it again while a view of it exists
    copy: Storage


class _Trace:
    """What a variant leaves unstored, and the inputs that it follows from."""

    def __init__(self, tracer: Tracer, unstored: Sequence[Storage], backups: dict[Storage, _Backup]) -> None:
        self.device, self.sizes = tracer.device, tracer.shapes.sizes
        self.tensors = [tracer.written[storage] for storage in unstored]
        self.sources: dict[Value, Storage] = {}
        self.parameters: set[Storage] = set()
        self._data: list[tuple[Storage, Shape, _Backup]] = []
        copies: dict[Value, _Backup] = {}
        for value, (storage, *_) in tracer.inputs.items() if unstored else ():
            if storage.changes and storage not in tracer.updates:
                self.sources[value] = storage
                self.parameters.add(storage)
            else:
                new = _Backup(*(Storage(storage.real, dtype=storage.dtype) for _ in range(2)))
                copies[value] = backup = backups.setdefault(storage, new)
                self.sources[value] = backup.copy
                self._data.append((storage, value.shape, backup))
        self._copy = Function.of(functools.partial(trace_copies, copies))

    def back_up(self) -> None:
        """Once the variant is prepared, so that its inputs are on the device."""
        for storage, shape, backup in self._data:
            backup.original.alias(storage)
            backup.copy.make_room(self.device, hints(shape))
        if self._data:
            self._copy(self.device)


class _Replay:
    """One call's unstored variables. It refers to none of their storages, so these free it when they go."""

    def __init__(self, trace: _Trace, snapshot: _Snapshot) -> None:
        self._trace, self._snapshot, self._extents = trace, snapshot, trace.sizes.latest
        self.lazy: Lazy | None = None

    def deliver(self, index: int, storage: Storage) -> None:
        """As a copy, so that dropping `lazy` frees its memory."""
        trace = self._trace
        latest = trace.sizes.latest  # a later call may have been prepared, and then interrupted
        try:
            trace.sizes.latest = self._extents
            lazy = self.lazy or self._new_lazy()
            array = lazy.download(index)
        finally:
            trace.sizes.latest = latest
        self.lazy = lazy
        storage.write(array)

    def _new_lazy(self) -> Lazy:
        copies, device = self._snapshot.copies, self._trace.device
        sources = {value: copies.get(storage, storage) for value, storage in self._trace.sources.items()}
        return Lazy(self._trace.tensors, sources, lambda: device)


class _Promise(NamedTuple):
    trace: _Trace
    unstored: Sequence[Storage]
    shapes: Mapping[Variable, Shape]  # of the variables over those
    replaced: Sequence[Storage]  # the results that the program writes and does not read


class _Stage:
    """Follows the operations of one program, and promises what they write and it does not store."""

    def __init__(self, kept: Collection[Storage]) -> None:
        self._kept = kept
        self._slot: Slot[_Promise] = Slot()
        self._backups: dict[Storage, _Backup] = {}
        self._parameters: set[Storage] = set()
        self._snapshot: _Snapshot | None = None
        self.replay: _Replay | None = None
        self.recopied = 0  # elements of the parameters that the last call had to copy

    def trace(self, tracer: Tracer) -> None:
        overwritten = [storage for storage in tracer.written if tracer.input_of(storage)]
        for storage in overwritten:
            tracer.store(storage)
        stored = {*self._kept, *overwritten, *(check.storage for check in tracer.checks)}
        unstored = [storage for storage in tracer.written if storage not in stored]
        trace = _Trace(tracer, unstored, self._backups)
        if not trace.parameters <= self._parameters:
            self._snapshot = None
            self._parameters |= trace.parameters
        promised = set(unstored)
        shapes = {variable: shape for variable, shape in tracer.new_shapes.items() if variable.storage in promised}
        replaced = [storage for storage in tracer.written if storage in stored and not tracer.input_of(storage)]
        tracer.new_slots[self._slot] = _Promise(trace, unstored, shapes, replaced)

    def run(self, variant: Variant) -> None:
        promise: _Promise = variant.new_slots[self._slot]
        # Another function's memory, which may hold every variable, is freed before this is used.
        if self.replay is None:
            for storage in promise.replaced:
                storage.move_to_host()
        is_made = False
        try:
            self._make(promise)
            is_made = True
            variant.run()
        except BaseException:
            if not is_made:  # the last call's backups may be gone, so there is no way back
                self._make(promise)
            for variable, shape in promise.shapes.items():
                variable.shape = hints(shape)
            raise

    def _make(self, promise: _Promise) -> None:
        if self._snapshot is None or self._snapshot.copies:
            self._snapshot = _Snapshot(self._parameters)
            self.recopied = sum(copy.capacity for copy in self._snapshot.copies.values())
        promise.trace.back_up()
        self.replay = replay = _Replay(promise.trace, self._snapshot)
        for index, storage in enumerate(promise.unstored):
            storage.defer(replay, index)


class LazyFunction(Function):
    def __init__(self, operations: Sequence[Operation], results: Collection[Variable], *, fuse: bool = True) -> None:
        """The results must include what an operation hands across a host call. None may await an input."""
        self.kept = frozenset(variable.storage for variable in results)
        self._followers: list[_Stage] = []
        followed: list[Operation] = []
        for on_host, group in itertools.groupby(operations, lambda operation: operation.on_host):
            followed += group
            if not on_host:
                self._followers.append(_Stage(self.kept))
                followed.append(Traced(self._followers[-1].trace))
        super().__init__(followed, results, parameters_are_constant=True, fuse=fuse)

    def __call__(self, device: Device, *arguments: Hashable) -> None:
        followers = iter(self._followers)
        for stage in self.stages(device):
            if isinstance(stage, HostCall):
                stage.run()
            else:
                next(followers).run(stage)

    @property
    def was_replayed(self) -> bool:
        """Whether a variable that the last call did not store has been read."""
        return any(stage.replay and stage.replay.lazy for stage in self._followers)

    @property
    def recopied(self) -> int:
        """How many elements of parameters each call copies, since they may change unseen."""
        return sum(stage.recopied for stage in self._followers)

    def release(self) -> None:
        """Frees what replays have computed. A variable that is still to be read can be computed again."""
        for stage in self._followers:
            if stage.replay:
                stage.replay.lazy = None
