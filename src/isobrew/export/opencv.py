"""Exports the layer types that OpenCV adds."""

import itertools
import math

from isobrew.frontends.caffe.layers.forks.flownet.channel_norm import ChannelNorm
from isobrew.frontends.caffe.layers.forks.flownet.correlation import Correlation
from isobrew.frontends.caffe.layers.forks.flownet.data_augmentation import DataAugmentation
from isobrew.frontends.caffe.layers.forks.opencv import overrides
from isobrew.frontends.caffe.layers.forks.opencv.activations import ACTIVATIONS, Activation, HSigmoid, HSwish
from isobrew.frontends.caffe.layers.forks.opencv.blocks import Shuffling
from isobrew.frontends.caffe.layers.forks.opencv.shift import Shift

from .builder import EXPORTERS, Edge, ExportedLayer, GraphBuilder, exports, fixed
from .elementwise import softplus
from .shapes import END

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


@exports(Correlation)
def correlation(g: GraphBuilder, use: ExportedLayer) -> Edge:
    settings = use.layer.settings
    a, b = (g("Pad", x, [0, 0, settings.pad, settings.pad] * 2) for x in use.bottoms)
    start = settings.max_displacement

    def displaced(x: Edge, move: tuple[int, ...]) -> Edge:
        return g("Slice", x, [start + m for m in move], [m - start or END for m in move], [2, 3])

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
