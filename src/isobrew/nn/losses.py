"""The sums and counts that losses are made of."""

from isobrew.ir import primitives
from isobrew.ir.primitives import ScalarFunction, integers, reshape
from isobrew.ir.reduction import sum_of
from isobrew.ir.scalar import Scalar, constant, maximum, to_float, to_int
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
