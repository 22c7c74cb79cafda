"""Images of any rank read between their pixels, at places that data give."""

import functools
from collections.abc import Callable, Sequence

from isobrew.ir import primitives
from isobrew.ir.functions import floor, nearest
from isobrew.ir.lookups import map_with_lookups
from isobrew.ir.primitives import integers, merged
from isobrew.ir.scalar import Scalar, constant, divide_unsigned, fma, maximum, minimum, select, to_int
from isobrew.ir.tensor import Tensor, row_major_strides
from isobrew.ir.types import INT32

Border = Callable[[Scalar, Scalar], Scalar]  # from a pixel and its axis's extent, the pixel to read, or -1 for a zero
TAPS = {"nearest": 1, "linear": 2, "cubic": 4}
FAR = 2.0**30  # places are held within this, so that their pixels fit an int32
CUBIC = -0.75  # the slope of Keys's kernel at 1


def zeros(pixel: Scalar, extent: Scalar) -> Scalar:
    return select((pixel >= 0) & (pixel < extent), pixel, -1)


def clamped(pixel: Scalar, extent: Scalar) -> Scalar:
    return minimum(maximum(pixel, 0), extent - 1)


def mirrored(repeats_edge: bool, pixel: Scalar, extent: Scalar) -> Scalar:
    pixel, period = select(pixel < 0, -pixel - repeats_edge, pixel), 2 * (extent - (not repeats_edge))
    pixel -= divide_unsigned(pixel, period) * maximum(period, 1)
    return select(pixel < extent, pixel, period - repeats_edge - pixel)


def _weights(mode: str, place: Scalar) -> list[Scalar]:
    share = place - floor(place)
    if mode == "linear":
        return [1 - share, share]
    near = [fma(fma(CUBIC + 2, t, -(CUBIC + 3)), t * t, 1.0) for t in (share, 1 - share)]
    return [CUBIC * share * (1 - share) * (1 - share), *near, CUBIC * share * share * (1 - share)]


def _offsets(mode: str, border: Border, place: Scalar, extent: Scalar, stride: Scalar) -> list[Scalar]:
    place = minimum(maximum(select(place.equals(place), place, -FAR), -FAR), FAR)
    first = to_int(nearest(place)) if mode == "nearest" else to_int(floor(place)) + (1 - TAPS[mode] // 2)
    return [border(first + tap, extent) * stride for tap in range(TAPS[mode])]


def sampled(x: Tensor, places: Sequence[Tensor], mode: str, border: Border) -> Tensor:
    """x read at places counted in pixels, one tensor for each of its last axes.

    The result has one axis in their stead, as the places have. Their earlier axes broadcast with those of x.
    """
    axis, taps = x.ndim - len(places), TAPS[mode]
    offsets: list[Tensor] = []
    weights: list[Tensor] = []
    for place, *sizes in zip(places, x.shape[axis:], row_major_strides(x.shape[axis:]), strict=True):
        arguments = (integers((), (), size) for size in sizes)
        offsets += primitives.map_many(functools.partial(_offsets, mode, border), place, *arguments, dtype=INT32)
        weights += primitives.map_many(functools.partial(_weights, mode), place, dtype=x.dtype) if taps > 1 else []

    def blended(read: Callable[[Scalar], Scalar], *elements: Scalar) -> list[Scalar]:
        def along(first: int, start: Scalar) -> Scalar:
            if first == len(offsets):
                return read(start)
            own = elements[first : first + taps]
            total, *rest = (along(first + taps, select((start | at) < 0, -1, start + at)) for at in own)
            shares = elements[len(offsets) + first :]
            for tap, term in enumerate(rest, 1):
                total = fma(term, shares[tap], total * shares[0] if tap == 1 else total)
            return total

        return [along(0, constant(0, "int"))]

    return map_with_lookups(blended, merged(x, axis, len(places)), axis, *offsets, *weights, inner=axis - 1)[0]
