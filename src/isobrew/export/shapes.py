"""Exports the layers that move or pick numbers and compute none."""

import itertools
from collections.abc import Sequence

import numpy as np

from isobrew.frontends.caffe.layers.core.argmax import ArgMax
from isobrew.frontends.caffe.layers.core.batch_reindex import BatchReindex
from isobrew.frontends.caffe.layers.core.concat import Concat, Slice, joining_axis
from isobrew.frontends.caffe.layers.core.crop import Crop
from isobrew.frontends.caffe.layers.core.filter import Filter
from isobrew.frontends.caffe.layers.core.parameter import ParameterLayer
from isobrew.frontends.caffe.layers.core.reshape import Flatten, Reshape
from isobrew.frontends.caffe.layers.core.split import Split
from isobrew.frontends.caffe.layers.core.tile import Tile
from isobrew.frontends.caffe.layers.forks.deeplab.interp import Interp
from isobrew.frontends.caffe.layers.forks.opencv.max_unpool import MaxUnpool
from isobrew.frontends.caffe.layers.forks.segnet.upsample import Upsample
from isobrew.frontends.caffe.layers.forks.shufflenet import ShuffleChannel
from isobrew.frontends.caffe.layers.forks.ssd.permute import Permute
from isobrew.frontends.caffe.layers.forks.waifu2x import CropCenter

from .builder import BOOL, FLOAT, INT64, Edge, ExportedLayer, GraphBuilder, exports, fixed
from .sizes import Count, floats, listed, product, reshaped, sizes

END = 2**62


@exports(Split)
def split(g: GraphBuilder, use: ExportedLayer) -> list[Edge]:
    return use.bottoms * len(use.top_shapes)


@exports(ParameterLayer)
def parameter(g: GraphBuilder, use: ExportedLayer) -> Edge:
    return g.edge(use.params[0])


@exports(Flatten)
def flatten(g: GraphBuilder, use: ExportedLayer) -> Edge:
    (shape,) = use.top_shapes
    if shape.count(None) < 2:
        return g.reshape(use.x, shape)
    return reshaped(g, use.x, *use.layer.top_shape(sizes(g, use.x, use.shapes[0])))


@exports(Reshape)
def reshape(g: GraphBuilder, use: ExportedLayer) -> Edge:
    settings, (shape,) = use.spec.reshape_param, use.top_shapes
    if shape.count(None) < 2:
        return g.reshape(use.x, shape)
    given, first = sizes(g, use.x, use.shapes[0]), settings.axis % (use.rank + 1)
    after = () if settings.num_axes == -1 else given[first + settings.num_axes :]
    return reshaped(g, use.x, *given[:first], *(n or given[k] for k, n in enumerate(settings.shape.dim, first)), *after)


@exports(Permute)
def permute(g: GraphBuilder, use: ExportedLayer) -> Edge:
    return g("Transpose", use.x, perm=use.layer.order(use.shapes[0]))


@exports(ShuffleChannel)
def shuffle_channel(g: GraphBuilder, use: ExportedLayer) -> Edge:
    shape, groups = sizes(g, use.x, use.shapes[0]), use.spec.shuffle_channel_param.group
    matrix = reshaped(g, use.x, 0, groups, shape[1] // groups, *shape[2:])
    return reshaped(g, g("Transpose", matrix, perm=[0, 2, 1, *range(3, use.rank + 1)]), 0, *shape[1:])


@exports(Concat)
def concat(g: GraphBuilder, use: ExportedLayer) -> Edge:
    return g("Concat", *use.bottoms, axis=joining_axis(use.spec.concat_param, "concat_dim", (1,) * use.rank))


@exports(Slice)
def cut(g: GraphBuilder, use: ExportedLayer) -> list[Edge]:
    axis, points = joining_axis(use.spec.slice_param, "slice_dim", (1,) * use.rank), use.layer.points
    if not points:
        return g.many("Split", len(use.top_shapes), use.x, axis=axis)
    return [g("Slice", use.x, [start], [end], [axis]) for start, end in itertools.pairwise([0, *points, END])]


@exports(Tile)
def tile(g: GraphBuilder, use: ExportedLayer) -> Edge:
    axis = use.spec.tile_param.axis % use.rank
    return g("Tile", use.x, [use.layer.tiles if k == axis else 1 for k in range(use.rank)])


@exports(Crop)
def crop(g: GraphBuilder, use: ExportedLayer) -> Edge:
    origin = list(use.layer.box(*use.shapes)[0])
    axis = use.spec.crop_param.axis % use.rank
    wanted = use.shapes[1][axis:]
    extents = g("Shape", use.bottoms[1], start=axis) if None in wanted else g.edge(fixed(wanted))
    return g("Slice", use.x, origin[axis:], g("Add", extents, origin[axis:]), list(range(axis, use.rank)))


@exports(CropCenter)
def crop_center(g: GraphBuilder, use: ExportedLayer) -> Edge:
    margins = list(use.spec.crop_center_param.crop_size)
    return g("Slice", use.x, margins, [-margin or END for margin in margins])


def _unpooled(g: GraphBuilder, use: ExportedLayer, size: Sequence[Count]) -> Edge:
    x, mask = (g("Reshape", bottom, [0, 0, -1]) for bottom in use.bottoms[:2])
    shape = g("Concat", g("Shape", x, end=2), listed(g, product(size)), axis=0)
    planes = g("ScatterElements", g("Expand", 0, shape), g("Cast", mask, to=INT64), x, axis=2)
    return reshaped(g, planes, 0, 0, *size)


@exports(Upsample)
def upsample(g: GraphBuilder, use: ExportedLayer) -> Edge:
    if len(use.bottoms) == 1:
        return repeated(g, use.x, use.layer.scales)
    sides = zip(sizes(g, use.x, use.shapes[0])[2:], use.layer.scales, use.layer.trims, strict=True)
    return _unpooled(g, use, use.layer.size or [n * scale - trim for n, scale, trim in sides])


@exports(MaxUnpool)
def max_unpool(g: GraphBuilder, use: ExportedLayer) -> Edge:
    if len(use.bottoms) == 3:
        return _unpooled(g, use, sizes(g, use.bottoms[2], use.shapes[2])[2:])
    settings, (height, width) = use.spec.max_unpool_param, sizes(g, use.x, use.shapes[0])[2:]
    height = (height - 1) * settings.pool_stride_h + settings.pool_k_h - 2 * settings.pool_pad_h
    width = (width - 1) * settings.pool_stride_w + settings.pool_k_w - 2 * settings.pool_pad_w
    return _unpooled(g, use, (height, width))


def repeated(g: GraphBuilder, x: Edge, copies: tuple[int, ...]) -> Edge:
    settings = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    return g("Resize", x, np.zeros(0, np.float32), np.array([1, 1, *copies], np.float32), **settings)


def bilinear(g: GraphBuilder, x: Edge, size: Sequence[Count], coordinates: str) -> Edge:
    shape, unused = g("Concat", g("Shape", x, end=2), listed(g, *size), axis=0), np.zeros(0, np.float32)
    return g("Resize", x, unused, unused, shape, mode="linear", coordinate_transformation_mode=coordinates)


@exports(Interp)
def interp(g: GraphBuilder, use: ExportedLayer) -> Edge:
    settings = use.spec.interp_param
    start, end = -settings.pad_beg, settings.pad_end
    x = g("Slice", use.x, [start] * 2, [end or END] * 2, [2, 3]) if start or end else use.x
    if use.layer.has_size:
        size: Sequence[Count] = settings.height, settings.width
    elif use.layer.follows:
        size = sizes(g, use.bottoms[1], use.shapes[1])[2:]
    else:
        gaps = (n - (start - end + 1) for n in sizes(g, use.x, use.shapes[0])[2:])
        size = [n // settings.shrink_factor * settings.zoom_factor + 1 for n in gaps]
    return bilinear(g, x, size, "align_corners")


@exports(BatchReindex)
def batch_reindex(g: GraphBuilder, use: ExportedLayer) -> Edge:
    return g("Gather", use.x, g("Cast", use.bottoms[1], to=INT64))


@exports(Filter)
def select_samples(g: GraphBuilder, use: ExportedLayer) -> list[Edge]:
    chosen = g("Cast", g.reshape(use.bottoms[-1], (None,)), to=BOOL)
    return [g("Compress", x, chosen, axis=0) for x in use.bottoms[:-1]]


@exports(ArgMax)
def arg_max(g: GraphBuilder, use: ExportedLayer) -> Edge:
    """Among equals Caffe takes the last and TopK the first, so the axis is searched backward."""
    settings = use.spec.argmax_param
    if settings.HasField("axis"):
        x, axis = use.x, settings.axis % use.rank
        length = sizes(g, x, use.shapes[0])[axis]
    else:
        axis, length = 2, product(sizes(g, use.x, use.shapes[0])[1:])
        x = reshaped(g, use.x, 0, 1, length)
    values, places = g.many("TopK", 2, g("Slice", x, [-1], [-END], [axis], [-1]), [settings.top_k], axis=axis)
    indices = g("Sub", floats(g, length - 1), g("Cast", places, to=FLOAT))
    if settings.HasField("axis"):
        return values if settings.out_max_val else indices
    return g.reshape(g("Concat", indices, values, axis=1) if settings.out_max_val else indices, use.top_shapes[0])
