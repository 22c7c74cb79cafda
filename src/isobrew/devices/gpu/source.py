"""C text that all GPU kernels share: parameters, the scalar language, and a spec's loads and stores."""

import functools
import string
from collections.abc import Callable, Iterable, Sequence
from importlib import resources
from typing import NamedTuple

import numpy as np

from isobrew.ir.extent import stays_multiple
from isobrew.ir.functions import expanded
from isobrew.ir.scalar import REAL_KINDS, Scalar, leaves, ordered
from isobrew.ir.types import FLOAT32, KINDS, DType, Kind
from isobrew.plan.block_nodes import TO_FACTOR
from isobrew.plan.kernels import Access, Axes, Kernel, KernelSpec, Number, NumberRef, Region, Stride, TableRef

from .branches import Task

_COMMON = {
    "select": "{} ? {} : {}",
    "lt": "{} < {}",
    "le": "{} <= {}",
    "eq": "{} == {}",
    "and": "{} & {}",
    "or": "{} | {}",
    "xor": "{} ^ {}",
}
_OPERATORS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "udiv": "/", "shl": "<<", "shr": ">>"}
_REAL = {op: f"{{}} {sign} {{}}" for op, sign in _OPERATORS.items()} | {"neg": "-{}"}
C_TYPES: dict[Kind, str] = {"bool": "bool", "int": "int", "long": "int64", "float": "float", "double": "double"}


def _integer_spellings(signed: str, unsigned: str) -> dict[str, str]:
    """Unsigned, because signed overflow is undefined."""
    return {op: f"({signed})(({unsigned}){{}} {sign} ({unsigned}){{}})" for op, sign in _OPERATORS.items()}


_OWN: dict[Kind, dict[str, str]] = {
    "float": _REAL | {"abs": "ABS({})", "sqrt": "SQRT({})", "fma": "FMA({}, {}, {})", "from_bits": "FROM_BITS({})"},
    "double": _REAL | {"abs": "fabs({})", "sqrt": "sqrt({})", "from_bits": "FROM_BITS64({})"},
    "int": _integer_spellings("int", "unsigned")
    | {"mulhi": "(int)MULTIPLY_HIGH({}, {})", "bits": "BITS({})", TO_FACTOR: "TO_FACTOR({})"},
    "long": _integer_spellings("int64", "uint64") | {"bits": "BITS64({})"},
    "bool": {},
}
_SPELLINGS = {
    kind: _COMMON | own | dict.fromkeys(["truncate", "convert"], f"({C_TYPES[kind]}){{}}") for kind, own in _OWN.items()
}


def _stored_type(dtype: DType) -> str:
    if dtype.itemsize > 2:
        return C_TYPES[KINDS[dtype]]
    return ("signed " if dtype.kind == "i" else "unsigned ") + ("char" if dtype.itemsize == 1 else "short")


class Scratch(NamedTuple):
    """Memory that lives from one dispatch to the next."""

    size: int


class Table(NamedTuple):
    axes: Axes


Argument = int | Region | Scratch | Table


class GpuDispatch(NamedTuple):
    """A kernel's source, the grid to start it on, and its arguments."""

    source: str
    blocks: int
    threads: int
    arguments: list[Argument]
    shared_bytes: int = 0  # that the launch must provide
    task: Task | None = None


@functools.cache
def template(name: str) -> string.Template:
    return string.Template(resources.files(__package__).joinpath(name).read_text("utf-8"))


def defines(**values: int | str) -> str:
    return "".join(
        f"#define {name} {value if isinstance(value, str) else int(value)}\n" for name, value in values.items()
    )


def spelled(number: Stride) -> str:
    """A spec's number or table as `Signature.add_spec` names it."""
    if isinstance(number, int):
        return str(number)
    return f"n{number.position}" if isinstance(number, NumberRef) else f"t{number.position}"


def unraveled(index: str, name: str, extents: Sequence[Number]) -> tuple[str, list[str]]:
    """Declares a row-major index's place on each axis, with the `Signature.dividers` of that name, and names those."""
    lines, rest = [], f"({index})"
    for axis in reversed(range(1, len(extents))):
        above = f"{name}_above{axis}"
        lines.append(f"const int {above} = DIVIDE({rest}, {name}_magic{axis}, {name}_shift{axis});")
        lines.append(f"const int {name}{axis} = {rest} - {above} * {spelled(extents[axis])};")
        rest = above
    return " ".join(lines), [f"{name}{axis}" if axis else rest for axis in range(len(extents))]


class Signature:
    """A kernel's buffers, and then its integers. A pointer is one of each, since OpenCL cannot point into a buffer.

    Under SIZES_IN_MEMORY the integers come from a buffer instead, so that a new size changes no argument.
    """

    def __init__(self) -> None:
        self._buffers: list[str] = []
        self._integers: list[str] = []
        self._pointers: list[str] = []
        self._has_halves = False

    def pointer(self, name: str, kind: str = "const float") -> None:
        self._buffers.append(f"GLOBAL {kind}* __restrict__ {name}_buffer")
        self._integers.append(f"int64 {name}_start")
        self._pointers.append(f"GLOBAL {kind}* {name} = {name}_buffer + {name}_start;")

    def integers(self, *names: str) -> None:
        self._integers += [f"int {name}" for name in names]

    def dividers(self, name: str, rank: int) -> None:
        """Takes the `divider` of each extent but the first."""
        self.integers(*(f"{name}_{word}{axis}" for axis in range(1, rank) for word in ("magic", "shift")))

    def add_spec(self, spec: KernelSpec) -> None:
        """Takes `spec_arguments`."""
        self._has_halves = bool(spec.factors) or any(result.op == TO_FACTOR for _, result in spec.stores)
        written = {access.region for access in spec.stored}
        for region, dtype in enumerate(spec.region_types):
            self.pointer(f"r{region}", "const " * (region not in written) + _stored_type(dtype))
        for table in range(spec.table_count):
            self.pointer(f"t{table}", "const int")
        self.integers(*(f"n{number}" for number in range(spec.number_count)))

    def fill(self, text: string.Template, header: str, **parts: str) -> str:
        in_memory = "GLOBAL const int64* __restrict__ sizes, int first_size"
        integers = f"\n#ifdef SIZES_IN_MEMORY\n{in_memory}\n#else\n{', '.join(self._integers)}\n#endif\n"
        loads = (f"const {integer} = sizes[first_size + {k}];" for k, integer in enumerate(self._integers, 1))
        # CUDA's graphs fix the grid, so it may be larger than this size needs.
        leaving = "#ifndef __OPENCL_VERSION__", "LEAVE_FROM(sizes[first_size])", "#endif"
        start = "\n".join(["#ifdef SIZES_IN_MEMORY", *loads, *leaving, "#endif", *self._pointers])
        # A kernel that starts with `arguments` in place of `pointers` has its own AWAIT, before it touches memory.
        parameters = ", ".join([*self._buffers, integers])
        body = text.substitute(parameters=parameters, arguments=start, pointers=f"{start}\nAWAIT()", **parts)
        return template("dialect.h").template + template("half.h").template * self._has_halves + header + body


def spec_arguments(kernel: Kernel) -> list[Argument]:
    return [*kernel.regions, *map(Table, kernel.tables), *kernel.numbers]


def suits_four_lanes(kernel: Kernel) -> bool:
    """Whether a thread can take four neighbours along the last extent, with aligned loads and stores."""
    spec, last = kernel.spec, len(kernel.spec.extents) - 1

    def strides(stride_set: int) -> Iterable[int]:
        for number in spec.stride_sets[stride_set][:last] + spec.stride_sets[stride_set][last + 1 :]:
            if isinstance(number, TableRef):
                yield from (stride for _, stride in kernel.tables[number.position])
            else:
                yield kernel.value(number)

    def aligned(access: Access) -> bool:
        if access.lookup or access.region is None or spec.stride_sets[access.stride_set][last] != 1:
            return not access.lookup
        start = kernel.regions[access.region].start
        return stays_multiple(4, kernel.value(access.offset), *strides(access.stride_set)) and start % 4 == 0

    accesses = [access for _, access in spec.loads] + spec.stored
    uniform = all(spec.stride_sets[check.stride_set][last] == 0 for check in spec.checks)
    return stays_multiple(4, kernel.extents[-1]) and uniform and all(map(aligned, accesses))


def literal(node: Scalar) -> str:
    if node.kind == "float":
        with np.errstate(over="ignore"):
            return f"FROM_BITS((int){np.float32(node.detail).view(np.uint32):#x}u)"
    if node.kind == "double":
        return f"FROM_BITS64((int64){np.float64(node.detail).view(np.uint64):#x}ul)"
    if node.kind == "long":
        return f"(int64){node.detail % 2**64:#x}ul"
    return f"(int){node.detail % 2**32:#x}u" if node.kind == "int" else str(node.detail).lower()


def statements(roots: tuple[Scalar, ...], leaf: Callable[..., str]) -> tuple[list[str], list[str]]:
    """One declaration for each operation, and the names of the results."""
    roots = expanded(roots)
    names: dict[Scalar, str] = {}
    lines, constants = [], set[Scalar]()
    for node in ordered(roots):
        args = [names[arg] for arg in node.args]
        if node.op == "select" and node.kind in REAL_KINDS and constants.issuperset(node.args[1:]):
            args[1:] = [f"OPAQUE{'64' * (node.kind == 'double')}({arg})" for arg in args[1:]]
        if node.op not in ("load", "state") and constants.issuperset(node.args):
            constants.add(node)
        if node.op == "const":
            text = literal(node)
        elif node.op in ("load", "lookup", "state"):
            text = leaf(node, *args)
        else:
            text = _SPELLINGS[node.kind][node.op].format(*args)
        names[node] = f"v{len(names)}"
        lines.append(f"const {C_TYPES[node.kind]} {names[node]} = {text};")
    return lines, [names[root] for root in roots]


class Body:
    """Code for LANES neighbours along the last extent, where `indices` name the first one's place on each axis.

    State i is the array `s{i}`, and stores happen only if `live`.
    """

    def __init__(self, spec: KernelSpec, lanes: int, indices: list[str], is_aligned: bool = True) -> None:
        self.spec, self.lanes, self._loads = spec, lanes, dict(spec.loads)
        self._moves_fours = lanes == 4 and is_aligned
        self._offsets = [
            " + ".join(
                f"{spelled(stride)}[{index}]" if isinstance(stride, TableRef) else f"{index} * {spelled(stride)}"
                for index, stride in zip(indices, strides, strict=False)
                if stride != 0
            )
            or "0"
            for strides in spec.stride_sets
        ]

    def assign(self, roots: tuple[Scalar, ...], arrays: list[str]) -> str:
        """Evaluates the expressions into arrays of LANES elements."""
        wide = [(i, self._loads[i]) for i in leaves(roots)[0] if self._is_wide(self._loads[i])]
        lines = []
        for i, access in wide:
            fill = literal(access.fill)
            loaded = f"{self.condition(access)} ? LOAD4(&{self.element(access, '0')}) : FLOAT4({', '.join([fill] * 4)})"
            lines.append(f"float a{i}[4]; {{ const float4 four = {loaded}; UNPACK(a{i}, four); }}")
        computed, results = statements(roots, self.leaf)
        computed += [f"{array}[l] = {result};" for array, result in zip(arrays, results, strict=True)]
        return "\n".join(["{", *lines, "UNROLL for (int l = 0; l < LANES; l++) {", *computed, "}}"])

    def finish(self) -> str:
        arrays = [f"y{i}" for i in range(len(self.spec.stores))]
        lines = [f"{C_TYPES[result.kind]} y{i}[LANES];" for i, (_, result) in enumerate(self.spec.stores)]
        lines.append(self.assign(tuple(result for _, result in self.spec.stores), arrays))
        for (access, result), array in zip(self.spec.stores, arrays, strict=True):
            if self._is_wide(access):
                store = f"STORE4(&{self.element(access, '0')}, {array});"
            elif result.op == TO_FACTOR and self._moves_fours and self._stride(access) == 1:
                store = f"STORE_HALVES(&{self.element(access, '0')}, {array});"
            else:
                store = f"UNROLL for (int l = 0; l < LANES; l++) {self.element(access, 'l')} = {array}[l];"
            lines.append(f"if (live && {self.condition(access)}) {{ {store} }}")
        return "\n".join(lines)

    def leaf(self, node: Scalar, index: str | None = None) -> str:
        if node.op == "state":
            return f"s{node.detail}[l]"
        access = self._loads[node.detail]
        if self._is_wide(access):
            return f"a{node.detail}[l]"
        if access.region is None:
            return self._position(access, "l")
        return f"{self.condition(access, index)} ? {self.element(access, 'l', index)} : {literal(access.fill)}"

    def element(self, access: Access, lane: str, index: str | None = None) -> str:
        jump = f" + {index} * {spelled(access.lookup[0])}" if access.lookup else ""
        return f"r{access.region}[{self._position(access, lane)}{jump}]"

    def condition(self, access: Access, index: str | None = None) -> str:
        checks = [self.spec.checks[number] for number in access.checks]
        bounds = [(f"({self._offsets[which]}) + {spelled(offset)}", limit) for which, offset, limit in checks]
        bounds += [(f"{index}", access.lookup[1])] if access.lookup else []
        return " && ".join(f"(unsigned)({value}) < (unsigned){spelled(limit)}" for value, limit in bounds) or "true"

    def _stride(self, access: Access) -> Stride:
        return self.spec.stride_sets[access.stride_set][len(self.spec.extents) - 1]

    def _position(self, access: Access, lane: str) -> str:
        first = f"({self._offsets[access.stride_set]}) + {spelled(access.offset)}"
        return f"{first} + {lane} * {spelled(self._stride(access))}"

    def _is_wide(self, access: Access) -> bool:
        is_float = access.region is not None and self.spec.region_types[access.region] == FLOAT32
        return self._moves_fours and is_float and self._stride(access) == 1
