"""Exports the layer types that OpenCV adds."""

import itertools
import math

import numpy as np

from isobrew.frontends.caffe.layers.forks.flownet.channel_norm import ChannelNorm
from isobrew.frontends.caffe.layers.forks.flownet.correlation import Correlation
from isobrew.frontends.caffe.layers.forks.flownet.data_augmentation import DataAugmentation
from isobrew.frontends.caffe.layers.forks.flownet.flow_warp import FlowWarp
from isobrew.frontends.caffe.layers.forks.opencv import overrides
from isobrew.frontends.caffe.layers.forks.opencv.activations import ACTIVATIONS, Activation, HSigmoid, HSwish
from isobrew.frontends.caffe.layers.forks.opencv.blocks import Shuffling
from isobrew.frontends.caffe.layers.forks.opencv.crop_and_resize import CropAndResize
from isobrew.frontends.caffe.layers.forks.opencv.resize import Resizing
from isobrew.frontends.caffe.layers.forks.opencv.shift import Shift
from isobrew.frontends.caffe.layers.forks.ssd.detection_output import ROW

from .builder import EXPORTERS, FLOAT, INT64, Edge, ExportedLayer, GraphBuilder, exports, fixed
from .elementwise import softplus

# These compute something other than the layers that they derive from.
EXPORTERS.update(dict.fromkeys([overrides.ForwardOnly, overrides.Reshape, overrides.PriorBox, overrides.Proposal]))


@exports(Activation)
def activation(g: GraphBuilder, use: ExportedLayer) -> Edge:
    """But for those below, each is ONNX's operator of the same name."""
    return g(use.spec.type, use.x, **use.layer.settings)


@exports(HSigmoid)
def h_sigmoid(g: GraphBuilder, use: ExportedLayer) -> Edge:
    return g("HardSigmoid", use.x, alpha=1 / 6, beta=0.5)


@exports(HSwish)
def h_swish(g: GraphBuilder, use: ExportedLayer) -> Edge:
    return g("HardSwish", use.x)


@exports(ACTIVATIONS["Gelu"])
def gelu(g: GraphBuilder, use: ExportedLayer) -> Edge:
    return g("Mul", use.x, g.affine(g("Erf", g("Mul", use.x, math.sqrt(0.5))), 0.5, 0.5))


@exports(ACTIVATIONS["GeluApproximation"])
def gelu_by_tanh(g: GraphBuilder, use: ExportedLayer) -> Edge:
    scale = math.sqrt(2 / math.pi)
    inner = g("Mul", use.x, g.affine(g("Mul", use.x, use.x), 0.044715 * scale, scale))
    return g("Mul", use.x, g.affine(g("Tanh", inner), 0.5, 0.5))


@exports(ACTIVATIONS["Mish"])
def mish(g: GraphBuilder, use: ExportedLayer) -> Edge:
    return g("Mul", use.x, g("Tanh", softplus(g, use.x)))


@exports(ACTIVATIONS["Not"])
def negation(g: GraphBuilder, use: ExportedLayer) -> Edge:
    return g("Floor", g("Sub", 1, use.x))


@exports(Shift)
def shift(g: GraphBuilder, use: ExportedLayer) -> Edge:
    """As rows, one for each number of the second bottom."""
    x, column = use.x, g.reshape(use.bottoms[1], (None, 1))
    rows = g("Reshape", x, g("Concat", g("Shape", column, end=1), [-1], axis=0))
    return g("Reshape", g("Add", rows, column), g("Shape", x))


def _blend(g: GraphBuilder, low: Edge, high: Edge, share: Edge) -> Edge:
    return g("Add", g("Mul", low, g("Sub", 1, share)), g("Mul", high, share))


@exports(Resizing)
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


def _bilinear(g: GraphBuilder, use: ExportedLayer, rows: Edge, columns: Edge, margin: float = 0) -> Edge:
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
    return g.reshape(_bilinear(g, use, rows, columns), use.top_shapes[0])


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
    values = _bilinear(g, use, places[0], places[1], use.layer.MARGIN)
    return g("Transpose", g.reshape(values, (channels, None, *size)), perm=[1, 0, 2, 3])


@exports(Correlation)
def correlation(g: GraphBuilder, use: ExportedLayer) -> Edge:
    settings = use.layer.settings
    a, b = (g("Pad", x, [0, 0, settings.pad, settings.pad] * 2) for x in use.bottoms)
    start, size = settings.max_displacement, [n + 2 * settings.pad for n in fixed(use.shapes[0][2:])]

    def displaced(x: Edge, move: tuple[int, ...]) -> Edge:
        return g(
            "Slice", x, [start + m for m in move], [n - start + m for n, m in zip(size, move, strict=True)], [2, 3]
        )

    a, moves = displaced(a, (0, 0)), itertools.product(use.layer.displacements, repeat=2)
    means = g("Concat", *(g("ReduceMean", g("Mul", a, displaced(b, move)), axes=[1]) for move in moves), axis=1)
    return g("AveragePool", means, kernel_shape=[settings.kernel_size] * 2, strides=[settings.stride_1] * 2)


@exports(ChannelNorm)
def channel_norm(g: GraphBuilder, use: ExportedLayer) -> Edge:
    return g("ReduceL2", use.x, axes=[1])


@exports(DataAugmentation)
def data_augmentation(g: GraphBuilder, use: ExportedLayer) -> Edge:
    return g("Sub", use.x, g("ReduceMean", use.x, axes=use.layer.axes))


@exports(Shuffling)
def blocks(g: GraphBuilder, use: ExportedLayer) -> Edge:
    shuffle = use.layer.shuffle(*fixed(use.shapes[0][1:]))
    moved = g("Transpose", g.reshape(use.x, (use.shapes[0][0], *shuffle.split)), perm=shuffle.batch_order)
    return g.reshape(moved, use.top_shapes[0])
