"""The step of an integer contraction: each lane adds four products of an unsigned byte and a signed byte, exactly.

The words and the sums travel as the bits of floats, so that the tiles and their driver are the float contraction's.
"""

from .builder import IrBuilder


def add_products(f: IrBuilder, left: str, right: str, total: str) -> str:
    left, right, total = (f.let(f"bitcast {f.floats} {bits} to {f.ints}") for bits in (left, right, total))
    if f.isa.has_vnni:
        total = f.call(f.ints, "llvm.x86.avx512.vpdpbusd.512", (f.ints, total), (f.ints, left), (f.ints, right))
    else:  # in 16 bits, since pmaddubsw would saturate
        for a, b in zip(_widened(f, left, "lshr"), _widened(f, right, "ashr"), strict=True):
            total = f.let(f"add {f.ints} {total}, {paired_products(f, a, b)}")
    return f.let(f"bitcast {f.ints} {total} to {f.floats}")


def add_sums(f: IrBuilder, a: str, b: str) -> str:
    a, b = (f.let(f"bitcast {f.floats} {bits} to {f.ints}") for bits in (a, b))
    return f.let(f"bitcast {f.ints} {f.let(f'add {f.ints} {a}, {b}')} to {f.floats}")


def _shorts(f: IrBuilder) -> str:
    return f"<{2 * f.lanes} x i16>"


def _widened(f: IrBuilder, words: str, shift: str) -> list[str]:
    """The even bytes and the odd bytes, as 16-bit numbers."""
    odd = f.let(f"bitcast {f.ints} {words} to {_shorts(f)}")
    even = f.let(f"shl {_shorts(f)} {odd}, splat (i16 8)")
    return [f.let(f"{shift} {_shorts(f)} {high}, splat (i16 8)") for high in (even, odd)]


def paired_products(f: IrBuilder, a: str, b: str) -> str:
    """a[2i] * b[2i] + a[2i + 1] * b[2i + 1], in 32 bits."""
    shorts = _shorts(f)
    if f.isa.is_x86:
        name = {4: "sse2.pmadd.wd", 8: "avx2.pmadd.wd", 16: "avx512.pmaddw.d.512"}[f.lanes]
        return f.call(f.ints, f"llvm.x86.{name}", (shorts, a), (shorts, b))
    products = f.let(f"mul {shorts} {a}, {b}")  # at most 255 * 128 in size, which fits
    if f.isa.name == "neon":
        return f.call(f.ints, "llvm.aarch64.neon.saddlp.v4i32.v8i16", (shorts, products))
    wide = f.let(f"sext {shorts} {products} to <{2 * f.lanes} x i32>")
    picks = (", ".join(f"i32 {2 * lane + first}" for lane in range(f.lanes)) for first in (0, 1))
    kind = f"<{2 * f.lanes} x i32>"
    even, odd = (f.let(f"shufflevector {kind} {wide}, {kind} poison, {f.ints} <{lanes}>") for lanes in picks)
    return f.let(f"add {f.ints} {even}, {odd}")
