"""The variants of one stage, and when to trace another.

The first shapes get an exact variant, and others a symbolic one. That cannot slice its kernels or choose its tiles for
the size, so shapes that keep recurring get an exact variant too.
"""

from collections import Counter
from collections.abc import Callable
from typing import TypeVar

from isobrew.devices.base import Device, KernelDevice
from isobrew.ir.float_mode import default_float_mode

from .dynamic_axes import InputShapes, ShapeHistory
from .symbolic_variant import SharedArena, SymbolicVariant
from .tracer import Tracer
from .variant import Variant

MAX_EXACT = 24  # enough for an image pyramid
MAX_SYMBOLIC = 64
SPARE_BYTES = 2**29  # memory that the exact variants for other shapes may hold
RECURRENCES, WINDOW = 24, 384  # shapes recur if they come so often among so many calls
MAX_SPECIALIZED = 3  # symbolic traces in a row that served only their own shapes, after which no more are tried
AnyVariant = TypeVar("AnyVariant", bound=Variant)


def _first_prepared(variants: list[AnyVariant]) -> AnyVariant | None:
    """Keeps the last one used first."""
    for position, variant in enumerate(variants):
        if variant.prepare():
            if position:
                variants.insert(0, variants.pop(position))
            return variant
    return None


class Variants:
    def __init__(self, device: Device, parameters_are_constant: bool, fuse: bool) -> None:
        self._has_kernels, self._options = isinstance(device, KernelDevice), (parameters_are_constant, fuse)
        self.exact: list[Variant] = []
        self.symbolic: list[SymbolicVariant] = []
        self.latest: Variant | None = None
        self._history, self._arena, self._specialized = ShapeHistory(), SharedArena(), 0
        self._recent: Counter[tuple[int, ...]] = Counter()
        self._calls = 0

    def find(self, trace: Callable[[InputShapes], Tracer]) -> Variant:
        """One that is ready to run."""
        found = _first_prepared(self.exact)
        if found is None:
            self.latest, found = None, _first_prepared(self.symbolic)
            if found is None:
                found = self._new(trace, self._has_kernels and self._specialized < MAX_SPECIALIZED)
            elif not found.follows_another_trace and self._recurs(tuple(found.extents)):
                found = self._new(trace, may_vary=False)
        self.latest = found
        return found

    def _recurs(self, extents: tuple[int, ...]) -> bool:
        self._calls += 1
        if self._calls % WINDOW == 0:
            self._recent.clear()
        self._recent[extents] += 1
        return self._recent[extents] % RECURRENCES == 0

    def _new(self, trace: Callable[[InputShapes], Tracer], may_vary: bool) -> Variant:
        shapes = InputShapes(self._history, may_vary)
        with default_float_mode():
            made = shapes.sizes.record(lambda: self._planned(trace(shapes)))
        if made is None:
            return self._new(trace, may_vary=False)
        is_ready = not isinstance(made, SymbolicVariant) or made.prepare()
        assert is_ready, "a variant must pass its own guards"
        return made

    def _planned(self, tracer: Tracer) -> Variant | None:
        """None if the trace is symbolic, and yet serves only its own shapes."""
        sizes, exact = tracer.shapes.sizes, self.exact
        if not sizes.is_symbolic:
            while len(exact) >= MAX_EXACT or sum(old.executable.nbytes for old in exact) > SPARE_BYTES:
                exact.pop()
            exact.insert(0, Variant(tracer, *self._options))
            return exact[0]
        if not (sizes.is_general or sizes.borrowed):
            self._specialized += 1
            return None
        self._specialized, made = 0, SymbolicVariant(tracer, *self._options, self._arena)
        self.symbolic[:] = made, *self.symbolic[: MAX_SYMBOLIC - 1]
        return made
