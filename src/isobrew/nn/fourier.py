"""The discrete Fourier transform, as matrix products. A complex number is a last axis of extent 2."""

import math

import numpy as np

from isobrew.ir import primitives
from isobrew.ir.evaluate import evaluate
from isobrew.ir.primitives import literal, matmul, reshape
from isobrew.ir.scalar import Scalar, fma, load, select
from isobrew.ir.tensor import Tensor
from isobrew.ir.types import Array, DType

from .circular import sin

MAX_DIRECT = 512  # points of a transform that is one product
MAX_RADIX = 64  # points of the short transforms that a longer one is split into, if it has such a factor


def cosine_of_turns(numerators: Array, denominator: int) -> Array:
    """cos(2 pi n / d) in float64, from isobrew's own sine. The angle is reduced in integers, so zeros are exact."""
    rest = numerators % denominator
    angles = (denominator - 4 * np.minimum(rest, denominator - rest)) / denominator * (math.pi / 2)
    return evaluate((sin(load(0, "double")),), lambda _: angles)[0]


def _roots(powers: Array, n: int) -> tuple[Array, Array]:
    """The real and imaginary parts of e^(-2 pi i power / n)."""
    turns, places = np.arange(n), powers % n
    return cosine_of_turns(turns, n)[places], cosine_of_turns(4 * turns + n, 4 * n)[places]


def _direct(x: Tensor, bins: int) -> Tensor:
    *rows, n, parts = x.shape
    real, imaginary = _roots(np.arange(n)[:, None] * np.arange(bins), n)
    matrix = np.stack([np.stack([real, imaginary], -1), np.stack([-imaginary, real], -1)][:parts], 1)
    y = matmul(reshape(x, (*rows, n * parts)), literal(matrix.reshape(n * parts, 2 * bins), x.dtype))
    return y.split(len(rows), bins, 2)


def _complex(real: Array, imaginary: Array, dtype: DType) -> Tensor:
    return literal(np.stack([real, imaginary], -1), dtype)


def _times(x: Tensor, y: Tensor) -> Tensor:
    """The product, where y is complex."""
    if x.shape[-1] == 1:
        return primitives.map(Scalar.__mul__, x, y)

    def part(a: Scalar, b: Scalar, c: Scalar, d: Scalar, is_imaginary: Scalar) -> Scalar:
        return select(is_imaginary > 0, fma(a, d, b * c), fma(a, c, -(b * d)))

    parts = (t.part(t.ndim - 1, k, 1) for t in (x, y) for k in range(2))
    return primitives.map(part, *parts, primitives.coordinate((2,), 0))


def conjugate(x: Tensor) -> Tensor:
    return primitives.map(lambda x, part: select(part > 0, -x, x), x, primitives.coordinate(x.shape, x.ndim - 1))


def _factored(x: Tensor, radix: int) -> Tensor:
    """Cooley and Tukey's step: transforms of `radix` points, twiddle factors, and transforms of the rest."""
    axis, n = x.ndim - 2, x.shape[-2]
    swapped, rest = (*range(axis), axis + 1, axis, axis + 2), n // radix
    short = _direct(x.split(axis, radix, rest).transpose(*swapped), radix)
    twiddles = _complex(*_roots(np.arange(rest)[:, None] * np.arange(radix), n), x.dtype)
    return primitives.merged(transform(_times(short, twiddles).transpose(*swapped), rest).transpose(*swapped), axis, 2)


def with_length(x: Tensor, n: int) -> Tensor:
    """Cuts each signal, or adds zeros to it."""
    if n <= x.shape[-2]:
        return x.part(x.ndim - 2, 0, n)
    return primitives.copy(primitives.pad(x, (0,) * x.ndim, (*x.shape[:-2], n, x.shape[-1])))


def _by_convolution(x: Tensor) -> Tensor:
    """Bluestein's method, for a length with no small factor: a convolution with a chirp, of a length that has."""
    n = x.shape[-2]
    padded = 2 ** (2 * n - 2).bit_length()
    real, imaginary = _roots(np.arange(n) ** 2, 2 * n)
    chirp, kernel = _complex(real, imaginary, x.dtype), np.zeros((padded, 2))
    kernel[np.arange(n)] = kernel[-np.arange(n)] = np.stack([real, -imaginary], -1) / padded
    spectra = (transform(t, padded) for t in (with_length(_times(x, chirp), padded), literal(kernel, x.dtype)))
    return _times(conjugate(transform(conjugate(_times(*spectra)), n)), chirp)


def transform(x: Tensor, bins: int) -> Tensor:
    """y[k] = sum of x[j] e^(-2 pi i j k / n) for k below `bins`. x is (..., n, 2), or (..., n, 1) if real."""
    n = int(x.shape[-2])
    x = x.part(x.ndim - 2, 0, n)
    if n <= MAX_DIRECT:
        return _direct(x, int(bins))
    radices = [radix for radix in range(2, MAX_RADIX + 1) if n % radix == 0 and radix * radix <= n]
    return (_factored(x, radices[-1]) if radices else _by_convolution(x)).part(x.ndim - 2, 0, bins)


def inverse_transform(x: Tensor) -> Tensor:
    n = int(x.shape[-2])
    return primitives.map(lambda y: y / n, conjugate(transform(conjugate(x), n)))


def real_inverse_transform(x: Tensor, n: int) -> Tensor:
    """The real signal of n points whose spectrum starts with x. The bins that are left out mirror those given."""
    bins = np.arange(n)
    counts = literal(np.where(2 * bins % n == 0, 1, 2 * (2 * bins < n))[:, None], x.dtype)
    return inverse_transform(primitives.map(Scalar.__mul__, with_length(x, n), counts)).part(x.ndim - 1, 0, 1)
