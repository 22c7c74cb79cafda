"""Exports the layers with weights or windows: convolutions, InnerProduct, Embed and pooling."""

import functools
import math
from typing import Any

import numpy as np

from isobrew.errors import require
from isobrew.frontends.caffe.formats.schema import pb
from isobrew.frontends.caffe.layers.core.convolution import Convolution, Deconvolution
from isobrew.frontends.caffe.layers.core.embed import Embed
from isobrew.frontends.caffe.layers.core.im2col import Im2col
from isobrew.frontends.caffe.layers.core.inner_product import InnerProduct
from isobrew.frontends.caffe.layers.core.pooling import Pooling
from isobrew.frontends.caffe.layers.core.spp import SPP
from isobrew.ir.scalar import FLOAT_MAX
from isobrew.ir.types import Array
from isobrew.nn.pooling import NO_PIXEL, Windows

from .builder import FLOAT, INT64, Edge, ExportedLayer, GraphBuilder, exports, fixed
from .elementwise import fused_relu
from .faces import weights_from_bottoms, with_unit_weights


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
        if isinstance(use.layer, Convolution):  # only pad_mode depends on the size
            size = shape[axis + 1 :]
            has_mode = use.spec.convolution_param.HasField("pad_mode")
            before, after = use.layer.pads(tuple(fixed(size)) if has_mode else (1,) * len(size))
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
    return y if axis == 1 else g.reshape(y, use.top_shapes[0])


@exports(Embed)
def embed(g: GraphBuilder, use: ExportedLayer) -> Edge:
    y = g("Gather", use.params[0], g("Cast", use.x, to=INT64))
    return g("Add", y, use.params[1]) if use.params[1:] else y


@exports(Pooling)
def pooling(g: GraphBuilder, use: ExportedLayer) -> list[Edge]:
    windows = use.layer.windows((1, 1, *fixed(use.shapes[0][2:])))
    if len(use.top_shapes) == 1:
        return [_pool(g, use.x, windows, use.spec.pooling_param.pool)]
    inside, _, settings = _placed(windows)
    y, places = g.many("MaxPool", 2, use.x, **settings)  # ONNX counts from the start of the batch, not of the plane
    mask = g("Cast", g("Mod", places, [math.prod(windows.image)]), to=FLOAT)
    return [_completed(g, y, windows, inside, -FLOAT_MAX), _completed(g, mask, windows, inside, NO_PIXEL)]


@exports(SPP)
def pyramid(g: GraphBuilder, use: ExportedLayer) -> Edge:
    image = (1, 1, *fixed(use.shapes[0][2:]))
    levels = [_pool(g, use.x, level.windows(image), use.spec.spp_param.pool) for level in use.layer.levels]
    return levels[0] if len(levels) == 1 else g("Concat", *(g("Flatten", y) for y in levels), axis=1)


def _placed(windows: Windows, whole: bool = False) -> tuple[Array, Array, dict[str, Any]]:
    """How many windows start in the image, how far the last hangs over the padding, and the operator's attributes.

    Runtimes disagree about `ceil_mode`, so that overhang is written out as padding. `whole` counts every window.
    """
    sliding = windows.sliding
    size, kernel, stride, pad = map(np.array, (windows.image[2:], sliding.kernel, sliding.stride, sliding.pad))
    inside = np.array(windows.grid) if whole else np.minimum(windows.grid, (size + pad - 1) // stride + 1)
    reach = np.maximum((inside - 1) * stride + kernel - size - pad, 0)  # of the last window, beyond the image
    overhang = np.maximum(reach - windows.pad_end, 0)
    pads = [*sliding.pad, *(reach if windows.uneven_end else overhang + pad).tolist()]
    return inside, overhang, {"kernel_shape": sliding.kernel, "strides": sliding.stride, "pads": pads}


def _completed(g: GraphBuilder, y: Edge, windows: Windows, inside: Array, fill: float) -> Edge:
    """With the windows that lie outside the image."""
    outside = (windows.grid - inside).tolist()
    return g("Pad", y, [0] * (4 + len(outside)) + outside, fill) if any(outside) else y


def _pool(g: GraphBuilder, x: Edge, windows: Windows, method: int) -> Edge:
    if method == pb.PoolingParameter.STOCHASTIC:
        squares, whole = (_pool(g, y, windows, pb.PoolingParameter.AVE) for y in (g("Mul", x, x), x))
        return g("Where", g("Greater", whole, 0), g("Div", squares, whole), 0)
    is_max, is_sum = method == pb.PoolingParameter.MAX, method == pb.PoolingParameter.SUM
    area = math.prod(windows.sliding.kernel) if is_sum else 1
    if windows.is_global:
        return g.affine(g("GlobalMaxPool" if is_max else "GlobalAveragePool", x), area)
    # A window may lie in the padding alone if there is more after the image than before it.
    inside, overhang, settings = _placed(windows, not is_max and windows.counts_padding and any(windows.uneven_end))
    if is_max:
        return _completed(g, g("MaxPool", x, **settings), windows, inside, -FLOAT_MAX)
    counts_padding = is_sum or (windows.counts_padding and any(windows.sliding.pad + windows.pad_end))
    if counts_padding:  # written out, since OpenCV ignores count_include_pad in all but PyTorch's files
        pads, rank = settings.pop("pads"), windows.sliding.rank
        x = g("Pad", x, [0, 0, *pads[:rank], 0, 0, *pads[rank:]], 0.0)
    # Older ONNX Runtimes fold that Pad back in, and leave this attribute as it is.
    y = g("AveragePool", x, count_include_pad=int(counts_padding), **settings)
    if is_sum:
        return _completed(g, g.affine(y, area), windows, inside, 0)
    if counts_padding and overhang.any():  # Caffe's divisor counts padding but not overhang
        axes = zip(windows.image[2:], *windows.sliding[:3], windows.pad_end, inside, strict=True)
        sides = [np.minimum(n + pad + end - s * np.arange(count), k) for n, k, s, pad, end, count in axes]
        areas = functools.reduce(np.multiply.outer, sides)
        with np.errstate(divide="ignore"):
            y = g("Mul", y, (math.prod(windows.sliding.kernel) / areas).astype(np.float32))
    return _completed(g, y, windows, inside, math.nan)
