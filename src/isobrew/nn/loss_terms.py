"""The terms that several losses sum, and their slopes."""

from isobrew.ir.functions import exp, log
from isobrew.ir.scalar import Scalar, select, sign, to_float


def logistic_loss(x: Scalar, target: Scalar) -> Scalar:
    """-(t log p + (1 - t) log(1 - p)), with p = sigmoid(x), in a form that cannot overflow."""
    return log(1 + exp(-abs(x))) - x * (target - to_float(x >= 0))


def smooth_l1(d: Scalar, curvature: float = 1) -> Scalar:
    """curvature * d^2 / 2 until its slope is 1, then straight."""
    return select(abs(d) < 1 / curvature, d * d * (0.5 * curvature), abs(d) - 0.5 / curvature)


def smooth_l1_slope(d: Scalar, curvature: float = 1) -> Scalar:
    return select(abs(d) < 1 / curvature, d * curvature, sign(d))
