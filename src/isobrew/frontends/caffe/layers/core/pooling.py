"""Pooling: the maximum, the average or a random one of each window."""

import operator
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from isobrew.errors import ModelWarning, require
from isobrew.frontends.caffe.formats.schema import Message, pb
from isobrew.frontends.caffe.layers.base import Call, DeviceLayer, Drawing, Parameter
from isobrew.frontends.caffe.layers.coordinates import CoordinateMap, window_centres
from isobrew.frontends.caffe.layers.registry import register
from isobrew.frontends.caffe.layers.uneven_pads import uneven_pads
from isobrew.ir import primitives
from isobrew.ir.scalar import bits, select, to_float
from isobrew.ir.tensor import Shape, Tensor
from isobrew.nn.pooling import (
    NO_PIXEL,
    Windows,
    average_pool,
    average_pool_gradient,
    chosen_pixel_gradient,
    expected_pool,
    expected_pool_gradient,
    max_pool,
    sample_pool,
    window_sums,
)
from isobrew.nn.sliding import Sliding

PLAIN_FIELDS = {"kernel_size", "kernel_h", "kernel_w", "stride", "stride_h", "stride_w", "pad", "pad_h", "pad_w"}
SHAPE_FIELDS = {"kernel_shape", "stride_shape", "pad_shape"}
VOLUME_FIELDS = {"kernel_size_3d", "stride_3d", "pad_3d"}


def refuse_fields(settings: Message, fields: set[str], why: str) -> None:
    for field, _ in settings.ListFields():
        require(field.name not in fields, f"{field.name} {why}")


def _triple(settings: Message, field: str, default: int) -> Shape:
    values = tuple(getattr(settings, field)) or (default,)
    require(len(values) in (1, 3), f"{field} has {len(values)} values for 3 spatial axes")
    return values * (3 // len(values))


def _pair(settings: Message, field: str, prefix: str) -> Shape:
    given = [settings.HasField(f"{prefix}_{side}") for side in "hw"]
    if not any(given):
        return (getattr(settings, field),) * 2
    require(all(given), f"give both {prefix}_h and {prefix}_w, or neither")
    require(not settings.HasField(field), f"give either {field} or {prefix}_h and {prefix}_w, not both")
    return getattr(settings, f"{prefix}_h"), getattr(settings, f"{prefix}_w")


@register("Pooling")
class Pooling(DeviceLayer):
    """The MAX, AVE or STOCHASTIC choice of each window, or its SUM. MAX may have a second top: the maximum's index."""

    top_count = (1, 2)
    sign = "kept"

    def setup(self, *bottoms: Shape) -> Sequence[Parameter]:
        settings = self.settings = self.spec.pooling_param
        require(settings.axis == 1, "axis must be 1")
        kernel, stride, pad, _ = self.sliding = self.geometry(bottoms[0])
        if settings.global_pooling:
            require(not any(kernel), "global_pooling takes no kernel size")
            require(set(stride) == {1} and not any(pad), "global_pooling takes no stride or pad")
        else:
            require(all(kernel), "kernel_size, or both kernel_h and kernel_w, must be given and positive")
            require(all(stride), "stride must be positive")
            require(all(map(operator.lt, pad, kernel)), f"pad {pad} must be less than the kernel size {kernel}")
        require(not any(pad) or settings.pool != pb.PoolingParameter.STOCHASTIC, "STOCHASTIC pooling takes no pad")
        require(len(self.spec.top) == 1 or settings.pool == pb.PoolingParameter.MAX, "only MAX has a second top")
        self.rounds_up = settings.round_mode == pb.PoolingParameter.CEIL and settings.ceil_mode
        require(
            not (settings.HasField("round_mode") and settings.HasField("ceil_mode"))
            or (settings.round_mode == pb.PoolingParameter.CEIL) == settings.ceil_mode,
            "round_mode and ceil_mode contradict each other",
        )
        self._has_warned = False
        return ()

    def geometry(self, shape: Shape) -> Sliding:
        settings = self.settings
        refuse_fields(settings, SHAPE_FIELDS, "belongs to the type NdPooling")
        if not any(getattr(settings, field) for field in VOLUME_FIELDS):
            kernel, stride = _pair(settings, "kernel_size", "kernel"), _pair(settings, "stride", "stride")
            return Sliding(kernel, stride, _pair(settings, "pad", "pad"), (1, 1))
        refuse_fields(settings, PLAIN_FIELDS, "does not go with kernel_size_3d, stride_3d and pad_3d")
        kernel, stride = _triple(settings, "kernel_size_3d", 0), _triple(settings, "stride_3d", 1)
        return Sliding(kernel, stride, _triple(settings, "pad_3d", 0), (1, 1, 1))

    def windows(self, image: Shape) -> Windows:
        axes = 2 + self.sliding.rank
        require(len(image) == axes, f"its input has shape {image}, but must have {axes} axes")
        sliding = self.sliding._replace(kernel=image[2:]) if self.settings.global_pooling else self.sliding
        if pads := uneven_pads(self.settings, sliding, image[2:]):
            require(not self.settings.global_pooling, "global_pooling takes no stride or pad")
            require(self.settings.pool != pb.PoolingParameter.STOCHASTIC, "STOCHASTIC pooling takes no pad")
            has_mode = self.settings.HasField("pad_mode")
            windows = Windows.between(image, sliding, *pads, self.rounds_up and not has_mode)
            if has_mode:  # OpenCV leaves the odd pixel of SAME's padding out of an average
                windows = windows._replace(uneven_end=())
        else:
            windows = Windows.over(image, sliding, self.rounds_up)
        windows = windows._replace(counts_padding=self.settings.avg_include_pad and self.settings.ave_pool_padded_area)
        starts = ((n - 1) * s - p for n, s, p in zip(windows.grid, sliding.stride, windows.sliding.pad, strict=True))
        if not self._has_warned and any(start >= n for start, n in zip(starts, image[2:], strict=True)):
            self._has_warned = True
            warnings.warn(
                f'layer "{self.name}": its last windows lie outside the image of size {image[2:]}, and give '
                "meaningless values, as in Caffe; round_mode: FLOOR leaves them out",
                ModelWarning,
                stacklevel=2,
            )
        return windows

    def forward(self, call: Call) -> Sequence[Tensor]:
        (x,) = call.bottoms
        windows = self.windows(x.shape)
        if self.settings.pool == pb.PoolingParameter.AVE:
            return [average_pool(x, windows)]
        if self.settings.pool == pb.PoolingParameter.SUM:
            return [window_sums(x, windows)]
        if self.settings.pool == pb.PoolingParameter.MAX:
            y, call.saved["chosen"] = max_pool(x, windows)
        elif self.is_training:
            y, call.saved["chosen"] = sample_pool(call.random, x, windows)
        else:
            y, call.saved["whole"] = expected_pool(x, windows)
        if len(self.spec.top) == 1:
            return [y]
        return [y, primitives.map(lambda at: select(at < 0, NO_PIXEL, to_float(bits(at))), call.saved["chosen"])]

    def backward(self, call: Call, *top_diffs: Tensor) -> Sequence[Tensor | None]:
        (x,), dy = call.bottoms, top_diffs[0]
        windows = self.windows(x.shape)
        if "chosen" in call.saved:
            return [chosen_pixel_gradient(dy, call.saved["chosen"], windows)]
        if "whole" in call.saved:
            return [expected_pool_gradient(x, call.tops[0], call.saved["whole"], dy, windows)]
        if self.settings.pool == pb.PoolingParameter.SUM:
            return [windows.to_image(lambda dy: dy, [dy])]
        return [average_pool_gradient(dy, windows)]

    @property
    def averages_windows(self) -> bool:
        return self.settings.pool == pb.PoolingParameter.AVE and not self.settings.global_pooling

    @classmethod
    def coordinate_map(cls, settings: Mapping[str, Any]) -> CoordinateMap:
        return window_centres(settings).inverse()

    @classmethod
    def drawing(cls, spec: Message) -> Drawing:
        method = pb.PoolingParameter.PoolMethod.Name(spec.pooling_param.pool)
        return Drawing("#FF9900", f"{method} {spec.type}", spec.pooling_param)
