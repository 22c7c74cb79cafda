"""The sums and counts that losses are made of."""

from isobrew.ir import primitives
from isobrew.ir.functions import exp, log
from isobrew.ir.primitives import ScalarFunction, integers, reshape
from isobrew.ir.reduction import sum_of, sums
from isobrew.ir.scalar import Scalar, constant, maximum, select, sign, to_float, to_int
from isobrew.ir.tensor import Tensor


def is_counted(label: Scalar, ignored: int | None) -> Scalar:
    return constant(True, "bool") if ignored is None else ~to_int(label).equals(ignored)


def grand_total(term: ScalarFunction, *tensors: Tensor) -> Tensor:
    """The sum of a term over every element, with no axes."""
    return reshape(sum_of(term, *tensors, axes=range(len(primitives.common_shape(tensors)))), ())


def known_count(number: int) -> Tensor:
    return primitives.map(to_float, integers((), (), number))


def counted(labels: Tensor, ignored: int | None) -> Tensor:
    """How many labels are not ignored."""
    if ignored is None:
        return known_count(labels.size)
    return grand_total(lambda label: to_float(is_counted(label, ignored)), labels)


def mean_over(amount: Tensor, among: Tensor) -> Tensor:
    """amount / among, where a count of 0 is taken as 1."""
    return primitives.map(lambda a, n: a / maximum(n, 1), amount, among)


def smoothed_slope(p: Scalar, is_label: Scalar, smoothing: float, classes: int) -> Scalar:
    """p sum(t) - t: the gradient of the cross-entropy of p = softmax(x) and targets t.

    t is 1 - smoothing at the label, and smoothing / classes elsewhere.
    """
    share = smoothing / classes
    return p * (1 - share) - select(is_label, 1 - smoothing, share)


def nvidia_smoothed_slope(p: Scalar, is_label: Scalar, smoothing: float, classes: int) -> Scalar:
    """p - t, where t is smoothing / (classes - 1) everywhere, and 1 - smoothing more at the label."""
    share = smoothing / max(classes - 1, 1)
    return p - select(is_label, 1 - smoothing + share, share)


def sigmoid_cross_entropy(x: Scalar, target: Scalar) -> Scalar:
    """-(t log p + (1 - t) log(1 - p)) with p = sigmoid(x), in a form that cannot overflow."""
    return log(1 + exp(-abs(x))) - x * (target - to_float(x >= 0))


def balancing_weights(targets: Tensor) -> Tensor:
    """In a sample with P ones and Q zeros: Q / (P + Q) at a one, P / (P + Q) at a zero, and 0 at anything else."""

    def weight(target: Scalar, ones: Scalar, zeros: Scalar) -> Scalar:
        return select(target.equals(1), zeros, select(target.equals(0), ones, 0.0)) / maximum(ones + zeros, 1)

    counts = sums(lambda t: [to_float(t.equals(1)), to_float(t.equals(0))], targets, axes=range(1, targets.ndim))
    return primitives.map(weight, targets, *counts)


def smooth_l1(d: Scalar, curvature: float = 1) -> Scalar:
    """curvature * d^2 / 2 until its slope is 1, then straight."""
    return select(abs(d) < 1 / curvature, d * d * (0.5 * curvature), abs(d) - 0.5 / curvature)


def smooth_l1_slope(d: Scalar, curvature: float = 1) -> Scalar:
    return select(abs(d) < 1 / curvature, d * curvature, sign(d))
