"""Programs over cells: recorded once for a set of shapes, then replayed."""

from collections.abc import Callable, Hashable
from typing import Generic, NamedTuple, TypeVar

from isobrew.devices.base import Device
from isobrew.errors import explaining_memory
from isobrew.frontends.caffe.blob import Blob
from isobrew.ir import primitives
from isobrew.ir.float_mode import default_float_mode
from isobrew.ir.tensor import Shape, Tensor, Value
from isobrew.plan.program import Placed, Program

from .storage import Storage

MAX_RECORDINGS = 24  # for one piece of work: enough for an image pyramid
SPARE_ELEMENTS = 2**27  # memory that recordings for other shapes may hold


class Source(NamedTuple):
    shape: Shape
    placed: Placed
    value: Value


class Recorder:
    """Collects a program: the cells it reads, the cells it fills (`outputs`) and those it overwrites (`updates`)."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self.sources: dict[Storage, Source] = {}
        self.assumed: dict[Blob, Shape] = {}  # the recording holds only while these blobs have these shapes
        self.outputs: dict[Storage, Tensor] = {}
        self.updates: dict[Storage, Tensor] = {}

    def read(self, cell: Storage, shape: Shape) -> Tensor:
        """What the cell holds when the program starts."""
        if cell not in self.sources:
            placed = cell.place(self.device, shape)
            self.sources[cell] = Source(shape, placed, Value(placed.shape))
        return primitives.reshape(self.sources[cell].value.whole(), shape)

    def update(self, cell: Storage, tensor: Tensor) -> None:
        """Overwrites the cell where it lies, so that the next replay finds it in the same place."""
        self.read(cell, tensor.shape)
        self.updates[cell] = primitives.reshape(tensor, self.sources[cell].value.shape)


class Recording:
    @explaining_memory()
    def __init__(self, recorder: Recorder, parameters_are_constant: bool = False, fuse: bool = True) -> None:
        sources, self.device = recorder.sources, recorder.device
        self._assumed = list(recorder.assumed.items())
        self._data = [(cell, s.shape, s.placed) for cell, s in sources.items() if not cell.is_parameter]
        self._parameters = [(cell, s.shape, s.placed) for cell, s in sources.items() if cell.is_parameter]
        self._constants = [cell for cell in sources if cell.is_parameter and cell not in recorder.updates]
        self.executable = self.device.compile(
            Program(
                inputs={source.value: source.placed for source in sources.values()},
                outputs=list(recorder.outputs.values()),
                updates={sources[cell].value: tensor for cell, tensor in recorder.updates.items()},
                parameters={source.value for cell, source in sources.items() if cell.is_parameter},
                parameters_are_constant=parameters_are_constant,
                fuse=fuse,
            )
        )
        self._updated = [(cell, sources[cell].placed) for cell in recorder.updates]
        self._written = [*zip(recorder.outputs, self.executable.outputs, strict=True), *self._updated]
        self._events_seen = -1
        self._reshape_seen: object = None
        self._stamp: tuple[int, ...] = tuple(cell.version for cell in self._constants)

    def prepare(self) -> bool:
        """Brings the inputs to the device, and says whether they are still as they were when recorded."""
        if self._reshape_seen is not (reshape := Blob.last_reshape):
            if any(blob.shape != shape for blob, shape in self._assumed):
                return False
            self._reshape_seen = reshape
        if any(cell.place(self.device, shape) != placed for cell, shape, placed in self._data):
            return False
        if self._events_seen != (events := Storage.parameter_events):
            if any(cell.place(self.device, shape) != placed for cell, shape, placed in self._parameters):
                return False
            self._events_seen, self._stamp = events, tuple(cell.version for cell in self._constants)
        return True

    def run(self) -> None:
        try:
            self.executable.run(self._stamp)
            self._adopt(self._written)
        except KeyboardInterrupt:  # the updates may have been made, and no stale copy may outlive them
            self._adopt(self._updated)
            raise

    def _adopt(self, written: list[tuple[Storage, Placed]]) -> None:
        for cell, placed in written:
            cell.adopt(self.device, placed)


Kept = TypeVar("Kept", bound=Recording)


class Recordings(Generic[Kept]):
    """The most recently used recordings of each piece of work."""

    def __init__(self) -> None:
        self._by_work: dict[Hashable, list[Kept]] = {}

    def find(self, work: Hashable, device: Device, record: Callable[[], Kept]) -> Kept:
        """A recording that is ready to run."""
        known = self._by_work.setdefault((work, device), [])
        for position, recording in enumerate(known):
            if recording.prepare():
                known.insert(0, known.pop(position))
                return recording
        while len(known) >= MAX_RECORDINGS or sum(old.executable.size for old in known) > SPARE_ELEMENTS:
            known.pop()
        with default_float_mode():
            known.insert(0, record())
        return known[0]

    def latest(self) -> list[Kept]:
        return [known[0] for known in self._by_work.values() if known]

    def clear(self) -> None:
        self._by_work.clear()


class Chores(Recordings[Recording]):
    """Programs that are no layer's: a solver's updates, copies and the like."""

    def run(self, work: Hashable, device: Device, record: Callable[[Recorder], None]) -> None:
        def compiled() -> Recording:
            recorder = Recorder(device)
            record(recorder)
            return Recording(recorder)

        self.find(work, device, compiled).run()
