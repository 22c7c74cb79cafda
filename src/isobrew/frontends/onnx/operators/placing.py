"""Operators that put elements in places of their own: OneHot, ReverseSequence, TensorScatter, MaxUnpool and Col2Im."""

from isobrew.errors import require
from isobrew.frontends.onnx.operator import NodeCall, operator
from isobrew.ir import primitives
from isobrew.ir.casts import converted
from isobrew.ir.extent import is_symbolic
from isobrew.ir.integers import remainder
from isobrew.ir.primitives import as_index, coordinate, gather, integers, reshape
from isobrew.ir.scalar import Scalar, convert, minimum, select
from isobrew.ir.tensor import Tensor, replaced
from isobrew.ir.types import INT32, INT64, UINT64
from isobrew.nn.scattering import scattered
from isobrew.nn.shapes import axis_of, checked_shape, count
from isobrew.nn.unpooling import overlapped

from .convolution import _sliding, _windows


def _line(x: Tensor, axis: int) -> Tensor:
    return coordinate(replaced((1,) * x.ndim, axis, x.shape[axis]), axis)


@operator("OneHot", "axis", static="depth", moves_data=True)
def one_hot(call: NodeCall) -> Tensor:
    """An index that is out of range marks nothing."""
    (indices, values), depth = call.tensors, call.number("depth")
    require(0 < depth < 2**31, f"depth {depth} is out of range")
    require(values.size == 2, f"values has shape {values.shape}, but must be two numbers")
    depth, axis = depth if is_symbolic(depth) else int(depth), axis_of((1, *indices.shape), call["axis"])
    shape = checked_shape((*indices.shape[:axis], depth, *indices.shape[axis:]))
    wraps = indices.dtype != UINT64

    def marked(index: Scalar, own: Scalar, depth: Scalar, off: Scalar, on: Scalar) -> Scalar:
        return select(index.equals(convert(select((index < 0) & wraps, own - depth, own), "long")), on, off)

    spread, pair = reshape(converted(indices, INT64), replaced(shape, axis, 1)), reshape(values, (2,))
    operands = spread, coordinate(shape, axis), integers((), (), depth), pair.at(0, 0), pair.at(0, 1)
    return primitives.map(marked, *operands, dtype=values.dtype)


@operator("ReverseSequence", choices={"batch_axis": (0, 1), "time_axis": (0, 1)}, moves_data=True)
def reverse_sequence(call: NodeCall) -> Tensor:
    (x, lengths), batch, time = call.tensors, call["batch_axis"], call["time_axis"]
    require(batch != time, "batch_axis and time_axis must differ")
    require(
        x.ndim > 1 and lengths.shape == (x.shape[batch],),
        f"lengths of shape {lengths.shape} do not fit shape {x.shape}",
    )
    call.require_below(1, x.shape[time] + 1)

    def source(step: Scalar, length: Scalar) -> Scalar:
        return select(step < as_index(length), as_index(length) - 1 - step, step)

    return gather(x, time, primitives.map(source, _line(x, time), reshape(lengths, _line(x, batch).shape), dtype=INT32))


@operator("TensorScatter", "axis", choices={"mode": ("linear", "circular")}, moves_data=True)
def update_cache(call: NodeCall) -> Tensor:
    cache, update = call.tensors[:2]
    axis, starts = axis_of(cache.shape, call["axis"]), call.optional(2) or primitives.full(cache.shape[:1], 0, INT64)
    require(axis, "its axis must not be the batch's")
    require(
        update.ndim == cache.ndim
        and replaced(update.shape, axis) == replaced(cache.shape, axis)
        and update.shape[axis] <= cache.shape[axis]
        and starts.shape == cache.shape[:1],
        f"an update of shape {update.shape} at indices of shape {starts.shape} does not fit shape {cache.shape}",
    )
    if call.optional(2) and call["mode"] == "linear":
        call.require_below(2, cache.shape[axis] - update.shape[axis] + 1)

    def source(place: Scalar, start: Scalar, length: Scalar, given: Scalar) -> Scalar:
        step = remainder(convert(place, "long") - start, convert(length, "long"), INT64, floors=True)
        return select(as_index(step) < minimum(given, length), as_index(step), -1)

    extents = (integers((), (), x.shape[axis]) for x in (cache, update))
    steps = primitives.map(source, _line(cache, axis), reshape(starts, _line(cache, 0).shape), *extents, dtype=INT32)
    written = gather(update, axis, steps)
    return primitives.map(lambda old, new, step: select(step < 0, old, new), cache, written, steps, dtype=cache.dtype)


@operator("MaxUnpool", "kernel_shape strides pads", static="output_shape", moves_data=True)
def max_unpool(call: NodeCall) -> Tensor:
    """An index counts all the elements of the output, as MaxPool's count those of its input."""
    x, indices = call.tensors
    require(x.shape == indices.shape, f"indices of shape {indices.shape} do not fit shape {x.shape}")
    sliding, after = _sliding(call, x, call.ints("kernel_shape"))
    size = (n - first - last for n, first, last in zip(sliding.covered(x.shape[2:]), sliding.pad, after, strict=True))
    shape = checked_shape(call.ints("output_shape") or (*x.shape[:2], *size))
    require(len(shape) == x.ndim and shape[:2] == x.shape[:2], f"output_shape {shape} does not fit shape {x.shape}")
    call.require_below(1, count(shape))
    places, empty = primitives.map(as_index, indices, dtype=INT32), primitives.full((count(shape),), 0, x.dtype)
    return reshape(scattered(empty, 0, reshape(places, (x.size,)), reshape(x, (x.size,))), shape)


@operator("Col2Im", "dilations pads strides", static="image_shape block_shape")
def columns_to_image(call: NodeCall) -> Tensor:
    (x,), size, kernel = call.tensors, checked_shape(call.ints("image_shape")), call.ints("block_shape")
    sliding, _, grid = _windows(call, primitives.number(0).broadcast((1, 1, *size)), kernel)
    require(
        x.ndim == 3 and x.shape[1] % count(kernel) == 0 and x.shape[2] == count(grid),
        f"its input of shape {x.shape} is not {count(grid)} blocks of shape {kernel}",
    )
    return overlapped(x.split(2, *grid).split(1, x.shape[1] // count(kernel), *kernel), sliding, size)
