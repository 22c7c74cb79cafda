"""Exports the layers with weights: convolutions, InnerProduct and Embed."""

import math

import numpy as np

from isobrew.errors import require
from isobrew.frontends.caffe.formats.schema import pb
from isobrew.frontends.caffe.layers.core.convolution import Convolution, Deconvolution
from isobrew.frontends.caffe.layers.core.embed import Embed
from isobrew.frontends.caffe.layers.core.im2col import Im2col
from isobrew.frontends.caffe.layers.core.inner_product import InnerProduct
from isobrew.ir.types import Array

from .builder import INT64, Edge, ExportedLayer, GraphBuilder, exports, fixed
from .elementwise import fused_relu
from .faces import weights_from_bottoms, with_unit_weights
from .sizes import reshaped, sizes


def _weights(use: ExportedLayer) -> list[Array]:
    """With subnormal weights as zeros, as isobrew takes them: they slow other runtimes just as badly."""
    weights, *bias = use.params
    return [np.where(np.abs(weights) < np.finfo(np.float32).smallest_normal, np.float32(0), weights), *bias]


def _convolve(g: GraphBuilder, use: ExportedLayer, op: str, weights: list[Array], groups: int) -> list[Edge]:
    axis, sliding = use.layer.axis, use.layer.sliding
    require(sliding.rank, "ONNX has no convolution without spatial axes")
    settings = {"kernel_shape": sliding.kernel, "strides": sliding.stride, "dilations": sliding.dilation}
    shared, tops = [g.edge(array) for array in weights], []
    for x, shape, top_shape in zip(use.bottoms, use.shapes, use.top_shapes, strict=True):
        images = x if axis == 1 else g.reshape(x, (None, *shape[axis:]))
        before, after = sliding.pad, sliding.pad
        if isinstance(use.layer, Convolution):  # only pad_mode SAME depends on the size, and only with a stride
            size, given = shape[axis + 1 :], use.spec.convolution_param
            is_same = given.HasField("pad_mode") and given.pad_mode == pb.ConvolutionParameter.SAME
            needs_size = is_same and op == "Conv" and max(sliding.stride) > 1
            before, after = use.layer.pads(tuple(fixed(size)) if needs_size else (1,) * len(size))
        if min(after) < 0:
            settings["output_padding"], after = [max(-n, 0) for n in after], [max(n, 0) for n in after]
        y = g(op, images, *shared, pads=[*before, *after], group=groups, **settings)
        tops.append(y if axis == 1 else g.reshape(y, top_shape))
    return tops


@exports(Convolution)
def convolution(g: GraphBuilder, use: ExportedLayer) -> list[Edge]:
    op = "ConvTranspose" if isinstance(use.layer, Deconvolution) else "Conv"
    return [fused_relu(g, use, y) for y in _convolve(g, use, op, _weights(use), use.layer.groups)]


@exports(Im2col)
def im2col(g: GraphBuilder, use: ExportedLayer) -> list[Edge]:
    (channels,), kernel = fixed([use.shapes[0][use.layer.axis]]), use.layer.sliding.kernel
    picks = np.tile(np.eye(math.prod(kernel), dtype=np.float32), (channels, 1)).reshape(-1, 1, *kernel)
    return _convolve(g, use, "Conv", [picks], channels)


@exports(InnerProduct)
def inner_product(g: GraphBuilder, use: ExportedLayer) -> Edge:
    settings = use.spec.inner_product_param
    axis = settings.axis % use.rank
    rows = use.x if (axis, use.rank) == (1, 2) else g("Flatten", use.x, axis=axis)
    weights = weights_from_bottoms(g, use) if use.bottoms[1:] else _weights(with_unit_weights(use))
    y = fused_relu(g, use, g("Gemm", rows, *weights, transB=int(not settings.transpose)))
    return y if axis == 1 else reshaped(g, y, *sizes(g, use.x, use.shapes[0])[:axis], *fixed(use.top_shapes[0][axis:]))


@exports(Embed)
def embed(g: GraphBuilder, use: ExportedLayer) -> Edge:
    y = g("Gather", use.params[0], g("Cast", use.x, to=INT64))
    return g("Add", y, use.params[1]) if use.params[1:] else y
