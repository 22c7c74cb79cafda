"""Sums and maxima over axes, as a tree of short folds whose shape depends on the reduced axes alone."""

import math
from collections.abc import Callable, Iterable, Sequence

from . import primitives
from .primitives import ScalarFunction, ScalarFunctions, common_shape, coordinate, fold, integers
from .scalar import Scalar, select, to_float
from .tensor import Shape, Tensor

FAN_IN = 64  # terms in one fold of the tree
MIN_BLOCK = 1024  # pixels whose products one contraction of a weight gradient sums, at least
PARTIAL_SUMS = 2**23  # elements; with this many, a GPU is busy without cutting the batch any finer
Combine = Callable[[Scalar, Scalar], Scalar]


def _same(*elements: Scalar) -> Sequence[Scalar]:
    return elements


def reduce(
    combine: Combine, identity: float, terms: ScalarFunctions, tensors: Sequence[Tensor], axes: Iterable[int]
) -> list[Tensor]:
    """Combines each result of `terms(*elements)` over the axes, which stay in the shape with extent 1.

    A level of the tree folds as many of the last axes as fit in FAN_IN terms. An axis longer than that is
    shared round-robin among the fewest folds that hold it, so neighbouring folds read neighbouring memory.
    """
    shape, reduced = common_shape(tensors), sorted(axes)
    kept = [axis for axis in range(len(shape)) if axis not in reduced]
    tensors = [tensor.broadcast(shape).transpose(*kept, *reduced) for tensor in tensors]
    count = len(terms(*primitives.loads(tensors)))
    while True:
        tensors = _level(combine, identity, terms, count, tensors, len(kept))
        terms = _same
        if tensors[0].ndim == len(kept):
            result_shape = [1 if axis in reduced else extent for axis, extent in enumerate(shape)]
            return [primitives.reshape(tensor, result_shape) for tensor in tensors]


def _level(
    combine: Combine, identity: float, terms: ScalarFunctions, count: int, tensors: Sequence[Tensor], kept: int
) -> list[Tensor]:
    shape = tensors[0].shape
    axes = 0
    while axes < len(shape) - kept and math.prod(shape[len(shape) - axes - 1 :]) <= FAN_IN:
        axes += 1

    def step(*args: Scalar) -> list[Scalar]:
        return [combine(total, term) for total, term in zip(args[:count], terms(*args[count:]), strict=True)]  # type: ignore[arg-type]

    def uneven_step(*args: Scalar) -> list[Scalar]:
        return [select(args[-1] < 0, new, old) for new, old in zip(step(*args[:-1]), args, strict=False)]

    if axes or len(shape) == kept:
        return fold(step, [identity] * count, *tensors, axes=axes)
    last, folds = len(shape) - 1, -(-shape[-1] // FAN_IN)
    interleaved = (*shape[:-1], folds, -(-shape[-1] // folds))
    axis_steps = [*((axis, 1) for axis in range(len(shape))), (last, folds)]
    # The last round may run past the end: what it reads there is safe to load, and `uneven_step` ignores it.
    tensors = [tensor.view(interleaved, axis_steps) for tensor in tensors]
    if shape[-1] % folds == 0:
        return fold(step, [identity] * count, *tensors, axes=1)
    past_end = integers(interleaved, [0] * last + [1, folds], -shape[-1])
    return fold(uneven_step, [identity] * count, *tensors, past_end, axes=1)


def sums(terms: ScalarFunctions, *tensors: Tensor, axes: Iterable[int]) -> list[Tensor]:
    return reduce(lambda total, term: total + term, 0.0, terms, tensors, axes)


def sum_of(term: ScalarFunction, *tensors: Tensor, axes: Iterable[int]) -> Tensor:
    return sums(lambda *elements: [term(*elements)], *tensors, axes=axes)[0]


def total(x: Tensor, axes: Iterable[int]) -> Tensor:
    return sums(_same, x, axes=axes)[0]


def largest(x: Tensor, axes: Iterable[int]) -> Tensor:
    """The maximum, passing over NaN."""
    return reduce(lambda best, term: select(term > best, term, best), -math.inf, _same, [x], axes)[0]


def last_where(condition: ScalarFunction, *tensors: Tensor, axis: int) -> Tensor:
    """The highest index along the axis at which the condition holds, or minus infinity."""

    def term(index: Scalar, *elements: Scalar) -> list[Scalar]:
        return [select(condition(*elements), to_float(index), -math.inf)]  # type: ignore[arg-type]

    operands = [coordinate(common_shape(tensors), axis), *tensors]
    return reduce(lambda best, found: select(found > best, found, best), -math.inf, term, operands, [axis])[0]


def choose_blocks(pixels: Shape, outputs: int) -> tuple[int, int]:
    """Where to cut a sum over pixels into blocks: an axis, and how many of its entries make a block."""
    wanted = max(MIN_BLOCK, math.prod(pixels) * outputs // PARTIAL_SUMS)
    for axis in reversed(range(len(pixels))):
        behind = math.prod(pixels[axis + 1 :])
        if pixels[axis] * behind >= wanted:
            return axis, next(n for n in range(-(-wanted // behind), pixels[axis] + 1) if pixels[axis] % n == 0)
    return 0, pixels[0]
