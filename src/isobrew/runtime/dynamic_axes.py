"""Which axes get symbolic extents, and how their values reach a traced program's arithmetic."""

from collections.abc import Iterable

from isobrew.ir.extent import Sizes, hint, is_symbolic
from isobrew.ir.size_trace import Phase, Register, indices_of
from isobrew.ir.tensor import Shape

from .variable import Variable


class DynamicVariable(Variable):
    """Its writer can say which axes will vary, so that their first extents need no variant of their own."""

    varying: frozenset[int] = frozenset()


class ShapeHistory:
    """An axis counts as dynamic once it has been seen with two extents, or is said to vary."""

    def __init__(self) -> None:
        self._extents: dict[Variable, list[int | None]] = {}
        self.follows_data = False  # then extents arrive apart that one program would have derived from each other

    def dynamic_axes(self, variable: Variable) -> list[bool]:
        """Also notes the present shape."""
        self.follows_data |= isinstance(variable, DynamicVariable)
        known = self._extents.get(variable, [])
        if len(known) != len(variable.shape):
            known = list(variable.shape)
        self._extents[variable] = known = [
            n if n == old else None for n, old in zip(variable.shape, known, strict=True)
        ]
        varying = variable.varying if isinstance(variable, DynamicVariable) else ()
        return [old is None or axis in varying for axis, old in enumerate(known)]


class InputShapes:
    """The shapes that one trace reads, and then the guards on them."""

    def __init__(self, history: ShapeHistory, may_vary: bool = True) -> None:
        self.sizes, self._history, self._may_vary = Sizes(), history, may_vary
        self.shapes: dict[Variable, Shape] = {}
        self._ranks: list[tuple[Variable, int]] = []  # of those with symbolic extents
        self._inputs: list[Register] = []

    def shape(self, variable: Variable) -> Shape:
        if variable not in self.shapes:
            self.shapes[variable] = variable.shape if variable.storage.changes else self._symbolic(variable)
        return self.shapes[variable]

    def _symbolic(self, variable: Variable) -> Shape:
        axes = list(zip(variable.shape, self._history.dynamic_axes(variable), strict=True))
        if not (self._may_vary and any(is_dynamic and n > 1 for n, is_dynamic in axes)):
            return variable.shape
        sizes = self.sizes
        sizes.expects_products = self._history.follows_data
        found = [sizes.extent(n) if is_dynamic else (sizes.expect(n, Phase.SHAPES), n) for n, is_dynamic in axes]
        self._ranks.append((variable, len(axes)))
        self._inputs += [given for given, _ in found]
        return tuple(extent for _, extent in found)

    def fixed_shapes(self) -> list[tuple[Variable, Shape]]:
        return [(variable, shape) for variable, shape in self.shapes.items() if not is_symbolic(*shape)]

    def compile(self) -> None:
        """Once nothing more will be traced."""
        from isobrew.devices.cpu.size_program import SizeProgram  # so that `import caffe` does not load LLVM

        self.program = SizeProgram(self.sizes)
        self._indices = indices_of([*self._inputs, *(given for given, _ in self.sizes.borrowed)])

    def present_extents(self) -> list[int]:
        """What `evaluate` takes, or an empty list if a rank has changed."""
        extents: list[int] = []
        for variable, rank in self._ranks:
            if len(variable.shape) != rank:
                return []
            extents += variable.shape
        return extents + [hint(earlier) for _, earlier in self.sizes.borrowed]

    def evaluate(self, extents: list[int]) -> bool:
        return bool(extents) and self.program.evaluate(Phase.SHAPES, self._indices, extents)


class TrackedTuples:
    """Shapes and the like, each distinct one once, as the last evaluation gave them."""

    def __init__(self, sizes: Sizes, tuples: Iterable[Shape]) -> None:
        spans: dict[Shape, int] = {}
        self._positions = [spans.setdefault(each, len(spans)) for each in tuples]
        self._slices, flat = [], list[int]()
        for each in spans:
            self._slices.append(slice(len(flat), len(flat) + len(each)))
            flat += each
        self._numbers = sizes.track(flat)

    def read(self) -> list[Shape]:
        numbers = tuple(self._numbers.tolist())
        distinct = [numbers[span] for span in self._slices]
        return [distinct[position] for position in self._positions]
