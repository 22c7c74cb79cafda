"""The arithmetics: named sets of rules that a program is traced with. A released one never changes."""

import os
from typing import NamedTuple

import numpy as np

from isobrew.errors import Error

from .reduction import Tree
from .types import Real


class Arithmetic(NamedTuple):
    name: str
    winograd: bool  # whether a convolution may use Winograd's transforms
    onnx_tree: Tree  # the order of ONNX's sums along axes
    blocks: bool = False  # whether the factors of large products are rounded to blocks of whole numbers

    def agrees_with(self, other: "Arithmetic", in_onnx: bool) -> bool:
        """Whether every Caffe net, or every ONNX model, has the same bits under both."""
        has_same_products = (self.winograd, self.blocks) == (other.winograd, other.blocks)
        return has_same_products and (self.onnx_tree is other.onnx_tree or not in_onnx)

    @property
    def unrounded(self) -> "Arithmetic":
        return self._replace(blocks=False)

    def held_in(self, real: Real) -> "Arithmetic":
        """float64 is the yardstick that rounding is measured by, so it rounds no blocks."""
        return self if real == np.float32 else self.unrounded


FIRST_RELEASE = Arithmetic("float32.1", winograd=True, onnx_tree=Tree.BALANCED)
DEFAULT = Arithmetic("float32.2", winograd=True, onnx_tree=Tree.FIXED)
DIRECT = Arithmetic("direct", winograd=False, onnx_tree=Tree.FIXED)
BLOCK16 = Arithmetic("block16", winograd=False, onnx_tree=Tree.FIXED, blocks=True)
ARITHMETICS = {"float32": DEFAULT} | {each.name: each for each in (FIRST_RELEASE, DEFAULT, DIRECT, BLOCK16)}


def requested_arithmetic(name: str | None = None) -> Arithmetic | None:
    """The one of that name, or else the one in ISOBREW_ARITHMETIC, if that is set."""
    origin = "" if name else " (ISOBREW_ARITHMETIC)"
    if not (name := name or os.environ.get("ISOBREW_ARITHMETIC", "").strip()):
        return None
    if name.strip().lower() not in ARITHMETICS:
        raise Error(f'there is no arithmetic "{name}"{origin}: use {", ".join(ARITHMETICS)}')
    return ARITHMETICS[name.strip().lower()]


def choose_arithmetic(name: str | None = None) -> Arithmetic:
    return requested_arithmetic(name) or DEFAULT
