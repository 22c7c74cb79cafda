"""A variant with symbolic extents. A new size only evaluates its arithmetic, and nothing is traced or compiled."""

import weakref
from collections.abc import Generator, Hashable, Sequence

from isobrew.devices.base import Device, KernelTiming, Resizable
from isobrew.devices.memory import Buffer
from isobrew.errors import explaining_memory
from isobrew.ir.extent import hint, is_symbolic
from isobrew.ir.size_trace import Phase, Register, Size, indices_of
from isobrew.plan.program import LateBuffer, Placed
from isobrew.plan.stages import Arena

from .dynamic_axes import TrackedTuples
from .storage import Storage
from .tracer import ProgramInput, Tracer
from .variant import Variant

GROWTH = 1.25  # of an arena, so that slowly rising sizes seldom replace it
MAX_IDLE_BYTES = 2**28


class SharedArena:
    """The working memory of all the symbolic variants of one stage."""

    def __init__(self) -> None:
        self._buffer: Buffer | None = None
        self._user: weakref.ref[SymbolicVariant] | None = None

    def take(self, user: "SymbolicVariant", device: Device, nbytes: int, inputs: Sequence[Buffer]) -> Buffer:
        """A stage that reads its own last results gets another buffer, so as not to write over them."""
        if self._user and (last := self._user()):
            last.unbind()
        self._user, held = weakref.ref(user), self._buffer.nbytes if self._buffer else 0
        if not self._buffer or not nbytes <= held <= 2 * nbytes + MAX_IDLE_BYTES or self._buffer in inputs:
            self._buffer = None
            with explaining_memory():
                self._buffer = device.allocate(max(nbytes, int(held * GROWTH)) if held < nbytes else nbytes)
        return self._buffer


class SymbolicVariant(Variant):
    executable: Resizable

    def __init__(self, tracer: Tracer, parameters_are_constant: bool, fuse: bool, arena: SharedArena) -> None:
        """It must be made while its sizes are still being traced."""
        self._shapes, self._arena, sizes = tracer.shapes, arena, tracer.shapes.sizes
        self._late: list[tuple[Storage, bool]] = []  # each such input, and whether it lies in its own buffer
        self._place_inputs: list[Register] = []
        late = {value: given for value, given in tracer.inputs.items() if _may_move(given)}
        tracer.inputs.update({value: self._loosened(given, value.shape) for value, given in late.items()})
        self._asked = TrackedTuples(sizes, (value.shape for value in late))
        super().__init__(tracer, parameters_are_constant, fuse)
        self._data = [given for given in self._data if not isinstance(given.placed.buffer, LateBuffer)]
        self._symbolic_written, self._variables = self._written, [variable for variable, _ in self._new_shapes]
        places = (part for _, placed in self._written for part in ((placed.offset,), placed.shape, placed.strides))
        self._results = TrackedTuples(sizes, [*places, *(shape for _, shape in self._new_shapes)])
        self._arena_size, self._place_indices = (
            sizes.track([self.executable.arena_size]),
            indices_of(self._place_inputs),
        )
        self._shapes.compile()
        self.extents: list[int] = []  # those that the size program last passed
        self.unbind()

    def _loosened(self, given: ProgramInput, shape: tuple[int, ...]) -> ProgramInput:
        """The input with a symbolic place. A stride that spans the next smaller axis is taken to go on doing so."""
        sizes, placed, is_own = self._shapes.sizes, given.placed, given.storage.owns(given.placed)
        strides: list[Size] = [None] * len(shape)
        inputs: list[Size] = [sizes.expect(0, Phase.PLACES) if is_own else sizes.place(placed.offset), *strides]
        span = 1
        for axis in sorted(range(len(shape)), key=placed.strides.__getitem__):
            stride = placed.strides[axis]
            if shape[axis] == 1:
                inputs[1 + axis], strides[axis] = sizes.unknown(Phase.PLACES), 0
            elif stride == hint(span) or stride == 0:
                strides[axis] = sizes.own(span) if stride else 0
                inputs[1 + axis] = sizes.expect(strides[axis], Phase.PLACES)
            else:
                inputs[1 + axis] = strides[axis] = sizes.place(stride)
            span = strides[axis] * shape[axis] or span
        self._place_inputs += inputs
        self._late.append((given.storage, is_own))
        buffer = LateBuffer(len(self._late) - 1)
        return given._replace(placed=Placed(buffer, 0 if is_own else inputs[0], shape, tuple(strides), placed.dtype))

    @property
    def follows_another_trace(self) -> bool:
        return bool(self._shapes.sizes.borrowed)

    def unbind(self) -> None:
        """Lets go of the arena."""
        self._bound_to: list[Placed] | None = None
        self._buffers: dict[Hashable, Buffer] = {}
        self._written = []

    def prepare(self) -> bool:
        extents = self._shapes.present_extents()
        if extents != self.extents:
            self.extents, self._bound_to = [], None
            if not self._shapes.evaluate(extents):
                return False
            self.extents, self._asked_shapes = extents, self._asked.read()
        if not (extents and super().prepare()):
            return False
        places = [s.place_as(self.device, shape) for (s, _), shape in zip(self._late, self._asked_shapes, strict=True)]
        return places == self._bound_to or self._bind(places)

    def _bind(self, places: list[Placed]) -> bool:
        self._bound_to, program = None, self._shapes.program
        if any(storage.owns(placed) != is_own for (storage, is_own), placed in zip(self._late, places, strict=True)):
            return False
        numbers = [number for placed in places for number in (placed.offset, *placed.strides)]
        if not program.evaluate(Phase.PLACES, self._place_indices, numbers):
            return False
        program.commit()
        inputs: list[Buffer] = [placed.buffer for placed in places]  # type: ignore[misc]
        arena = self._arena.take(self, self.device, int(self._arena_size[0]), inputs)
        buffers: dict[Hashable, Buffer] = {LateBuffer(k): buffer for k, buffer in enumerate(inputs)}
        buffers.update(self.executable.late_literals.refresh(inputs))
        self._buffers, buffers[Arena.MAIN] = buffers, arena
        self.executable.resize(program, buffers)
        results = iter(self._results.read())
        self._written = [
            (storage, Placed(buffers.get(old.buffer, old.buffer), offset, shape, strides, old.dtype))
            for (storage, old), (offset,), shape, strides in zip(self._symbolic_written, *[results] * 3, strict=False)
        ]
        self._new_shapes = list(zip(self._variables, results, strict=True))
        self._bound_to = places
        return True

    def run_in_parts(self, groups: Sequence[Sequence[Storage]]) -> Generator[None, None, None]:
        self.run()
        yield from ()

    def _timings(self, repeats: int) -> list[KernelTiming]:
        return self.executable.profile_in(self._buffers, repeats)


def _may_move(given: ProgramInput) -> bool:
    """Whether an input's size varies, or it lies in another program's arena, which may be replaced."""
    return not given.storage.changes and (is_symbolic(*given.shape) or not given.storage.owns(given.placed))
