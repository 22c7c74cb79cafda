"""Lowers the nodes of `block_nodes.py`, and all others, to kernels."""

import math
from collections.abc import Sequence

from isobrew.ir.nodes import Loop
from isobrew.ir.rows import Rows
from isobrew.ir.scalar import constant

from .block_nodes import BlockProduct, BoxRows, ShortRows, parts_of
from .kernels import BlockFactors, Kernel, KernelSpec
from .layout import PanelWidth
from .lowering import KernelBuilder, Locate, lower, merge_axes, require_reach


def lower_any(loop: Loop, locate: Locate, panel_width: PanelWidth) -> Kernel:
    if isinstance(loop, BlockProduct):
        return _block_product(loop, locate)
    if isinstance(loop, BoxRows):
        return _box_rows(loop, locate)
    kernel = lower(loop, locate, panel_width)
    return kernel._replace(spec=kernel.spec._replace(length=loop.depth[0])) if isinstance(loop, ShortRows) else kernel


def _block_product(loop: BlockProduct, locate: Locate) -> Kernel:
    builder, groups, last = KernelBuilder(loop, locate), loop.product.groups, len(loop.shape) - 1
    reductions, factors = [i for i in loop.live_states() if i], _factors(loop, builder)
    depth = (builder.number(math.prod(loop.product.depth)),)
    kernel = _in_parts(loop, builder, [slice(groups), slice(groups, last), slice(last, None)], reductions)
    return kernel._replace(spec=kernel.spec._replace(depth=depth, factors=factors))


def _box_rows(loop: BoxRows, locate: Locate) -> Kernel:
    first = len(loop.shape) - loop.box
    kernel = _in_parts(loop, KernelBuilder(loop, locate), [slice(first), slice(first, None)], loop.live_states())
    return kernel._replace(spec=kernel.spec._replace(box=math.prod(loop.shape[first:])))


def _in_parts(loop: Rows, builder: KernelBuilder, parts: list[slice], states: Sequence[int]) -> Kernel:
    """Its extents are those of the parts of `shape`, and then the rows' length."""
    loads = tuple((i, builder.access(loop.operands[i], 1)) for i in loop.live_operands())
    stores = tuple((builder.access(t, 1), result) for t, result in zip(loop.targets, loop.results, strict=True))
    stride_sets = tuple(
        (*(builder.offsets(loop.shape[part], strides[:-1][part]) for part in parts), builder.stride(strides[-1], True))
        for strides in builder.stride_sets
    )
    extents = [*(math.prod(loop.shape[part]) for part in parts), *loop.depth]
    require_reach(math.prod(extents))
    spec = KernelSpec(
        extents=tuple(map(builder.number, extents)),
        depth=(),
        stride_sets=stride_sets,
        checks=builder.bounds_checks(),
        loads=loads,
        states=tuple((i, constant(loop.initial[i]), loop.steps[i]) for i in states),
        stores=stores,
        scatter=None,
        condition=None,
        number_count=len(builder.numbers),
        region_types=tuple(region.dtype for region in builder.regions),
        table_count=len(builder.tables),
        merges=tuple(loop.merges[i] for i in states if i < len(loop.merges)),
        length=loop.depth[0] if states else 0,
    )
    return Kernel(spec, tuple(builder.numbers), tuple(builder.regions), tuple(builder.tables), None)


def _factors(loop: BlockProduct, epilogue: KernelBuilder) -> BlockFactors:
    """Their axes merge apart from the epilogue's, but they share its numbers and regions."""
    product, parts = loop.product, parts_of(loop.product)
    assert product.blocks
    builder = KernelBuilder(product, epilogue.locate)
    builder.numbers, builder.regions = epilogue.numbers, epilogue.regions
    left, right, units = (builder.access(factor, 1) for factor in product.factors)
    merged = [merge_axes(list(part), product.left.shape, list(builder.stride_sets)) for part in parts]
    return BlockFactors(
        parts=tuple(tuple(builder.number(extent) for extent, _ in axes) for axes in merged),
        stride_sets=tuple(
            tuple(builder.stride(strides[axis or 0], True) for axes in merged for _, axis in axes)
            for strides in builder.stride_sets
        ),
        checks=builder.bounds_checks(),
        left=left,
        right=right,
        units=units,
        length=int(math.prod(product.depth[-product.blocks.axes :])),
        across=loop.across,
        on_right=product.blocks.on_right,
    )
