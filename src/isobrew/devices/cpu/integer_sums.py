"""What the tiles over integers share: int32 sums that stay in their registers, and x86's product of pairs."""

from collections.abc import Callable

from .builder import IrBuilder
from .tile import RegisterTile


class IntegerSums:
    """One for each row and vector of a tile, numbered row by row."""

    def __init__(self, f: IrBuilder, tile: RegisterTile) -> None:
        self._f, self._slots = f, [f.variable(f.ints) for _ in range(tile.rows * tile.vectors)]
        self.spare = f.isa.registers - len(self._slots) - 2  # registers, beside those of a left factor and a product

    def clear(self) -> None:
        for slot in self._slots:
            self._f.store(self._f.ints, "zeroinitializer", slot)

    def __getitem__(self, number: int) -> str:
        return self._f.load(self._f.ints, self._slots[number])

    def update(self, number: int, step: Callable[..., str], *factors: str) -> None:
        """Sets a sum to `step(f, sum, *factors)`.

        Integer sums have no order, so LLVM would regroup them and move them between registers until some spill.
        """
        f = self._f
        total = step(f, self[number], *factors)
        f.store(f.ints, f.held(f.ints, total, f.isa.registers - 1 - number), self._slots[number])


def shorts(f: IrBuilder) -> str:
    return f"<{2 * f.lanes} x i16>"


def as_shorts(f: IrBuilder, words: str) -> str:
    return f.let(f"bitcast {f.ints} {words} to {shorts(f)}")


def add_pairs_on_x86(f: IrBuilder, total: str, a: str, b: str) -> str:
    """total[i] + a[2i] * b[2i] + a[2i + 1] * b[2i + 1], in 32 bits."""
    factors = (shorts(f), a), (shorts(f), b)
    if f.isa.has_vnni:  # older LLVM takes the factors only as ints, and newer either way
        words = ((f.ints, f.let(f"bitcast {kind} {factor} to {f.ints}")) for kind, factor in factors)
        return f.call(f.ints, "llvm.x86.avx512.vpdpwssd.512", (f.ints, total), *words)
    name = {4: "sse2.pmadd.wd", 8: "avx2.pmadd.wd", 16: "avx512.pmaddw.d.512"}[f.lanes]
    return f.let(f"add {f.ints} {total}, {f.call(f.ints, f'llvm.x86.{name}', *factors)}")
