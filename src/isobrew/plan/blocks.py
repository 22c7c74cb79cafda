"""Brings the factors of a contraction over blocks into the form that kernels read: words of two wholes, all in bounds.

An exact sum has no order, so any two wholes of a block may share a word.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterable

from isobrew.ir import primitives
from isobrew.ir.extent import greatest
from isobrew.ir.half import from_half
from isobrew.ir.nodes import Contraction, nodes_behind, values_written
from isobrew.ir.scalar import Scalar, bits
from isobrew.ir.tensor import Node, Tensor, Value, reach, replaced
from isobrew.ir.types import INT16, INT32

Encoding = Callable[[Scalar], Scalar]  # from a whole's float16 bits to the 16 bits that a device multiplies


def as_float16(whole: Scalar) -> Scalar:
    return whole


def as_int16(whole: Scalar) -> Scalar:
    """The sum has the whole in its last bits. One that does not fit has a unit of NaN, so it may become any number."""
    return bits(from_half(whole) + 1.5 * 2**23)


def with_words(nodes: list[Node], given: Iterable[Value], encode: Encoding) -> list[Node]:
    """It must come before fusion, which then joins the encoding to the rounding.

    Afterwards the last axis of `depth` counts words. The right factor is int32. So is the left one, or else it is
    int16 in a row-major value, and points to the first half of each word.
    """
    known, result = set(given), list[Node]()
    for old in nodes:
        if isinstance(old, Contraction) and old.blocks:
            old = _in_words(old, encode)
            added = nodes_behind(old.factors, known)
            known.update(value for each in added for value in values_written(each))
            result += added
        known.update(values_written(old))
        result.append(old)
    return result


def _in_words(old: Contraction, encode: Encoding) -> Contraction:
    assert old.blocks
    rank = old.left.ndim
    axis = next(k for k in reversed(range(rank)) if old.left.shape[k] > 1)

    def every_other(tensor: Tensor, start: int = 0) -> Tensor:
        steps = [(k, 1 + (k == axis)) for k in range(rank)]
        shape = replaced(tensor.shape, axis, tensor.shape[axis] // 2)
        return tensor.view(shape, steps, replaced((0,) * rank, axis, start))

    def word(low: Scalar, high: Scalar) -> Scalar:
        return (encode(low) & 0xFFFF) | (encode(high) << 16)

    def words(factor: Tensor) -> Tensor:
        """Each whole is joined to the one a step further, wherever the factor may start a word."""
        first, (along, step) = every_other(factor), factor.axis_steps[axis]
        spans = list(reach(first.value.shape, first.shape, first.axis_steps, first.origin))
        strides = [_common_step(first, k) for k in range(len(spans))]
        shape = [(high - low) // stride + 1 for (low, high, _), stride in zip(spans, strides, strict=True)]
        origin = [low for low, _, _ in spans]
        halves = (
            primitives.window(first.value.whole(), shape, list(enumerate(strides)), start)
            for start in (origin, replaced(origin, along, origin[along] + step))
        )
        steps = [(k, by // strides[k] if by else 0) for k, by in first.axis_steps]
        start = [(at - low) // stride for at, low, stride in zip(first.origin, origin, strides, strict=True)]
        return primitives.map(word, *halves, dtype=INT32).view(first.shape, steps, start)

    if old.blocks.on_right:
        left, units = words(old.left), old.blocks.units
    else:
        encoded = primitives.map(encode, old.left.value.whole(), dtype=INT16)
        left, units = every_other(_inside(old.left._replace(value=encoded.value))), _inside(old.blocks.units)
    blocks = old.blocks._replace(units=every_other(units))
    return dataclasses.replace(
        old, left=left, right=words(old.right), blocks=blocks, depth=left.shape[len(old.shape) :]
    )


def _common_step(tensor: Tensor, axis: int) -> int:
    """2 if the tensor reads only every other element along that axis of its value, or else 1."""
    steps = [step for along, step in tensor.axis_steps if step and along == axis]
    return 2 if steps and all(step % 2 == 0 for step in steps) else 1


def _inside(tensor: Tensor) -> Tensor:
    """The same view of a value that has a margin of zeros, in whose middle the old one is computed."""
    if not (axes := tensor.out_of_bounds_axes()):
        return tensor
    value, origin = tensor.value.whole(), list(tensor.origin)
    spans = list(reach(value.shape, tensor.shape, tensor.axis_steps, origin))
    for axis in reversed(axes):
        low, high, extent = spans[axis]
        before, after = greatest(-low, 0), greatest(high + 1 - extent, 0)
        zeros = functools.partial(primitives.full, value=0, dtype=value.dtype)
        margins = [[] if type(n) is int and not n else [zeros(replaced(value.shape, axis, n))] for n in (before, after)]
        value = primitives.concatenate([*margins[0], value, *margins[1]], axis)
        origin[axis] += before
    return Tensor(value.value, tensor.shape, tuple(origin), tensor.axis_steps)
