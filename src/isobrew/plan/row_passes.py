"""What every device needs to know of a kernel that reduces rows: its passes over a row, and what it stores."""

from typing import NamedTuple

from isobrew.ir.scalar import Scalar, leaves

from .kernels import Access, KernelSpec


class Reduction(NamedTuple):
    number: int  # of its state
    initial: Scalar
    step: Scalar
    merge: Scalar


def passes(spec: KernelSpec) -> list[list[Reduction]]:
    """Each reduction in the first pass after those whose results it reads."""
    levels: dict[int, int] = {}
    found: dict[int, list[Reduction]] = {}
    for (number, initial, step), merge in zip(spec.states, spec.merges, strict=True):
        levels[number] = max((levels[read] + 1 for read in leaves((step,))[1] if read != number), default=0)
        found.setdefault(levels[number], []).append(Reduction(number, initial, step, merge))
    return list(found.values())


def split_stores(spec: KernelSpec) -> tuple[list[tuple[Access, Scalar]], list[tuple[Access, Scalar]]]:
    """The stores of each element, and those of one number for each row."""
    once = [store for store in spec.stores if spec.stride_sets[store[0].stride_set][-1] == 0]
    return [store for store in spec.stores if store not in once], once
