"""Prints a program after each pass that ISOBREW_DUMP names, and its kernels with their memory."""

import enum
from collections.abc import Hashable, Iterable, Sequence

from isobrew.ir.dump import dump, requested_dumps
from isobrew.ir.extent import hint
from isobrew.ir.nodes import Loop, values_written
from isobrew.ir.printing import (
    Formulas,
    Indices,
    Note,
    Printer,
    affine_text,
    constant_text,
    index_names,
    ranges_text,
    shape_text,
)
from isobrew.ir.tensor import Node, Value

from .aliasing import Aliasing
from .block_nodes import BlockProduct
from .kernels import Access, Axes, Factor, Kernel, Number, Region, Slices, TableRef
from .layout import Layouts
from .program import Program
from .scans import ScanEnd, ScanStart
from .slicing import Pipeline


def kernel_title(kernel: Kernel) -> str:
    return f"{_kind(kernel)} {shape_text(tuple(kernel.extents))}" + f" over {kernel.steps}" * (
        _kind(kernel) not in ("map", "rows")
    )


def slices_text(slices: Slices) -> str:
    return f"{slices.number} {'slices' if slices.strand is None else 'steps'}"


def _kind(kernel: Kernel) -> str:
    if kernel.is_contraction:
        return "contract"
    return (
        "rows" if kernel.spec.merges else "scatter" if kernel.spec.scatter else "fold" if kernel.spec.states else "map"
    )


class PlanPrinter:
    """Has a method for each pass, which does nothing unless the pass was asked for."""

    def __init__(self, program: Program) -> None:
        self._wanted, self._program, self._printer = requested_dumps(), program, Printer()
        self._buffers: dict[Hashable, str] = {}

    def nodes(self, title: str, nodes: Sequence[Node], note: Note | None = None) -> None:
        if self._wanted:  # values are named at every pass, so that names do not depend on which are printed
            for value in *self._program.inputs, *(value for node in nodes for value in values_written(node)):
                self._printer.name(value)
        if title in self._wanted:
            dump(title, [*self._inputs(note), *self._body(nodes, note), *self._results()])

    def layout(self, nodes: Sequence[Node], layouts: Layouts) -> None:
        self._printer.is_packed = True
        self.nodes("layout", nodes, lambda value: f" strides {layouts.strides[value]}")

    def aliasing(self, aliasing: Aliasing) -> None:
        def note(value: Value) -> str:
            root, offset, strides = aliasing[value]
            return f" strides {strides}" + ("" if root is value else f" in {self._printer.name(root)} at {offset}")

        self.nodes("aliasing", aliasing.loops, note)

    def unrolling(self, stage: str, loops: Sequence[Loop]) -> None:
        if "unrolling" in self._wanted and loops:
            dump(f"unrolling, {stage} stage", self._body(loops))

    def slicing(self, stage: str, pipelines: Sequence[Pipeline]) -> None:
        if "slicing" in self._wanted and pipelines:
            dump(f"slicing, {stage} stage", [line for pipeline in pipelines for line in self._pipeline(pipeline)])

    def kernels(self, stage: str, kernels: Sequence[Kernel], arena_size: int, scratch_size: int) -> None:
        if "kernels" not in self._wanted or not kernels:
            return
        lines = [f"arena {stage}: {arena_size} bytes"]
        lines += [f"arena scratch: {scratch_size} bytes for each thread"] * bool(scratch_size)
        for value, placed in self._program.inputs.items():
            where = f"{self._buffer(placed.buffer)} at {placed.offset}"
            lines.append(f"{self._role(value)} {self._printer.name(value)} in {where}")
        for number, kernel in enumerate(kernels):
            head, *body = self._kernel(kernel)
            lines += [f"kernel {number}: {head}", *(f"  {line}" for line in body)]
        dump(f"kernels, {stage} stage", lines)

    def _role(self, value: Value) -> str:
        return "parameter" if value in self._program.parameters else "input"

    def _inputs(self, note: Note | None) -> list[str]:
        return [f"{self._role(value)} {self._printer.declared(value, note)}" for value in self._program.inputs]

    def _body(self, nodes: Iterable[Node], note: Note | None = None) -> list[str]:
        return [line for node in nodes for line in self._node(node, note)]

    def _node(self, node: Node, note: Note | None) -> list[str]:
        if isinstance(node, ScanStart):
            return [f"scan for t<{node.scan.count}", *self._printer.scan_inputs(node.scan)]
        if isinstance(node, ScanEnd):
            return [*self._printer.scan_results(node.start.scan), "end of scan"]
        if isinstance(node, BlockProduct):
            return self._block_product(node, note)
        return self._printer.node(node, note)

    def _block_product(self, node: BlockProduct, note: Note | None) -> list[str]:
        """The factors have indices of their own, since the epilogue may take the columns in runs."""
        product, (head, _, *body) = node.product, self._printer.node(node, note)
        outer, inner = index_names("m", product.shape), index_names("d", product.depth)
        left, right, units = (self._printer.element(factor, [*outer, *inner]) for factor in product.factors)
        ranges = ranges_text("for", product.shape, outer) + ranges_text("over", product.depth, inner)
        sums = f"  s0 = sum({left} * {right}) by blocks, each times {units},{ranges}"
        return [head.replace(" = rows", " = contract"), sums, *body]

    def _results(self) -> list[str]:
        name, view = self._printer.name, self._printer.view
        updates = [f"update {name(value)} = {view(tensor)}" for value, tensor in self._program.updates.items()]
        return [*(f"output {view(tensor)}" for tensor in self._program.outputs), *updates]

    def _pipeline(self, pipeline: Pipeline) -> list[str]:
        if pipeline.count == 1:
            return self._body(pipeline.axes)
        if pipeline.strands:
            return [f"scan for t<{pipeline.count}", *(f"  {line}" for line in self._body(pipeline.axes))]
        private = ", ".join(map(self._printer.name, pipeline.private))
        lines = [f"pipeline of {pipeline.count} slices" + f", with {private} in scratch" * bool(private)]
        for loop, axis in pipeline.axes.items():
            head, *body = self._printer.node(loop)
            lines += [f"  {head}, sliced along {index_names('i', loop.shape)[axis]}", *(f"  {line}" for line in body)]
        return lines

    def _buffer(self, buffer: Hashable) -> str:
        if isinstance(buffer, enum.Enum):
            return str(buffer.value)
        if isinstance(buffer, Value):  # a literal
            return self._printer.name(buffer)
        return self._buffers.setdefault(buffer, f"buffer{len(self._buffers)}")

    def _address(self, region: Region, offset: int, terms: Iterable[tuple[int, str | None]]) -> str:
        return f"{self._buffer(region.buffer)}[{affine_text(region.start + offset, terms)}"

    def _kernel(self, kernel: Kernel) -> list[str]:
        spec, matmul = kernel.spec, kernel.matmul
        depth = [matmul.depth] if matmul else [kernel.value(extent) for extent in spec.depth]
        outer, inner = index_names("i", kernel.extents), index_names("k", depth)
        loads = dict(spec.loads)

        def terms(stride_set: int) -> list[tuple[int, str | None]]:
            return [
                _term(kernel.tables[stride.position], name)
                if isinstance(stride, TableRef)
                else (kernel.value(stride), name)
                for stride, name in zip(spec.stride_sets[stride_set], [*outer, *inner], strict=False)
            ]

        def index_text(stride_set: int, offset: Number) -> str:
            return affine_text(kernel.value(offset), terms(stride_set))

        def element(access: Access, index: str | None = None, store: bool = False) -> str:
            if access.region is None:
                return f"int({index_text(access.stride_set, access.offset)})"
            bounds = [spec.checks[number] for number in access.checks]
            checks = [f"0 <= {index_text(which, offset)} < {kernel.value(limit)}" for which, offset, limit in bounds]
            steps = terms(access.stride_set)
            if access.lookup:
                steps.append((kernel.value(access.lookup[0]), f"({index})"))
                checks.append(f"0 <= {index} < {kernel.value(access.lookup[1])}")
            guard = f" if {' and '.join(checks)} else {'skip' if store else constant_text(access.fill)}" * bool(checks)
            return f"{self._address(kernel.regions[access.region], kernel.value(access.offset), steps)}{guard}]"

        def factor(which: Factor, names: Indices) -> str:
            steps = [
                _term(axes, name) for axes, name in zip((which.groups, which.rows, which.depth), names, strict=True)
            ]
            return f"{self._address(which.region, which.offset, steps)}]"

        body = Formulas(lambda operand, index=None: element(loads[operand], index))
        if matmul:
            left, right = (factor(which, [*outer[:2], *inner]) for which in (matmul.left, matmul.right))
            pitch = f", pitch {matmul.pitch}" if hint(matmul.pitch) not in (0, matmul.width) else ""
            body.lines.append(f"s0 = sum({left} * panels({right}, width {matmul.width}{pitch}))")
            if matmul.units:
                body.lines[-1] += f" by blocks of {matmul.units.words} words"
        if factors := spec.factors:
            left, right, units = (
                f"{self._address(kernel.regions[each.region or 0], kernel.value(each.offset), ())}]"
                for each in (factors.left, factors.right, factors.units)
            )
            body.lines.append(f"s0 = sum(from {left} * from {right}) by blocks of {factors.length}, units from {units}")
        body.repeat_while([spec.condition] if spec.condition is not None else [])
        if spec.scatter:
            index, update = body.texts(spec.scatter[1:])
            body.lines.append(f"{element(spec.scatter[0], index, store=True)} += {update}")
        body.fold(spec.states)
        body.store([element(access, store=True) for access, _ in spec.stores], [result for _, result in spec.stores])
        head = _kind(kernel) + ranges_text("for", kernel.extents, outer) + ranges_text("over", depth, inner)
        return [head + (f", the first of {slices_text(kernel.slices)}" if kernel.slices else ""), *body.lines]


def _term(axes: Axes, name: str | None) -> tuple[int, str | None]:
    """The offset of position `name`, counted in row-major order over the axes."""
    if len(axes) < 2:
        return (axes[0][1] if axes else 0), name
    extents, strides = zip(*axes, strict=True)
    return 1, f"offset({name}, {shape_text(extents)}, {strides})"
