"""Interp, from DeepLab and PSPNet."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from isobrew.errors import require
from isobrew.frontends.caffe.layers.base import Call, DeviceLayer, Parameter, register
from isobrew.ir import primitives
from isobrew.ir.lookups import map_with_lookups
from isobrew.ir.primitives import literal, merged, scatter_add
from isobrew.ir.scalar import Scalar, fma, to_int
from isobrew.ir.tensor import BROADCAST, Shape, Tensor
from isobrew.ir.types import Array
from isobrew.limits import MAX_COUNT, within


def blend(low: Scalar, high: Scalar, share: Scalar) -> Scalar:
    return fma(high, share, low * (1 - share))


class Samples(NamedTuple):
    """For each output along an axis: the input at or before it, the one at or after it, and the latter's share."""

    low: Array
    high: Array
    share: Array

    def along(self, axis: int) -> list[Tensor]:
        return [literal(array.reshape(-1, *[1] * (3 - axis))) for array in self]


def aligned(given: int, wanted: int) -> Samples:
    gaps = max(wanted - 1, 1)
    low, rest = np.divmod(np.arange(wanted) * (given - 1), gaps)
    return Samples(low, low + (rest > 0), rest.astype(np.float32) / np.float32(gaps))


def resampled(x: Tensor, axis: int, samples: Samples) -> Tensor:
    def sample(read: Callable[[Scalar], Scalar], low: Scalar, high: Scalar, share: Scalar) -> list[Scalar]:
        return [blend(read(to_int(low)), read(to_int(high)), share)]

    return map_with_lookups(sample, x, axis, *samples.along(axis), inner=1)[0]


def resampled_back(dy: Tensor, axis: int, samples: Samples, given: int) -> Tensor:
    low, high, share = samples.along(axis)
    to_low, to_high = primitives.map_many(lambda dy, share: [dy * (1 - share), dy * share], dy, share)
    return primitives.add(scatter_add(to_low, axis, low, given), scatter_add(to_high, axis, high, given))


def _zoomed(x: Tensor, zoom: Shape, size: Shape) -> Tensor:
    """Each pixel and its three neighbours give a block of outputs, so one kernel reads them with no lookup."""
    shape = (*x.shape[:3], zoom[0], x.shape[3], zoom[1])
    axis_steps = [(0, 1), (1, 1), (2, 1), BROADCAST, (3, 1), BROADCAST]
    corners = [primitives.window(x, shape, axis_steps, (0, 0, down, across)) for down in (0, 1) for across in (0, 1)]
    down, across = (
        literal(np.arange(n, dtype=np.float32) / n).broadcast(shape, a) for n, a in [(zoom[0], 3), (zoom[1], 5)]
    )
    blocks = primitives.map(
        lambda a, b, c, d, down, across: blend(blend(a, b, across), blend(c, d, across), down),
        *(*corners, down, across),
        inner=1,
    )
    return merged(merged(blocks, 4, 2), 2, 2).crop((0, 0, 0, 0), (*x.shape[:2], *size))


def _ratios(large: Shape, small: Shape) -> Shape | None:
    """How many gaps between the large image's pixels make one of the small image's, if those are whole numbers."""
    pairs = list(zip(large, small, strict=True))
    if any(n < m or m == 1 or (n - 1) % (m - 1) for n, m in pairs):
        return None
    return tuple((n - 1) // (m - 1) for n, m in pairs)


@register("Interp")
class Interp(DeviceLayer):
    """Bilinear resizing with aligned corners: output i of m reads position i * (n - 1) / (m - 1)."""

    def setup(self, *bottoms: Shape) -> Sequence[Parameter]:
        settings = self.settings = self.spec.interp_param
        require(settings.pad_beg <= 0 and settings.pad_end <= 0, "pad_beg and pad_end must be 0 or negative")
        require(min(settings.zoom_factor, settings.shrink_factor) > 0, "zoom_factor and shrink_factor must be positive")
        factors = settings.HasField("zoom_factor") + settings.HasField("shrink_factor")
        self.has_size = factors != 1 and settings.HasField("height") and settings.HasField("width")
        require(factors or self.has_size, "give zoom_factor, shrink_factor, or both height and width")
        require(not self.has_size or min(settings.height, settings.width) > 0, "height and width must be positive")
        return ()

    def _cropped(self, x: Tensor) -> Tensor:
        require(x.ndim == 4, f"its input has shape {x.shape}, but must have 4 axes")
        size = [n + self.settings.pad_beg + self.settings.pad_end for n in x.shape[2:]]
        require(min(size) > 0, f"pad_beg and pad_end leave nothing of an input of size {x.shape[2:]}")
        return x.crop((0, 0, -self.settings.pad_beg, -self.settings.pad_beg), (*x.shape[:2], *size))

    def forward(self, call: Call) -> Sequence[Tensor]:
        x, settings = self._cropped(call.bottoms[0]), self.settings
        scaled = tuple((n - 1) // settings.shrink_factor * settings.zoom_factor + 1 for n in x.shape[2:])
        size = (settings.height, settings.width) if self.has_size else scaled
        within(max(size), MAX_COUNT, "the longer side of its output")
        if steps := _ratios(x.shape[2:], size):
            return [x.view((*x.shape[:2], *size), list(enumerate((1, 1, *steps))))]
        if zoom := _ratios(size, x.shape[2:]):
            return [_zoomed(x, zoom, size)]
        rows, columns = map(aligned, x.shape[2:], size)
        return [resampled(resampled(x, 3, columns), 2, rows)]

    def backward(self, call: Call, *top_diffs: Tensor) -> Sequence[Tensor | None]:
        (x,), margin = call.bottoms, -self.settings.pad_beg
        height, width = self._cropped(x).shape[2:]
        rows, columns = map(aligned, (height, width), top_diffs[0].shape[2:])
        dx = resampled_back(resampled_back(top_diffs[0], 2, rows, height), 3, columns, width)
        return [dx if dx.shape == x.shape else primitives.copy(primitives.pad(dx, (0, 0, margin, margin), x.shape))]
