"""The nodes that planning gives a device which reads the factors of blocks in place."""

from dataclasses import dataclass
from typing import NamedTuple

from isobrew.ir.nodes import Contraction
from isobrew.ir.rows import LANES, Rows
from isobrew.ir.tensor import Tensor

LENGTHS = tuple(LANES * count for count in (1, 2, 3, 4))  # of a block
TO_FACTOR = "to_factor"  # the operation `to_half`, but a NaN may become any NaN, since all of them multiply alike


class Parts(NamedTuple):
    """The axes that a contraction's factors span."""

    groups: range
    rows: range
    columns: range
    blocks: range
    within: range  # a block


def parts_of(product: Contraction) -> Parts:
    assert product.blocks
    outer, rank = len(product.shape), product.left.ndim
    ends = [0, product.groups, outer - 1, outer, rank - product.blocks.axes, rank]
    return Parts(*map(range, ends, ends[1:]))


@dataclass(eq=False, kw_only=True)
class BlockProduct(Rows):
    """The sums of `product` as state 0, with its epilogue. Any further states reduce runs of its columns.

    `shape` is the product's groups, its rows and the number of runs, and `depth` the length of a run.
    """

    product: Contraction
    across: tuple[bool, bool]  # for each factor, whether a piece holds neighbouring rows or columns, and not depths

    def reads(self) -> list[Tensor]:
        return [*self.product.factors, *super().reads()]


@dataclass(eq=False, kw_only=True)
class ShortRows(Rows):
    """Its length is one of LENGTHS, so a few threads hold a row in their registers."""


@dataclass(eq=False, kw_only=True)
class BoxRows(ShortRows):
    """The last axes of `shape` span a box of pixels, over which each position along the rows is folded as well.

    The states that have `merges` are the rows'. The next is the element that is folded, and the rest are the folds.
    """

    box: int  # how many axes
