"""Exports the layers that scale, normalize or sum."""

import numpy as np

from isobrew.errors import require
from isobrew.frontends.caffe.formats.schema import pb
from isobrew.frontends.caffe.layers.core.batch_norm import Normalization
from isobrew.frontends.caffe.layers.core.lrn import LRN
from isobrew.frontends.caffe.layers.core.mvn import MVN
from isobrew.frontends.caffe.layers.core.reduction import Reduction
from isobrew.frontends.caffe.layers.core.scale import Bias, Scale
from isobrew.frontends.caffe.layers.core.softmax import Softmax
from isobrew.frontends.caffe.layers.forks.segnet.bn import BN
from isobrew.frontends.caffe.layers.forks.ssd.normalize import Normalize
from isobrew.ir.types import Array

from .builder import Edge, ExportedLayer, GraphBuilder, exports
from .elementwise import fused_relu

# cuDNN refuses or raises an eps under 1e-5. So the true one goes into the scale, and these two add up to exactly 1.
EPSILON = 2.0**-10
VARIANCE = 1 - EPSILON


def _batch_normalization(g: GraphBuilder, x: Edge, scale: Array, shift: Array, mean: Array) -> Edge:
    arrays = (array.astype(np.float32) for array in (scale, shift, mean, np.full(mean.shape, VARIANCE)))
    return g("BatchNormalization", x, *arrays, epsilon=EPSILON)


def _stored_statistics(use: ExportedLayer) -> list[Array]:
    """The mean and the variance, unless they have been folded into the scale and bias."""
    if isinstance(use.layer, BN):
        return [array.ravel() for array in use.params[2:]]
    means, variances, (weight,) = use.params[:3]
    share = np.float32(1) / weight if weight else np.float32(0)
    return [means, variances] if use.layer.is_nvidia else [means * share, variances * share]


@exports(Normalization)
def batch_norm(g: GraphBuilder, use: ExportedLayer) -> list[Edge]:
    layer, x = use.layer, use.x if use.rank > 1 else g.reshape(use.x, (None, 1))
    ones, zeros, extras = np.ones(layer.channels, np.float32), np.zeros(layer.channels, np.float32), []
    learned = [use.params[k].ravel() for k in layer.affine]
    gain, shift = learned + [ones, zeros][len(learned) :]
    if not layer.uses_stored:
        require(not layer.group_size, "a batch's statistics by stats_batch_size cannot be exported")
        axes = [0, *range(2, use.rank)]
        centred = g("Sub", x, centre := g("ReduceMean", x, axes=axes))
        spread = g("ReduceMean", g("Mul", centred, centred), axes=axes)
        y = g("Div", centred, g("Sqrt", g("Add", spread, layer.eps)))
        y = _batch_normalization(g, y, gain, shift, zeros) if learned else y
        extras = [g.reshape(found, shape) for found, shape in zip((centre, spread), use.top_shapes[1:], strict=False)]
    elif statistics := _stored_statistics(use):
        with np.errstate(all="ignore"):
            factor = gain / np.sqrt(statistics[1] + np.float32(layer.eps))
        y = _batch_normalization(g, x, factor, shift, statistics[0])
    else:
        y = _batch_normalization(g, x, gain, shift, zeros)
    y = fused_relu(g, use, y)
    return [y if use.rank > 1 else g.reshape(y, use.top_shapes[0]), *extras]


def _spread(g: GraphBuilder, use: ExportedLayer, axis: int) -> list[Edge]:
    """The second bottom and the parameters, with axes of 1 after their own so that they broadcast from `axis` on."""
    ranks = [len(shape) for shape in use.shapes[1:]] + [array.ndim for array in use.params]
    after = use.rank - axis % use.rank - ranks[0] if ranks[0] else 0
    given = [g("Unsqueeze", x, list(range(-after, 0))) if after else x for x in use.bottoms[1:]]
    return given + [g.edge(array.reshape(array.shape + (1,) * after)) for array in use.params]


@exports(Scale)
def scale(g: GraphBuilder, use: ExportedLayer) -> Edge:
    axis, before = use.spec.scale_param.axis, use.x.node
    if use.layer.clamps:
        clamped = np.minimum(np.maximum(use.params[0], use.layer.low), use.layer.high)
        use = use._replace(params=[np.asarray(clamped, np.float32), *use.params[1:]])
    is_per_channel = len(use.bottoms) == 1 and use.params[0].ndim == 1 and axis % use.rank == 1
    if is_per_channel and before and before.op == "BatchNormalization":  # runtimes fuse one such node best
        factor, shift, mean = (np.asarray(edge.array) for edge in before.inputs[1:4])
        gain, *bias = use.params
        return _batch_normalization(g, before.inputs[0], factor * gain, sum(bias, shift * gain), mean)
    gains, *biases = _spread(g, use, axis)
    return g("Add", g("Mul", use.x, gains), *biases) if biases else g("Mul", use.x, gains)


@exports(Bias)
def bias(g: GraphBuilder, use: ExportedLayer) -> Edge:
    return g("Add", use.x, *_spread(g, use, use.spec.bias_param.axis))


@exports(LRN)
def lrn(g: GraphBuilder, use: ExportedLayer) -> Edge:
    settings, (size, _, alpha, _, k) = use.spec.lrn_param, use.layer.response
    is_across = settings.norm_region == pb.LRNParameter.ACROSS_CHANNELS
    if is_across and settings.alpha > 0 and settings.beta > 0:  # ONNX Runtime takes no others
        return g("LRN", use.x, size=size, alpha=alpha, beta=settings.beta, bias=k)
    kernel, squares = [size, 1, 1] if is_across else [1, size, size], g("Unsqueeze", g("Mul", use.x, use.x), [1])
    means = g("AveragePool", squares, kernel_shape=kernel, pads=[n // 2 for n in kernel] * 2, count_include_pad=1)
    energy = g.affine(g("Squeeze", means, [1]), alpha, k)
    return g("Div", use.x, g("Pow", energy, settings.beta))


@exports(MVN)
def mvn(g: GraphBuilder, use: ExportedLayer) -> Edge:
    settings, (shape,) = use.spec.mvn_param, use.top_shapes
    x = use.x if shape == use.shapes[0] else g.reshape(use.x, shape)
    axes = list(range(1 if settings.across_channels else 2, len(shape)))

    def mean(y: Edge) -> Edge:
        return g("ReduceMean", y, axes=axes) if axes else y

    y = g("Sub", x, mean(x))
    return g("Div", y, g("Add", g("Sqrt", mean(g("Mul", y, y))), settings.eps)) if settings.normalize_variance else y


@exports(Normalize)
def normalize(g: GraphBuilder, use: ExportedLayer) -> Edge:
    settings = use.spec.norm_param
    squares = g("ReduceSumSquare", use.x, axes=list(range(1, use.rank if settings.across_spatial else 2)))
    unit = g("Div", use.x, g("Sqrt", g("Add", squares, settings.eps)))
    return g("Mul", unit, use.params[0].reshape(-1, *[1] * (use.rank - 2)))


@exports(Softmax)
def softmax(g: GraphBuilder, use: ExportedLayer) -> Edge:
    settings = use.spec.softmax_param
    return g("LogSoftmax" if settings.log_softmax else "Softmax", use.x, axis=settings.axis % use.rank)


@exports(Reduction)
def reduction(g: GraphBuilder, use: ExportedLayer) -> Edge:
    settings, kinds = use.spec.reduction_param, pb.ReductionParameter
    axes = list(range(settings.axis % use.rank, use.rank))
    if settings.operation == kinds.SUM:
        return g.affine(g("ReduceSum", use.x, axes, keepdims=0), settings.coeff)
    op = {kinds.MEAN: "ReduceMean", kinds.ASUM: "ReduceL1", kinds.SUMSQ: "ReduceSumSquare"}[settings.operation]
    return g.affine(g(op, use.x, axes=axes, keepdims=0), settings.coeff)
