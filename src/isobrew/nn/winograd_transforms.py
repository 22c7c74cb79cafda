"""Winograd's transforms, which interpolate a tile at 0, a, -a, (b, -b,) and infinity.

The points 3/4 and 3/2 have half the error of the usual 1 and 2, and their products are still exact in float32.
"""

import functools
import math
from collections.abc import Callable, Sequence

from isobrew.ir.scalar import Scalar, flush, fma, load

POINTS = {4: (1.0,), 6: (0.75, 1.5)}  # by the side of an input tile; each stands for itself and its negative
Line = Sequence[Scalar]


def _transform_input(d: Line) -> Line:
    if len(d) == 4:
        return [d[2] - d[0], d[2] + d[1], d[2] - d[1], d[3] - d[1]]
    a, b = POINTS[6]

    def end(first: int) -> Scalar:
        return fma(a * a * b * b, d[first], fma(-(a * a + b * b), d[first + 2], d[first + 4]))

    def pair(point: float, other: float) -> list[Scalar]:
        even, odd = fma(-other * other, d[2], d[4]), fma(-other * other, d[1], d[3])
        return [fma(point, odd, even), fma(-point, odd, even)]

    return [end(0), *pair(a, b), *pair(b, a), end(1)]


def _transform_filter(side: int, g: Line) -> Line:
    """The filter's value as a polynomial at each point, over the product of that point's distances to the others."""
    points = [0.0, *(signed for point in POINTS[side] for signed in (point, -point))]
    line = []
    for point in points:
        value = functools.reduce(lambda total, tap: fma(total, point, tap), g[::-1]) if point else g[0]
        line.append(value * (1 / math.prod(point - other for other in points if other != point)))
    return [*line, g[-1]]


def _transform_output(count: int, m: Line) -> Line:
    line = []
    for i in range(count):
        total = m[0] if i == 0 else m[-1] if i == count - 1 else None
        for k, point in enumerate(POINTS[len(m)]):
            pair = m[2 * k + 1] - m[2 * k + 2] if i % 2 else m[2 * k + 1] + m[2 * k + 2]
            weight = math.prod([point] * i)
            total = pair * weight if total is None else fma(pair, weight, total)
        assert total is not None
        line.append(total)
    return line


def _both_ways(transform: Callable[[Line], Line], side: int) -> tuple[Scalar, ...]:
    """Transforms a square of operands along its rows, then down its columns."""
    rows = [transform([load(i * side + j) for j in range(side)]) for i in range(side)]
    columns = [transform(column) for column in zip(*rows, strict=True)]
    return tuple(element for row in zip(*columns, strict=True) for element in row)


@functools.cache
def transforms(side: int, kernel: int) -> tuple[tuple[Scalar, ...], ...]:
    """Expressions for a tile of the input, a filter and a tile of the output, each over a row-major square."""
    return (
        _both_ways(_transform_input, side),
        tuple(flush(tap) for tap in _both_ways(functools.partial(_transform_filter, side), kernel)),
        _both_ways(functools.partial(_transform_output, side - kernel + 1), side),
    )
