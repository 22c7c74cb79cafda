"""Gives values places in one arena, reusing the memory of those that are no longer needed."""

import bisect
from collections.abc import Sequence
from typing import NamedTuple

from isobrew.ir.extent import greatest, hint, is_symbolic
from isobrew.ir.tensor import Value

ALIGNMENT = 128  # bytes, like all sizes here: a GPU's cache line
LARGE = 2**24  # an arena that is worth allocating in both directions
CACHED = 2**26  # an arena that caches can still hold much of
SLOT_SPREAD = 1.5  # how far the sizes of a slot's values may differ
MAX_WASTE = 8  # how much larger than a value a growing slot may be
LAGS = 64, 24, 8  # kernels for which memory may stay unused after its value's end, so that those can overlap
LAG_SHARE, LAG_BYTES = 0.04, 2**24  # what that may add to an arena, whichever is more


class _Slot(NamedTuple):
    start: int
    capacity: int
    used: int


def allocate(
    uses: Sequence[Sequence[Value]], kept: set[Value], reuse_slots: bool, overlaps: bool = False
) -> tuple[dict[Value, int], int]:
    """Returns each value's offset and the arena's size, given the values that each kernel touches.

    `reuse_slots` gives values of similar size the same address in turn. Each thread takes the same share of every
    value, so it then writes lines that are in its own core's cache, rather than in another's. `overlaps` is slow to
    reuse memory, which makes a kernel wait for those that used it before.
    """
    if any(is_symbolic(value.size) for values in uses for value in values):
        return _in_growing_slots(uses, kept)
    if reuse_slots:
        # Kept values go at the end: in a slot, they would hold on to memory that is already in the cache.
        offsets, size = _in_slots([[value for value in values if value not in kept] for values in uses])
        if size <= CACHED:
            for value in dict.fromkeys(value for values in uses for value in values if value in kept):
                offsets[value], size = size, size + _aligned_size(value)
            return offsets, size
    tight = _either_way(uses, kept)
    loose = (_either_way(_prolonged(uses, lag), kept) for lag in (LAGS if overlaps else ()))
    return next((found for found in loose if found[1] - tight[1] <= max(LAG_SHARE * tight[1], LAG_BYTES)), tight)


def _prolonged(uses: Sequence[Sequence[Value]], lag: int) -> list[list[Value]]:
    longer = [*map(list, uses), *([] for _ in range(lag))]
    for value, last in {value: position for position, values in enumerate(uses) for value in values}.items():
        longer[last + lag].append(value)
    return longer


def _either_way(uses: Sequence[Sequence[Value]], kept: set[Value]) -> tuple[dict[Value, int], int]:
    forwards = _best_fit(uses, kept)
    if forwards[1] < LARGE:
        return forwards
    # Lifetimes are the same with time running backwards, and the holes that they leave are often fewer.
    outlasting = [value for value in forwards[0] if value in kept]
    return min(forwards, _best_fit([outlasting, *uses[::-1]], set()), key=lambda found: found[1])


def _in_slots(uses: Sequence[Sequence[Value]]) -> tuple[dict[Value, int], int]:
    last_use = {value: position for position, values in enumerate(uses) for value in values}
    slots: dict[Value, _Slot] = {}
    free: list[_Slot] = []  # the last one freed comes first
    size = 0
    for position, values in enumerate(uses):
        for value in values:
            if value in slots:
                continue
            needed = _aligned_size(value)
            fitting = [slot for slot in free if slot.used / SLOT_SPREAD <= needed <= slot.capacity]
            if fitting:
                slot = min(fitting, key=lambda slot: abs(slot.used - needed))
                free.remove(slot)
            else:
                slot = _Slot(size, int(needed * SLOT_SPREAD) // ALIGNMENT * ALIGNMENT, needed)
                size += slot.capacity
            slots[value] = slot._replace(used=needed)
        free[:0] = [slots[value] for value in values if last_use[value] == position]
        if size > CACHED:
            break
    return {value: slot.start for value, slot in slots.items()}, size


def _in_growing_slots(uses: Sequence[Sequence[Value]], kept: set[Value]) -> tuple[dict[Value, int], int]:
    """For symbolic sizes. Values take turns in a slot, which is as large as its largest, so none can overlap."""
    last_use = {value: position for position, values in enumerate(uses) for value in values}
    slots: list[list[Value]] = []
    capacities: list[int] = []  # at the hints
    slot_of: dict[Value, int] = {}
    free: list[int] = []  # the last one freed comes first
    for position, values in enumerate(uses):
        for value in (value for value in values if value not in slot_of):
            needed = _aligned(hint(value.size) * value.dtype.itemsize)
            fitting = [slot for slot in free if capacities[slot] <= MAX_WASTE * needed]
            if fitting:
                free.remove(slot := min(fitting, key=lambda slot: abs(capacities[slot] - needed)))
            else:
                slot = len(slots)
                slots.append([])
                capacities.append(0)
            slot_of[value], capacities[slot] = slot, max(capacities[slot], needed)
            slots[slot].append(value)
        free[:0] = [slot_of[value] for value in values if last_use[value] == position and value not in kept]
    offsets, size = {}, 0
    for members in slots:
        offsets.update(dict.fromkeys(members, size))
        size += _aligned(greatest(1, *{value.size * value.dtype.itemsize: None for value in members}))
    return offsets, size


def _best_fit(uses: Sequence[Sequence[Value]], kept: set[Value]) -> tuple[dict[Value, int], int]:
    last_use = {value: position for position, values in enumerate(uses) for value in values}
    offsets: dict[Value, int] = {}
    holes, size = _Holes(), 0
    for position, values in enumerate(uses):
        for value in values:
            if value in offsets:
                continue
            needed = _aligned_size(value)
            if (start := holes.take(needed)) is None:
                start = holes.take_before(size)
                size = start + needed
            offsets[value] = start
        for value in values:
            if last_use[value] == position and value not in kept:
                holes.free(offsets[value], offsets[value] + _aligned_size(value))
    return offsets, size


def _aligned_size(value: Value) -> int:
    return _aligned(max(value.size, 1) * value.dtype.itemsize)


def _aligned(nbytes: int) -> int:
    return (nbytes + ALIGNMENT - 1) // ALIGNMENT * ALIGNMENT


class _Holes:
    """The free stretches of an arena. No two touch."""

    def __init__(self) -> None:
        self._by_size: list[tuple[int, int]] = []  # (size, start), sorted
        self._ends: dict[int, int] = {}
        self._starts: dict[int, int] = {}

    def take(self, needed: int) -> int | None:
        """The start of the smallest that is large enough, and of those the first."""
        if (index := bisect.bisect(self._by_size, (needed, -1))) == len(self._by_size):
            return None
        start = self._by_size[index][1]
        if start + needed < (end := self._remove(start)):
            self.free(start + needed, end)
        return start

    def take_before(self, end: int) -> int:
        """The start of the one that ends there, or else `end`."""
        if (start := self._starts.get(end, end)) != end:
            self._remove(start)
        return start

    def free(self, start: int, end: int) -> None:
        start, end = self.take_before(start), self._remove(end) if end in self._ends else end
        self._ends[start], self._starts[end] = end, start
        bisect.insort(self._by_size, (end - start, start))

    def _remove(self, start: int) -> int:
        del self._starts[end := self._ends.pop(start)]
        del self._by_size[bisect.bisect_left(self._by_size, (end - start, start))]
        return end
