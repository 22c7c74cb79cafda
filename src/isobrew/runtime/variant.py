"""A trace, planned and bound to memory, with the guards under which it may run again."""

import bisect
import math
from collections.abc import Collection, Generator, Iterable, Sequence

from isobrew.devices.base import KernelTiming
from isobrew.devices.movable import OutputBuffer
from isobrew.errors import explaining_memory
from isobrew.plan.program import Placed, Program

from .storage import Storage
from .tracer import Tracer
from .variable import Variable


class Variant:
    @explaining_memory()
    def __init__(self, tracer: Tracer, parameters_are_constant: bool, fuse: bool) -> None:
        self.device, self.new_slots = tracer.device, tracer.new_slots
        # No tensor is kept, since it would keep the whole trace alive.
        self._checks = [(Storage(self.device.real, dtype=check.position.dtype), check.error) for check in tracer.checks]
        outputs = tracer.outputs | {
            s: check.position for (s, _), check in zip(self._checks, tracer.checks, strict=True)
        }
        updated = {storage: value for storage in tracer.updates if (value := tracer.input_of(storage))}
        self.executable = self.device.compile(
            Program(
                inputs={value: given.placed for value, given in tracer.inputs.items()},
                outputs=list(outputs.values()),
                updates={value: tracer.updates[storage] for storage, value in updated.items()},
                parameters={value for value, given in tracer.inputs.items() if given.storage.changes},
                parameters_are_constant=parameters_are_constant,
                fuse=fuse,
                sizes=tracer.shapes.sizes if tracer.shapes.sizes.is_symbolic else None,
                destinations={k: s.destination for k, s in enumerate(outputs) if s.destination},
            )
        )
        self._destinations = [
            (k, storage.destination)
            for k, (storage, placed) in enumerate(zip(outputs, self.executable.outputs, strict=True))
            if storage.destination and placed.buffer is storage.destination
        ]
        self._updated = {storage: tracer.inputs[value].placed for storage, value in updated.items()}
        self._written = [*zip(outputs, self.executable.outputs, strict=True), *self._updated.items()]
        self._new_shapes, self._labels = list(tracer.new_shapes.items()), tracer.labels
        if self._destinations:  # then only results are looked at, and a decoder has thousands of other variables
            self._new_shapes = [
                (y, shape) for y, shape in self._new_shapes if y.storage in outputs or y.storage in updated
            ]

        inputs, shapes = tracer.inputs.values(), tracer.shapes.fixed_shapes()
        self._slots = list(tracer.assumed_slots.items())
        self._data = [given for given in inputs if not given.storage.changes]
        self._data_shapes = [pair for pair in shapes if not pair[0].storage.changes]
        self._parameters = [given for given in inputs if given.storage.changes]
        self._parameter_shapes = [pair for pair in shapes if pair[0].storage.changes]
        self._change_counts = {given.storage.changes for given in inputs if given.storage.changes}
        self._changes_seen = -1
        self._constants = [given.storage for given in self._parameters if given.storage not in updated]
        self._stamp = tuple(storage.version for storage in self._constants)

    def prepare(self) -> bool:
        """Brings the inputs to the device, and says whether the guards hold and all lie where they did."""
        # Plain loops: kernels evict the interpreter from the CPU's cache, so each call saved is microseconds.
        for variable, shape in self._data_shapes:
            if variable.shape != shape:
                return False
        for slot, held in self._slots:
            if slot.held is not held:
                return False
        for storage, shape, placed in self._data:
            if storage.place(self.device, shape) != placed:
                return False
        changes = 0
        for count in self._change_counts:
            changes += count.total
        return changes == self._changes_seen or self._prepare_parameters(changes)

    def _prepare_parameters(self, changes: int) -> bool:
        if any(variable.shape != shape for variable, shape in self._parameter_shapes):
            return False
        if any(storage.place(self.device, shape) != placed for storage, shape, placed in self._parameters):
            return False
        self._changes_seen, self._stamp = changes, tuple(storage.version for storage in self._constants)
        return True

    def destinations(self) -> list[tuple[OutputBuffer, int]]:
        """Those that a run writes, and how many bytes."""
        places = [(buffer, self._written[position][1]) for position, buffer in self._destinations]
        return [(buffer, math.prod(placed.shape) * placed.dtype.itemsize) for buffer, placed in places]

    def is_function_of(self, inputs: Collection[Variable], outputs: Iterable[Variable]) -> bool:
        """Whether those inputs and the parameters are all that decides the outputs, and a run changes nothing else."""
        given = {variable.storage for variable in inputs}
        known = given.union(storage for storage, _ in self._written)
        return (
            not (self._updated or self._slots or self.new_slots)
            and all(variable in inputs for variable, _ in self._data_shapes)
            and all(each.storage in given for each in self._data)
            and all(variable.storage in known for variable in outputs)
        )

    def run_again(self) -> bool:
        """Of such a function, with new contents in its buffers. False if a parameter has changed or a check fails."""
        changes = 0
        for count in self._change_counts:
            changes += count.total
        if changes != self._changes_seen:
            return False
        self.executable.run(self._stamp)
        return not (self._checks and any(storage.copy((1,))[0] >= 0 for storage, _ in self._checks))

    def run(self) -> None:
        for position, buffer in self._destinations:
            placed = self._written[position][1]
            buffer.renew(math.prod(placed.shape) * placed.dtype.itemsize)
        try:
            self.executable.run(self._stamp)
            self._finish()
        except BaseException:  # the updates may have been made, and no stale copy may outlive them
            self._adopt_updates()
            raise

    def run_in_parts(self, groups: Sequence[Sequence[Storage]]) -> Generator[None, None, None]:
        """Yields for each group of updated storages once its last kernel is started. A device need not yield at all."""
        places = [[(storage, self._updated[storage]) for storage in group] for group in groups]
        cuts = tuple(frozenset(placed.buffer for _, placed in group) for group in places)
        try:
            for index in self.executable.run_in_parts(cuts, self._stamp):
                self._adopt(places[index])
                yield
            self._finish()
        except BaseException:
            self._adopt_updates()
            raise

    def _finish(self) -> None:
        self._adopt(self._written)
        for variable, shape in self._new_shapes:
            variable.shape = shape
        for slot, held in self.new_slots.items():
            slot.held = held
        for storage, error in self._checks:
            if (position := storage.copy((1,))[0]) >= 0:
                raise error(int(position))

    def _adopt_updates(self) -> None:
        self._adopt([pair for pair in self._written if pair[0] in self._updated])

    def _timings(self, repeats: int) -> list[KernelTiming]:
        return self.executable.profile(repeats)

    def _adopt(self, written: Sequence[tuple[Storage, Placed]]) -> None:
        for storage, placed in written:
            storage.adopt(self.device, placed)

    def profile(self, repeats: int) -> list[tuple[str, KernelTiming]]:
        """Runs the program again. Each kernel comes with the label of the first operation that is fused in it."""
        labels = [(-1, ""), *self._labels]
        timings = self._timings(repeats)
        return [(labels[bisect.bisect(labels, (timing.serial, "")) - 1][1], timing) for timing in timings]
