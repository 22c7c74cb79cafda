"""The arrays that a plugin's layer computes with."""

from __future__ import annotations

import math
import numbers
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn, TypeAlias

import numpy as np

from isobrew.errors import ModelError, require
from isobrew.ir import primitives, scalar
from isobrew.ir.extent import Extent
from isobrew.ir.scalar import Scalar, to_float
from isobrew.nn import taped_sums, taped_views
from isobrew.nn.expressions import Expression
from isobrew.nn.shapes import axis_of
from isobrew.nn.tape import Taped, mapped

Axes: TypeAlias = int | Sequence[int] | None


def taped(x: object) -> Taped:
    """A tensor's record, or a constant's. An extent stays an argument of its kernel, which then serves all sizes."""
    if isinstance(x, Tensor):
        return x._taped
    if isinstance(x, Extent):
        size: Any = x
        return Taped(Expression(to_float(scalar.load(0, "int")), (primitives.integers((), (), size),)))
    if not isinstance(x, np.ndarray | numbers.Real):
        raise TypeError(f"expected a Tensor, a NumPy array or a number, but got a {type(x).__name__}")
    return Taped(primitives.literal(np.asarray(x)))


def apply(function: Callable[..., scalar.Operand], *operands: object) -> Tensor:
    """Maps a function of the scalar language. Plain numbers are compiled into it."""

    def with_numbers(*elements: Scalar) -> scalar.Operand:
        remaining = iter(elements)
        return function(
            *(scalar.constant(float(x)) if isinstance(x, numbers.Real) else next(remaining) for x in operands)
        )

    return Tensor(mapped(with_numbers, *(taped(x) for x in operands if not isinstance(x, numbers.Real))))


def is_true(x: Scalar) -> Scalar:
    was_condition = x.op == "select" and x is to_float(x.args[0])
    return x.args[0] if was_condition else ~x.equals(0)


def _both_ways(function: Callable[[Scalar, Scalar], Scalar]) -> tuple[Callable[[Tensor, Any], Tensor], ...]:
    return lambda self, other: apply(function, self, other), lambda self, other: apply(function, other, self)


class Tensor:
    """An array of float32 that has a shape but no numbers yet: what is done to it is recorded, and then compiled.

    Operators, indexing and methods follow NumPy's. A comparison gives 1 or 0.
    """

    __slots__ = ("_taped",)
    __array_ufunc__ = None  # so that `array * tensor` comes here

    def __init__(self, record: Taped) -> None:
        if not isinstance(record, Taped):
            raise TypeError("a Tensor comes from a layer's bottoms and blobs; use a NumPy array for a constant")
        self._taped = record

    @property
    def shape(self) -> tuple[int, ...]:
        return self._taped.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    __add__, __radd__ = _both_ways(operator.add)
    __sub__, __rsub__ = _both_ways(operator.sub)
    __mul__, __rmul__ = _both_ways(operator.mul)
    __truediv__, __rtruediv__ = _both_ways(operator.truediv)
    __lt__, __gt__ = _both_ways(lambda a, b: to_float(a < b))
    __le__, __ge__ = _both_ways(lambda a, b: to_float(a <= b))
    __and__, __rand__ = _both_ways(lambda a, b: to_float(is_true(a) & is_true(b)))
    __or__, __ror__ = _both_ways(lambda a, b: to_float(is_true(a) | is_true(b)))

    def __neg__(self) -> Tensor:
        return apply(operator.neg, self)

    def __abs__(self) -> Tensor:
        return apply(operator.abs, self)

    def __invert__(self) -> Tensor:
        return apply(lambda x: to_float(~is_true(x)), self)

    def equals(self, other: Any) -> Tensor:
        return apply(lambda a, b: to_float(a.equals(b)), self, other)

    def __matmul__(self, other: Any) -> Tensor:
        right = taped(other)
        require(
            self.ndim > 1 and len(right.shape) > 1,
            f"@ needs two axes or more on each side, but has shapes {self.shape} and {right.shape}",
        )
        return Tensor(taped_sums.product(self._taped, right))

    def __rmatmul__(self, other: Any) -> Tensor:
        return Tensor(taped(other)) @ self

    def sum(self, axis: Axes = None, keepdims: bool = False) -> Tensor:
        return self._reduced(taped_sums.total, axis, keepdims)

    def mean(self, axis: Axes = None, keepdims: bool = False) -> Tensor:
        return self.sum(axis, keepdims) / math.prod(self.shape[k] for k in self._axes(axis))

    def max(self, axis: Axes = None, keepdims: bool = False) -> Tensor:
        """Equal maxima share the gradient."""
        return self._reduced(taped_sums.largest, axis, keepdims)

    def reshape(self, *shape: Any) -> Tensor:
        """One extent may be -1."""
        extents = whole_numbers("a shape", shape[0] if len(shape) == 1 and isinstance(shape[0], Sequence) else shape)
        unknown, known = [k for k, n in enumerate(extents) if n < 0], math.prod(n for n in extents if n >= 0)
        require([extents[k] for k in unknown] in ([], [-1]), f"a tensor cannot have shape {extents}")
        rest = math.prod(self.shape) // known if unknown and known else 0
        return Tensor(
            taped_views.reshaped(self._taped, tuple(rest if k in unknown else n for k, n in enumerate(extents)))
        )

    def transpose(self, *axes: Any) -> Tensor:
        given = axes[0] if len(axes) == 1 else axes or range(self.ndim)[::-1]
        order = self._axes(given)
        require(len(order) == self.ndim, f"the order {tuple(order)} must name each axis of shape {self.shape}")
        return Tensor(taped_views.arranged(self._taped, order))

    def __getitem__(self, index: Any) -> Tensor:
        """Whole numbers, slices, None and `...`."""
        items = list(index) if isinstance(index, tuple) else [index]
        if not all(
            item is None or item is ... or isinstance(item, slice | int | np.integer | Extent) for item in items
        ):
            raise TypeError(
                "a Tensor's index holds whole numbers, slices, None and ...; for arrays use take_along_axis"
            )
        dots = [k for k, item in enumerate(items) if item is ...]
        missing = self.ndim - sum(item is not None and item is not ... for item in items)
        require(missing >= 0 and len(dots) < 2, f"the index {index} does not fit shape {self.shape}")
        place = dots[0] if dots else len(items)
        items[place : place + 1] = [slice(None)] * missing
        picks = [item for item in items if item is not None]
        x = self._taped
        if not all(isinstance(pick, slice) and pick.start is pick.stop is pick.step is None for pick in picks):
            starts, steps, shape = zip(*map(_span, picks, self.shape), strict=True)
            x = taped_views.sliced(x, starts, steps, shape)
        own = iter(range(self.ndim))
        sources = [(item, None if item is None else next(own)) for item in items]
        return Tensor(
            taped_views.arranged(x, [axis for item, axis in sources if item is None or isinstance(item, slice)])
        )

    def _axes(self, axis: Axes) -> list[int]:
        given = range(self.ndim) if axis is None else axis if isinstance(axis, Sequence) else [axis]
        axes = [axis_of(self.shape, k) for k in whole_numbers("axes", given)]
        require(len(set(axes)) == len(axes), f"an axis is named twice in {axis}")
        return axes

    def _reduced(self, reduce: Callable[[Taped, Sequence[int]], Taped], axis: Axes, keepdims: bool) -> Tensor:
        axes = self._axes(axis)
        y = reduce(self._taped, axes)
        return Tensor(y if keepdims else taped_views.arranged(y, [k for k in range(self.ndim) if k not in axes]))

    def __iter__(self) -> Iterator[Tensor]:
        require(self.ndim, "a tensor without axes has no items")
        return (self[k] for k in range(self.shape[0]))

    def __repr__(self) -> str:
        return f"<Tensor of shape {self.shape}>"

    def __eq__(self, other: object) -> NoReturn:
        raise TypeError("compare tensors with x.equals(y)")

    def __pow__(self, other: object) -> NoReturn:
        raise TypeError("a Tensor has no **: use power(x, y), or x * x for a square")

    __rpow__ = __pow__

    def __bool__(self) -> NoReturn:
        raise TypeError("a Tensor has no numbers yet: use select(condition, a, b) instead of `if`")

    def __array__(self, *arguments: Any, **options: Any) -> NoReturn:
        raise TypeError("a Tensor has no numbers yet: use the functions of isobrew.extend instead of NumPy's")


def whole_numbers(what: str, values: Sequence[Any]) -> tuple[int, ...]:
    if not all(isinstance(n, int | np.integer | Extent) for n in values):
        raise TypeError(f"{what} takes whole numbers, not {tuple(values)}")
    found: list[Any] = [n if isinstance(n, Extent) else int(n) for n in values]
    return tuple(found)


def _span(pick: Any, extent: int) -> tuple[int, int, int]:
    """The first index, the step and the count. `slice.indices` would fix a symbolic extent."""
    if not isinstance(pick, slice):
        (position,) = whole_numbers("an index", [pick])
        require(-extent <= position < extent, f"the index {position} is out of range for an axis of {extent}")
        return position + extent if position < 0 else position, 1, 1
    step = 1 if pick.step is None else operator.index(pick.step)
    require(step, "a slice's step cannot be 0")
    low, high = (0, extent) if step > 0 else (-1, extent - 1)

    def clamped(given: Any, default: int) -> int:
        if given is None:
            return default
        (end,) = whole_numbers("a slice", [given])
        return max(end + extent, low) if end < 0 else min(end, high)

    start, stop = clamped(pick.start, low if step > 0 else high), clamped(pick.stop, high if step > 0 else low)
    count = -((start - stop) // step) if step > 0 else -((stop - start) // -step)
    if count <= 0:
        raise ModelError(f"the slice {pick.start}:{pick.stop} leaves nothing of an axis of {extent}")
    return start, step, count
