"""OpenCV's colour spaces for bytes. A pixel is three floats that hold whole numbers."""

from collections.abc import Callable

import numpy as np

from isobrew.ir.evaluate import evaluate
from isobrew.ir.scalar import Scalar, load, maximum, minimum, select
from isobrew.ir.types import Array

Pixel = tuple[Scalar, Scalar, Scalar]
NO_FRACTION = 1.5 * 2**23  # a float32 of this size has no bits below 1


def nearest(x: Scalar) -> Scalar:
    """The nearest whole number, and at a tie the even one."""
    return (x + NO_FRACTION) - NO_FRACTION


def to_byte(x: Scalar) -> Scalar:
    return nearest(minimum(maximum(x, 0), 255))


def _descaled(x: Scalar, bits: int) -> Scalar:
    """floor(x / 2^bits + 1/2), for a whole x."""
    return nearest((x + 0.5) * 2.0**-bits)


def to_hsv(blue: Scalar, green: Scalar, red: Scalar) -> Pixel:
    """V = max, S = 255 (max - min) / max, and H in 180 steps. The reciprocals are rounded to 12 bits."""
    value = maximum(maximum(blue, green), red)
    spread = value - minimum(minimum(blue, green), red)
    saturation = _descaled(spread * nearest(255 * 4096 / maximum(value, 1)), 12)
    other = select(value.equals(green), blue - red + 2 * spread, red - green + 4 * spread)
    hue = _descaled(select(value.equals(red), green - blue, other) * nearest(30 * 4096 / maximum(spread, 1)), 12)
    return select(hue < 0, hue + 180, hue), saturation, value


def from_hsv(hue: Scalar, saturation: Scalar, value: Scalar) -> Pixel:
    """Each channel is V (1 - S f), where f rises from 0 to 1 between 30 and 60 steps away from the channel's hue."""
    hue, step = select(hue < 180, hue, hue - 180), value * saturation * (1 / (255 * 30))

    def channel(own_hue: int) -> Scalar:
        distance = 90 - abs(abs(hue - own_hue) - 90)  # the shorter way round
        return nearest(value - step * minimum(maximum(distance - 30, 0), 30))

    return channel(120), channel(60), channel(0)


def to_ycrcb(blue: Scalar, green: Scalar, red: Scalar) -> Pixel:
    luma = _descaled(1868 * blue + 9617 * green + 4899 * red, 14)
    cr, cb = _descaled((red - luma) * 11682, 14), _descaled((blue - luma) * 9241, 14)
    return luma, to_byte(cr + 128), to_byte(cb + 128)


def from_ycrcb(luma: Scalar, cr: Scalar, cb: Scalar) -> Pixel:
    cr, cb = cr - 128, cb - 128
    blue, green, red = (to_byte(luma + _descaled(x, 14)) for x in (29049 * cb, -5636 * cb - 11698 * cr, 22987 * cr))
    return blue, green, red


def convert(function: Callable[[Scalar, Scalar, Scalar], Pixel], planes: Array) -> Array:
    """Applies one of the functions above to bytes of 3 x height x width."""
    return np.array(evaluate(function(load(0), load(1), load(2)), lambda node: planes[node.detail]), np.uint8)
