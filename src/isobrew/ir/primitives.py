"""The primitives that layers are written in. Each makes nodes and returns tensors; nothing is computed here."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from isobrew.errors import ModelError

from .extent import fixed, float_bits, is_symbolic, stays_equal
from .nodes import Assembly, Blocks, Contraction, LateLiteral, Literal, Loop, Reshape, Scatter
from .scalar import Operand, Scalar, convert, from_bits, load, node, select, state, to_int, wrapped
from .tensor import (
    BROADCAST,
    INTEGERS,
    AxisStep,
    Node,
    Shape,
    Tensor,
    Value,
    axes_outside,
    lies_inside,
    replaced,
    row_major_strides,
)
from .types import FLOAT16, FLOAT32, FLOAT64, KINDS, DType

ScalarFunction = Callable[..., Operand]
ScalarFunctions = Callable[..., Sequence[Operand]]


def loads(operands: Sequence[Tensor], first: int = 0) -> list[Scalar]:
    return [load(i, KINDS[t.dtype]) for i, t in enumerate(operands, first)]


def produce(maker: Node, shape: Sequence[int], count: int = 1, dtype: DType = FLOAT32) -> list[Tensor]:
    """Gives a node `count` new values of one shape to write whole."""
    maker.targets = tuple(Value(shape, maker, dtype).whole() for _ in range(count))
    return list(maker.targets)


def common_shape(tensors: Sequence[Tensor]) -> Shape:
    shapes = {tensor.shape for tensor in tensors}
    if len(shapes) == 1:
        return shapes.pop()
    rank = max(len(shape) for shape in shapes)
    columns = zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True)
    return tuple(max(column) if 0 not in column else 0 for column in columns)


def _real_type(tensors: Sequence[Tensor]) -> DType:
    return FLOAT64 if any(tensor.dtype == FLOAT64 for tensor in tensors) else FLOAT32


def map_many(
    function: ScalarFunctions, *tensors: Tensor, inner: int | None = None, dtype: DType | None = None
) -> list[Tensor]:
    """Applies a function with several results to each element, broadcasting as NumPy does.

    Without a `dtype` the results are float32, or float64 if an operand is. Integers wrap around to fit theirs.
    """
    shape, dtype = common_shape(tensors), _real_type(tensors) if dtype is None else dtype
    results = tuple(wrapped(result, dtype) for result in function(*loads(tensors)))
    loop = Loop(shape=shape, operands=tuple(t.broadcast(shape) for t in tensors), results=results, inner=inner)
    return produce(loop, shape, len(results), dtype)


def map(function: ScalarFunction, *tensors: Tensor, inner: int | None = None, dtype: DType | None = None) -> Tensor:
    return map_many(lambda *xs: [function(*xs)], *tensors, inner=inner, dtype=dtype)[0]


def copy(x: Tensor, inner: int | None = None) -> Tensor:
    return produce(Loop(shape=x.shape, operands=(x,), results=(*loads([x]),), inner=inner), x.shape, 1, x.dtype)[0]


def add(*tensors: Tensor) -> Tensor:
    """The sum, from left to right."""
    total = tensors[0]
    for tensor in tensors[1:]:
        total = map(lambda a, b: a + b, total, tensor, dtype=total.dtype)
    return total


def integers(shape: Sequence[int], steps: Sequence[int], start: int = 0) -> Tensor:
    """Integers that take no memory: element i is start + i . steps."""
    return INTEGERS.whole().view(shape, [(0, step) for step in steps], [start])


def coordinate(shape: Sequence[int], axis: int) -> Tensor:
    return integers(shape, [int(k == axis) for k in range(len(shape))])


def positions(shape: Sequence[int]) -> Tensor:
    """Each element's row-major position."""
    return integers(shape, row_major_strides(shape))


def ratio(numerator: int, denominator: int) -> Tensor:
    """`number(numerator / denominator)`, for sizes."""
    return integers((), (), float_bits(numerator, denominator))


def number(value: float) -> Tensor:
    """A float's bits as a kernel argument, to be read with `from_bits`.

    For numbers that vary with the input's size: a constant in an expression is compiled into the kernel.
    """
    whole: Any = value
    return integers((), (), float_bits(whole) if is_symbolic(whole) else int(np.float32(value).view(np.int32)))


def full(shape: Sequence[int], value: float, dtype: DType = FLOAT32) -> Tensor:
    if dtype == FLOAT32:
        return map(from_bits, number(value).broadcast(shape))
    return copy(literal(value, dtype).broadcast(shape))


def literal(array: ArrayLike, dtype: DType = FLOAT32) -> Tensor:
    numbers = np.array(array, dtype)
    return produce(Literal(numbers), numbers.shape, 1, dtype)[0]


def tabulated(
    function: Callable[..., ArrayLike], sizes: Sequence[int], shape: Sequence[int], dtype: DType = FLOAT32
) -> Tensor:
    """The literal `function(*sizes)`, which fixes no size. The function gets real ints, and must keep no tensor."""
    if is_symbolic(*sizes):
        return produce(LateLiteral(function, tuple(sizes)), shape, 1, dtype)[0]
    return literal(np.reshape(function(*sizes), fixed(shape)), dtype)


def reshape(x: Tensor, shape: Sequence[int]) -> Tensor:
    if math.prod(shape) != x.size:
        raise ModelError(f"shape {x.shape} has {x.size} elements, but shape {tuple(shape)} has {math.prod(shape)}")
    if stays_equal(x.shape, tuple(shape)):
        return x
    axes = [axis for axis, extent in enumerate(x.shape) if extent != 1]
    if stays_equal([x.shape[axis] for axis in axes], [extent for extent in shape if extent != 1]):
        return x.arranged(shape, [None if extent == 1 else axes.pop(0) for extent in shape])
    return produce(Reshape(x), shape, 1, x.dtype)[0]


def window(
    x: Tensor, shape: Sequence[int], axis_steps: Sequence[AxisStep], origin: Sequence[int], fill: float = 0.0
) -> Tensor:
    """Like `x.view`, but whatever lies outside x reads as `fill`."""
    if 0 in shape or not axes_outside(x.shape, shape, axis_steps, origin):
        return x.view(shape, axis_steps, origin)
    if not x.is_whole:  # outside a part of a value lie its neighbours, not the fill
        x = copy(x)
    axis_steps = [
        BROADCAST if extent == 1 or not step else (axis, step)
        for extent, (axis, step) in zip(shape, axis_steps, strict=True)
    ]
    if x.dtype == FLOAT16:  # which is loaded as its bits
        fill = int(np.float16(fill).view(np.uint16))
    elif x.dtype.kind in "iu" and x.dtype.itemsize < 4:  # a GPU loads these into wider registers
        fill = int(np.int64(fill).astype(x.dtype))
    return Tensor(x.value, tuple(shape), tuple(origin), tuple(axis_steps), fill)


def pad(x: Tensor, before: Sequence[int], shape: Sequence[int], fill: float = 0.0) -> Tensor:
    """A view of the given shape that holds x at `before`, and `fill` around it."""
    return window(x, shape, [(axis, 1) for axis in range(x.ndim)], [-count for count in before], fill)


def assemble(shape: Sequence[int], pieces: Sequence[Tensor], places: Sequence[Callable[[Tensor], Tensor]]) -> Tensor:
    """Writes each piece to the view of the result that its function picks. The rest is zero."""
    assembly = Assembly(tuple(pieces))
    result = Value(shape, assembly, pieces[0].dtype if pieces else FLOAT32).whole()
    assembly.targets = tuple(place(result) for place in places)
    return result


def concatenate(pieces: Sequence[Tensor], axis: int) -> Tensor:
    if len(pieces) == 1:
        return pieces[0]
    assembly = Assembly(tuple(pieces))
    shape = replaced(pieces[0].shape, axis, sum(piece.shape[axis] for piece in pieces))
    result = Value(shape, assembly, pieces[0].dtype).whole()
    targets, start = [], 0
    for piece in pieces:
        targets.append(result.part(axis, start, piece.shape[axis]))
        if targets[-1].shape != piece.shape:
            raise ModelError(f"shapes {pieces[0].shape} and {piece.shape} differ outside axis {axis}")
        start += piece.shape[axis]
    assembly.targets = tuple(targets)
    return result


def merged(x: Tensor, axis: int, count: int) -> Tensor:
    """Copies x with `count` axes, from `axis` on, joined into one. Unlike `reshape`, it suits any layout."""
    loop = Loop(shape=x.shape, operands=(x,), results=(*loads([x]),))
    extents = x.shape[axis : axis + count]
    result = Value((*x.shape[:axis], math.prod(extents), *x.shape[axis + count :]), loop, x.dtype).whole()
    loop.targets = (result.split(axis, *extents),)
    return result


def fold(
    step: ScalarFunctions,
    initial: Sequence[float],
    *tensors: Tensor,
    axes: int,
    inner: int | None = None,
    dtype: DType | None = None,
) -> list[Tensor]:
    """Runs `states = step(*states, *elements)` over the last `axes` axes, in row-major order. Types are as in a map."""
    spanned, dtype = common_shape(tensors), _real_type(tensors) if dtype is None else dtype
    shape, depth = spanned[: len(spanned) - axes], spanned[len(spanned) - axes :]
    states = tuple(state(i, KINDS[dtype]) for i in range(len(initial)))
    loop = Loop(
        shape=shape,
        depth=depth,
        operands=tuple(tensor.broadcast(spanned) for tensor in tensors),
        initial=tuple(initial),
        steps=tuple(wrapped(result, dtype) for result in step(*states, *loads(tensors))),
        results=states,
        inner=inner,
    )
    return produce(loop, shape, len(states), dtype)


def contract(
    left: Tensor,
    right: Tensor,
    groups: int,
    axes: int,
    shape: Shape,
    place: Callable[[Tensor], Tensor],
    blocks: Blocks | None = None,
) -> Tensor:
    """Sums left * right over the last `axes` axes into the view `place` of a new tensor; see `Contraction`.

    A uint32 on the left and an int32 on the right are words of four bytes each.
    """
    dtype = FLOAT32 if blocks else right.dtype
    if 0 in left.shape:
        return full(shape, 0, dtype)
    if left.dtype == dtype != FLOAT32:  # these have no tuned kernel, so their products are added one by one
        sums = fold(lambda total, a, b: [total + a * b], [0], left, right, axes=axes, dtype=left.dtype)
        return assemble(shape, sums, [place])
    if not (blocks or all(lies_inside(t.value.shape, t.shape, t.axis_steps, t.origin) for t in (left, right))):
        raise ValueError("a contraction's factors must be padded by copying")
    outer, depth = left.shape[: left.ndim - axes], left.shape[left.ndim - axes :]
    results = (state(0, KINDS[dtype]),)
    product = Contraction(
        shape=outer, depth=depth, left=left, right=right, groups=groups, blocks=blocks, operands=(), results=results
    )
    result = Value(shape, product, dtype).whole()
    product.targets = (place(result),)
    return result


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """(..., K) times (K, N)."""
    *rows, depth = a.shape
    shape, leading = (*rows, b.shape[1]), range(len(rows))
    if depth != b.shape[0]:
        raise ModelError(f"cannot multiply shape {a.shape} by shape {b.shape}")
    left = a.arranged((*shape, depth), [*leading, None, len(rows)])
    right = b.arranged((*shape, depth), [*(None for _ in leading), 1, 0])
    return contract(left, right, 0, 1, shape, lambda result: result)


def as_index(x: Scalar) -> Scalar:
    """x as an int, which is negative if x does not fit."""
    if x.kind == "long":
        return select((x < 0) | (x >= 2**31), -1, convert(x, "int"))
    return x if x.kind == "int" else to_int(x)


def gather(source: Tensor, axis: int, indices: Tensor, fill: float = 0.0) -> Tensor:
    """NumPy's take_along_axis, with broadcasting. Indices are truncated; one out of range gives `fill`."""
    source = source if source.is_whole else copy(source)
    line = Tensor(source.value, replaced(source.shape, axis, 1), source.origin, _without(source.axis_steps, axis), fill)
    shape = common_shape([line, indices])
    loop = Loop(
        shape=shape,
        operands=(line.broadcast(shape), indices.broadcast(shape)),
        results=(node("lookup", KINDS[source.dtype], as_index(*loads([indices], 1)), detail=0),),
        lookups={0: axis},
    )
    return produce(loop, shape, 1, source.dtype)[0] if source.size else full(shape, fill, source.dtype)


def scatter_add(updates: Tensor, axis: int, indices: Tensor, extent: int) -> Tensor:
    """The transpose of `gather`: adds the updates, in order, into zeros with `extent` entries along the axis."""
    order = [*(k for k in range(updates.ndim) if k != axis), axis]
    operands = (indices.broadcast(updates.shape).transpose(*order), updates.transpose(*order))
    scatter = Scatter(
        shape=operands[1].shape[:-1],
        depth=operands[1].shape[-1:],
        operands=operands,
        steps=(as_index(*loads(operands[:1])), load(1)),
        results=(),
        axis=axis,
    )
    result = Value(replaced(updates.shape, axis, extent), scatter).whole()
    scatter.targets = (result.arranged(scatter.shape, order[:-1]),)
    return result


def _without(axis_steps: tuple[AxisStep, ...], axis: int) -> tuple[AxisStep, ...]:
    return (*axis_steps[:axis], BROADCAST, *axis_steps[axis + 1 :])
