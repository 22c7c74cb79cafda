"""Margins for each sample's own class, and class centres. Scores are (samples, classes), and labels (samples, 1)."""

import math

from isobrew.ir import primitives
from isobrew.ir.functions import polynomial
from isobrew.ir.primitives import ScalarFunction, coordinate, gather, scatter_add
from isobrew.ir.reduction import sum_of
from isobrew.ir.scalar import Scalar, fma, select, sqrt, to_float, to_int
from isobrew.ir.tensor import Tensor

# cos(m a) as a polynomial in cos(a), constant term first.
CHEBYSHEV = {2: (-1, 0, 2), 3: (0, -3, 0, 4), 4: (1, 0, -8, 0, 8)}


def at_labels(change: ScalarFunction, scores: Tensor, labels: Tensor, *others: Tensor) -> Tensor:
    """The scores, with `change(score, *others)` in place of each label's."""

    def element(score: Scalar, k: Scalar, label: Scalar, *rest: Scalar) -> Scalar:
        return select(k.equals(to_int(label)), change(score, *rest), score)

    return primitives.map(element, scores, coordinate(scores.shape, 1), labels, *others)


def _psi(cosine: Scalar, m: int) -> tuple[Scalar, Scalar]:
    """(-1)^k cos(m a) - 2k with k = floor(m a / pi), which falls all the way from a = 0 to pi, and its slope."""
    first, *others = (to_float(cosine < math.cos(j * math.pi / m)) for j in range(1, m))
    k = sum(others, first)
    flip = select((to_int(k) & 1).equals(0), 1.0, -1.0)
    slope = polynomial(cosine, [power * factor for power, factor in enumerate(CHEBYSHEV[m])][1:])
    return flip * polynomial(cosine, CHEBYSHEV[m]) - 2 * k, flip * slope


def angular_margin(x: Tensor, scores: Tensor, labels: Tensor, m: int, blend: Tensor) -> list[Tensor]:
    """SphereFace's (|x| psi + blend * score) / (1 + blend) for each label, where scores = x W^T with unit rows.

    Two factors for each sample follow, a and b: the paper takes a w + b x as the label's gradient. The margin's part
    of that is the true gradient A w + B x, over sqrt(A^2 + B^2).
    """

    def element(score: Scalar, squares: Scalar, blend: Scalar) -> list[Scalar]:
        length = sqrt(squares)
        cosine = select(length > 0, score / length, 0.0)
        psi, slope = _psi(cosine, m)
        a, b = slope * length, fma(-cosine, slope, psi)  # A and B times the length, which may be 0
        size = sqrt(a * a + b * b)
        return [part / (1 + blend) for part in (length * psi + blend * score, a / size + blend, b / size)]

    squares = sum_of(lambda x: x * x, x, axes=[1])
    own, *factors = primitives.map_many(element, gather(scores, 1, labels), squares, blend)
    return [at_labels(lambda _, own: own, scores, labels, own), *factors]


def angular_margin_gradient(x: Tensor, weights: Tensor, labels: Tensor, a: Tensor, b: Tensor, dy: Tensor) -> Tensor:
    """dy W, with a w + b x in place of each label's row w."""
    through_weights = primitives.matmul(at_labels(Scalar.__mul__, dy, labels, a), weights)
    return primitives.map(lambda own, b, x, rest: fma(own * b, x, rest), gather(dy, 1, labels), b, x, through_weights)


def center_steps(offsets: Tensor, labels: Tensor, classes: int) -> Tensor:
    """-sum(offsets) / (1 + their number) over each class's samples, where offsets = x - centre."""
    members = scatter_add(primitives.full(labels.shape, 1.0), 0, labels, classes)
    return primitives.map(lambda total, n: (0 - total) / (1 + n), scatter_add(offsets, 0, labels, classes), members)
