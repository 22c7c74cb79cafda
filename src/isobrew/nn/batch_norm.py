"""Normalization of each channel of a batch (N, C, ...), and its gradients."""

from isobrew.ir import primitives
from isobrew.ir.primitives import number, reshape
from isobrew.ir.reduction import sums
from isobrew.ir.scalar import Scalar, fma, from_bits, maximum, sqrt
from isobrew.ir.tensor import Tensor


def channel_sums(terms: primitives.ScalarFunctions, *tensors: Tensor) -> list[Tensor]:
    shape = tensors[0].shape
    return [reshape(found, shape[1:2]) for found in sums(terms, *tensors, axes=[0, *range(2, len(shape))])]


def channel_size(x: Tensor) -> int:
    """How many numbers each channel holds."""
    return x.size // x.shape[1]


def channel_moments(x: Tensor) -> list[Tensor]:
    """Each channel's mean and variance, in one pass over the batch.

    Sums are taken about the first sample's mean, which is near enough to the batch's that little cancels.
    """
    first = x.part(0, 0, min(x.shape[0], 1))
    (first_sum,) = channel_sums(lambda x: [x], first)
    centre = primitives.map(lambda total, n: total / from_bits(n), first_sum, number(channel_size(first)))
    totals = channel_sums(lambda x, c: [x - c, (x - c) * (x - c)], x, centre.broadcast(x.shape, 1))

    def finish(total: Scalar, squares: Scalar, centre: Scalar, n: Scalar) -> list[Scalar]:
        offset = total / from_bits(n)
        return [centre + offset, maximum(fma(-offset, offset, squares / from_bits(n)), 0.0)]

    return primitives.map_many(finish, *totals, centre, number(channel_size(x)))


def _per_channel(x: Tensor, *vectors: Tensor) -> list[Tensor]:
    return [reshape(vector, x.shape[1:2]).broadcast(x.shape, 1) for vector in vectors]


def normalize_channels(x: Tensor, mean: Tensor, variance: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    """(x - mean) * factor, and that factor: 1 / sqrt(variance + eps)."""
    factor = primitives.map(lambda v: 1 / sqrt(v + eps), variance)
    return primitives.map(lambda x, m, f: (x - m) * f, x, *_per_channel(x, mean, factor)), factor


def scale_channels(x: Tensor, scale: Tensor, *bias: Tensor) -> Tensor:
    """x * scale, plus the bias if one is given."""
    return primitives.map(fma if bias else Scalar.__mul__, x, *_per_channel(x, scale, *bias))


def batch_norm_gradient(y: Tensor, dy: Tensor, factor: Tensor) -> Tensor:
    """The gradient of `normalize_channels` where the mean and the variance are the batch's own."""
    (factor,) = _per_channel(y, factor)
    totals = channel_sums(lambda y, dy: [dy, dy * y], y, dy)
    means = primitives.map_many(lambda a, b, n: [a / from_bits(n), b / from_bits(n)], *totals, number(channel_size(y)))
    return primitives.map(lambda y, dy, a, b, f: fma(-y, b, dy - a) * f, y, dy, *_per_channel(y, *means), factor)
