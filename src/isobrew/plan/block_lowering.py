"""Lowers the nodes of `block_nodes.py`, and all others, to kernels."""

import math

from isobrew.ir.nodes import Loop
from isobrew.ir.scalar import constant

from .block_nodes import BlockProduct, ShortRows, parts_of
from .kernels import BlockFactors, Kernel, KernelSpec
from .layout import PanelWidth
from .lowering import KernelBuilder, Locate, lower, merge_axes, require_reach


def lower_any(loop: Loop, locate: Locate, panel_width: PanelWidth) -> Kernel:
    if isinstance(loop, BlockProduct):
        return _block_product(loop, locate)
    kernel = lower(loop, locate, panel_width)
    return kernel._replace(spec=kernel.spec._replace(length=loop.depth[0])) if isinstance(loop, ShortRows) else kernel


def _block_product(loop: BlockProduct, locate: Locate) -> Kernel:
    builder, last = KernelBuilder(loop, locate), len(loop.shape) - 1
    loads = tuple((i, builder.access(loop.operands[i], 1)) for i in loop.live_operands())
    stores = tuple((builder.access(t, 1), result) for t, result in zip(loop.targets, loop.results, strict=True))
    parts = slice(loop.product.groups), slice(loop.product.groups, last)
    stride_sets = tuple(
        (
            *(builder.offsets(loop.shape[part], strides[part]) for part in parts),
            builder.stride(strides[last]),
            builder.stride(strides[last + 1], True),
        )
        for strides in builder.stride_sets
    )
    extents = [*(math.prod(loop.shape[part]) for part in parts), loop.shape[last], *loop.depth]
    require_reach(math.prod(extents))
    reductions, factors = [i for i in loop.live_states() if i], _factors(loop, builder)
    spec = KernelSpec(
        extents=tuple(map(builder.number, extents)),
        depth=(builder.number(math.prod(loop.product.depth)),),
        stride_sets=stride_sets,
        checks=builder.bounds_checks(),
        loads=loads,
        states=tuple((i, constant(loop.initial[i]), loop.steps[i]) for i in reductions),
        stores=stores,
        scatter=None,
        condition=None,
        number_count=len(builder.numbers),
        region_types=tuple(region.dtype for region in builder.regions),
        table_count=len(builder.tables),
        merges=tuple(loop.merges[i] for i in reductions),
        length=loop.depth[0] if reductions else 0,
        factors=factors,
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
