"""Specialises `contraction.h` for a kernel, and `chains.h` where its sums are split among blocks."""

import functools
from typing import NamedTuple

from isobrew.ir.extent import hints, stays_less, stays_multiple, unsampled
from isobrew.ir.nodes import CHAIN
from isobrew.plan.kernels import Axes, Factor, Kernel, KernelSpec

from .source import (
    Argument,
    Body,
    GpuDispatch,
    Scratch,
    Signature,
    Table,
    defines,
    spec_arguments,
    suits_four_lanes,
    template,
)
from .tiles import BlockTile, Choice, Shape

FINISH_THREADS = 128
_OFFSETS = ("LEFT_GROUP", "LEFT_ROWS", "LEFT_DEPTH", "RIGHT_GROUP")
_CODES = {"ALONG_DEPTH": 0, "ALONG_ROWS": 1, "ALONG_NOTHING": 2, "NOWHERE": 0, "IN_REGISTERS": 1, "IN_MEMORY": 2}


class Specialization(NamedTuple):
    tile: BlockTile
    along: str
    ragged: bool
    several_chains: bool
    tabled: tuple[bool, ...]  # for each of _OFFSETS: a table, or else one stride
    is_integer: bool = False


def _along(left: Factor) -> str:
    """The direction in which the left factor lies in aligned runs of four."""
    for name, run, others in ("ALONG_DEPTH", left.depth, left.rows), ("ALONG_ROWS", left.rows, left.depth):
        if run and run[-1][1] == 1:
            strides = (stride for _, stride in (*run[:-1], *others, *left.groups))
            if stays_multiple(4, run[-1][0], left.offset, *strides) and left.region.start % 4 == 0:
                return name
    return "ALONG_NOTHING"


def shape_of(kernel: Kernel) -> Shape:
    assert kernel.matmul
    groups, rows, columns, depth = hints((*kernel.extents, kernel.steps))
    return Shape(groups, rows, columns, depth, _along(kernel.matmul.left) == "ALONG_NOTHING")


def dispatches(kernel: Kernel, choice: Choice) -> list[GpuDispatch]:
    assert kernel.matmul
    (left, right, depth, width, pitch, _), (groups, rows, columns), (tile, split) = (
        kernel.matmul,
        kernel.extents,
        choice,
    )
    factor_axes: tuple[Axes, ...] = (left.groups, left.rows, left.depth, right.groups)
    tabled = tuple(len(axes) > 1 for axes in factor_axes)
    ragged, several_chains = not stays_multiple(tile.steps, depth), not (split or stays_less(depth, CHAIN + 1))
    specialization = Specialization(tile, _along(left), ragged, several_chains, tabled, kernel.matmul.is_integer)
    groups, rows, columns, depth = map(unsampled, (groups, rows, columns, depth))
    sizes: list[Argument] = [groups, rows, columns, width]
    factors: list[Argument] = [f.region._replace(start=f.region.start + f.offset) for f in (left, right)]
    factors += [Table(axes) if len(axes) > 1 else axes[0][1] if axes else 0 for axes in factor_axes]
    factors += [*sizes, depth, pitch or width]
    blocks = groups * -(-rows // tile.rows) * -(-columns // tile.columns)
    if not split:
        text = _source(specialization, kernel.spec, 4 if suits_four_lanes(kernel) else 1)
        return [GpuDispatch(text, blocks, tile.threads, [*factors, *spec_arguments(kernel)])]
    chains, size = -(-depth // CHAIN), groups * rows * width
    partial = Scratch(chains * size)
    finishing = [*sizes, chains, partial, *spec_arguments(kernel)]
    return [
        GpuDispatch(_source(specialization, None, 4), blocks * chains, tile.threads, [*factors, partial]),
        GpuDispatch(
            _finishing_source(kernel.spec, kernel.matmul.is_integer),
            -(-size // FINISH_THREADS),
            FINISH_THREADS,
            finishing,
        ),
    ]


def _operations(is_integer: bool) -> str:
    if is_integer:
        return template("byte_products.h").template
    return defines(**{"MULTIPLY_ADD": "FMA", "ADD(a, b)": "((a) + (b))"})


def _finish(spec: KernelSpec, lanes: int) -> str:
    return Body(spec, lanes, ["group", "row", "column"]).finish()


@functools.cache
def _source(specialization: Specialization, spec: KernelSpec | None, lanes: int) -> str:
    """Without a spec, each block leaves one chain in `partial`."""
    tile, signature, offsets = specialization.tile, Signature(), {}
    signature.pointer("left")
    signature.pointer("right")
    for macro, tabled in zip(_OFFSETS, specialization.tabled, strict=True):
        name = macro.lower()
        offsets[f"{macro}(i)"] = f"{name}[i]" if tabled else f"((i) * {name})"
        if tabled:
            signature.pointer(name, "const int")
        else:
            signature.integers(name)
    signature.integers("groups", "rows", "columns", "width", "depth", "pitch")
    if spec:
        signature.add_spec(spec)
    else:
        signature.pointer("partial", "float")
    header = _operations(specialization.is_integer) + defines(
        **_CODES,
        **offsets,
        **dict(zip(("BM", "BN", "BK", "TM", "TN", "RESIDENT"), tile, strict=False)),
        ALONG=specialization.along,
        TOTALS="NOWHERE" if not specialization.several_chains else "IN_MEMORY" if tile.spills else "IN_REGISTERS",
        RAGGED=specialization.ragged,
        SPLIT=spec is None,
        PREFETCHES=not specialization.tabled[-1],  # a table may not be there yet
        CHAIN=CHAIN,
        LANES=lanes,
    )
    return signature.fill(template("contraction.h"), header, finish=_finish(spec, lanes) if spec else "")


@functools.cache
def _finishing_source(spec: KernelSpec, is_integer: bool) -> str:
    signature = Signature()
    signature.integers("groups", "rows", "columns", "width", "chains")
    signature.pointer("partial")
    signature.add_spec(spec)
    header = _operations(is_integer) + defines(THREADS=FINISH_THREADS, LANES=1)
    return signature.fill(template("chains.h"), header, finish=_finish(spec, 1))
