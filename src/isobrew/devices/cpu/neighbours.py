"""Finds the accesses of a map over windows that lie at fixed distances, and so can share one pointer.

A spec holds no size, so each tap of a window has a pointer of its own. There are too many for the registers, and
working them out and reloading them takes a third of the instructions. A large kernel is compiled for its distances.
"""

import math
from typing import NamedTuple

from isobrew.ir.extent import is_symbolic
from isobrew.ir.types import FLOAT32
from isobrew.plan.kernels import Access, Kernel, KernelSpec

MIN_ACCESSES = 16  # of a position
MAX_STORES = 4  # Winograd's transforms have more: they gain little, and take long to compile
MIN_WORK = 2**14  # accesses of elements, that make a kernel worth compiling for itself
MIN_POSITIONS = 4  # along the last axis but one, for the interior to have code of its own
MAX_CHECKED = 2**12  # elements between accesses that a failed check diverts together

Shared = tuple[tuple[Access, Access, int], ...]  # an access, the one whose pointer it uses, and how far on it lies


class Neighbours(NamedTuple):
    anywhere: Shared = ()
    side_checks: tuple[int, ...] = ()  # those that change along the last axis but one
    inside: Shared = ()  # where all of those pass

    @property
    def reach(self) -> int:
        """How far past a diverted pointer an access may lie."""
        return max((distance for _, first, distance in self.anywhere + self.inside if first.checks), default=0)


def neighbours_of(kernel: Kernel) -> Neighbours:
    """One function runs all of a scan's steps, and views of one value may move apart from step to step."""
    found, slices = _in_first_slice(kernel), kernel.slices
    return found if not slices or slices.bands or found == _in_first_slice(slices.second) else Neighbours()


def _in_first_slice(kernel: Kernel) -> Neighbours:
    spec, last = kernel.spec, len(kernel.spec.extents) - 1
    count = len(spec.loads) + len(spec.stores)
    if spec.states or spec.scatter or count < MIN_ACCESSES or not last or is_symbolic(*kernel.numbers):
        return Neighbours()
    checks_lanes = any(spec.stride_sets[check.stride_set][last] != 0 for check in spec.checks)
    if checks_lanes or len(spec.stores) > MAX_STORES or math.prod(kernel.extents) * count < MIN_WORK:
        return Neighbours()
    sides = tuple(k for k, check in enumerate(spec.checks) if spec.stride_sets[check.stride_set][last - 1] != 0)
    if not sides or kernel.extents[-2] < MIN_POSITIONS:
        return Neighbours(_shared(kernel, ()))
    return Neighbours(_shared(kernel, ()), sides, _shared(kernel, sides))


def _is_contiguous(access: Access, spec: KernelSpec) -> bool:
    if access.region is None or access.lookup or spec.region_types[access.region] != FLOAT32:
        return False
    return spec.stride_sets[access.stride_set][-1] == 1


def _shared(kernel: Kernel, passed: tuple[int, ...]) -> Shared:
    spec = kernel.spec
    accesses = [access for _, access in spec.loads] + [access for access, _ in spec.stores]
    firsts: dict[object, Access] = {}
    found = {}
    for access in sorted(accesses, key=lambda access: kernel.value(access.offset)):
        if _is_contiguous(access, spec):
            checks = tuple(check for check in access.checks if check not in passed)
            first = firsts.setdefault(key := access._replace(offset=0, checks=checks), access)
            distance = kernel.value(access.offset) - kernel.value(first.offset)
            if checks and distance > MAX_CHECKED:
                firsts[key] = access
            elif first is not access:
                found[access] = first._replace(checks=checks), distance
    return tuple((access, *found[access]) for access in accesses if access in found)
