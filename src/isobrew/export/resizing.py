"""Exports the layers that resize or warp an image."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from isobrew.frontends.caffe.formats.schema import pb
from isobrew.frontends.caffe.layers.forks.flownet.flow_warp import FlowWarp
from isobrew.frontends.caffe.layers.forks.flownet.resample import Resample
from isobrew.frontends.caffe.layers.forks.opencv.crop_and_resize import CropAndResize
from isobrew.frontends.caffe.layers.forks.opencv.resize import Resize, Resizing
from isobrew.frontends.caffe.layers.forks.ssd.detection_output import ROW

from .builder import FLOAT, INT64, Edge, ExportedLayer, GraphBuilder, exports, fixed
from .shapes import bilinear, repeated
from .sizes import Count, sizes


def _blend(g: GraphBuilder, low: Edge, high: Edge, share: Edge) -> Edge:
    return g("Add", g("Mul", low, g("Sub", 1, share)), g("Mul", high, share))


@exports(Resizing, Resample)
def resize(g: GraphBuilder, use: ExportedLayer) -> Edge:
    """By the layer's own tables: ONNX's Resize has other rules for places on the border of two pixels."""
    pieces, size = [], fixed(use.top_shapes[0][2:])
    for x, shape in zip(use.bottoms[: use.layer.sources()], use.shapes, strict=False):
        for axis, given, wanted in zip((2, 3), fixed(shape[2:]), size, strict=True):
            if given != wanted:
                *pixels, share = use.layer.samples(given, wanted)
                low, high = (g("Gather", x, at.astype(np.int64), axis=axis) for at in pixels)
                x = _blend(g, low, high, g.edge(share.reshape(-1, *[1] * (3 - axis)))) if share.any() else low
        pieces.append(x)
    return g("Concat", *pieces, axis=1) if pieces[1:] else pieces[0]


def is_dynamic(use: ExportedLayer) -> bool:
    return any(None in shape[2:] for shape in use.shapes)


def resized_size(g: GraphBuilder, use: ExportedLayer, factors: Sequence[float]) -> Sequence[Count]:
    """A second bottom's size, or else the first's times whole factors, or else a fixed one."""
    if use.bottoms[1:]:
        return sizes(g, use.bottoms[1], use.shapes[1])[2:]
    if factors and not any(factor % 1 for factor in factors):
        return [n * int(factor) for n, factor in zip(sizes(g, use.x, use.shapes[0])[2:], factors, strict=True)]
    return fixed(use.top_shapes[0][2:])


@exports(Resize)
def opencv_resize(g: GraphBuilder, use: ExportedLayer) -> Edge | Sequence[Edge]:
    """At a dynamic size, only where no rule for the border of two pixels matters."""
    settings, zoom = use.layer.settings, use.layer.zoom
    if is_dynamic(use) and not use.layer.is_nearest:
        is_centred = settings.half_pixel_centers or settings.interpolation == pb.ImageResizeParameter.opencv_linear
        coordinates = "half_pixel" if is_centred else "align_corners" if settings.align_corners else "asymmetric"
        return bilinear(g, use.x, resized_size(g, use, zoom), coordinates)
    is_exact = zoom and all(factor >= 1 and math.frexp(factor)[0] == 0.5 for factor in zoom)  # powers of two
    if is_dynamic(use) and is_exact and not use.bottoms[1:] and not settings.align_corners:
        return repeated(g, use.x, tuple(map(int, zoom)))
    return resize(g, use)


def _sampled(g: GraphBuilder, use: ExportedLayer, rows: Edge, columns: Edge, margin: float = 0) -> Edge:
    """The first bottom at places of shape (N, 1, count)."""
    channels, height, width = fixed(use.shapes[0][1:])
    axes = (rows, height), (columns, width)
    inside = g("And", *(g("And", g("GreaterOrEqual", at, -margin), g("Less", at, n)) for at, n in axes))
    ends, shares = [], []
    for at, n in axes:
        at = g("Where", inside, at, 0)
        first = g("Cast", at, to=INT64)
        ends.append((first, g("Min", g("Add", first, [1]), [n - 1])))
        shares.append(g("Sub", at, g("Cast", first, to=FLOAT)))
    planes, pixels = (
        g("Reshape", use.x, [0, 0, -1]),
        (g("Add", g("Mul", r, [width]), c) for r, c in itertools.product(*ends)),
    )
    a, b, c, d = (g("GatherElements", planes, g("Expand", at, [1, channels, 1]), axis=2) for at in pixels)
    return g("Where", inside, _blend(g, _blend(g, a, b, shares[1]), _blend(g, c, d, shares[1]), shares[0]), 0)


@exports(FlowWarp)
def flow_warp(g: GraphBuilder, use: ExportedLayer) -> Edge:
    own = np.indices(fixed(use.shapes[0][2:]), np.float32)[::-1].copy()
    columns, rows = g.many("Split", 2, g("Reshape", g("Add", use.bottoms[1], own), [0, 0, -1]), axis=1)
    return g.reshape(_sampled(g, use, rows, columns), use.top_shapes[0])


@exports(CropAndResize)
def crop_and_resize(g: GraphBuilder, use: ExportedLayer) -> Edge:
    (channels, *image), size = fixed(use.shapes[0][1:]), use.layer.size
    *_, left, top, right, bottom = g.many("Split", ROW, g.reshape(use.bottoms[1], (None, ROW, 1)), axis=1)
    places = []
    for start, end, n, wanted, index in zip(
        (top, left), (bottom, right), image, size, np.indices(size, np.float32), strict=True
    ):
        step = g("Div", g("Mul", g("Sub", end, start), n - 1), wanted - 1)
        places.append(g.reshape(g("Add", g("Mul", start, n - 1), g("Mul", step, index)), (1, 1, None)))
    values = _sampled(g, use, places[0], places[1], use.layer.MARGIN)
    return g("Transpose", g.reshape(values, (channels, None, *size)), perm=[1, 0, 2, 3])
