"""Changes of brightness, contrast, saturation and hue, made as a picture is copied into one word for each pixel."""

import functools
import struct
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from isobrew.devices.cpu.expressions import emit
from isobrew.ir.scalar import Scalar, load
from isobrew.ir.types import Array

from .colours import Pixel, from_hsv, to_byte, to_hsv
from .kernels import BYTES, FLOATS, INTS, LANES, Kernel, address, padded


class Distortion(NamedTuple):
    """The steps in their order. Each ends in bytes, and is left out at its default."""

    brightness: float = 0  # added
    first_contrast: float = 1  # a factor, as are the next and the last contrast
    saturation: float = 1
    hue: float = 0  # added, in 180 steps a turn
    last_contrast: float = 1


def _brighter(pixel: Pixel, amount: Scalar) -> Sequence[Scalar]:
    return [to_byte(x + amount) for x in pixel]


def _stronger(pixel: Pixel, factor: Scalar) -> Sequence[Scalar]:
    return [to_byte(x * factor) for x in pixel]


def _saturated(pixel: Pixel, factor: Scalar) -> Sequence[Scalar]:
    hue, saturation, value = to_hsv(*pixel)
    return from_hsv(hue, to_byte(saturation * factor), value)


def _turned(pixel: Pixel, amount: Scalar) -> Sequence[Scalar]:
    hue, saturation, value = to_hsv(*pixel)
    return from_hsv(to_byte(hue + amount), saturation, value)


STEPS = _brighter, _stronger, _saturated, _turned, _stronger


def distorted_words(image: Array, distortion: Sequence[float], order: Sequence[int] = (0, 1, 2)) -> Array:
    """From bytes of height x width x 1, 3 or 4 channels, rows of whole vectors of words, whose low byte is channel 0.

    `order` says where each of the first three channels goes. A fourth stays as it is.
    """
    height, width, channels = image.shape
    words = np.empty((height, padded(width)), np.uint32)
    if words.size:
        down, across, deep = image.strides
        if channels == 1:
            deep = 0  # grey is three equal channels
        sizes = struct.pack("9q5f", height, width, channels, down, across, deep, *order, *distortion)
        kernel()(sizes, image.ctypes.data, address(words))
    return words


@functools.cache
def kernel() -> Callable[..., None]:
    f = Kernel("height width channels down across deep to0 to1 to2", "image words")
    amounts = [f.load("float", f.at(f.at("%sizes", 9, "i64"), k), 1) for k in range(len(STEPS))]
    pixel = [f.variable(INTS) for _ in range(4)]
    pitch = f.integer("and", f.add("%width", LANES - 1), -LANES)
    # The JPEG decoder's layout. Its last word may end the buffer a byte early, so that vector is read byte by byte.
    layout = [f.compare("eq", *pair) for pair in (("%across", 4), ("%deep", -1), ("%channels", 3))]
    is_packed = functools.reduce(lambda a, b: f.let(f"and i1 {a}, {b}"), layout)

    def read_words(start: str) -> None:
        words = f.load(INTS, f.at(start, -2, "i8"), 1)
        for variable, bit in zip(pixel, (16, 8, 0, 24), strict=True):
            f.store(INTS, f.byte(words, f.splat_index(bit)), variable)

    def read_bytes(start: str, x: str) -> None:
        lanes = f.clamp(f.lane_numbers, f.splat_index(0), f.splat_index(f.add(f.integer("sub", "%width", x), -1)))
        offsets, every = f.each("mul", lanes, f.splat_index("%across")), f.splat("i1", "true")
        for channel, variable in enumerate(pixel):
            f.store(INTS, "zeroinitializer", variable)
            with f.when(f.compare("eq", "%channels", 4) if channel == 3 else None):
                found = f.gather(f.at(start, f.multiply("%deep", channel), "i8"), offsets, every, "poison", "i8")
                f.store(INTS, f.let(f"zext {BYTES} {found} to {INTS}"), variable)

    def apply(step: Callable[[Pixel, Scalar], Sequence[Scalar]], amount: str) -> None:
        given = [f.let(f"sitofp {INTS} {f.load(INTS, variable)} to {FLOATS}") for variable in pixel[:3]]
        given.append(f.splat("float", amount))
        results = emit(f, tuple(step((load(0), load(1), load(2)), load(3))), lambda node: given[node.detail])
        for variable, result in zip(pixel, results, strict=False):
            f.store(INTS, f.let(f"fptosi {FLOATS} {result} to {INTS}"), variable)

    with f.loop(0, "%height") as y, f.loop(0, "%width", LANES) as x:
        start = f.at("%image", f.add(f.multiply(y, "%down"), f.multiply(x, "%across")), "i8")
        is_whole = f.let(f"and i1 {is_packed}, {f.compare('slt', f.add(x, LANES), '%width')}")
        with f.when(is_whole):
            read_words(start)
        with f.when(f.let(f"xor i1 {is_whole}, true")):
            read_bytes(start, x)
        for step, amount, default in zip(STEPS, amounts, Distortion(), strict=True):
            with f.when(f.let(f"fcmp one float {amount}, {default:.1f}")):
                apply(step, amount)
        word = f.splat_index(0)
        for variable, place in zip(pixel, ("%to0", "%to1", "%to2", "3"), strict=True):
            word = f.each("or", word, f.each("shl", f.load(INTS, variable), f.splat_index(f.multiply(place, 8))))
        f.store(INTS, word, f.at("%words", f.add(f.multiply(y, pitch), x), "i32"))
    return f.compiled()
