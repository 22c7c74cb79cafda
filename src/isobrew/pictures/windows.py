"""Distorts a picture, sets it on a canvas, cuts a window and resizes that.

The canvas is never made, and pixels outside the window are never read. The bytes are those of doing each step in full.
"""

import functools
import struct
from collections.abc import Callable, Sequence

import numpy as np

from isobrew.devices.cpu.expressions import emit
from isobrew.ir.scalar import load, to_int
from isobrew.ir.types import Array
from isobrew.limits import MAX_ELEMENTS, require_memory, within

from . import distortion
from .colours import nearest
from .interpolation import WEIGHT_BITS, method, table
from .kernels import BYTES, FLOATS, INTS, LANES, Kernel, address, padded

CHANNELS = 4  # at most: a pixel is one word


def resize_window(
    image: Array,
    window: Sequence[int],
    size: tuple[int, int],
    interpolation: str,
    fill: bytes = b"",
    changes: Sequence[float] = distortion.Distortion(),
    order: Sequence[int] = (0, 1, 2),
) -> Array:
    """From bytes of height x width x channels to channels x `size`.

    The window is a top, left, height and width in the picture's pixels, and may reach past any edge. There it shows
    the canvas's colour `fill`, which is not distorted.
    """
    (top, left, old_height, old_width), (height, width), channels = window, size, image.shape[2]
    pitch, shown = padded(width), image[max(top, 0) : max(top + old_height, 0), max(left, 0) : max(left + old_width, 0)]
    within(max(height * pitch, old_height, old_width), MAX_ELEMENTS, "the number of pixels to resize")
    require_memory(channels * height * pitch)
    words = distortion.distorted_words(shown, changes, order)
    rows, columns, sums, divisor = method(interpolation, (old_height, old_width), size)
    row_taps, row_table = table(rows, old_height, height, sums == "float")
    column_taps, column_table = table(columns, old_width, width, sums == "float")
    old = old_height, old_width, min(top, 0), min(left, 0), *shown.shape[:2], words.shape[1]
    ring, colour = 1 << (row_taps - 1).bit_length(), int.from_bytes(fill, "little")
    new = channels, height, padded(height), pitch, row_taps, column_taps, ring - 1, divisor, colour
    planes, blends = np.empty((channels, height, pitch), np.uint8), np.empty((ring, CHANNELS, pitch), np.int32)
    source = address(words) if words.size else None
    _kernel(sums)(struct.pack("16q", *old, *new), source, row_table, column_table, address(blends), address(planes))
    return planes[:, :, :width]


def compile_kernels() -> None:
    distortion.kernel()
    for sums in "short", "exact", "float":
        _kernel(sums)


@functools.cache
def _kernel(sums: str) -> Callable[..., None]:
    """Blends the columns of each old row once, into a ring of rows, and then those rows."""
    old = "old_height old_width top left shown_height shown_width words_pitch"
    new = "channels height rows_pitch pitch row_taps column_taps ring divisor fill"
    f = Kernel(f"{old} {new}", "words rows columns blends planes")
    element, vector, add, multiply = (
        ("float", FLOATS, "fadd", "fmul") if sums == "float" else ("i32", INTS, "add", "mul")
    )
    totals, word = [f.variable(vector) for _ in range(CHANNELS)], f.variable(INTS)

    def accumulate(total: str, value: str, weight: str, shift: int = 0) -> None:
        term = f.let(f"{multiply} {vector} {value}, {weight}")
        term = f.each("lshr", term, f.splat_index(shift)) if shift else term
        f.store(vector, f.let(f"{add} {vector} {f.load(vector, total)}, {term}"), total)

    def blend_at(row: str | int, channel: str | int, x: str) -> str:
        slot = f.integer("and", row, "%ring")
        return f.at("%blends", f.add(f.multiply(f.add(f.multiply(slot, CHANNELS), channel), "%pitch"), x), "i32")

    def blend_columns(row: str) -> None:
        inside = f.least(f.choose(f.compare("slt", row, 0), "i64", 0, row), f.add("%old_height", -1))
        shown_row = f.add(inside, "%top")
        limit = f.splat_index(f.choose(f.compare("ult", shown_row, "%shown_height"), "i64", "%shown_width", 0))
        start = f.at("%words", f.multiply(shown_row, "%words_pitch"), "i32")
        with f.loop(0, "%pitch", LANES) as x:
            first = f.load(INTS, f.at("%columns", x, "i32"))
            for total in totals:
                f.store(vector, "zeroinitializer", total)
            with f.loop(0, "%column_taps") as tap:
                columns = f.each("add", first, f.splat_index(tap))
                columns = f.clamp(columns, f.splat_index(0), f.splat_index(f.add("%old_width", -1)))
                columns = f.each("add", columns, f.splat_index("%left"))
                shown = f.each("icmp ult", columns, limit)
                f.store(INTS, f.splat_index("%fill"), word)
                with f.when(f.call("i1", f"llvm.vector.reduce.or.v{LANES}i1", (f.bools, shown))):
                    f.store(INTS, f.gather(start, columns, shown, f.splat_index("%fill")), word)
                weight = f.load(vector, f.at("%columns", f.add(f.multiply(f.add(tap, 1), "%pitch"), x), "i32"))
                for channel, total in enumerate(totals):
                    value = f.byte(f.load(INTS, word), f.splat_index(8 * channel))
                    accumulate(total, f.let(f"sitofp {INTS} {value} to {FLOATS}") if sums == "float" else value, weight)
            for channel, total in enumerate(totals):
                blend = f.load(vector, total)
                blend = f.each("lshr", blend, f.splat_index(4)) if sums == "short" else blend
                f.store(vector, blend, blend_at(row, channel, x))

    def rounded(total: str) -> str:
        if sums == "float":
            scale = f.splat("float", f.let(f"fdiv float 1.0, {f.let('sitofp i64 %divisor to float')}"))
            return emit(f, (to_int(nearest(load(0) * load(1))),), lambda node: (total, scale)[node.detail])[0]
        shift = 2 if sums == "short" else 2 * WEIGHT_BITS
        return f.each("ashr", f.each("add", total, f.splat_index(1 << shift - 1)), f.splat_index(shift))

    def blend_rows(first: str, y: str) -> None:
        with f.loop(0, "%pitch", LANES) as x:
            for total in totals:
                f.store(vector, "zeroinitializer", total)
            with f.loop(0, "%row_taps") as tap:
                weight = f.load(element, f.at("%rows", f.add(f.multiply(f.add(tap, 1), "%rows_pitch"), y), "i32"))
                for channel, total in enumerate(totals):
                    blend = f.load(vector, blend_at(f.add(first, tap), channel, x))
                    accumulate(total, blend, f.splat(element, weight), 16 if sums == "short" else 0)
            for channel, total in enumerate(totals):
                with f.when(f.compare("slt", channel, "%channels")):
                    pixels = f.clamp(rounded(f.load(vector, total)), f.splat_index(0), f.splat_index(255))
                    place = f.add(f.multiply(f.add(f.multiply("%height", channel), y), "%pitch"), x)
                    f.store(BYTES, f.let(f"trunc {INTS} {pixels} to {BYTES}"), f.at("%planes", place, "i8"), 1)

    latest = f.variable("i64")  # the last row whose columns were blended
    f.store("i64", -(2**31), latest)
    with f.loop(0, "%height") as y:
        first = f.table("%rows", y)
        with f.loop(first, f.add(first, "%row_taps")) as row, f.when(f.compare("sgt", row, f.load("i64", latest))):
            blend_columns(row)
            f.store("i64", row, latest)
        blend_rows(first, y)
    return f.compiled()
