"""The largest elements of rows, on the device. Among equals the earlier comes first, and NaN before everything."""

from collections.abc import Iterator

from isobrew.ir import primitives
from isobrew.ir.primitives import coordinate, integers
from isobrew.ir.reduction import reduce, sum_of
from isobrew.ir.scalar import Scalar, bits, constant, convert, maximum, select, to_float
from isobrew.ir.tensor import Tensor
from isobrew.ir.types import BOOL, INT32, INT64

NAN_BITS = 0x7FC00000
DIGIT = 4  # bits of a threshold that one round of counting settles


def one_if(condition: Scalar) -> Scalar:
    return select(condition, constant(1, "int"), 0)


def _index_bits(keys: Tensor) -> int:
    return int(keys.shape[-1]).bit_length()


def rank_keys(x: Tensor, takes_part: Tensor) -> Tensor:
    """For numbers that are not negative, distinct integers in their order along the last axis; -1 for one left out."""
    width = _index_bits(x)

    def key(x: Scalar, takes_part: Scalar, index: Scalar) -> Scalar:
        size = convert(select(x.equals(x), bits(abs(x)), NAN_BITS), "long")
        return select(takes_part, (size << width) | convert(2**width - 1 - index, "long"), -1)

    return primitives.map(key, x, takes_part, coordinate(x.shape, x.ndim - 1), dtype=INT64)


def among_largest(keys: Tensor, count: Tensor) -> Tensor:
    """Whether each key is one of the `count` largest in its row. `count` has extent 1 along the rows' axis.

    The least such key is found digit by digit, so the work is linear in the row's length.
    """
    *rows, length = keys.shape
    last, tried = len(rows), (*rows, 2**DIGIT, length)
    spread, digits = keys.arranged(tried, [*range(last), None, last]), coordinate(tried[:-1], last)
    least = primitives.full((*rows, 1), 0, INT64)
    for place in reversed(range(0, 31 + _index_bits(keys), DIGIT)):
        shift = integers((), (), place)  # an argument, so that all rounds share their kernels
        bounds = primitives.map(_with_digit, least, digits, shift, dtype=INT64)
        above = sum_of(lambda key, bound: one_if(key >= bound), spread, bounds.broadcast(tried, 0), axes=[last + 1])
        (least,) = primitives.fold(
            lambda least, bound, above, count: [select(above >= count, bound, least)],
            [0], bounds, above.at(last + 1, 0), count, axes=1, dtype=INT64,
        )  # fmt: skip
        least = primitives.reshape(least, (*rows, 1))
    return primitives.map(Scalar.__ge__, keys, least, dtype=BOOL)


def _with_digit(number: Scalar, digit: Scalar, shift: Scalar) -> Scalar:
    return number | (convert(digit, "long") << convert(shift, "long"))


def best_indices(keys: Tensor) -> Iterator[Tensor]:
    """The index of each row's largest key, then of the next, and so on; 0 once there is none."""
    mask, axes = 2 ** _index_bits(keys) - 1, [keys.ndim - 1]
    best = primitives.full((*keys.shape[:-1], 1), 2**62, INT64)
    while True:
        (best,) = reduce(maximum, -1, lambda key, bound: [select(key < bound, key, -1)], [keys, best], axes)
        yield primitives.map(lambda key: convert(~key & mask, "int"), best, dtype=INT32)


def sorted_indices(keys: Tensor) -> Tensor:
    """Each row's indices, as floats, by falling key. The work is the square of the row's length."""
    *rows, length = keys.shape
    last, pairs = len(rows), (*rows, length, length)

    def step(rank: Scalar, own: Scalar, other: Scalar, index: Scalar, other_index: Scalar) -> list[Scalar]:
        return [rank + one_if((other > own) | (other.equals(own) & (other_index < index)))]

    others, indices = keys.arranged(pairs, [*range(last), None, last]), (coordinate(pairs, last + k) for k in (0, 1))
    (ranks,) = primitives.fold(step, [0], keys.broadcast(pairs, 0), others, *indices, axes=1, dtype=INT32)
    return primitives.scatter_add(primitives.map(to_float, coordinate(keys.shape, last)), last, ranks, length)
