"""The meaning of the scalar language, in NumPy. The reference device and host code both compute with it."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .float_mode import default_float_mode
from .functions import expanded
from .half import NAN
from .scalar import Operand, Scalar, constant, load, ordered
from .types import DTYPES, Array, Kind


def fused_multiply_add(a: Array, b: Array, c: Array) -> Array:
    if a.dtype == np.float64:
        return np.asarray(a * b + c)
    # The product is exact in float64 but the sum is not, and rounding it twice can go the wrong way.
    # Rounding the first time to an odd last bit keeps what the second rounding needs to know.
    a, b, c = (each.astype(np.float64) for each in (a, b, c))  # NumPy 1 lets no lone number widen an array
    product = a * b
    total = np.asarray(product + c)
    share = total - product
    error = (product - (total - share)) + (c - share)
    inexact = np.abs(error) > 0
    towards_zero = total.view(np.int64) - (inexact & ((error < 0) != (total < 0)))
    return np.asarray(towards_zero | inexact).view(np.float64).astype(np.float32)


def _unsigned(a: Array) -> Array:
    return a.view(f"u{a.itemsize}")


_OPERATIONS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "neg": operator.neg,
    "abs": np.abs,
    "sqrt": np.sqrt,
    "fma": fused_multiply_add,
    "lt": operator.lt,
    "le": operator.le,
    "eq": operator.eq,
    "select": np.where,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "shl": operator.lshift,
    "shr": lambda a, count: _unsigned(a) >> _unsigned(count),
    "udiv": lambda a, b: _unsigned(a) // _unsigned(b),
    "mulhi": lambda a, b: np.multiply(a.view(np.uint32), b.view(np.uint32), dtype=np.uint64) >> np.uint64(32),
    "truncate": np.trunc,
    "convert": lambda a: a,
    "from_bits": lambda a: a.view(f"f{a.itemsize}"),
    # Only the float64 device reaches these.
    "from_half": lambda a: a.astype(np.uint16).view(np.float16),
    "to_half": lambda a: np.where(a == a, a.astype(np.float32).astype(np.float16).view(np.uint16), NAN),
    "exp": np.exp,
    "log": np.log,
    "pow": np.power,
    **{name: getattr(np, name) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
}
_ordered = functools.lru_cache(maxsize=256)(ordered)  # a fold evaluates the same expressions at each step


@default_float_mode()
def evaluate(roots: tuple[Scalar, ...], leaf: Callable[..., ArrayLike], real: DTypeLike = np.float32) -> list[Array]:
    """Computes expressions over arrays. `leaf(node, *arguments)` supplies operands and states."""
    if real == np.float32:
        roots = expanded(roots)
    types: dict[Kind, DTypeLike] = {**DTYPES, "float": real}
    values: dict[Scalar, Array] = {}
    with np.errstate(all="ignore"):
        for node in _ordered(roots):
            args = [values[arg] for arg in node.args]
            if node.op == "const":
                value = node.detail
            elif node.op == "bits":
                value = args[0].astype(DTYPES[node.args[0].kind]).view(DTYPES[node.kind])
            else:
                value = _OPERATIONS[node.op](*args) if node.op in _OPERATIONS else leaf(node, *args)
            values[node] = np.asarray(value).astype(types[node.kind], copy=False)
    return [values[root] for root in roots]


def compute(function: Callable[..., Operand], *arrays: ArrayLike) -> Array:
    """Applies a function of Scalars to float32 arrays on the host, with the bits a device would give."""
    result = function(*(load(i) for i in range(len(arrays))))
    root = result if isinstance(result, Scalar) else constant(result)
    return evaluate((root,), lambda node: arrays[node.detail])[0]
