"""Brings the factors of a contraction over blocks into the form that the CPU reads: words of two wholes, all in bounds.

An exact sum has no order, so any two wholes of a block may share a word.
"""

import dataclasses
import functools
import operator
from collections.abc import Callable, Iterable, Mapping

from isobrew.ir import primitives
from isobrew.ir.extent import greatest, hint, is_symbolic, stays_multiple
from isobrew.ir.half import from_half
from isobrew.ir.nodes import Contraction, Loop, nodes_behind, values_written
from isobrew.ir.scalar import Scalar, bits, fma
from isobrew.ir.tensor import Node, Tensor, Value, reach, replaced
from isobrew.ir.types import INT16, INT32, DType

from .operands import Operands, substitute

TO_LAST_BITS = 1.5 * 2**23
LINE = 16  # words in a cache line
SMALL = 2**17  # bytes that are cleared in one kernel sooner than their margins in several
Makers = Mapping[Value, Node]


def as_int16(whole: Scalar) -> Scalar:
    """The sum has the whole in its last bits. One that does not fit has a unit of NaN, so it may become any number."""
    rounded = whole.args[0] if whole.op == "and" else whole
    if rounded.op != "to_half":
        return bits(from_half(whole) + TO_LAST_BITS)
    (x,) = rounded.args  # a whole number already. Beside 2^13 times itself, it keeps the 11 digits that float16 would.
    return bits(fma(x, 2.0**13, x) + fma(x, -(2.0**13), TO_LAST_BITS))


def with_words(nodes: list[Node], given: Iterable[Value]) -> list[Node]:
    """It must come before fusion, which then joins the encoding to the rounding.

    Afterwards the last axis of `depth` counts words. The right factor is int32. So is the left one, or else it is
    int16 in a row-major value, and points to the first half of each word.
    """
    known, result = set(given), list[Node]()
    makers = {value: node for node in nodes for value in values_written(node)}  # a value's own may have been replaced
    for old in nodes:
        if isinstance(old, Contraction) and old.blocks:
            old = _in_words(old, makers)
            added = nodes_behind(old.factors, known)
            known.update(value for each in added for value in values_written(each))
            result += added
        known.update(values_written(old))
        result.append(old)
    return result


def _from_wholes(function: Callable[..., Scalar], views: list[Tensor], dtype: DType, makers: Makers) -> Tensor:
    """A map over views of one value, within its bounds. It rounds the wholes itself, so that they are stored once."""
    maker = makers.get(views[0].value)
    if not (isinstance(maker, Loop) and maker.is_map and len(maker.targets) == 1 and maker.targets[0].is_whole):
        return primitives.map(function, *views, dtype=dtype)
    operands = Operands(Loop(shape=views[0].shape, operands=(), results=()))
    loads = ({i: operands.load(t.through(view)) for i, t in enumerate(maker.operands)} for view in views)
    result = function(*(substitute(maker.results, each)[0] for each in loads))
    return primitives.map(lambda *_: result, *operands.tensors, dtype=dtype)


def _in_words(old: Contraction, makers: Makers) -> Contraction:
    assert old.blocks
    rank = old.left.ndim
    axis = next(k for k in reversed(range(rank)) if old.left.shape[k] > 1)

    def every_other(tensor: Tensor, start: int = 0) -> Tensor:
        steps = [(k, 1 + (k == axis)) for k in range(rank)]
        shape = replaced(tensor.shape, axis, tensor.shape[axis] // 2)
        return tensor.view(shape, steps, replaced((0,) * rank, axis, start))

    def word(low: Scalar, high: Scalar) -> Scalar:
        return (low & 0xFFFF) | (high << 16)

    def encoded(value: Value) -> Tensor:
        return _from_wholes(as_int16, [value.whole()], INT16, makers)

    def words(factor: Tensor, rows: int | None = None) -> Tensor:
        """Each whole is joined to the one a step further, wherever the factor may start a word."""
        first, (along, step) = every_other(factor), factor.axis_steps[axis]
        spans = list(reach(first.value.shape, first.shape, first.axis_steps, first.origin))
        strides = [_common_step(first, k) for k in range(len(spans))]
        shape = [(high - low) // stride + 1 for (low, high, _), stride in zip(spans, strides, strict=True)]
        origin = [low for low, _, _ in spans]
        source = encoded(factor.value) if factor.out_of_bounds_axes() else factor.value.whole()
        halves = [
            primitives.window(source, shape, list(enumerate(strides)), start)
            for start in (origin, replaced(origin, along, origin[along] + step))
        ]
        if source.value is factor.value:
            joined = _from_wholes(lambda *pair: word(*map(as_int16, pair)), halves, INT32, makers)
        else:
            joined = primitives.map(word, *halves, dtype=INT32)
        if rows is not None:
            joined = _spread(joined, first.axis_steps[rows][0])
        steps = [(k, by // strides[k] if by else 0) for k, by in first.axis_steps]
        start = [(at - low) // stride for at, low, stride in zip(first.origin, origin, strides, strict=True)]
        return joined.view(first.shape, steps, start)

    if old.blocks.on_right:
        left, units = words(old.left, len(old.shape) - 2), old.blocks.units
    else:
        left = every_other(_inside(old.left._replace(value=encoded(old.left.value).value)))
        units = _inside(old.blocks.units)
    blocks = old.blocks._replace(units=every_other(units))
    return dataclasses.replace(
        old, left=left, right=words(old.right), blocks=blocks, depth=left.shape[len(old.shape) :]
    )


def _spread(words: Tensor, channels: int) -> Tensor:
    """A new map's result, with room after its channels. A tile takes a few of them from each of many pixels.

    Were those a multiple of 1 KiB apart, they would compete for a few sets of each cache.
    """
    maker, count = words.value.node, words.shape[channels]
    if is_symbolic(count) or count % (16 * LINE):
        return words
    assert maker
    wider = Value(replaced(words.shape, channels, count + LINE), maker, words.dtype)
    maker.targets = (wider.whole().part(channels, 0, count),)
    return maker.targets[0]


def _common_step(tensor: Tensor, axis: int) -> int:
    """2 if the tensor reads only every other element along that axis of its value, or else 1."""
    steps = [step for along, step in tensor.axis_steps if step and along == axis]
    return 2 if steps and stays_multiple(2, *steps) else 1


def _inside(tensor: Tensor) -> Tensor:
    """The same view of a value that has a margin of zeros, in whose middle the old one is computed."""
    if not (axes := tensor.out_of_bounds_axes()):
        return tensor
    value = tensor.value.whole()
    spans = list(reach(value.shape, tensor.shape, tensor.axis_steps, tensor.origin))
    widths = {k: (greatest(-spans[k][0], 0), greatest(spans[k][1] + 1 - spans[k][2], 0)) for k in axes}
    starts = [widths[k][0] if k in axes else 0 for k in range(value.ndim)]
    origin = tuple(map(operator.add, tensor.origin, starts))
    if hint(value.size) * value.dtype.itemsize <= SMALL:
        shape, inner = [n + sum(widths.get(k, ())) for k, n in enumerate(value.shape)], value.shape
        value = primitives.assemble(shape, [value], [lambda whole: whole.view(inner, whole.axis_steps, starts)])
        return Tensor(value.value, tensor.shape, origin, tensor.axis_steps)
    for axis, (before, after) in reversed(widths.items()):
        zeros = functools.partial(primitives.full, value=0, dtype=value.dtype)
        margins = [[] if type(n) is int and not n else [zeros(replaced(value.shape, axis, n))] for n in (before, after)]
        value = primitives.concatenate([*margins[0], value, *margins[1]], axis)
    return Tensor(value.value, tensor.shape, origin, tensor.axis_steps)
