"""A small array repeated across a large one, and the sums that are its gradient."""

from isobrew.errors import require
from isobrew.ir import primitives
from isobrew.ir.primitives import ScalarFunctions, reshape
from isobrew.ir.reduction import sums, total
from isobrew.ir.tensor import Shape, Tensor

from .shapes import axis_of, count


def spread(small: Tensor, shape: Shape, axis: int) -> Tensor:
    """Repeats an array whose axes are those of `shape` from `axis` on. A single number fits anywhere."""
    first = axis_of(shape, axis) if small.ndim else 0
    require(
        shape[first : first + small.ndim] == small.shape,
        f"shape {small.shape} does not match the axes of its input {shape} from axis {first} on",
    )
    return small.broadcast(shape, first)


def collect(terms: ScalarFunctions, *tensors: Tensor, like: Tensor, axis: int) -> list[Tensor]:
    """The transpose of `spread`: sums each of the terms over the axes along which `like` was repeated."""
    shape = tensors[0].shape
    first = axis_of(shape, axis) if like.ndim else 0
    axes = [*range(first), *range(first + like.ndim, len(shape))]
    return [reshape(found, like.shape) for found in sums(terms, *tensors, axes=axes)]


def leading(small: Tensor, x: Tensor, axis: int) -> Tensor:
    """An array of any shape, as those axes of x from `axis` on that hold as many numbers."""
    shapes = (x.shape[axis:end] for end in range(axis, x.ndim + 1))
    fitting = [shape for shape in shapes if count(shape) == small.size]
    require(fitting, f"shape {small.shape} does not match the axes of its input {x.shape} from axis {axis} on")
    return primitives.reshape(small, fitting[0])


def with_bias(y: Tensor, axis: int, *bias: Tensor) -> Tensor:
    """Adds a vector along the axis, if one is given."""
    return primitives.add(y, *(vector.broadcast(y.shape, axis) for vector in bias))


def bias_gradient(dy: Tensor, axis: int) -> Tensor:
    return reshape(total(dy, (k for k in range(dy.ndim) if k != axis)), (dy.shape[axis],))
