"""Plans contractions over blocks for a device that copies its factors 16 bytes at a time, from where they lie.

Such a device takes float16 wholes as they are and fills in the padding itself, so nothing is packed and there are
no margins. It is enough to choose the innermost axis of each factor's value.
"""

import dataclasses
import math
from collections.abc import Iterable

from isobrew.ir import primitives
from isobrew.ir.extent import stays_equal, stays_multiple
from isobrew.ir.nodes import Contraction, Loop, values_written
from isobrew.ir.rows import Rows
from isobrew.ir.scalar import Scalar, node, state
from isobrew.ir.tensor import BROADCAST, Node, Tensor, Value

from .block_nodes import LENGTHS, TO_FACTOR, BlockProduct, parts_of
from .kernels import merged_axes
from .layout import dense_strides, offset_through, strides_through

PIECE = 8  # wholes in one copy


def with_block_products(nodes: list[Node], wanted: Iterable[Value]) -> list[Node]:
    """It must come after fusion, which would lose the innermost axes."""
    shared = set(wanted)  # another reader might move a value into a Concat, or tell one NaN from another
    for old in nodes:
        wholes = [old.left, old.right] if isinstance(old, Contraction) and old.blocks else []
        shared.update(tensor.value for tensor in old.reads() if not any(tensor is factor for factor in wholes))
    result: list[Node] = []
    writers: dict[Value, int] = {}

    def in_place(factor: Tensor, run: range) -> bool:
        writer = result[writers[factor.value]] if factor.value in writers and factor.value not in shared else None
        if not (isinstance(writer, Loop) and type(writer) in (Loop, Rows)):
            return False
        if (inner := _axis_for_pieces(writer, factor, run)) is None:
            return False
        pairs = zip(writer.targets, writer.results, strict=True)
        results = tuple(_as_factor(each) if target.value is factor.value else each for target, each in pairs)
        result[writers[factor.value]] = dataclasses.replace(writer, inner=inner, results=results)
        return True

    def placed(factor: Tensor, lines: range, product: Contraction) -> tuple[Tensor, bool]:
        """A weight gradient's blocks are pixels, so its factors are best left with their channels innermost."""
        assert product.blocks
        parts = parts_of(product)
        runs = [lines] * product.blocks.on_right + [parts.within]
        for run in runs:
            if in_place(factor, run):
                return factor, run is lines
        run = runs[0] if stays_multiple(PIECE, factor.shape[runs[0][-1]]) else parts.within
        repeated = parts.rows if lines == parts.columns else parts.columns
        kept = [axis for axis in range(factor.ndim) if axis not in repeated]
        copy = primitives.copy(factor.transpose(*kept), inner=kept.index(run[-1]))
        assert copy.value.node
        result.append(copy.value.node)
        axes = [kept.index(axis) if axis in kept else None for axis in range(factor.ndim)]
        return copy.arranged(factor.shape, axes), run is lines

    for old in nodes:
        if isinstance(old, Contraction) and old.blocks:
            parts = parts_of(old)
            if math.prod(old.depth[-old.blocks.axes :]) not in LENGTHS:
                raise ValueError("a block must hold 16, 32, 48 or 64 products")
            (left, first), (right, second) = placed(old.left, parts.rows, old), placed(old.right, parts.columns, old)
            old = _block_product(dataclasses.replace(old, left=left, right=right), (first, second))
        writers.update(dict.fromkeys(values_written(old), len(result)))
        result.append(old)
    return result


def _axis_for_pieces(writer: Loop, factor: Tensor, run: range) -> int | None:
    """The writer's `inner` with which the factor lies in aligned pieces along the run, each all inside or outside."""
    moving = [factor.axis_steps[axis][0] for axis in run if factor.axis_steps[axis][1]]
    target = next(target for target in writer.targets if target.value is factor.value)
    axes = [axis for axis, (along, step) in enumerate(target.axis_steps) if step and [along] == moving[-1:]]
    if not axes or writer.inner not in (None, axes[-1]):
        return None
    layout = dense_strides(factor.value.shape, moving[-1])
    strides, checked = strides_through(factor, layout), factor.out_of_bounds_axes()
    *outer, (length, stride) = merged_axes(factor.shape[run.start : run.stop], strides[run.start : run.stop])
    others = [*strides[: run.start], *strides[run.stop :], *(stride for _, stride in outer)]
    others += [strides[axis] for axis in run if factor.axis_steps[axis][0] in checked]
    is_aligned = stays_multiple(PIECE, length, offset_through(factor, layout), *others)
    return axes[-1] if is_aligned and stays_equal(stride, 1) else None


def _as_factor(result: Scalar) -> Scalar:
    is_wrapped = result.op == "and" and result.args[1].op == "const" and result.args[1].detail == 0xFFFF
    half = result.args[0] if is_wrapped else result
    return node(TO_FACTOR, "int", *half.args) if half.op == "to_half" else result


def _block_product(product: Contraction, across: tuple[bool, bool]) -> BlockProduct:
    *outer, columns = product.shape

    def spread(tensor: Tensor) -> Tensor:
        return tensor.view((*outer, 1, columns), [*((k, 1) for k in range(len(outer))), BROADCAST, (len(outer), 1)])

    return BlockProduct(
        shape=(*outer, 1),
        depth=(columns,),
        operands=tuple(map(spread, product.operands)),
        targets=tuple(map(spread, product.targets)),
        results=product.results,
        initial=(0.0,),
        steps=(state(0),),
        merges=(state(0),),
        inner=len(outer) + 1,
        serial=product.serial,
        product=product,
        across=across,
    )
