"""Images read at places that data give."""

from collections.abc import Callable, Sequence

from isobrew.errors import require
from isobrew.ir import primitives
from isobrew.ir.lookups import map_with_lookups
from isobrew.ir.primitives import integers, merged
from isobrew.ir.reduction import sums
from isobrew.ir.scalar import Operand, Scalar, minimum, select, to_float, to_int
from isobrew.ir.tensor import Tensor

from .resize import blend
from .shapes import EXACT_INTEGERS, count


class Bilinear:
    """Images read between their pixels. A place not inside them gives 0; beyond the last pixel, that one repeats."""

    def __init__(self, x: Tensor, rows: Tensor, columns: Tensor, margin: float = 0) -> None:
        """The places have shape (N, 1, count). Up to `margin` before the first pixel, the image is extrapolated."""
        require(count(x.shape, 2) <= EXACT_INTEGERS, f"floats cannot index a plane of size {x.shape[2:]}")

        def around(row: Scalar, column: Scalar, height: Scalar, width: Scalar) -> list[Scalar]:
            inside = (row >= -margin) & (column >= -margin) & (row < to_float(height)) & (column < to_float(width))
            top, left = to_int(row), to_int(column)
            pixels = (
                r * width + c for r in (top, minimum(top + 1, height - 1)) for c in (left, minimum(left + 1, width - 1))
            )
            shares = row - to_float(top), column - to_float(left)
            return [*(select(inside, to_float(at), -1.0) for at in pixels), *(select(inside, s, 0.0) for s in shares)]

        self.shape, self.planes = x.shape, merged(x, 2, 2)
        *self.corners, self.down, self.across = primitives.map_many(
            around, rows, columns, *(integers((), (), n) for n in x.shape[2:])
        )

    def _map(self, function: primitives.ScalarFunctions) -> list[Tensor]:
        def reading(read: Callable[[Scalar], Scalar], down: Scalar, across: Scalar, *at: Scalar) -> Sequence[Operand]:
            return function(*(read(to_int(pixel)) for pixel in at), down, across)

        return map_with_lookups(reading, self.planes, 2, self.down, self.across, *self.corners, inner=1)

    def values(self) -> Tensor:
        return self._map(lambda a, b, c, d, down, across: [blend(blend(a, b, across), blend(c, d, across), down)])[0]

    def image_gradient(self, dy: Tensor) -> Tensor:
        def shared(dy: Scalar, down: Scalar, across: Scalar) -> list[Scalar]:
            return [dy * vertical * level for vertical in (1 - down, down) for level in (1 - across, across)]

        parts = zip(primitives.map_many(shared, dy, self.down, self.across), self.corners, strict=True)
        summed = primitives.add(*(primitives.scatter_add(part, 2, at, count(self.shape, 2)) for part, at in parts))
        return summed.split(2, *self.shape[2:])

    def place_gradients(self, dy: Tensor) -> list[Tensor]:
        """By column, and by row."""
        slopes = self._map(lambda a, b, c, d, down, across: [blend(b - a, d - c, down), blend(c - a, d - b, across)])
        return sums(lambda dy, *slopes: [dy * slope for slope in slopes], dy, *slopes, axes=[1])
