"""Sums and maxima over axes, as a tree of short folds whose shape depends on the reduced axes alone."""

import enum
import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from . import primitives
from .extent import divisor_from, is_symbolic, never_broadcast, stays_multiple
from .nodes import Loop
from .primitives import ScalarFunction, ScalarFunctions, common_shape, coordinate, fold, integers
from .rows import BLOCK, LANES, MAX_LENGTH, Rows
from .scalar import Scalar, constant, select, state, to_float
from .tensor import Shape, Tensor
from .types import DTYPES, FLOAT32

FAN_IN = 64  # terms in one fold of the tree
MIN_ROW = 8  # terms; a shorter row would leave most of its lanes idle
MIN_BLOCK = 1024  # pixels whose products one contraction of a weight gradient sums, at least
PARTIAL_SUMS = 2**23  # elements; with this many, a GPU is busy without cutting the batch any finer
Combine = Callable[[Scalar, Scalar], Scalar]


def _same(*elements: Scalar) -> Sequence[Scalar]:
    return elements


class Tree(enum.Enum):
    """The order in which terms are combined."""

    # A level folds as many of the last axes as fit in FAN_IN terms. An axis longer than that is shared round-robin
    # among the fewest folds that hold it, so neighbouring folds read neighbouring memory.
    BALANCED = enum.auto()
    # One axis at a time, last first. A term's place follows from its index alone, so zeros after it change nothing.
    FIXED = enum.auto()


def reduce(
    combine: Combine,
    identity: float,
    terms: ScalarFunctions,
    tensors: Sequence[Tensor],
    axes: Iterable[int],
    tree: Tree = Tree.BALANCED,
) -> list[Tensor]:
    """Combines each result of `terms(*elements)` over the axes, which stay in the shape with extent 1.

    The results have the full type of the terms' kind, such as int32.
    """
    shape, reduced = common_shape(tensors), sorted(axes)
    kept = [axis for axis in range(len(shape)) if axis not in reduced]
    tensors = [tensor.broadcast(shape).transpose(*kept, *reduced) for tensor in tensors]
    level = _fixed_level if tree is Tree.FIXED and reduced else _balanced_level
    results = level(folding := _Folding(combine, identity, terms), tensors, len(kept))
    while results[0].ndim > len(kept):
        results = level(folding._replace(terms=_same), results, len(kept))
    if tree is Tree.FIXED and reduced == [len(shape) - 1] and _suits_rows(tensors, results):
        root = results[0].value.node
        assert isinstance(root, Loop)
        root.whole = folding.whole(tensors, results)
    result_shape = [1 if axis in reduced else extent for axis, extent in enumerate(shape)]
    return [primitives.reshape(tensor, result_shape) for tensor in results]


def _suits_rows(tensors: Sequence[Tensor], results: Sequence[Tensor]) -> bool:
    length = tensors[0].shape[-1]
    if results[0].dtype != FLOAT32 or 0 in tensors[0].shape or any(t.out_of_bounds_axes() for t in tensors):
        return False
    is_short = length == 1 if is_symbolic(length) else length < MIN_ROW
    return not is_short and (length <= BLOCK or length <= MAX_LENGTH)  # the tree has guarded the first already


class _Folding(NamedTuple):
    combine: Combine
    identity: float
    terms: ScalarFunctions

    def over(self, tensors: Sequence[Tensor], axes: int, past_end: Tensor | None = None) -> list[Tensor]:
        """Folds the last axes, passing over the terms at which `past_end` is not negative."""
        found = self.terms(*primitives.loads(tensors))
        count, dtype = len(found), DTYPES[found[0].kind] if isinstance(found[0], Scalar) else None

        def step(*args: Scalar) -> list[Scalar]:
            totals, terms = args[:count], self.terms(*args[count : count + len(tensors)])
            new = [self.combine(a, constant(b, a.kind)) for a, b in zip(totals, terms, strict=True)]
            return [select(args[-1] < 0, *pair) for pair in zip(new, totals, strict=True)] if past_end else new

        return fold(step, [self.identity] * count, *tensors, *filter(None, [past_end]), axes=axes, dtype=dtype)

    def whole(self, tensors: Sequence[Tensor], results: Sequence[Tensor]) -> Rows:
        """The fixed tree over the last axis, as one node that writes the results' values."""
        *outer, length = tensors[0].shape
        axes = [axis for axis, extent in enumerate(outer) if extent != 1]
        spanned, states = (*(outer[axis] for axis in axes), length), tuple(map(state, range(len(results))))
        terms = map(constant, self.terms(*primitives.loads(tensors)))
        return Rows(
            shape=spanned[:-1],
            depth=(length,),
            operands=tuple(tensor.arranged(spanned, [*axes, len(outer)]) for tensor in tensors),
            initial=(self.identity,) * len(states),
            steps=tuple(map(self.combine, states, terms)),
            merges=(self.combine(state(0), state(1)),) * len(states),
            targets=tuple(result.arranged(spanned, [*axes, None]) for result in results),
            results=states,
            inner=len(axes),
        )

    def interleaved(self, tensors: Sequence[Tensor], extents: Shape, steps: Shape, is_even: bool) -> list[Tensor]:
        """Views the last axis as several, and folds the last of those. What it reads past the end is safe to load."""
        *outer, length = tensors[0].shape
        shape, last = (*outer, *extents), len(outer)
        axis_steps = [*((axis, 1) for axis in range(last)), *((last, step) for step in steps)]
        past_end = None if is_even else integers(shape, [*[0] * last, *steps], -length)
        return self.over([tensor.view(shape, axis_steps) for tensor in tensors], 1, past_end)


def _balanced_level(folding: _Folding, tensors: Sequence[Tensor], kept: int) -> list[Tensor]:
    shape, axes = tensors[0].shape, 0
    while axes < len(shape) - kept and math.prod(shape[len(shape) - axes - 1 :]) <= FAN_IN:
        axes += 1
    if axes or len(shape) == kept:
        return folding.over(tensors, axes)
    folds = -(-shape[-1] // FAN_IN)
    return folding.interleaved(tensors, (folds, -(-shape[-1] // folds)), (1, folds), stays_multiple(folds, shape[-1]))


def _fixed_level(folding: _Folding, tensors: Sequence[Tensor], kept: int) -> list[Tensor]:
    """Each block of the last axis is dealt out to LANES folds, whose results are then combined in order.

    A shorter axis skips steps that would only combine a result with the identity.
    """
    length = tensors[0].shape[-1]
    if not is_symbolic(length) and length <= LANES:
        return folding.over(tensors, 1)
    if length <= BLOCK:
        lanes = folding.interleaved(
            tensors, (LANES, never_broadcast(-(-length // LANES))), (1, LANES), stays_multiple(LANES, length)
        )
    else:
        extents = -(-length // BLOCK), LANES, BLOCK // LANES
        lanes = folding.interleaved(tensors, extents, (BLOCK, 1, LANES), stays_multiple(BLOCK, length))
    return folding._replace(terms=_same).over(lanes, 1)


def sums(terms: ScalarFunctions, *tensors: Tensor, axes: Iterable[int], tree: Tree = Tree.BALANCED) -> list[Tensor]:
    return reduce(lambda total, term: total + term, 0.0, terms, tensors, axes, tree)


def sum_of(term: ScalarFunction, *tensors: Tensor, axes: Iterable[int], tree: Tree = Tree.BALANCED) -> Tensor:
    return sums(lambda *elements: [term(*elements)], *tensors, axes=axes, tree=tree)[0]


def total(x: Tensor, axes: Iterable[int], tree: Tree = Tree.BALANCED) -> Tensor:
    return sums(_same, x, axes=axes, tree=tree)[0]


def largest(x: Tensor, axes: Iterable[int], tree: Tree = Tree.BALANCED) -> Tensor:
    """The maximum, passing over NaN."""
    return reduce(lambda best, term: select(term > best, term, best), -math.inf, _same, [x], axes, tree)[0]


def last_where(condition: ScalarFunction, *tensors: Tensor, axis: int) -> Tensor:
    """The highest index along the axis at which the condition holds, or minus infinity."""

    def term(index: Scalar, *elements: Scalar) -> list[Scalar]:
        return [select(condition(*elements), to_float(index), -math.inf)]  # type: ignore[arg-type]

    operands = [coordinate(common_shape(tensors), axis), *tensors]
    tree = Tree.FIXED if is_symbolic(operands[0].shape[axis]) else Tree.BALANCED  # any order gives the same index
    return reduce(lambda best, found: select(found > best, found, best), -math.inf, term, operands, [axis], tree)[0]


def choose_blocks(
    pixels: Shape, outputs: int, least: int = MIN_BLOCK, partial_sums: int = PARTIAL_SUMS
) -> tuple[int, int, int]:
    """Where to cut a sum over pixels into blocks: an axis, the number of blocks along it, and their length."""
    wanted = max(least, math.prod(pixels) * outputs // partial_sums)
    for axis in reversed(range(len(pixels))):
        behind = math.prod(pixels[axis + 1 :])
        if pixels[axis] * behind >= wanted:
            length = divisor_from(pixels[axis], -(-wanted // behind))
            return axis, never_broadcast(pixels[axis] // length), never_broadcast(length)
    return 0, 1, pixels[0]
