"""Normalization of each sample by its own statistics. The three standardizations round differently, so all stay."""

from isobrew.ir import primitives
from isobrew.ir.primitives import ScalarFunction, integers, number
from isobrew.ir.reduction import Tree, sum_of, total
from isobrew.ir.scalar import Scalar, fma, from_bits, select, sign, sqrt, to_float
from isobrew.ir.tensor import Tensor

from .broadcasting import collect, spread
from .reductions import mean
from .shapes import count

# A tree's sum of up to 2^24 squares is within 2^-16 of the true one, so a vector that has been divided by the root
# of one such sum has another that is this near to 1.
UNIT_TOLERANCE = 2.0**-15
LEAST_SQUARED_LENGTH = 2.0**-80  # below this, underflow in the squares would spoil that bound


def layer_norm(x: Tensor, first: int, epsilon: float, tree: Tree = Tree.BALANCED) -> list[Tensor]:
    """x standardized over the axes from `first` on, its mean, and 1 / sqrt(variance + epsilon)."""
    centre = mean(x, range(first, x.ndim), tree)
    variance = mean(
        primitives.map(lambda x, centre: (x - centre) * (x - centre), x, centre), range(first, x.ndim), tree
    )
    factor = primitives.map(lambda variance: 1 / sqrt(variance + epsilon), variance)
    return [primitives.map(lambda x, centre, factor: (x - centre) * factor, x, centre, factor), centre, factor]


def standardized(x: Tensor, first: int, eps: float | None) -> Tensor:
    """(x - mean) / sqrt(variance + eps) over the axes from `first` on. Without an eps, x - mean."""
    axes, population = range(first, x.ndim), number(count(x.shape, first))
    x = primitives.map(lambda x, whole, n: x - whole / from_bits(n), x, total(x, axes), population)
    if eps is None:
        return x
    squares = sum_of(lambda x: x * x, x, axes=axes)
    return primitives.map(lambda x, squares, n: x / sqrt(squares / from_bits(n) + eps), x, squares, population)


def _mean_from(first: int, term: ScalarFunction, *tensors: Tensor) -> Tensor:
    shape = tensors[0].shape
    amount = sum_of(term, *tensors, axes=range(first, len(shape)))
    return primitives.map(lambda a, n: a / to_float(n), amount, integers((), (), count(shape, first)))


def centred(x: Tensor, first: int) -> Tensor:
    """x - mean over the axes from `first` on. It is its own gradient."""
    return primitives.map(lambda a, mean: a - mean, x, _mean_from(first, lambda a: a, x))


def mvn(x: Tensor, first: int, eps: float) -> tuple[Tensor, Tensor]:
    """(x - mean) / (deviation + eps) over the axes from `first` on, and that divisor."""
    x = centred(x, first)
    divisor = primitives.map(lambda v: sqrt(v) + eps, _mean_from(first, lambda a: a * a, x))
    return primitives.map(lambda a, s: a / s, x, divisor), divisor


def mvn_gradient(y: Tensor, dy: Tensor, first: int, divisor: Tensor) -> Tensor:
    """It takes eps to be negligible."""
    dx, along = centred(dy, first), _mean_from(first, lambda a, d: a * d, y, dy)
    return primitives.map(lambda d, a, m, s: (d - a * m) / s, dx, y, along, divisor)


def l2_normalize(x: Tensor, scale: Tensor, axes: range, eps: float) -> tuple[Tensor, Tensor]:
    """x * factor * scale, and that factor: 1 / sqrt(sum(x^2) + eps). The scale is one number, or one a channel."""
    factor = primitives.map(lambda total: 1 / sqrt(total + eps), sum_of(lambda x: x * x, x, axes=axes))
    return primitives.map(lambda x, factor, scale: x * factor * scale, x, factor, spread(scale, x.shape, 1)), factor


def l2_normalize_gradients(x: Tensor, scale: Tensor, axes: range, factor: Tensor, dy: Tensor) -> list[Tensor]:
    """Those of x and of the scale."""
    operands = x, factor, dy, spread(scale, x.shape, 1)
    along = sum_of(lambda x, f, dy, scale: x * f * (dy * scale), *operands, axes=axes)
    dx = primitives.map(lambda x, f, dy, scale, along: fma(-x * f, along, dy * scale) * f, *operands, along)
    return [dx, *collect(lambda x, f, dy: [x * f * dy], x, factor, dy, like=scale, axis=1)]


def unit_vectors(x: Tensor, axis: int) -> Tensor:
    """x / sqrt(sum(x^2)) along the axis. Vectors of length 1, or 0, stay as they are, so a repeat changes no bit."""

    def divisor(squares: Scalar) -> Scalar:
        return select((abs(squares - 1) <= UNIT_TOLERANCE) | (squares < LEAST_SQUARED_LENGTH), 1.0, sqrt(squares))

    return primitives.map(Scalar.__truediv__, x, primitives.map(divisor, sum_of(lambda x: x * x, x, axes=[axis])))


def channel_norms(x: Tensor, order: int, eps: float) -> Tensor:
    """sum(|x|) + eps over the channels for order 1, and sqrt(sum(x^2) + eps) for order 2."""
    if order == 1:
        return primitives.map(lambda total: total + eps, sum_of(abs, x, axes=[1]))
    return primitives.map(lambda total: sqrt(total + eps), sum_of(lambda x: x * x, x, axes=[1]))


def channel_norm_gradient(y: Tensor, order: int, dy: Tensor, divisor: Tensor, dnorm: Tensor) -> Tensor:
    """(dy - u sum(dy y)) / divisor + u dnorm, with u the norm's gradient.

    If the divisor is the norm, that is the gradient of x through y = x / norm and through the norm itself.
    """

    def element(y: Scalar, dy: Scalar, along: Scalar, divisor: Scalar, dnorm: Scalar) -> Scalar:
        u = sign(y) if order == 1 else y
        return fma(u, dnorm, fma(-u, along, dy) / divisor)

    return primitives.map(element, y, dy, sum_of(Scalar.__mul__, y, dy, axes=[1]), divisor, dnorm)
