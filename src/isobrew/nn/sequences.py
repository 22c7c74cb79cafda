"""Sequences of labels. A batch of them is a matrix, whose rows are filled up with -1."""

import math
from collections.abc import Callable, Collection

from isobrew.ir import primitives
from isobrew.ir.primitives import ScalarFunction, coordinate, gather, pad, scatter_add
from isobrew.ir.reduction import largest, reduce, sum_of
from isobrew.ir.scalar import Scalar, minimum, select, to_float
from isobrew.ir.tensor import Tensor

from .losses import known_count

END = -1.0


def reverse(x: Tensor, axes: Collection[int]) -> Tensor:
    """A view of x, back to front along those axes."""
    steps = [(axis, -1 if axis in axes else 1) for axis in range(x.ndim)]
    return x.view(x.shape, steps, [extent - 1 if axis in axes else 0 for axis, extent in enumerate(x.shape)])


def _least(term: ScalarFunction, *tensors: Tensor, axis: int) -> Tensor:
    return reduce(minimum, math.inf, lambda *elements: [term(*elements)], tensors, [axis])[0]


def first_where(condition: Callable[..., Scalar], *tensors: Tensor, axis: int) -> Tensor:
    """The lowest index along the axis at which the condition holds, or else the axis's length."""

    def term(index: Scalar, *elements: Scalar) -> Scalar:
        return select(condition(*elements), to_float(index), math.inf)

    shape = tensors[0].shape
    found = _least(term, coordinate(shape, axis), *tensors, axis=axis)
    return primitives.map(minimum, found, known_count(shape[axis]))


def lengths(rows: Tensor) -> Tensor:
    """How many entries come before each row's first negative one, as a column."""
    return first_where(lambda label: label < 0, rows, axis=1)


def cut(rows: Tensor, counts: Tensor, fill: float = END) -> Tensor:
    """The first entries of each row, and `fill` after them."""
    places = coordinate(rows.shape, 1)
    return primitives.map(lambda label, k, n: select(to_float(k) < n, label, fill), rows, places, counts)


def _pairs(rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Entry j of each row at [row, i, j], and i and j."""
    shape = (*rows.shape, rows.shape[1])
    return rows.arranged(shape, [0, None, 1]), coordinate(shape, 1), coordinate(shape, 2)


def without(rows: Tensor, blank: int) -> Tensor:
    """Each row without its blanks and negative entries, moved up to close the gaps."""

    def is_kept(label: Scalar) -> Scalar:
        return (label >= 0) & ~label.equals(blank)

    before = sum_of(lambda label, i, j: to_float(is_kept(label) & (j < i)), *_pairs(rows), axes=[2]).at(2, 0)
    raised = primitives.map(lambda label: select(is_kept(label), label - END, 0.0), rows)
    return primitives.map(lambda label: label + END, scatter_add(raised, 1, before, rows.shape[1]))


def best_path(scores: Tensor, blank: int, merge: bool) -> Tensor:
    """The first best class of each step of (N, T, C) scores, with neighbouring repeats merged and blanks dropped."""
    found = first_where(Scalar.equals, scores, largest(scores, [2]), axis=2).at(2, 0)
    best = primitives.map(lambda k, n: select(k < n, k, 0.0), found, known_count(scores.shape[2]))  # 0 if all are NaN
    if merge:
        best = primitives.map(lambda k, last: select(k.equals(last), END, k), best, pad(best, (0, 1), best.shape, END))
    return without(best, blank)


def edit_distances(a: Tensor, b: Tensor) -> Tensor:
    """Levenshtein's distance between the rows of a and b, as a column. It takes a step for each column of b.

    Within a step, a run of insertions from j to i costs i - j, so the table's row needs no loop of its own.
    """

    def without_insertions(above: Scalar, diagonal: Scalar, own: Scalar, other: Scalar) -> Scalar:
        return select(other < 0, above, minimum(above + 1, diagonal + to_float(~own.equals(other))))

    def with_insertions(cost: Scalar, i: Scalar, j: Scalar) -> Scalar:
        return select(j <= i, cost + to_float(i - j), math.inf)

    shape = (a.shape[0], a.shape[1] + 1)
    shifted, costs = pad(a, (0, 1), shape, END), primitives.map(to_float, coordinate(shape, 1))
    for k in range(b.shape[1]):
        costs = primitives.map(without_insertions, costs, pad(costs, (0, 1), shape, math.inf), shifted, b.part(1, k, 1))
        costs = _least(with_insertions, *_pairs(costs), axis=2).at(2, 0)
    return gather(costs, 1, lengths(a))
