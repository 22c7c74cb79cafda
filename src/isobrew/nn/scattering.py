"""Updates written to, or combined into, places that data choose."""

from isobrew.errors import require
from isobrew.ir import primitives
from isobrew.ir.extent import is_symbolic
from isobrew.ir.primitives import coordinate, gather, merged, scatter_add
from isobrew.ir.reduction import Combine
from isobrew.ir.scalar import Scalar, select, to_float
from isobrew.ir.tensor import Tensor, replaced
from isobrew.ir.types import INT32

from .shapes import EXACT_INTEGERS
from .sorting import sort_order

ERASER = 2.0**100  # adding this and taking it away again leaves 0 of any position


def last_writers(places: Tensor, axis: int, extent: int) -> Tensor:
    """For each of `extent` entries along the axis, the last position at which `places` names it, or -1, as a float.

    The one scatter among the primitives adds, in order. So each position first erases the entry, then adds itself.
    """

    def term(position: Scalar, turn: Scalar) -> Scalar:
        return select(turn.equals(0), ERASER, select(turn.equals(1), -ERASER, to_float(position + 1)))

    turns = (places.shape[axis], 3)
    require(turns[0] <= EXACT_INTEGERS, f"it scatters {turns[0]} updates in a row; the limit is {EXACT_INTEGERS}")
    terms = merged(primitives.map(term, coordinate(turns, 0), coordinate(turns, 1)), 0, 2)
    axes = [*range(axis + 1), None, *range(axis + 1, places.ndim)]
    thrice = merged(places.arranged(replaced(places.shape, axis, *turns), axes), axis, 2)
    return primitives.map(lambda n: n - 1, scatter_add(terms.broadcast(thrice.shape, axis), axis, thrice, extent))


def _combined_runs(combine: Combine, places: Tensor, axis: int, updates: Tensor) -> tuple[Tensor, Tensor]:
    """Sorts the updates by place. Then the last of each place holds them all, combined in a tree of pairs."""
    others = [k for k in range(places.ndim) if k != axis]
    order = sort_order(places.transpose(*others, axis), places.shape[axis])
    order = order.transpose(*range(axis), len(others), *range(axis, len(others)))
    places, updates = gather(places, axis, order), gather(updates, axis, order)

    def step(update: Scalar, earlier: Scalar, place: Scalar, earlier_place: Scalar) -> Scalar:
        return select(place.equals(earlier_place), combine(earlier, update), update)

    level, together = 0, 4 if is_symbolic(places.shape[axis]) else 1  # a level too many changes nothing
    while level % together or places.shape[axis] > 2**level:
        before = replaced((0,) * places.ndim, axis, 2**level)
        earlier, earlier_places = (primitives.pad(t, before, t.shape, -1) for t in (updates, places))
        updates, level = primitives.map(step, updates, earlier, places, earlier_places, dtype=updates.dtype), level + 1
    return places, updates


def scattered(x: Tensor, axis: int, places: Tensor, updates: Tensor, combine: Combine | None = None) -> Tensor:
    """x with each update at its int32 place along the axis. Of two for one place the last wins, unless they combine.

    The places broadcast with the updates along the other axes.
    """
    if not (x.size and updates.size):
        return x
    if combine:
        places, updates = _combined_runs(combine, places, axis, updates)
    writers = last_writers(places, axis, x.shape[axis])

    def written(old: Scalar, new: Scalar, writer: Scalar) -> Scalar:
        return select(writer < 0, old, combine(old, new) if combine else new)

    return primitives.map(written, x, gather(updates, axis, writers), writers, dtype=x.dtype)


def accumulated(x: Tensor, axis: int, places: Tensor, updates: Tensor) -> Tensor:
    """A float32 x with the updates added to their places one by one, in order."""
    if not (x.size and updates.size):
        return x
    own = primitives.copy(coordinate(replaced(places.shape, axis, x.shape[axis]), axis))
    assert own.dtype == places.dtype == INT32
    places, updates = primitives.concatenate([own, places], axis), primitives.concatenate([x, updates], axis)
    return scatter_add(updates, axis, places, x.shape[axis])
