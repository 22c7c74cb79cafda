"""OpenCV's rules for resizing pictures of bytes. Pixels meet only integers, so every machine gives the same ones."""

import ctypes
import functools
import struct
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from isobrew.ir.tensor import Shape
from isobrew.ir.types import Array
from isobrew.limits import MAX_ELEMENTS, require_memory, within

LANES = 16
BYTES, SHORTS, INTS, POINTERS = (f"<{LANES} x {kind}>" for kind in ("i8", "i16", "i32", "ptr"))
_address: Any = (ctypes.c_char * 0).from_buffer  # of writable memory, sooner than an array's `ctypes` gives it


class Linear(NamedTuple):
    """Blends two columns in each of two rows, and then the two results, with weights in fixed point.

    At exactly half size OpenCV turns to the mean of 2x2 pixels, which for 1, 3 or 4 channels is what these give too.
    """

    coordinate: str  # the dtype in which positions are worked out
    weight_bits: int
    row_shift: int  # the bits dropped from a blend of columns, which then fits in 16
    term_shift: int  # and from each term of the blend of rows, whose sum is rounded to a byte


LINEAR = Linear("float32", 11, 4, 16)  # cv2.INTER_LINEAR, which Caffe uses
LINEAR_EXACT = Linear("float64", 8, 0, 0)  # cv2.INTER_LINEAR_EXACT


def resize(image: Array, height: int, width: int, rule: Linear = LINEAR, zoom: float | None = None) -> Array:
    """Height x width x channels, of which there are 1, 3 or 4. The result lies plane by plane, as a net takes it.

    With `zoom`, positions follow from that factor and not from the two sizes, as with cv2.resize's fx and fy.
    """
    old_height, old_width, channels = shape = image.shape
    if image.dtype != np.uint8 or channels not in (1, 3, 4) or min(height, width, old_height, old_width) < 1:
        raise ValueError(f"cannot resize {image.dtype} pixels of shape {shape} to {height}x{width}")
    kernel = _kernel(rule)  # even if unused: a prefetching thread that compiled it could block a fork
    if old_height == height and old_width == width:
        return image
    _, across, deep = image.strides
    if (channels > 1 and abs(deep) > 1) or not 3 <= abs(across) * (old_width - 1) < MAX_ELEMENTS:
        image = _interleaved(image)
    pitch, tables = _tables(shape, image.strides, height, width, rule, zoom)
    planes = np.empty((channels, height, pitch), np.uint8)
    blends = bytearray(2 * 2 * channels * pitch)  # two rows, of 16 bits
    kernel(image.ctypes.data, *tables, _address(blends), _address(planes))
    return planes[:, :, :width].transpose(1, 2, 0)


def resize_floats(image: Array, height: int, width: int, zoom: float | None = None) -> Array:
    """INTER_LINEAR in float32, which agrees with OpenCV's to rounding."""
    image = image.astype(np.float32)
    if image.shape[:2] == (height, width):
        return image
    within(height * width, MAX_ELEMENTS, "the number of pixels to resize to")
    for axis, new in (1, width), (0, height):
        positions, weights = _taps(image.shape[axis], new, LINEAR, zoom, axis == 1)
        first, second = weights.reshape(2, new, *[1] * (2 - axis))
        image = image.take(positions[0], axis) * first + image.take(positions[1], axis) * second
    return image


@functools.lru_cache(256)
def _tables(
    shape: Shape, strides: Shape, height: int, width: int, rule: Linear, zoom: float | None
) -> tuple[int, tuple[bytes, ...]]:
    """The length of the result's rows, which are whole vectors, and the kernel's sizes, rows and columns."""
    (old_height, old_width, channels), (down, across, deep), pitch = shape, strides, _padded(width)
    within(height * width, MAX_ELEMENTS, "the number of pixels to resize to")
    require_memory(channels * height * pitch)
    sizes = struct.pack("5q", down, deep, channels, height, pitch)
    columns = _columns(old_width, width, rule, zoom, across, deep * (channels - 1))
    return pitch, (sizes, _rows(old_height, height, rule, zoom), columns)


def _padded(width: int) -> int:
    return -(-width // LANES) * LANES


def _interleaved(image: Array) -> Array:
    """A copy in which each pixel lies within a word of four bytes, and no row is shorter than one."""
    height, width, channels = image.shape
    within((width + 3) * channels, MAX_ELEMENTS, "the number of bytes in a row to resize")
    copy = np.zeros((height, width + 3, channels), np.uint8)[:, :width]
    copy[...] = image
    return copy


def _taps(old: int, new: int, rule: Linear, zoom: float | None, are_columns: bool) -> tuple[Array, Array]:
    """For each new position along an axis, two old positions and their weights: both arrays are 2 x new."""
    centres = ((np.arange(new) + 0.5) * (1 / (zoom or new / old)) - 0.5).astype(rule.coordinate)
    before = np.floor(centres)
    fraction = centres - before
    if are_columns:  # past an edge, rows keep both weights, whose terms are cut short separately
        fraction[(before < 0) | (before >= old - 1)] = 0
    positions = np.add.outer((0, 1), before.astype(np.int64))
    return np.minimum(np.maximum(positions, 0), old - 1), np.array([1 - fraction, fraction])


def _fixed_taps(old: int, new: int, rule: Linear, zoom: float | None, are_columns: bool) -> tuple[Array, Array]:
    positions, weights = _taps(old, new, rule, zoom, are_columns)
    return positions, np.rint(weights * 2**rule.weight_bits)


@functools.lru_cache(1024)
def _rows(old: int, new: int, rule: Linear, zoom: float | None) -> bytes:
    return np.concatenate(_fixed_taps(old, new, rule, zoom, False)).astype(np.int32).tobytes()


@functools.lru_cache(1024)
def _columns(old: int, new: int, rule: Linear, zoom: float | None, across: int, last_channel: int) -> bytes:
    """For each tap, the offset of a word that holds its pixel and stays inside the row, the bit at which the first
    channel starts in that word, and its weight."""
    positions, weights = _fixed_taps(old, new, rule, zoom, True)
    offsets, span = positions * across, (old - 1) * across
    low, high = min(span, 0) + min(last_channel, 0), max(span, 0) + max(last_channel, 0)
    words = np.minimum(offsets + min(last_channel, 0), max(high - 3, low))
    table = np.zeros((6, _padded(new)), np.int32)
    table[:2, new:] = low
    table[:2, :new], table[2:4, :new], table[4:, :new] = words, 8 * (offsets - words), weights
    return table.tobytes()


@functools.cache
def _kernel(rule: Linear) -> Callable[..., None]:
    """Compiled, since NumPy takes longer to resize a picture than to decode it. The call releases the GIL."""
    from isobrew.devices.cpu import open_cpu
    from isobrew.devices.cpu.builder import Int, IrBuilder
    from isobrew.devices.cpu.jit import address_of

    isa = open_cpu(threads=1).isa
    pointers = [f"ptr noalias %{name}" for name in ("image", "sizes", "rows", "columns", "blends", "planes")]
    f = IrBuilder(isa._replace(lanes=LANES), ", ".join(pointers))
    for position, name in enumerate(("down", "deep", "channels", "height", "pitch")):
        f.do(f"%{name} = load i64, ptr {f.at('%sizes', position, 'i64')}")

    def ints(operation: str, a: str, b: str) -> str:
        return f.let(f"{operation} {INTS} {a}, {b}")

    def at(array: str, kind: str, line: Int, x: str) -> str:
        return f.at(array, f.add(f.multiply(line, "%pitch"), x), kind)

    def blend_at(row: str, channel: str, x: str) -> str:
        """The blends of the latest even row and the latest odd one are kept."""
        return at("%blends", "i16", f.add(f.multiply(f.integer("and", row, 1), "%channels"), channel), x)

    def gather(start: str, offsets: str) -> str:
        addresses = POINTERS, f.let(f"getelementptr i8, ptr {start}, {INTS} {offsets}")
        rest = ("i32", 1), (f.bools, f.splat("i1", "true")), (INTS, "poison")
        return f.call(INTS, f"llvm.masked.gather.v{LANES}i32.v{LANES}p0", addresses, *rest)

    def blend_columns(row: str) -> None:
        start = f.at("%image", f.multiply(row, "%down"), "i8")
        with f.loop(0, "%pitch", LANES) as x:
            table = [f.load(INTS, at("%columns", "i32", line, x)) for line in range(6)]
            words = [gather(start, offsets) for offsets in table[:2]]
            with f.loop(0, "%channels") as channel:
                further, total = f.splat_index(f.multiply(f.multiply(channel, "%deep"), 8)), f.splat_index(0)
                for word, bit, weight in zip(words, table[2:4], table[4:], strict=True):
                    shift = ints("and", ints("add", bit, further), f.splat_index(31))  # in range in unused lanes too
                    pixel = ints("and", ints("lshr", word, shift), f.splat_index(255))
                    total = ints("add", total, ints("mul", pixel, weight))
                blend = ints("lshr", total, f.splat_index(rule.row_shift))
                f.store(SHORTS, f.let(f"trunc {INTS} {blend} to {SHORTS}"), blend_at(row, channel, x))

    def blend_rows(rows: list[str], weights: list[str], y: str) -> None:
        shift = 2 * rule.weight_bits - rule.row_shift - rule.term_shift
        with f.loop(0, "%channels") as channel, f.loop(0, "%pitch", LANES) as x:
            total = f.splat_index(1 << shift - 1)
            for row, weight in zip(rows, weights, strict=True):
                factors = f.load(SHORTS, blend_at(row, channel, x)), f.splat("i16", f.let(f"trunc i64 {weight} to i16"))
                term = ints("mul", *(f.let(f"zext {SHORTS} {factor} to {INTS}") for factor in factors))
                total = ints("add", total, ints("lshr", term, f.splat_index(rule.term_shift)))
            pixels = f.let(f"trunc {INTS} {ints('lshr', total, f.splat_index(shift))} to {BYTES}")
            f.store(BYTES, pixels, at("%planes", "i8", f.add(f.multiply(channel, "%height"), y), x))

    latest = f.variable("i64")  # the last row whose columns were blended
    f.store("i64", -1, latest)
    with f.loop(0, "%height") as y:
        table = [f.table("%rows", f.add(f.multiply(line, "%height"), y)) for line in range(4)]
        for row in table[:2]:
            with f.when(f.compare("sgt", row, f.load("i64", latest))):
                blend_columns(row)
                f.store("i64", row, latest)
        blend_rows(table[:2], table[2:], y)
    signature = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * len(pointers))
    return signature(address_of(f.text(), isa))
