"""Extents that the exported graph works out as it runs."""

import math
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import numpy as np

from .builder import FLOAT, Edge, Extents, GraphBuilder, Operand


def _operator(op: str) -> Callable[["Size", "int | Size"], "Size"]:
    return lambda self, other: Size(self.graph, self.graph(op, self.edge, listed(self.graph, other)))


class Size:
    """An edge of one int64, with an int's arithmetic. `//` rounds toward zero, so it is for what is not negative."""

    def __init__(self, graph: GraphBuilder, edge: Edge) -> None:
        self.graph, self.edge = graph, edge

    __add__ = __radd__ = _operator("Add")
    __mul__ = __rmul__ = _operator("Mul")
    __sub__, __floordiv__ = _operator("Sub"), _operator("Div")


Count: TypeAlias = int | Size


def sizes(g: GraphBuilder, x: Edge, shape: Extents) -> tuple[Count, ...]:
    """x's shape, read from x where it varies."""
    return tuple(Size(g, g("Shape", x, start=k, end=k + 1)) if n is None else n for k, n in enumerate(shape))


def listed(g: GraphBuilder, *counts: Count) -> Operand:
    if all(isinstance(count, int) for count in counts):
        return np.array(counts, np.int64)
    parts: list[Operand] = [[count] if isinstance(count, int) else count.edge for count in counts]
    return g("Concat", *parts, axis=0) if parts[1:] else parts[0]


def floats(g: GraphBuilder, *counts: Count) -> Operand:
    found = listed(g, *counts)
    return g("Cast", found, to=FLOAT) if isinstance(found, Edge) else np.array(found, np.float32)


def product(counts: Iterable[Count]) -> Count:
    factors: list[Any] = list(counts)
    result: Count = math.prod(factors)
    return result


def reshaped(g: GraphBuilder, x: Operand, *counts: Count) -> Edge:
    return g("Reshape", x, listed(g, *counts))


def positions(g: GraphBuilder, count: Count, axes_after: int = 0) -> Operand:
    """0, 1, ... count - 1 as floats, with that many axes of 1 after their own."""
    if isinstance(count, int):
        return np.arange(count, dtype=np.float32).reshape(-1, *[1] * axes_after)
    return reshaped(g, g("Range", 0, g("Squeeze", floats(g, count)), 1), -1, *[1] * axes_after)


def cells(g: GraphBuilder, height: Count, width: Count) -> Operand:
    """Each cell's column and row, in shape (height * width, 1, 2)."""
    if isinstance(height, int) and isinstance(width, int):
        return np.indices((height, width), np.float32)[::-1].reshape(2, -1).T[:, None].copy()
    across, down = np.eye(2, dtype=np.float32)
    grid = g("Add", g("Mul", positions(g, width, 1), across), g("Mul", positions(g, height, 2), down))
    return reshaped(g, grid, -1, 1, 2)
