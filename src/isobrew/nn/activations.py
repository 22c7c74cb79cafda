"""Activations that several layers or operators share. The elementary functions are in `ir.functions`."""

from isobrew.ir.functions import exp, sigmoid, softplus, tanh
from isobrew.ir.scalar import Scalar, maximum, select


def leaky_relu(x: Scalar, slope: float) -> Scalar:
    return select(x > 0, x, x * slope) if slope else maximum(x, 0.0)


def leaky_relu_gradient(x: Scalar, dy: Scalar, slope: float) -> Scalar:
    return select(x > 0, dy, dy * slope if slope else 0.0)


def elu(x: Scalar, alpha: float, gamma: float = 1.0) -> Scalar:
    """With a gamma, this is SELU."""
    return select(x > 0, x, (exp(x) - 1) * alpha) * gamma


def swish(x: Scalar, beta: float) -> Scalar:
    return x * sigmoid(x * beta)


def mish(x: Scalar) -> Scalar:
    return x * tanh(softplus(x))


def softsign(x: Scalar) -> Scalar:
    return x / (1 + abs(x))


def thresholded_relu(x: Scalar, alpha: float) -> Scalar:
    return select(x > alpha, x, 0.0)
