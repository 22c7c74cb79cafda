"""How positions in one top of a NetSpec correspond to positions in another, so that the two can be aligned.

A map is (axis, a, b): along the axes after `axis`, position x goes to a * x + b. An axis of None fits any other.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from isobrew.ir.types import Array

from .net_spec import Function, Top
from .net_spec import layers as L

Map = tuple[int | None, Any, Any]

_IDENTITY: Map = None, 1, 0
PASS_THROUGH_LAYERS = [
    *("AbsVal", "BatchNorm", "Bias", "BNLL", "Clip", "Dropout", "Eltwise", "ELU", "Exp", "Log", "LRN", "MVN"),
    *("Power", "PReLU", "ReLU", "Scale", "Sigmoid", "Split", "Swish", "TanH", "Threshold"),
]


class UndefinedMapException(Exception):
    """The layer does not move positions by a scale and a shift."""


class AxisMismatchException(Exception):
    """Two maps disagree on which axes are spatial."""


def conv_params(fn: Function) -> tuple[int, Array, Array, Array]:
    """The channel axis, stride, kernel's reach with dilation, and padding of a convolution or a pooling."""
    settings = fn.params | fn.params.get("convolution_param", {}) | fn.params.get("pooling_param", {})

    if "pad_mode" in settings or "pad_t" in settings:
        raise UndefinedMapException(f"the {fn.type_name} layer pads by pad_mode, or each side on its own")

    def extents(name: str, default: int | None) -> Array:
        prefix = name.removesuffix("_size")
        if f"{prefix}_h" in settings or f"{prefix}_w" in settings:
            return np.array([settings.get(f"{prefix}_{side}", default) for side in "hw"])
        if settings.get(name, default) is None:
            raise UndefinedMapException(f"the {fn.type_name} layer has no {name}")
        return np.atleast_1d(settings.get(name, default))

    reach = (extents("kernel_size", None) - 1) * extents("dilation", 1) + 1
    return settings.get("axis", 1), extents("stride", 1), reach, extents("pad", 0)


def crop_params(fn: Function) -> tuple[int, Array]:
    """The first axis that a Crop layer cuts, and its offsets."""
    settings = fn.params | fn.params.get("crop_param", {})
    return settings.get("axis", 2), np.atleast_1d(settings.get("offset", 0))


def coord_map(fn: Function) -> Map:
    """The map from a layer's bottom to its top."""
    if fn.type_name in PASS_THROUGH_LAYERS:
        return _IDENTITY
    if fn.type_name == "Crop":
        first, offset = crop_params(fn)
        return first - 1, 1, -offset
    if fn.type_name not in ("Convolution", "Deconvolution", "Im2col", "Pooling"):
        raise UndefinedMapException(f"a {fn.type_name} layer has no map of positions")
    axis, stride, reach, pad = conv_params(fn)
    window_centres = axis, stride, (reach - 1) / 2 - pad
    return window_centres if fn.type_name == "Deconvolution" else inverse(window_centres)


def compose(base_map: Map, next_map: Map) -> Map:
    """x -> base_map(next_map(x))."""
    (axis, a, b), (next_axis, next_a, next_b) = base_map, next_map
    if None not in (axis, next_axis) and axis != next_axis:
        raise AxisMismatchException(f"one map has its channels on axis {axis}, and the other on axis {next_axis}")
    return next_axis if axis is None else axis, a * next_a, a * next_b + b


def inverse(coord_map: Map) -> Map:
    axis, a, b = coord_map
    return axis, 1 / a, -b / a


def _ancestors(top: Top) -> Iterator[tuple[Top, Map]]:
    """Each top from which positions can be followed to this one, with the map that does so."""
    waiting, seen = [(top, _IDENTITY)], set()
    while waiting:
        ancestor, onwards = waiting.pop()
        if ancestor in seen:
            continue
        seen.add(ancestor)
        yield ancestor, onwards
        layer = ancestor.fn
        try:
            through = compose(onwards, coord_map(layer))
        except UndefinedMapException:
            continue
        # A Crop takes only a shape from its second bottom.
        waiting += [(bottom, through) for bottom in (layer.inputs[:1] if layer.type_name == "Crop" else layer.inputs)]


def coord_map_from_to(top_from: Top, top_to: Top) -> Map:
    """The map from one top to another, by way of an ancestor that they share."""
    to_source = dict(_ancestors(top_from))
    for ancestor, to_target in _ancestors(top_to):
        if ancestor in to_source:
            return compose(to_target, inverse(to_source[ancestor]))
    raise RuntimeError("Could not compute map between tops: no chain of spatial layers leads to both")


def crop(top_from: Top, top_to: Top) -> Any:
    """A Crop layer that cuts `top_from` so that it lines up with `top_to`."""
    axis, a, b = coord_map_from_to(top_from, top_to)
    offsets = -np.atleast_1d(b)
    # Scripts catch AssertionError to try another padding.
    if not np.allclose(a, 1):
        raise AssertionError(f"scale mismatch on crop (a = {a})")
    if np.any(offsets < -1e-6):
        raise AssertionError(f"cannot crop negative offset (b = {b})")
    if not np.allclose(offsets, offsets.round()):
        raise AssertionError(f"cannot crop noninteger offset (b = {b})")
    settings = {"axis": 2 if axis is None else axis + 1, "offset": offsets.round().astype(int).tolist()}
    return L.Crop(top_from, top_to, crop_param=settings)
