"""Deals dispatches to the branches of a CUDA graph, so that those which share no memory can run side by side.

A training step has thousands of small kernels that wait for nothing but the weights. In one line, each would leave
the GPU idle for two microseconds.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from isobrew.plan.kernels import Footprint, Kernel, Span

BRANCHES = 4
# Rough figures for an H100, in nanoseconds. They decide only which branch a dispatch goes to.
START, CROSSING = 2000, 1500  # of any kernel, and of a wait for another branch
BYTES, PRODUCTS, BLOCK_PRODUCTS = 3000, 20_000, 200_000  # in one
MIN_GAIN = 1.03  # that the estimate must promise


class Task(NamedTuple):
    footprint: Footprint
    nanoseconds: float


class Place(NamedTuple):
    branch: int
    awaits: tuple[int, ...] = ()  # dispatches on other branches, by position


def task_of(kernel: Kernel, uses_scratch: bool) -> Task:
    assert kernel.footprint
    reads, writes = kernel.footprint
    products = kernel.outputs * kernel.steps * kernel.is_contraction
    moving = sum(span.end - span.start for span in reads + writes) / BYTES
    taken = START + max(moving, products / (BLOCK_PRODUCTS if kernel.spec.factors else PRODUCTS))
    return Task(Footprint(reads, writes + (Span("scratch", 0, 1),) * uses_scratch), taken)


def _cells(tasks: Sequence[Task]) -> dict[tuple[Hashable, int], int]:
    """Numbers the places where spans start or end, so that each span is a range of cells."""
    ends: dict[Hashable, set[int]] = defaultdict(set)
    for buffer, start, end in (span for task in tasks for spans in task.footprint for span in spans):
        ends[buffer] |= {start, end}
    places = ((buffer, place) for buffer, found in ends.items() for place in sorted(found))
    return {place: cell for cell, place in enumerate(places)}


def in_branches(given: Sequence[Task | None]) -> list[Place]:
    """Each goes where it can start soonest. Within a branch they keep their order."""
    tasks, in_line = [task for task in given if task], [Place(0)] * len(given)
    if len(tasks) < len(given):
        return in_line
    cells = _cells(tasks)
    written, used = np.full((2, len(cells), BRANCHES), -1)  # by which dispatch of each branch last
    awaited = [[-1] * BRANCHES for _ in range(BRANCHES)]
    places, ends, free = list[Place](), list[float](), [0.0] * BRANCHES
    for position, (footprint, nanoseconds) in enumerate(tasks):
        reads, writes = ([slice(cells[b, start], cells[b, end]) for b, start, end in spans] for spans in footprint)
        conflicts = np.concatenate([*(written[each] for each in reads), *(used[each] for each in writes)])
        latest, options = conflicts.max(axis=0, initial=-1).tolist(), []
        for branch, known in enumerate(awaited):
            awaits = tuple(k for other, k in enumerate(latest) if other != branch and k > known[other])
            start = max([free[branch], *(ends[k] + CROSSING for k in awaits)])
            options.append((start, -free[branch], Place(branch, awaits)))
        start, _, (branch, awaits) = min(options)
        for k in awaits:
            awaited[branch][places[k].branch] = k
        for each in reads + writes:
            used[each, branch] = position
        for each in writes:
            written[each, branch] = position
        places.append(Place(branch, awaits))
        ends.append(start + nanoseconds)
        free[branch] = ends[-1]
    return places if MIN_GAIN * max(free) < sum(task.nanoseconds for task in tasks) else in_line
