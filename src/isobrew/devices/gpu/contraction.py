"""Specialises `contraction.h` for a kernel, and `chains.h` where its sums are split among blocks."""

import functools
import math
from typing import NamedTuple

from isobrew.ir.nodes import CHAIN
from isobrew.plan.kernels import Axes, Factor, Form, Kernel

from .source import Argument, Body, Call, Scratch, Signature, Table, defines, form_arguments, suits_four_lanes, template
from .tiles import Choice, Tile

FINISH_THREADS = 128
_OFFSETS = ("LEFT_GROUP", "LEFT_ROWS", "LEFT_DEPTH", "RIGHT_GROUP")
_CODES = {"ALONG_DEPTH": 0, "ALONG_ROWS": 1, "ALONG_NOTHING": 2, "NOWHERE": 0, "IN_REGISTERS": 1, "IN_MEMORY": 2}


class Variant(NamedTuple):
    tile: Tile
    along: str
    ragged: bool
    several_chains: bool
    tabled: tuple[bool, ...]  # for each of _OFFSETS: a table, or else one stride


def _along(left: Factor) -> str:
    """The direction in which the left factor lies in aligned runs of four."""
    for name, run, others in ("ALONG_DEPTH", left.depth, left.rows), ("ALONG_ROWS", left.rows, left.depth):
        if run and run[-1][1] == 1:
            strides = (stride for _, stride in (*run[:-1], *others, *left.groups))
            if math.gcd(run[-1][0], left.region.start + left.offset, *strides) % 4 == 0:
                return name
    return "ALONG_NOTHING"


def calls(kernel: Kernel, choice: Choice) -> list[Call]:
    assert kernel.product
    (left, right, depth, width), (groups, rows, columns), (tile, split) = kernel.product, kernel.extents, choice
    walks: tuple[Axes, ...] = (left.groups, left.rows, left.depth, right.groups)
    tabled = tuple(len(axes) > 1 for axes in walks)
    variant = Variant(tile, _along(left), depth % tile.steps != 0, depth > CHAIN and not split, tabled)
    sizes: list[Argument] = [groups, rows, columns, width]
    factors: list[Argument] = [f.region._replace(start=f.region.start + f.offset) for f in (left, right)]
    factors += [Table(axes) if len(axes) > 1 else axes[0][1] if axes else 0 for axes in walks]
    blocks = groups * -(-rows // tile.rows) * -(-columns // tile.columns)
    if not split:
        text = _source(variant, kernel.form, 4 if suits_four_lanes(kernel) else 1)
        return [Call(text, blocks, tile.threads, [*factors, *sizes, depth, *form_arguments(kernel)])]
    chains, size = -(-depth // CHAIN), groups * rows * width
    partial = Scratch(chains * size)
    finishing = [*sizes, chains, partial, *form_arguments(kernel)]
    return [
        Call(_source(variant, None, 4), blocks * chains, tile.threads, [*factors, *sizes, depth, partial]),
        Call(_finishing_source(kernel.form), -(-size // FINISH_THREADS), FINISH_THREADS, finishing),
    ]


def _finish(form: Form, lanes: int) -> str:
    return Body(form, lanes, ["group", "row", "column"]).finish()


@functools.cache
def _source(variant: Variant, form: Form | None, lanes: int) -> str:
    """Without a form, each block leaves one chain in `partial`."""
    tile, signature, offsets = variant.tile, Signature(), {}
    signature.pointer("left")
    signature.pointer("right")
    for macro, tabled in zip(_OFFSETS, variant.tabled, strict=True):
        name = macro.lower()
        offsets[f"{macro}(i)"] = f"{name}[i]" if tabled else f"((i) * {name})"
        if tabled:
            signature.pointer(name, "const int")
        else:
            signature.integers(name)
    signature.integers("groups", "rows", "columns", "width", "depth")
    if form:
        signature.add_form(form)
    else:
        signature.pointer("partial", "float")
    header = defines(
        **_CODES,
        **offsets,
        **dict(zip(("BM", "BN", "BK", "TM", "TN", "RESIDENT"), tile, strict=False)),
        ALONG=variant.along,
        TOTALS="NOWHERE" if not variant.several_chains else "IN_MEMORY" if tile.spills else "IN_REGISTERS",
        RAGGED=variant.ragged,
        SPLIT=form is None,
        CHAIN=CHAIN,
        LANES=lanes,
    )
    return signature.fill(template("contraction.h"), header, finish=_finish(form, lanes) if form else "")


@functools.cache
def _finishing_source(form: Form) -> str:
    signature = Signature()
    signature.integers("groups", "rows", "columns", "width", "chains")
    signature.pointer("partial")
    signature.add_form(form)
    return signature.fill(template("chains.h"), defines(THREADS=FINISH_THREADS, LANES=1), finish=_finish(form, 1))
