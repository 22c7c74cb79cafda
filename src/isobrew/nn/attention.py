"""Scaled dot-product attention and rotary embeddings, over tensors of shape (batch, heads, length, head size).

Masked keys add exact zeros at the end of each sum, so neither right padding nor a cache changes a bit.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from isobrew.errors import require
from isobrew.ir import primitives
from isobrew.ir.casts import converted
from isobrew.ir.functions import tanh
from isobrew.ir.primitives import coordinate, integers, reshape
from isobrew.ir.reduction import Tree, largest
from isobrew.ir.scalar import Scalar, constant, select
from isobrew.ir.tensor import Tensor
from isobrew.ir.types import BOOL, DType

from .softmax import softmax


def split_heads(x: Tensor, heads: int | None) -> Tensor:
    """From (batch, length, heads * head size)."""
    require(
        x.ndim == 3 and heads and heads > 0 and x.shape[2] % heads == 0,
        f"shape {x.shape} is not (batch, length, features) with the features in {heads} heads",
    )
    assert heads
    return x.split(2, heads, x.shape[2] // heads).transpose(0, 2, 1, 3)


def joined_heads(x: Tensor) -> Tensor:
    return primitives.merged(x.transpose(0, 2, 1, 3), 2, 2)


def after_past(past: Tensor | None, new: Tensor) -> Tensor:
    require(not past or past.ndim == 4, "a past must have the shape (batch, heads, length, head size)")
    return primitives.concatenate([past, new], 2) if past else new


def written_at(past: Tensor | None, new: Tensor, starts: Tensor, length: int) -> Tensor:
    """A cache of that length: each sample's past up to its start, then the new entries, then zeros."""
    places = primitives.map(Scalar.__sub__, coordinate((1, 1, length, 1), 2), starts, dtype=starts.dtype)
    if new.shape[2] == 1:  # a decoder's usual step needs no lookups
        moved = primitives.map(lambda new, place: select(place.equals(0), new, 0.0), new, places)
    else:
        moved = primitives.gather(new, 2, places)
    if not past or not past.size:
        return moved
    require(
        past.ndim == 4 and (*past.shape[:2], past.shape[3]) == (*new.shape[:2], new.shape[3]),
        f"a past of shape {past.shape} does not fit new entries of shape {new.shape}",
    )
    padded = primitives.pad(past, (0, 0, 0, 0), moved.shape)
    return primitives.map(lambda new, old, place: select(place < 0, old, new), moved, padded, places)


def as_bias(mask: Tensor, dtype: DType, masked: float = -math.inf) -> Tensor:
    """0 where a boolean mask holds, and `masked` elsewhere. A mask of numbers is a bias already."""
    if mask.dtype == BOOL:
        mask = primitives.map(lambda keeps: select(keeps, 0.0, masked), mask)
    return converted(mask, dtype)


def band(queries: int, keys: int, start: Tensor | int, before: int, after: int) -> Tensor:
    """Whether each key is at most so far before and after each query, whose places count from `start`. -1 is any."""

    def is_near(distance: Scalar, start: Scalar) -> Scalar:
        near = constant(True, "bool") if after < 0 else distance - start <= after
        return near if before < 0 else near & (start - distance <= before)

    first = start if isinstance(start, Tensor) else integers((), (), start)
    return primitives.map(is_near, integers((queries, keys), (-1, 1)), first, dtype=BOOL)


def first_keys(keys: int, counts: Tensor) -> Tensor:
    """Whether each key is among so many first ones."""
    return primitives.map(Scalar.__lt__, coordinate((keys,), 0), counts, dtype=BOOL)


class Attended(NamedTuple):
    """The result, and the stages of the weights."""

    y: Tensor
    products: Tensor
    capped: Tensor
    biased: Tensor
    weights: Tensor


def _shared_product(a: Tensor, b: Tensor) -> Tensor:
    """a (batch, heads, rows, depth) times b (batch, fewer heads, columns, depth), each of which serves a run of a's."""
    (batch, heads, rows, depth), (groups, columns) = a.shape, b.shape[1:3]
    shape = (batch, groups, heads // groups, rows, columns, depth)
    left = a.split(1, *shape[1:3]).arranged(shape, [0, 1, 2, 3, None, 4])
    right = b.arranged(shape, [0, 1, None, None, 2, 3])
    return primitives.contract(left, right, 2, 1, (batch, heads, rows, columns), lambda y: y.split(1, *shape[1:3]))


def attend(
    q: Tensor, k: Tensor, v: Tensor, biases: list[Tensor], scale: float | None, tree: Tree, softcap: float = 0
) -> Attended:
    """softmax(cap(q k^T scale) + biases) v, with cap(x) = softcap tanh(x / softcap). With no key, it gives zeros."""
    require(
        q.ndim == k.ndim == v.ndim == 4
        and k.shape[:3] == v.shape[:3]
        and (q.shape[0], q.shape[3]) == (k.shape[0], k.shape[3])
        and q.shape[3]
        and k.shape[1]
        and q.shape[1] % k.shape[1] == 0,
        f"queries {q.shape}, keys {k.shape} and values {v.shape} do not fit as (batch, heads, length, head size)",
    )
    factor, v = 1 / math.sqrt(q.shape[3]) if scale is None else scale, converted(v, q.dtype)
    biased = capped = products = primitives.map(lambda x: x * factor, _shared_product(q, k))
    if softcap > 0:
        biased = capped = primitives.map(lambda x: tanh(x / softcap) * softcap, products)
    if not biases:
        weights = softmax(biased, 3, tree)
        return Attended(_shared_product(weights, v.transpose(0, 1, 3, 2)), products, capped, biased, weights)
    bias = primitives.add(*(as_bias(each, q.dtype) for each in biases))
    bias = reshape(bias, (*[1] * (4 - bias.ndim), *bias.shape))
    biased = primitives.map(lambda x, b: select(b.equals(-math.inf), b, x + b), capped, bias.broadcast(capped.shape))
    peaks, weights = largest(bias, [3], tree), softmax(biased, 3, tree)

    def unless_masked(x: Tensor) -> Tensor:
        return primitives.map(lambda x, peak: select(peak.equals(-math.inf), 0.0, x), x, peaks)

    y = unless_masked(_shared_product(weights, v.transpose(0, 1, 3, 2)))
    return Attended(y, products, capped, biased, unless_masked(weights))


def rows_at(cache: Tensor, positions: Tensor) -> Tensor:
    """The rows of a table, such as of cosines or of embeddings, for positions of shape (batch, length)."""
    require(
        cache.ndim == positions.ndim == 2, f"a cache of shape {cache.shape} does not fit positions {positions.shape}"
    )
    return primitives.gather(reshape(cache, (1, *cache.shape)), 1, reshape(positions, (*positions.shape, 1)))


def rotated(x: Tensor, cosines: Tensor, sines: Tensor, is_interleaved: bool) -> Tensor:
    """(a cos - b sin, a sin + b cos) for pairs of the first features, with angles of shape (batch, length, pairs).

    A pair is two neighbours if interleaved, and otherwise one feature from each half.
    """
    require(
        cosines.ndim == 3
        and cosines.shape == sines.shape
        and cosines.shape[1] == x.shape[2]
        and 2 * cosines.shape[2] <= x.shape[3],
        f"cosines of shape {cosines.shape} and sines of shape {sines.shape} do not fit heads of shape {x.shape}",
    )
    pairs = cosines.shape[2]
    shape, steps = (*x.shape[:3], pairs), [(0, 1), (1, 1), (2, 1), (3, 2 if is_interleaved else 1)]
    places: list[Callable[[Tensor], Tensor]] = [
        lambda y: y.view(shape, steps),
        lambda y: y.view(shape, steps, (0, 0, 0, 1 if is_interleaved else pairs)),
        lambda y: y.part(3, 2 * pairs, x.shape[3] - 2 * pairs),
    ]
    del places[2 + (2 * pairs < x.shape[3]) :]
    a, b, *rest = (place(x) for place in places)
    angles = (reshape(each, (each.shape[0], 1, *each.shape[1:])).broadcast(shape) for each in (cosines, sines))
    turned = primitives.map_many(lambda a, b, cos, sin: [a * cos - b * sin, a * sin + b * cos], a, b, *angles)
    return primitives.assemble(x.shape, [*turned, *rest], places)
