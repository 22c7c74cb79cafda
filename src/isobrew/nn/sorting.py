"""Stable sorting along the last axis, on the device. NaN is larger than every number, and the two zeros are equal."""

from collections.abc import Callable

from isobrew.ir import primitives
from isobrew.ir.extent import is_symbolic
from isobrew.ir.integers import in_order
from isobrew.ir.lookup_folds import fold_with_lookups
from isobrew.ir.lookups import map_with_lookups
from isobrew.ir.primitives import coordinate, gather, integers, merged
from isobrew.ir.scalar import BITS, Scalar, bits, convert, minimum, select
from isobrew.ir.tensor import Tensor
from isobrew.ir.types import INT32, INT64, DType

Reader = Callable[[Scalar], Scalar]
# A key is 32 bits of an element above its index, so all differ. It is negative: the 0 read past a row's end sorts last.
INDEX_BITS = 31
BLOCK = 4  # keys whose least stands for them all, while the candidates are thinned out


def _rank(x: Scalar, dtype: DType, descending: bool) -> Scalar:
    """A signed integer that sorts as x does."""
    if dtype.kind == "f":
        highest = 2 ** (BITS[bits(x).kind] - 1) - 1
        x = select(x.equals(x), select(x < 0, -bits(abs(x)), bits(abs(x))), highest)
    return ~in_order(x, dtype) if descending else in_order(x, dtype)


def _keys(word: Callable[[Scalar], Scalar], x: Tensor) -> Tensor:
    def key(x: Scalar, index: Scalar) -> Scalar:
        return (convert(word(x), "long") - 2**31 << INDEX_BITS) | convert(index, "long")

    return primitives.map(key, x, coordinate(x.shape, x.ndim - 1), dtype=INT64)


def _index(key: Scalar) -> Scalar:
    return convert(key & 2**INDEX_BITS - 1, "int")


def _merged(keys: Tensor, level: int) -> Tensor:
    """Merges sorted runs of 2^level keys in pairs. Each place finds its own key, by a binary search."""
    axis, run = keys.ndim - 1, integers((), (), 2**level)  # an argument, so that all levels share their kernels

    def search(read: Reader, taken: Scalar, place: Scalar, run: Scalar, turn: Scalar) -> list[Scalar]:
        """How many of the keys before the place come from the first run."""
        ahead, tried = place & 2 * run - 1, taken + (run >> turn)
        first = place - ahead
        is_earlier = (ahead - tried >= run) | (read(first + tried - 1) < read(first + run + ahead - tried))
        return [select((tried <= minimum(ahead, run)) & is_earlier, tried, taken)]

    def pick(read: Reader, taken: Scalar, place: Scalar, run: Scalar) -> list[Scalar]:
        ahead = place & 2 * run - 1
        first = read(select(taken < run, place - ahead + taken, -1))
        return [minimum(first, read(select(ahead - taken < run, place + run - taken, -1)))]

    turns = (*keys.shape, max(level + 1, 2))
    (taken,) = fold_with_lookups(
        search, [0], keys, axis, coordinate(turns, axis), run, coordinate(turns, axis + 1), dtype=INT32
    )
    return map_with_lookups(pick, keys, axis, taken, coordinate(keys.shape, axis), run, inner=axis)[0]


def _sorted(keys: Tensor) -> Tensor:
    # A level too many changes nothing, and lets one trace serve more lengths.
    level, together = 0, 4 if is_symbolic(keys.shape[-1]) else 1
    while level % together or keys.shape[-1] > 2**level:
        keys, level = _merged(keys, level), level + 1
    return keys


def _least(keys: Tensor, count: int, span: int = 1) -> Tensor:
    """The `count` least keys, in order. Each key is the least of `span` neighbours in the original row.

    Those keys lie in the `count` blocks whose own least keys are least, so only these blocks are sorted.
    """
    *rows, length = keys.shape
    axis = len(rows)
    if length > 2 * BLOCK * count:
        steps = [*((k, 1) for k in range(axis)), (axis, BLOCK), (axis, 1)]
        blocks = primitives.window(keys, (*rows, -(-length // BLOCK), BLOCK), steps, (0,) * keys.ndim)
        (leaders,) = primitives.fold(lambda best, key: [minimum(best, key)], [0], blocks, axes=1, dtype=INT64)
        best = _least(leaders, count, span * BLOCK).broadcast((*rows, count, BLOCK), 0)

        def place(leader: Scalar, shift: Scalar, member: Scalar) -> Scalar:
            return (_index(leader) >> shift) & -BLOCK | member

        shift, members = integers((), (), span.bit_length() - 1), coordinate((BLOCK,), 0)
        keys = gather(keys, axis, merged(primitives.map(place, best, shift, members, dtype=INT32), axis, 2))
    return _sorted(keys).part(axis, 0, count)


def _order_by(word: Callable[[Scalar], Scalar], x: Tensor, count: int) -> Tensor:
    return primitives.map(_index, _least(_keys(word, x), count), dtype=INT32)


def sort_order(x: Tensor, count: int, descending: bool = False) -> Tensor:
    """The int32 indices of the first `count` elements of each sorted row. Among equals the earlier comes first."""
    axis, dtype = x.ndim - 1, x.dtype
    if not (x.size and count):
        return primitives.full((*x.shape[:-1], count), 0, INT32)
    if dtype.itemsize < 8:
        return _order_by(lambda x: _rank(x, dtype, descending), x, count)
    # By the low word, and then stably by the high one.
    first = _order_by(lambda x: convert(_rank(x, dtype, descending), "int") ^ 2**31, x, x.shape[-1])
    second = _order_by(lambda x: convert(_rank(x, dtype, descending) >> 32, "int"), gather(x, axis, first), count)
    return gather(first, axis, second)
