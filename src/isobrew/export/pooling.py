"""Exports Pooling and SPP."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from isobrew.frontends.caffe.formats.schema import pb
from isobrew.frontends.caffe.layers.core.pooling import Pooling
from isobrew.frontends.caffe.layers.core.spp import SPP
from isobrew.frontends.caffe.layers.uneven_pads import uneven_pads
from isobrew.ir.scalar import FLOAT_MAX
from isobrew.ir.types import Array
from isobrew.nn.pooling import NO_PIXEL, Windows

from .builder import FLOAT, Edge, ExportedLayer, GraphBuilder, exports, fixed
from .sizes import Count, floats, listed, positions, product, sizes


@exports(Pooling)
def pooling(g: GraphBuilder, use: ExportedLayer) -> list[Edge]:
    settings, sliding = use.spec.pooling_param, use.layer.sliding
    if None in use.shapes[0][2:] and not uneven_pads(settings, sliding, (1,) * sliding.rank):
        pools = _AnySize(g, use)
        return pools.maxima_and_mask(use.x) if use.top_shapes[1:] else [pools.pool(use.x, settings.pool)]
    windows = use.layer.windows((1, 1, *fixed(use.shapes[0][2:])))
    if len(use.top_shapes) == 1:
        return [_pool(g, use.x, windows, settings.pool)]
    inside, _, attributes = _placed(windows)
    y, places = g.many("MaxPool", 2, use.x, **attributes)  # ONNX counts from the start of the batch, not of the plane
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


def _expected(g: GraphBuilder, x: Edge, average: Callable[[Edge], Edge]) -> Edge:
    """STOCHASTIC pooling's expected choice."""
    squares, whole = average(g("Mul", x, x)), average(x)
    return g("Where", g("Greater", whole, 0), g("Div", squares, whole), 0)


def _pool(g: GraphBuilder, x: Edge, windows: Windows, method: int) -> Edge:
    if method == pb.PoolingParameter.STOCHASTIC:
        return _expected(g, x, lambda y: _pool(g, y, windows, pb.PoolingParameter.AVE))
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


class _AnySize:
    """Pooling over images whose size is dynamic.

    Rounding up is rounding down after `stride - 1` more pixels of padding. At most `kernel - 1` in all leave out the
    windows that start after the image.
    """

    def __init__(self, g: GraphBuilder, use: ExportedLayer) -> None:
        self.g, self.settings, self.sliding = g, use.spec.pooling_param, use.layer.sliding
        self.size, self.rounds_up = sizes(g, use.x, use.shapes[0])[2:], use.layer.rounds_up
        kernel, stride, pad, _ = self.sliding
        self.end = [min(p + (s - 1) * self.rounds_up, k - 1) for k, s, p in zip(kernel, stride, pad, strict=True)]
        self.window = {"kernel_shape": kernel, "strides": stride}

    def _counts(self, ends: Sequence[int]) -> list[Count]:
        axes = zip(self.size, *self.sliding[:3], ends, strict=True)
        return [(n + (p + end - k + s)) // s for n, k, s, p, end in axes]

    def _completed(self, y: Edge, fill: float) -> Edge:
        """Without any padding, Caffe keeps a window that lies outside the image."""
        ends = [s - 1 for s in self.sliding.stride]
        if any(self.sliding.pad) or not self.rounds_up or ends == self.end:
            return y
        outside = [listed(self.g, *(0,) * (4 + len(ends)), *self._counts(last)) for last in (ends, self.end)]
        return self.g("Pad", y, self.g("Sub", *outside), fill)

    def maxima_and_mask(self, x: Edge) -> list[Edge]:
        g = self.g
        if self.settings.global_pooling:
            planes = g("Reshape", x, [0, 0, -1, *[1] * (self.sliding.rank - 1)])
            return [g("GlobalMaxPool", x), g("Cast", g("ArgMax", planes, axis=2), to=FLOAT)]
        y, places = g.many("MaxPool", 2, x, pads=[*self.sliding.pad, *self.end], **self.window)
        mask = g("Cast", g("Mod", places, listed(g, product(self.size))), to=FLOAT)
        return [self._completed(y, -FLOAT_MAX), self._completed(mask, NO_PIXEL)]

    def pool(self, x: Edge, method: int) -> Edge:
        g, (kernel, stride, pad, _) = self.g, self.sliding
        if method == pb.PoolingParameter.STOCHASTIC:
            return _expected(g, x, lambda y: self.pool(y, pb.PoolingParameter.AVE))
        is_max, is_sum = method == pb.PoolingParameter.MAX, method == pb.PoolingParameter.SUM
        if self.settings.global_pooling:
            y = g("GlobalMaxPool" if is_max else "GlobalAveragePool", x)
            return g("Mul", y, floats(g, product(self.size))) if is_sum else y
        if is_max:
            return self._completed(g("MaxPool", x, pads=[*pad, *self.end], **self.window), -FLOAT_MAX)
        if not is_sum and not (self.settings.avg_include_pad and self.settings.ave_pool_padded_area and any(pad)):
            return self._completed(g("AveragePool", x, pads=[*pad, *self.end], **self.window), math.nan)
        y = g("AveragePool", g("Pad", x, [0, 0, *pad, 0, 0, *self.end], 0.0), count_include_pad=1, **self.window)
        if is_sum:
            return self._completed(g.affine(y, math.prod(kernel)), 0)
        for axis, count in enumerate(self._counts(self.end)):
            if self.end[axis] > pad[axis]:  # Caffe's divisor counts padding but not overhang
                starts = g("Mul", positions(g, count, len(pad) - 1 - axis), stride[axis])
                room = g("Sub", floats(g, self.size[axis] + 2 * pad[axis]), starts)
                y = g("Mul", y, g("Div", kernel[axis], g("Min", room, kernel[axis])))
        return y
