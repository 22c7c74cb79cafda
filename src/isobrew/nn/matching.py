"""Greedy bipartite matching on the device: the free object and free candidate of highest overlap pair up, repeatedly.

That is the one stable matching, so it is also what proposals reach: an object takes the best candidate that prefers
it, and whoever held that candidate looks again. Only the proposals are sequential, about one step an object.
"""

import itertools

from isobrew.ir import primitives
from isobrew.ir.primitives import coordinate, integers
from isobrew.ir.scalar import Scalar, bits, convert, maximum, select, to_float, to_int
from isobrew.ir.sequential import Reader, Step, repeat_while
from isobrew.ir.tensor import Tensor
from isobrew.ir.types import BOOL, INT32, INT64, Kind

from .ranking import best_indices, one_if, rank_keys, sorted_indices

CHOICES = 4  # an object's best candidates, which are found beforehand and in parallel
BLOCK_BITS = 5  # past those it searches its whole row, skipping blocks of 2^5 that hold nothing better
KINDS: list[Kind] = ["int", "int", "int", "int", "float"]  # of the states of `_propose`


def greedy_matches(overlaps: Tensor, groups: Tensor, group_count: int) -> Tensor:
    """For each group and candidate, the index of its object, or -1.

    `overlaps` is (objects, candidates), with 0 where two cannot pair, and no NaN. `groups` gives each object's group,
    such as its image, or -1. Ties go to the first candidate, then to the first object.
    """
    objects, candidates = overlaps.shape
    keys = rank_keys(overlaps, primitives.map(lambda overlap: overlap > 0, overlaps, dtype=BOOL))
    choices = list(itertools.islice(best_indices(keys), CHOICES))
    # With the strongest of a group first, few objects lose a candidate that they held.
    priority = primitives.map(
        lambda group, best: convert(bits(best), "long") - (convert(group, "long") << 31),
        groups, primitives.gather(overlaps, 1, choices[0]).at(1, 0), dtype=INT64,
    )  # fmt: skip
    first, count = primitives.fold(
        lambda first, count, own, group: [first + one_if(group < own), count + one_if(group.equals(own))],
        [0, 0], coordinate((group_count, objects), 0), groups, axes=1, dtype=INT32,
    )  # fmt: skip
    blocks = (objects, -(-candidates // 2**BLOCK_BITS), 2**BLOCK_BITS)
    in_blocks = primitives.window(overlaps, blocks, [(0, 1), (1, 2**BLOCK_BITS), (1, 1)], (0, 0))
    (peaks,) = primitives.fold(lambda peak, overlap: [maximum(peak, overlap)], [0], in_blocks, axes=1)
    tables = sorted_indices(priority), primitives.concatenate(choices, 1), overlaps, peaks
    sizes = (integers((), (), size) for size in (candidates, blocks[1]))
    holders = repeat_while(_propose, KINDS, candidates, tables, first, count, *sizes)
    return primitives.map(lambda holder: to_int(holder) - 1, holders, dtype=INT32)


def _propose(
    holders: Reader, order: Reader, choices: Reader, overlaps: Reader, peaks: Reader,
    settled: Scalar, displaced: Scalar, cursor: Scalar, best_candidate: Scalar, best_overlap: Scalar,
    first: Scalar, count: Scalar, candidates: Scalar, blocks: Scalar,
) -> Step:  # fmt: skip
    """One object looks at one candidate. `holders` and `displaced` count objects from 1, so that 0 means none."""
    suitor = select(displaced > 0, displaced - 1, to_int(order(first + settled)))
    is_listed, has_searched = cursor < CHOICES, cursor >= candidates + CHOICES
    searched = select(has_searched, best_candidate, cursor - CHOICES)
    candidate = select(is_listed, choices(suitor * CHOICES + cursor), searched)
    holder = to_int(holders(candidate)) - 1
    overlap, held = (overlaps(each * candidates + candidate) for each in (suitor, holder))
    wins = (overlap > held) | (overlap.equals(held) & (suitor < holder))
    decides = has_searched | (is_listed & (wins | overlap.equals(0)))
    takes, improves = decides & wins, wins & (overlap > best_overlap)
    skips = ~is_listed & (peaks(suitor * blocks + (candidate >> BLOCK_BITS)) <= best_overlap)
    states = [
        settled + one_if(decides & ~(takes & (holder >= 0))),
        select(takes, holder + 1, select(decides, 0, displaced)),
        select(decides, 0, select(skips, (candidate | (2**BLOCK_BITS - 1)) + CHOICES, cursor) + 1),
        select(improves, candidate, best_candidate),
        select(decides, 0.0, select(improves, overlap, best_overlap)),
    ]
    return Step(settled < count, select(takes, candidate, -1), to_float(suitor - holder), states)


def best_objects(overlaps: Tensor, groups: Tensor, group_count: int) -> list[Tensor]:
    """For each group and candidate: its highest overlap, and as a float the first object that has it, or -1."""
    objects, candidates = overlaps.shape
    shape = (group_count, candidates, objects)

    def step(best: Scalar, which: Scalar, overlap: Scalar, group: Scalar, own: Scalar, index: Scalar) -> list[Scalar]:
        is_better = group.equals(own) & (overlap > best)
        return [select(is_better, overlap, best), select(is_better, to_float(index), which)]

    indices = coordinate(shape, 0), coordinate(shape, 2)
    return primitives.fold(step, [0, -1], overlaps.transpose(1, 0), groups, *indices, axes=1, inner=1)
