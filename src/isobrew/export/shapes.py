"""Exports the layers that move or pick numbers and compute none."""

import itertools
import math

import numpy as np

from isobrew.frontends.caffe.layers.core.argmax import ArgMax
from isobrew.frontends.caffe.layers.core.batch_reindex import BatchReindex
from isobrew.frontends.caffe.layers.core.concat import Concat, Slice, joining_axis
from isobrew.frontends.caffe.layers.core.crop import Crop
from isobrew.frontends.caffe.layers.core.filter import Filter
from isobrew.frontends.caffe.layers.core.parameter import ParameterLayer
from isobrew.frontends.caffe.layers.core.reshape import Reshaping
from isobrew.frontends.caffe.layers.core.split import Split
from isobrew.frontends.caffe.layers.core.tile import Tile
from isobrew.frontends.caffe.layers.forks.deeplab.interp import Interp
from isobrew.frontends.caffe.layers.forks.opencv.max_unpool import MaxUnpool
from isobrew.frontends.caffe.layers.forks.segnet.upsample import Upsample
from isobrew.frontends.caffe.layers.forks.shufflenet import ShuffleChannel
from isobrew.frontends.caffe.layers.forks.ssd.permute import Permute
from isobrew.frontends.caffe.layers.forks.waifu2x import CropCenter

from .builder import BOOL, FLOAT, INT64, Edge, ExportedLayer, GraphBuilder, exports, fixed

END = 2**62


@exports(Split)
def split(g: GraphBuilder, use: ExportedLayer) -> list[Edge]:
    return use.bottoms * len(use.top_shapes)


@exports(ParameterLayer)
def parameter(g: GraphBuilder, use: ExportedLayer) -> Edge:
    return g.edge(use.params[0])


@exports(Reshaping)
def reshape(g: GraphBuilder, use: ExportedLayer) -> Edge:
    return g.reshape(use.x, use.top_shapes[0])


@exports(Permute)
def permute(g: GraphBuilder, use: ExportedLayer) -> Edge:
    return g("Transpose", use.x, perm=use.layer.order(use.shapes[0]))


@exports(ShuffleChannel)
def shuffle_channel(g: GraphBuilder, use: ExportedLayer) -> Edge:
    (batch, channels, *size), groups = use.shapes[0], use.spec.shuffle_channel_param.group
    matrix = g.reshape(use.x, (batch, groups, fixed([channels])[0] // groups, *size))
    return g.reshape(g("Transpose", matrix, perm=[0, 2, 1, *range(3, use.rank + 1)]), use.shapes[0])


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


@exports(Upsample, MaxUnpool)
def upsample(g: GraphBuilder, use: ExportedLayer) -> Edge:
    if len(use.bottoms) > 1:
        x, mask = (g("Reshape", bottom, [0, 0, -1]) for bottom in use.bottoms[:2])
        shape = g("Concat", g("Shape", x, end=2), [math.prod(fixed(use.top_shapes[0][2:]))], axis=0)
        planes = g("ScatterElements", g("Expand", 0, shape), g("Cast", mask, to=INT64), x, axis=2)
        return g.reshape(planes, use.top_shapes[0])
    return repeated(g, use.x, use.layer.scales)


def repeated(g: GraphBuilder, x: Edge, copies: tuple[int, ...]) -> Edge:
    settings = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    return g("Resize", x, np.zeros(0, np.float32), np.array([1, 1, *copies], np.float32), **settings)


@exports(Interp)
def interp(g: GraphBuilder, use: ExportedLayer) -> Edge:
    start, end = -use.spec.interp_param.pad_beg, use.spec.interp_param.pad_end
    x = g("Slice", use.x, [start] * 2, [end or END] * 2, [2, 3]) if start or end else use.x
    shape, unused = g("Concat", g("Shape", x, end=2), fixed(use.top_shapes[0][2:]), axis=0), np.zeros(0, np.float32)
    return g("Resize", x, unused, unused, shape, mode="linear", coordinate_transformation_mode="align_corners")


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
        (length,) = fixed([use.shapes[0][axis]])
    else:
        axis, length = 2, math.prod(fixed(use.shapes[0][1:]))
        x = g.reshape(use.x, (use.shapes[0][0], 1, length))
    values, places = g.many("TopK", 2, g("Slice", x, [-1], [-END], [axis], [-1]), [settings.top_k], axis=axis)
    indices = g("Sub", length - 1, g("Cast", places, to=FLOAT))
    if settings.HasField("axis"):
        return values if settings.out_max_val else indices
    return g.reshape(g("Concat", indices, values, axis=1) if settings.out_max_val else indices, use.top_shapes[0])
