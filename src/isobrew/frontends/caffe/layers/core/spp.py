"""Spatial pyramid pooling."""

import dataclasses
from collections.abc import Sequence

from isobrew.errors import require
from isobrew.frontends.caffe.formats.schema import pb
from isobrew.frontends.caffe.layers.base import Call, DeviceLayer, Parameter
from isobrew.frontends.caffe.layers.registry import register
from isobrew.ir.primitives import add, concatenate, reshape
from isobrew.ir.tensor import Shape, Tensor
from isobrew.nn.pooling import Bins, Windows
from isobrew.nn.shapes import count
from isobrew.nn.sliding import Sliding

from .pooling import Pooling


class _Level(Pooling):
    bins: int

    def windows(self, image: Shape) -> Windows:
        require(len(image) == 4, f"its input has shape {image}, but must have 4 axes")
        kernel = tuple(-(-n // self.bins) for n in image[2:])
        pad = tuple((k * self.bins - n + 1) // 2 for k, n in zip(kernel, image[2:], strict=True))
        require(
            pad[0] < kernel[0] and pad[1] < kernel[1],
            f"an input of size {image[2:]} leaves some of {self.bins}x{self.bins} bins empty: lower pyramid_height",
        )
        return Bins(Sliding(kernel, kernel, pad, (1, 1)), image, (self.bins, self.bins))


@register("SPP")
class SPP(DeviceLayer):
    """y = x pooled into 1x1, 2x2, 4x4, ... bins, flattened and joined. With one level, y keeps its four axes."""

    def setup(self, *bottoms: Shape) -> Sequence[Parameter]:
        settings = self.spec.spp_param
        require(1 <= settings.pyramid_height <= 16, "pyramid_height must be given, and from 1 to 16")
        self.levels = []
        for height in range(settings.pyramid_height):
            pooling = pb.PoolingParameter(pool=settings.pool, global_pooling=True)
            spec = pb.LayerParameter(name=f"{self.name}/{height}", top=["y"], pooling_param=pooling)
            level = _Level(spec, self.phase, self.seed, self._name_occurrence)
            level.bins = 2**height
            level.setup(*bottoms)
            self.levels.append(level)
        return ()

    def forward(self, call: Call) -> Sequence[Tensor]:
        calls = [dataclasses.replace(call, layer=level, saved={}) for level in self.levels]
        call.saved["calls"] = calls
        for level, own in zip(self.levels, calls, strict=True):
            own.tops = list(level.forward(own))
        if len(calls) == 1:
            return calls[0].tops
        return [concatenate([reshape(y, (y.shape[0], count(y.shape, 1))) for own in calls for y in own.tops], 1)]

    def backward(self, call: Call, *top_diffs: Tensor) -> Sequence[Tensor | None]:
        start, found = 0, list[Tensor]()
        for level, own in zip(self.levels, call.saved["calls"], strict=True):
            shape = own.tops[0].shape
            found += filter(None, level.backward(own, reshape(top_diffs[0].part(1, start, count(shape, 1)), shape)))
            start += count(shape, 1)
        return [add(*found)]
