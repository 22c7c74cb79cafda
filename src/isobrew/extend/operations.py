"""Functions of tensors. Each checks what a plugin gives it, and calls `nn`."""

from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

from isobrew.errors import require
from isobrew.ir import functions, primitives
from isobrew.ir import tensor as ir
from isobrew.ir.arithmetic import DEFAULT, Arithmetic
from isobrew.ir.nodes import nodes_behind, values_read
from isobrew.ir.scalar import load, to_float
from isobrew.ir.tensor import Shape
from isobrew.nn import taped_sums, taped_views
from isobrew.nn.expressions import Expression
from isobrew.nn.shapes import axis_of
from isobrew.nn.sliding import Sliding
from isobrew.nn.tape import Taped

from .tensor import Tensor, apply, taped, whole_numbers

PerAxis = int | Sequence[int]


class TracedLayer(NamedTuple):
    arithmetic: Arithmetic = DEFAULT
    data: frozenset[ir.Value] = frozenset()  # its bottoms, and in `backward` its tops and their diffs
    blobs: frozenset[ir.Value] = frozenset()

    def arithmetic_for(self, filters: Taped) -> Arithmetic:
        """Filters change each other's rounding, which samples must not do. So those made from data are not rounded."""
        if not self.arithmetic.blocks:
            return self.arithmetic
        nodes = nodes_behind([filters.tensor], self.data | self.blobs)
        read = [filters.tensor.value, *(value for node in nodes for value in values_read(node))]
        return self.arithmetic if self.data.isdisjoint(read) else self.arithmetic.unrounded


LAYER: ContextVar[TracedLayer] = ContextVar("layer", default=TracedLayer())  # noqa: B039  (it is immutable)


def stop_gradient(x: Tensor) -> Tensor:
    """x, as a constant to the derived gradient."""
    return Tensor(Taped(taped(x).value))


def floor(x: Tensor) -> Tensor:
    return stop_gradient(apply(functions.floor, x))


def arange(count: int) -> Tensor:
    """0, 1, ..., count - 1. Unlike NumPy's, it serves all sizes with one program."""
    shape = whole_numbers("arange", [count])
    require(shape[0] > 0, f"arange needs a positive count, not {count}")
    return Tensor(Taped(Expression(to_float(load(0, "int")), (primitives.coordinate(shape, 0),))))


def concatenate(tensors: Sequence[Tensor], axis: int) -> Tensor:
    pieces = [taped(x) for x in tensors]
    require(len({len(x.shape) for x in pieces}) == 1, f"cannot join shapes {[x.shape for x in pieces]}")
    return Tensor(taped_views.concatenated(pieces, axis_of(pieces[0].shape, axis)))


def pad(x: Tensor, widths: Sequence[tuple[int, int]], value: float = 0.0) -> Tensor:
    """Adds `value` before and after each of the last axes: `widths` has a pair for each."""
    given = taped(x)
    if not isinstance(widths, Sequence) or not all(isinstance(p, Sequence) and len(p) == 2 for p in widths):
        raise TypeError(f"pad takes a pair (before, after) for each of the last axes, not {widths}")
    untouched = len(given.shape) - len(widths)
    before, after = (whole_numbers("pad", [0] * untouched + [pair[side] for pair in widths]) for side in (0, 1))
    require(untouched >= 0 and all(n >= 0 for n in before + after), f"cannot pad shape {given.shape} by {widths}")
    return Tensor(taped_views.padded(given, before, after, float(value)))


def take_along_axis(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """As NumPy's. Indices are truncated, and one that is negative or too large reads 0."""
    source, places = taped(x), taped(indices)
    require(
        len(source.shape) == len(places.shape),
        f"indices of shape {places.shape} need as many axes as shape {source.shape}",
    )
    return Tensor(taped_sums.gathered(source, axis_of(source.shape, axis), places.tensor))


def _sliding(kernel: Sequence[int], stride: PerAxis, pad: PerAxis, dilation: PerAxis) -> Sliding:
    def per_axis(name: str, given: Any, least: int) -> Shape:
        found = tuple(map(int, whole_numbers(name, given if isinstance(given, Sequence) else [given] * len(kernel))))
        require(
            len(found) == len(kernel) and min(found) >= least,
            f"{name} must be at least {least} on each of {len(kernel)} axes, but is {given}",
        )
        return found

    return Sliding(
        per_axis("the kernel", kernel, 1),
        per_axis("stride", stride, 1),
        per_axis("pad", pad, 0),
        per_axis("dilation", dilation, 1),
    )


def _require_fit(sliding: Sliding, shape: Shape) -> None:
    require(
        len(shape) >= sliding.rank and all(n > 0 for n in sliding.count(shape[-sliding.rank :])),
        f"a window that spans {sliding.span} does not fit shape {shape}",
    )


def windows(x: Tensor, kernel: Sequence[int], stride: PerAxis = 1, dilation: PerAxis = 1) -> Tensor:
    """Views (..., *size) as (..., *count, *kernel): tap t of window o is at o * stride + t * dilation."""
    if not isinstance(kernel, Sequence) or not kernel:
        raise TypeError(f"the kernel has an extent for each of the last axes, such as (3, 3), but is {kernel}")
    given, sliding = taped(x), _sliding(kernel, stride, 0, dilation)
    _require_fit(sliding, given.shape)
    return Tensor(taped_views.windows(given, sliding))


def _require_filters(x: Shape, weights: Shape, groups: int, is_transposed: bool) -> None:
    fits = len(x) == len(weights) > 2 and groups > 0 and weights[0] % groups == 0
    require(
        fits and x[1] == (weights[0] if is_transposed else weights[1] * groups),
        f"weights of shape {weights} in {groups} group(s) do not fit images of shape {x}",
    )


def convolve(
    x: Tensor, weights: Tensor, stride: PerAxis = 1, pad: PerAxis = 0, dilation: PerAxis = 1, groups: int = 1
) -> Tensor:
    """Convolution's sums, for images (batch, channels, *size) and weights (filters, channels / groups, *kernel)."""
    images, filters = taped(x), taped(weights)
    _require_filters(images.shape, filters.shape, groups, is_transposed=False)
    sliding = _sliding(filters.shape[2:], stride, pad, dilation)
    _require_fit(sliding, images.shape)
    return Tensor(taped_sums.convolved(images, filters, sliding, groups, LAYER.get().arithmetic_for(filters)))


def deconvolve(
    x: Tensor, weights: Tensor, stride: PerAxis = 1, pad: PerAxis = 0, dilation: PerAxis = 1, groups: int = 1
) -> Tensor:
    """Deconvolution's sums, for weights (channels, filters / groups, *kernel)."""
    images, filters = taped(x), taped(weights)
    _require_filters(images.shape, filters.shape, groups, is_transposed=True)
    sliding = _sliding(filters.shape[2:], stride, pad, dilation)
    size = tuple(n - 2 * cut for n, cut in zip(sliding.covered(images.shape[2:]), sliding.pad, strict=True))
    require(all(n > 0 for n in size), f"pad {sliding.pad} leaves nothing of images of shape {images.shape}")
    return Tensor(taped_sums.deconvolved(images, filters, sliding, size, groups, LAYER.get().arithmetic_for(filters)))
