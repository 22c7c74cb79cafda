"""Makes one contraction of neighbours that share their left factor, such as attention's queries, keys and values.

Each becomes a group. One launch then fills a GPU that three small ones would leave mostly idle.
"""

from collections.abc import Sequence

from isobrew.ir.extent import stays_equal
from isobrew.ir.scalar import Scalar, node, rewrite
from isobrew.plan.kernels import Access, BoundsCheck, Factor, Footprint, Kernel, Number, NumberRef, Stride, TableRef
from isobrew.plan.stages import Arena

MAX_STACKED = 4


def stacked(kernels: Sequence[Kernel]) -> list[Kernel]:
    runs: list[list[Kernel]] = []
    for kernel in kernels:
        if not (runs and len(runs[-1]) < MAX_STACKED and _continues(runs[-1], kernel)):
            runs.append([])
        runs[-1].append(kernel)
    return [_stack(run) if len(run) > 1 else run[0] for run in runs]


def _is_independent(kernel: Kernel) -> bool:
    """Whether it is one product that writes working memory alone, and of that reads only its left factor."""
    if not kernel.matmul or kernel.slices or not stays_equal(kernel.extents[0], 1):
        return False
    loaded = (kernel.regions[access.region] for _, access in kernel.spec.loads if access.region is not None)
    stored = (kernel.regions[access.region or 0] for access, _ in kernel.spec.stores)
    reads_none = all(region.buffer is not Arena.MAIN for region in (kernel.matmul.right.region, *loaded))
    return reads_none and not kernel.spec.checks and all(region.buffer is Arena.MAIN for region in stored)


def _start(factor: Factor) -> int:
    return factor.region.start + factor.offset


def _continues(run: list[Kernel], kernel: Kernel) -> bool:
    """The right factors must lie evenly spaced in one buffer, as packed weights do."""
    if not (_is_independent(run[0]) and _is_independent(kernel)):
        return False
    first, last, new = (each.matmul for each in (run[0], run[-1], kernel))
    assert first and last and new
    for ours, theirs in (first.left, new.left), (first.right, new.right):
        if (ours.region.buffer, ours.region.dtype) != (theirs.region.buffer, theirs.region.dtype):
            return False
    span = _start(new.right) - _start(first.right)
    return abs(span) < 2**31 and stays_equal(
        (run[0].extents, _start(first.left), first.left[2:], first.pitch, span),
        (
            kernel.extents,
            _start(new.left),
            new.left[2:],
            new.pitch,
            len(run) * (_start(new.right) - _start(last.right)),
        ),
    )


def _stack(run: list[Kernel]) -> Kernel:
    first, second = run[0].matmul, run[1].matmul
    assert first and second
    right = first.right._replace(groups=((len(run), _start(second.right) - _start(first.right)),))
    spec = run[0].spec._replace(
        extents=tuple(map(NumberRef, range(3))), stride_sets=((1, 0, 0),), loads=(), stores=(), region_types=()
    )
    stack = Kernel(spec, (len(run), *run[0].extents[1:]), (), (), first._replace(right=right))
    for group, kernel in enumerate(run):
        stack = _with_epilogue(stack, kernel, group)
    footprints = [kernel.footprint for kernel in run if kernel.footprint]
    joined = (sum(spans, ()) for spans in zip(*footprints, strict=True))
    return stack._replace(footprint=Footprint(*joined)) if footprints else stack


def _with_epilogue(stack: Kernel, kernel: Kernel, group: int) -> Kernel:
    """Adds the kernel's loads and stores, renumbered. A bounds check keeps them to its own group."""
    old, new = stack.spec, kernel.spec
    numbers, first_load = (*stack.numbers, *kernel.numbers, -group), max((i + 1 for i, _ in old.loads), default=0)

    def number(given: Number) -> Number:
        return given if isinstance(given, int) else NumberRef(given.position + len(stack.numbers))

    def stride(given: Stride) -> Stride:
        return TableRef(given.position + len(stack.tables)) if isinstance(given, TableRef) else number(given)

    def access(given: Access) -> Access:
        return given._replace(
            region=None if given.region is None else given.region + len(stack.regions),
            stride_set=given.stride_set + len(old.stride_sets),
            offset=number(given.offset),
            checks=(group,),
        )

    def load(leaf: Scalar) -> Scalar:
        return node("load", leaf.kind, detail=leaf.detail + first_load) if leaf.op == "load" else leaf

    spec = old._replace(
        stride_sets=old.stride_sets + tuple(tuple(map(stride, strides)) for strides in new.stride_sets),
        checks=(*old.checks, BoundsCheck(0, NumberRef(len(numbers) - 1), 1)),
        loads=old.loads + tuple((i + first_load, access(given)) for i, given in new.loads),
        stores=old.stores + tuple((access(given), rewrite((result,), load)[0]) for given, result in new.stores),
        number_count=len(numbers),
        region_types=old.region_types + new.region_types,
        table_count=len(stack.tables) + new.table_count,
    )
    return Kernel(spec, numbers, stack.regions + kernel.regions, stack.tables + kernel.tables, stack.matmul)
