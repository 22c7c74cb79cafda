"""Resize and Upsample, one axis at a time."""

import functools
from collections.abc import Callable

from isobrew.errors import require
from isobrew.frontends.onnx.operator import NodeCall, operator
from isobrew.ir import primitives
from isobrew.ir.casts import converted
from isobrew.ir.extent import greatest
from isobrew.ir.functions import floor, nearest
from isobrew.ir.primitives import gather, tabulated
from isobrew.ir.scalar import Scalar, maximum, minimum, select
from isobrew.ir.tensor import Shape, Tensor, replaced
from isobrew.ir.types import BOOL, FLOAT32, FLOAT64, INT32, Array, DType, limits
from isobrew.nn.indexing import repeated
from isobrew.nn.resize import weighted_taps
from isobrew.nn.shapes import checked_shape, scaled

from .interpolation import CHOICES, CROPPING, Interpolation, Stretch

SLACK = 2.0**-12  # a blend of integers this near to a whole number is that number


def _excess(a: Stretch, b: Stretch) -> int:
    """Positive if the first has the larger scale."""
    return a.new * b.old - b.new * a.old


def _stretches(call: NodeCall, x: Tensor) -> dict[int, Stretch]:
    axes, sizes, scales = call.axes(x.shape, range(x.ndim)), call.ints("sizes"), call.ints("scales")
    old = [x.shape[axis] for axis in axes]
    require(bool(sizes) != bool(scales), "it needs either sizes or scales")
    require(len(sizes or scales) == len(axes), f"{sizes or scales} must have a value for each of {len(axes)} axes")
    if scales:
        require(all(0 < scale < 2**31 for scale in scales), f"scales {scales} must be positive and finite")
        found = [Stretch(n, scaled(n, float(scale)), scale, 1) for n, scale in zip(old, scales, strict=True)]
    else:
        found = [Stretch(n, size, size, n) for n, size in zip(old, sizes, strict=True)]
        require(
            all((s.new > 0 and s.old > 0) or s.new == s.old for s in found), f"shape {x.shape} cannot become {sizes}"
        )
        if (policy := call["keep_aspect_ratio_policy"]) not in (None, "stretch") and x.size:
            below, above, _, _ = (min if policy == "not_larger" else max)(found, key=functools.cmp_to_key(_excess))
            found = [Stretch(n, (2 * n * above + below) // (2 * below), above, below) for n in old]
    return dict(zip(axes, found, strict=True))


def _tabulated(function: Callable[..., Array], stretch: Stretch, shape: Shape, dtype: DType) -> Tensor:
    old, new, numerator, denominator = stretch
    if isinstance(numerator, float):
        return tabulated(lambda old, new: function(old, new, numerator, denominator), (old, new), shape, dtype)
    return tabulated(function, (old, new, numerator, denominator), shape, dtype)


def _interpolated(x: Tensor, axis: int, stretch: Stretch, how: Interpolation) -> Tensor:
    shape, taps = (2 * how.reach(stretch.numerator, stretch.denominator), stretch.new), functools.lru_cache(1)(how.taps)
    pixels = _tabulated(lambda *sizes: taps(*sizes)[0], stretch, shape, INT32)
    return weighted_taps(x, axis, pixels, _tabulated(lambda *sizes: taps(*sizes)[1], stretch, shape, x.dtype))


def _interpolations(call: NodeCall, stretches: dict[int, Stretch]) -> dict[int, Interpolation]:
    """For the axes that change."""
    changed = {axis: s for axis, s in stretches.items() if s.numerator != s.denominator}
    if call.node.version < 11:  # pixels count from the corner, and the nearest is rounded up when shrinking
        roundings = {axis: "ceil" if s.numerator < s.denominator else "floor" for axis, s in changed.items()}
        return {axis: Interpolation(call["mode"], "asymmetric", to, False, 0, False) for axis, to in roundings.items()}
    how = Interpolation(*map(call.__getitem__, Interpolation._fields[:-1]))
    if how.coordinate_transformation_mode != CROPPING:
        return dict.fromkeys(changed, how)
    roi, rank = call.ints("roi"), len(stretches)
    require(len(roi) == 2 * rank, f"roi {roi} must have a start and an end for each of {rank} axes")
    require(all(abs(end) < 2**31 for end in roi), f"roi {roi} must be finite")
    hows = {axis: how._replace(region=(roi[k], roi[rank + k])) for k, axis in enumerate(stretches)}
    return {axis: own for axis, own in hows.items() if axis in changed or own != how}


def _whole(call: NodeCall, y: Scalar) -> Scalar:
    """A linear blend is rounded towards zero when it is cast, as in ONNX Runtime. Others go to the nearest."""
    if call["mode"] == "linear" and not call["antialias"]:
        return select(abs(y - nearest(y)) <= SLACK, nearest(y), y)
    lowest, highest = limits(call.node.result_type)
    return minimum(maximum(select(y < 0, -floor(0.5 - y), floor(y + 0.5)), lowest), highest)


@operator("Upsample", choices={"mode": ("nearest", "linear")}, static="scales")
@operator(
    "Resize",
    "antialias axes cubic_coeff_a exclude_outside extrapolation_value",
    choices=CHOICES,
    static="roi scales sizes",
)
def resize(call: NodeCall) -> Tensor:
    (x,) = call.tensors
    stretches, repeats = _stretches(call, x), [1] * x.ndim
    hows = _interpolations(call, stretches)
    checked_shape(tuple(greatest(n, stretches[axis].new) if axis in hows else n for axis, n in enumerate(x.shape)))
    if blends_integers := bool(hows) and call["mode"] != "nearest" and x.dtype.kind != "f":
        require(x.dtype != BOOL, f"Resize of bool with mode = {call['mode']} is not supported")
        x = converted(x, FLOAT32 if x.dtype.itemsize == 1 else FLOAT64)
    masks = []
    for axis, how in reversed(hows.items()):
        stretch = stretches[axis]
        line = replaced((1,) * x.ndim, axis, stretch.new)
        if not stretch.new:
            x = x.crop((0,) * x.ndim, replaced(x.shape, axis, 0))
        elif how.mode != "nearest":
            x = _interpolated(x, axis, stretch, how)
        elif times := stretch.new if stretch.old == 1 else how.repeats(stretch):
            repeats[axis] = times
        else:
            x = gather(x, axis, _tabulated(how.nearest, stretch, line, INT32))
        masks += [_tabulated(how.outside, stretch, line, BOOL)] if how.region != (0, 1) else []
    x = repeated(x, tuple(repeats), each=True) if any(times > 1 for times in repeats) else x
    for is_outside in masks:
        x = primitives.map(
            select, is_outside, converted(primitives.literal(call["extrapolation_value"]), x.dtype), x, dtype=x.dtype
        )
    return primitives.map(functools.partial(_whole, call), x) if blends_integers else x
