"""The scalar language as LLVM IR over whole vectors. No instruction carries a fast-math flag."""

import itertools
import struct
from collections.abc import Callable, Sequence

from isobrew.ir.functions import expanded
from isobrew.ir.half import CONVERSIONS, NAN
from isobrew.ir.scalar import REAL_KINDS, Scalar, ordered
from isobrew.ir.types import DTYPES, Kind

from .builder import ELEMENTS, IrBuilder, float_literal

_FLOAT = {
    "add": "fadd",
    "sub": "fsub",
    "mul": "fmul",
    "div": "fdiv",
    "lt": "fcmp olt",
    "le": "fcmp ole",
    "eq": "fcmp oeq",
}
_INTEGER = {"shr": "lshr", "lt": "icmp slt", "le": "icmp sle", "eq": "icmp eq"}
_CASTS = {"truncate": "fptosi", "bits": "bitcast", "from_bits": "bitcast"}


def literal(node: Scalar) -> str:
    if node.kind == "double":
        return f"splat (double 0x{struct.pack('>d', node.detail).hex()})"
    return f"splat ({ELEMENTS[node.kind]} {float_literal(node.detail) if node.kind == 'float' else int(node.detail)})"


def _conversion(old: Kind, new: Kind) -> str:
    widens = DTYPES[new].itemsize > DTYPES[old].itemsize
    if old in REAL_KINDS:
        return "fpext" if widens else "fptrunc"
    return "sitofp" if new in REAL_KINDS else "sext" if widens else "trunc"


def emit(f: IrBuilder, roots: tuple[Scalar, ...], leaf: Callable[..., str]) -> list[str]:
    """`leaf(node, *arguments)` supplies operands and states."""
    return emit_together(f, roots, [leaf])[0]


def emit_together(f: IrBuilder, roots: tuple[Scalar, ...], leaves: Sequence[Callable[..., str]]) -> list[list[str]]:
    """Once for each `leaf`, an operation of each in turn, so that the processor overlaps their long chains."""
    types = {kind: f.vector(element) for kind, element in ELEMENTS.items()}
    roots = expanded(roots, tuple(CONVERSIONS) if f.isa.converts_halves else ())
    copies = [(leaf, dict[Scalar, str]()) for leaf in leaves]
    for node, (leaf, names) in itertools.product(ordered(roots), copies):
        op, kind, args = node.op, types[node.kind], [names[arg] for arg in node.args]
        if op == "const":
            name = literal(node)
        elif op in ("load", "lookup", "state"):
            name = leaf(node, *args)
        elif op == "select":
            name = f.let(f"select {f.bools} {args[0]}, {kind} {args[1]}, {kind} {args[2]}")
        elif op == "fma":
            name = fma(f, *args)
        elif op in CONVERSIONS:
            name = (_from_half if op == "from_half" else _to_half)(f, *args)
        elif op == "neg":
            name = f.let(f"fneg {kind} {args[0]}")
        elif op in ("abs", "sqrt"):
            suffix = f"v{f.lanes}f{8 * DTYPES[node.kind].itemsize}"
            name = f.call(kind, f"llvm.{'fabs' if op == 'abs' else op}.{suffix}", (kind, args[0]))
        elif op in _CASTS or op == "convert":
            old = node.args[0].kind
            name = f.let(f"{_CASTS.get(op) or _conversion(old, node.kind)} {types[old]} {args[0]} to {kind}")
        elif op == "mulhi":
            wide = f"<{f.lanes} x i64>"
            a, b = (f.let(f"zext {kind} {arg} to {wide}") for arg in args)
            high = f.let(f"lshr {wide} {f.let(f'mul {wide} {a}, {b}')}, splat (i64 32)")
            name = f.let(f"trunc {wide} {high} to {kind}")
        else:
            given = node.args[0].kind
            instruction = _FLOAT[op] if given in REAL_KINDS else _INTEGER.get(op, op)
            name = f.let(f"{instruction} {types[given]} {args[0]}, {args[1]}")
        names[node] = name
    return [[names[root] for root in roots] for _, names in copies]


def _from_half(f: IrBuilder, bits: str) -> str:
    shorts, halves = f.vector("i16"), f.vector("half")
    half = f.let(f"bitcast {shorts} {f.let(f'trunc {f.ints} {bits} to {shorts}')} to {halves}")
    return f.let(f"fpext {halves} {half} to {f.floats}")


def _to_half(f: IrBuilder, x: str) -> str:
    shorts, halves = f.vector("i16"), f.vector("half")
    short = f.let(f"bitcast {halves} {f.let(f'fptrunc {f.floats} {x} to {halves}')} to {shorts}")
    bits, is_nan = f.let(f"zext {shorts} {short} to {f.ints}"), f.let(f"fcmp uno {f.floats} {x}, {x}")
    return f.let(f"select {f.bools} {is_nan}, {f.ints} splat (i32 {NAN}), {f.ints} {bits}")


def fma(f: IrBuilder, a: str, b: str, c: str) -> str:
    if f.isa.has_fma:
        return f.call(f.floats, f"llvm.fma.v{f.lanes}f32", *((f.floats, arg) for arg in (a, b, c)))
    # In float64, rounding to an odd last bit, as `ir.evaluate.fused_multiply_add` does.
    doubles, longs = f"<{f.lanes} x double>", f"<{f.lanes} x i64>"

    def double(op: str, x: str, y: str) -> str:
        return f.let(f"{op} {doubles} {x}, {y}")

    a, b, c = (f.let(f"fpext {f.floats} {arg} to {doubles}") for arg in (a, b, c))
    product = double("fmul", a, b)
    total = double("fadd", product, c)
    share = double("fsub", total, product)
    error = double("fadd", double("fsub", product, double("fsub", total, share)), double("fsub", c, share))
    agreement = double("fmul", error, total)  # its sign says whether rounding moved away from zero
    step = f.let(f"sext {f.bools} {double('fcmp olt', agreement, 'zeroinitializer')} to {longs}")
    inexact = f.let(f"zext {f.bools} {double('fcmp one', agreement, 'zeroinitializer')} to {longs}")
    towards_zero = f.let(f"add {longs} {f.let(f'bitcast {doubles} {total} to {longs}')}, {step}")
    odd = f.let(f"bitcast {longs} {f.let(f'or {longs} {towards_zero}, {inexact}')} to {doubles}")
    return f.let(f"fptrunc {doubles} {odd} to {f.floats}")
