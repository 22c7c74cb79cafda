"""How positions in one top of a NetSpec correspond to positions in another, so that the two can be aligned.

A map is (axis, a, b): along the axes after `axis`, position x goes to a * x + b. An axis of None fits any other.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from isobrew.frontends.caffe.layers.base import Layer
from isobrew.frontends.caffe.layers.coordinates import NoCoordinateMap, crop_geometry, window_geometry
from isobrew.frontends.caffe.layers.registry import LAYER_TYPES
from isobrew.ir.types import Array

from .net_spec import Function, Top
from .net_spec import layers as L

# Caffe's own names. Without the list, `import *` would replace a script's `Layer` by isobrew's inner one.
__all__ = [
    "PASS_THROUGH_LAYERS",
    "AxisMismatchException",
    "L",
    "UndefinedMapException",
    "compose",
    "conv_params",
    "coord_map",
    "coord_map_from_to",
    "crop",
    "crop_params",
    "inverse",
    "np",
]

Map = tuple[int | None, Any, Any]

_IDENTITY: Map = None, 1, 0
PASS_THROUGH_LAYERS = sorted(name for name, layer in LAYER_TYPES.items() if layer.keeps_positions and "::" not in name)


class UndefinedMapException(Exception):
    """The layer does not move positions by a scale and a shift."""


class AxisMismatchException(Exception):
    """Two maps disagree on which axes are spatial."""


@contextlib.contextmanager
def _settings(fn: Function) -> Iterator[dict[str, Any]]:
    """A layer's fields, whether they were given in their blocks or beside them."""
    blocks = (block for name, block in fn.params.items() if name.endswith("_param") and isinstance(block, dict))
    try:
        yield fn.params | {name: value for block in blocks for name, value in block.items()}
    except NoCoordinateMap as error:
        raise UndefinedMapException(f"the {fn.type_name} layer {error}") from None


def conv_params(fn: Function) -> tuple[int, Array, Array, Array]:
    """The channel axis, stride, kernel's span with dilation, and padding of a convolution or a pooling."""
    with _settings(fn) as settings:
        return window_geometry(settings)


def crop_params(fn: Function) -> tuple[int, Array]:
    """The first axis that a Crop layer cuts, and its offsets."""
    with _settings(fn) as settings:
        return crop_geometry(settings)


def coord_map(fn: Function) -> Map:
    """The map from a layer's bottom to its top."""
    if fn.type_name in PASS_THROUGH_LAYERS:  # scripts add their own types to the list
        return _IDENTITY
    with _settings(fn) as settings:
        axis, *exact = LAYER_TYPES.get(fn.type_name, Layer).coordinate_map(settings)
    a, b = (x.astype(float) if isinstance(x, np.ndarray) and x.dtype == object else x for x in exact)
    return axis, a, b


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
