"""Vectors that may reach past the end of the last extent."""

from collections.abc import Sequence

from isobrew.plan.kernels import Access

from .access import Arguments, Position
from .builder import Int


class MaybeLast(Position):
    """A vector at `index` along the last extent. Only AVX-512 masks a store at no cost, so whole ones take a branch."""

    def __init__(self, arguments: Arguments, offsets: Sequence[Int], index: Int, has_tail: bool) -> None:
        super().__init__(arguments, offsets, arguments.lanes_left(index) if has_tail else None)
        self._index = index

    def store(self, access: Access, value: str, index: str | None = None) -> None:
        f = self.f
        if not self.tail or f.isa.name == "avx512":
            super().store(access, value, index)
            return
        end, length = f.add(self._index, f.lanes), self.arguments[self.spec.extents[-1]]
        with f.when(f.compare("sle", end, length)):
            Position(self.arguments, self.offsets, None).store(access, value, index)
        with f.when(f.compare("sgt", end, length)):
            super().store(access, value, index)
