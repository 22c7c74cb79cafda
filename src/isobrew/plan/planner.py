"""Runs the planner's passes in order."""

import dataclasses
from dataclasses import dataclass

from isobrew.ir import primitives
from isobrew.ir.nodes import Contraction, LateLiteral, Reshape, nodes_behind, values_read, values_written
from isobrew.ir.tensor import Node, Tensor, Value
from isobrew.ir.types import Array

from .aliasing import Aliasing
from .block_products import with_block_products
from .block_words import with_words
from .box_rows import with_box_rows
from .destinations import destinations
from .fusion import fuse, prune
from .inlining import inline
from .kernels import Region
from .layout import Layouts, PanelWidth, offset_through, strides_through
from .narrowing import narrow
from .printing import PlanPrinter
from .program import LateBuffer, Placed, Program
from .reshapes import across_reshapes
from .rows import with_whole_reductions
from .scans import ScanStart, hoisted, opened
from .short_rows import with_short_rows
from .slicing import Cores
from .stages import Arena, Stage, StageBuilder, touched
from .thin_products import fold_thin_products


@dataclass
class Plan:
    setup: Stage  # depends on constant parameters alone
    main: Stage
    literals: dict[Value, Array]  # each stands for its own buffer
    outputs: list[Placed]
    late_literals: dict[LateBuffer, LateLiteral]


def make_plan(
    program: Program,
    panel_width: PanelWidth,
    cores: Cores | None = None,
    in_place: bool = False,
    overlaps: bool = False,
) -> Plan:
    """Contractions over blocks read their factors `in_place`, or else as words of two int16.

    `overlaps` is for a device that runs kernels side by side.
    """
    program = dataclasses.replace(
        program,
        outputs=[_detached(tensor, program) for tensor in program.outputs],
        updates={value: _detached(tensor, program) for value, tensor in program.updates.items()},
    )
    results = [*program.outputs, *program.updates.values()]
    wanted = [tensor.value for tensor in results]
    nodes = prune(nodes_behind(results, program.inputs), wanted)
    printer = PlanPrinter(program)
    printer.nodes("traced", nodes)

    def simplified(nodes: list[Node], wanted: list[Value]) -> list[Node]:
        if program.fuse:
            nodes = prune(with_whole_reductions(nodes), wanted)
            nodes = prune(inline(nodes, wanted), wanted)
            printer.nodes("inlining", nodes)
            nodes = prune(fuse(nodes, program.parameters), wanted)
        if in_place:
            nodes = with_block_products(nodes, wanted)
        if in_place and program.fuse:
            nodes = prune(with_short_rows(nodes, program.parameters), wanted)
            nodes = prune(with_box_rows(nodes), wanted)
        if program.fuse:
            printer.nodes("fusion", nodes)
        return nodes

    if program.fuse:
        nodes = narrow(prune(with_whole_reductions(nodes), wanted), wanted)
        nodes = prune(across_reshapes(nodes, wanted), wanted)
        nodes = fold_thin_products(nodes, program.parameters) if cores else nodes
    if not in_place and any(isinstance(node, Contraction) and node.blocks for node in nodes):
        nodes = prune(with_words(nodes, program.inputs), wanted)
    nodes = opened(simplified(nodes, wanted), simplified)
    layouts = Layouts(nodes, program, panel_width, has_cores=bool(cores))
    nodes = hoisted(prune(layouts.nodes, wanted))
    printer.layout(nodes, layouts)
    constants = _constants(nodes, program)
    aliasing = Aliasing(nodes, layouts, program, constants)
    printer.aliasing(aliasing)

    setup = [loop for loop in aliasing.loops if loop.targets[0].value in constants]
    main = [loop for loop in aliasing.loops if loop.targets[0].value not in constants]
    given = {value: Region(placed.buffer, placed.offset, value.dtype) for value, placed in program.inputs.items()}
    given |= {value: Region(value, 0, value.dtype) for value in aliasing.literals}
    late = {node.targets[0].value: node for node in nodes if isinstance(node, LateLiteral)}
    given |= {value: Region(LateBuffer(value), 0, value.dtype) for value in late}
    given |= destinations(program, aliasing, given, constants)
    kept = {aliasing[tensor.value].root for tensor in program.outputs}
    kept |= constants & {aliasing[value].root for loop in main for value in touched(loop)}
    builder = StageBuilder(aliasing, given, kept, panel_width, printer)
    is_fixed = not program.sizes
    stages = (
        builder.stage(setup, Arena.SETUP, None),
        builder.stage(main, Arena.MAIN, cores, is_fixed, overlaps and is_fixed),
    )

    def placed(tensor: Tensor) -> Placed:
        region, offset, strides = builder.locate(tensor.value)
        start = region.start + offset + offset_through(tensor, strides)
        return Placed(region.buffer, start, tensor.shape, strides_through(tensor, strides), tensor.dtype)

    outputs = [placed(tensor) for tensor in program.outputs]
    return Plan(*stages, aliasing.literals, outputs, {LateBuffer(value): node for value, node in late.items()})


def _detached(tensor: Tensor, program: Program) -> Tensor:
    """A result must be real memory that outlasts a change to the program's inputs."""
    source = tensor.value
    while source not in program.inputs and isinstance(source.node, Reshape):
        source = source.node.source.value
    return primitives.copy(tensor) if source in program.inputs or tensor.out_of_bounds_axes() else tensor


def _constants(nodes: list[Node], program: Program) -> set[Value]:
    constants = program.parameters - program.updates.keys() if program.parameters_are_constant else set()
    for node in nodes:
        if isinstance(node, ScanStart):  # or a part of its body might count as constant
            continue
        if (reads := values_read(node)) and constants.issuperset(reads) and not (program.sizes and node.is_symbolic):
            constants.update(values_written(node))
    return constants
