"""FlowNet2's Correlation, ChannelNorm and DataAugmentation."""

from collections.abc import Sequence

from isobrew.errors import ModelError, require
from isobrew.frontends.caffe.layers.base import Call, DeviceLayer, Parameter, register
from isobrew.ir import primitives
from isobrew.ir.primitives import number
from isobrew.ir.reduction import sum_of, total
from isobrew.ir.scalar import fma, from_bits, select, sqrt
from isobrew.ir.tensor import Shape, Tensor

from .resize import require_images


@register("Correlation")
class Correlation(DeviceLayer):
    """For each displacement, a channel: the mean product of a window of one bottom and the other's displaced one."""

    bottom_count = (2, 2)

    def setup(self, *bottoms: Shape) -> Sequence[Parameter]:
        settings = self.settings = self.spec.correlation_param
        require(settings.kernel_size % 2, "kernel_size must be given and odd")
        require(settings.HasField("max_displacement"), "max_displacement must be given")
        require(settings.stride_1 and settings.stride_2, "stride_1 and stride_2 must be positive")
        reach = settings.max_displacement // settings.stride_2
        self.moves = range(-reach * settings.stride_2, reach * settings.stride_2 + 1, settings.stride_2)
        return ()

    def forward(self, call: Call) -> Sequence[Tensor]:
        (a, b), settings = call.bottoms, self.settings
        require_images(a)
        require(a.shape == b.shape, f"its bottoms differ: shapes {a.shape}, {b.shape}")
        pad, kernel, start, stride = settings.pad, settings.kernel_size, settings.max_displacement, settings.stride_1
        padded = (*a.shape[:2], *(n + 2 * pad for n in a.shape[2:]))
        size = [(n - 2 * start - kernel) // stride + 1 for n in padded[2:]]
        require(
            min(size) > 0, f"its kernel and max_displacement do not fit an input of size {a.shape[2:]} with pad {pad}"
        )
        shape = (a.shape[0], len(self.moves), len(self.moves), *size, kernel, kernel, a.shape[1])

        def windows(x: Tensor, first: int, step: int) -> Tensor:
            x = primitives.copy(primitives.pad(x, (0, 0, pad, pad), padded))
            axis_steps = [(0, 1), (2, step), (3, step), (2, stride), (3, stride), (2, 1), (3, 1), (1, 1)]
            return x.view(shape, axis_steps, (0, 0, start + first, start + first))

        pair = windows(a, 0, 0), windows(b, self.moves.start, self.moves.step)
        (products,) = primitives.fold(lambda so_far, a, b: [fma(a, b, so_far)], [0.0], *pair, axes=3)
        means = primitives.map(lambda whole, n: whole / from_bits(n), products, number(kernel**2 * a.shape[1]))
        return [primitives.merged(means, 1, 2)]

    def backward(self, call: Call, *top_diffs: Tensor) -> Sequence[Tensor | None]:
        raise ModelError("isobrew has no gradient for Correlation; the layers before it cannot learn")


@register("ChannelNorm")
class ChannelNorm(DeviceLayer):
    """y = sqrt(sum(x^2)) over the channels."""

    def forward(self, call: Call) -> Sequence[Tensor]:
        require_images(*call.bottoms)
        return [primitives.map(sqrt, sum_of(lambda x: x * x, call.bottoms[0], axes=[1]))]

    def backward(self, call: Call, *top_diffs: Tensor) -> Sequence[Tensor | None]:
        return [primitives.map(lambda x, y, dy: select(y > 0, dy * x / y, 0.0), *call.bottoms, *call.tops, *top_diffs)]


@register("DataAugmentation")
class DataAugmentation(DeviceLayer):
    """y = x - the batch's mean of each channel, or of each pixel. As in OpenCV, the stored means are not used."""

    ignores_weights = True

    def setup(self, *bottoms: Shape) -> Sequence[Parameter]:
        settings = self.settings = self.spec.augmentation_param
        require(settings.recompute_mean, "recompute_mean must be positive")
        self.axes = [0] if settings.mean_per_pixel else [0, 2, 3]
        return ()

    def _centred(self, x: Tensor) -> Tensor:
        whole = total(x, self.axes)
        return primitives.map(
            lambda x, whole, n: x - whole / from_bits(n), x, whole, number(x.size // max(whole.size, 1))
        )

    def forward(self, call: Call) -> Sequence[Tensor]:
        (x,), crop = call.bottoms, (self.settings.crop_height, self.settings.crop_width)
        require_images(x)
        require(crop in ((0, 0), x.shape[2:]), f"it cannot crop an input of size {x.shape[2:]} to {crop}")
        return [self._centred(x)]

    def backward(self, call: Call, *top_diffs: Tensor) -> Sequence[Tensor | None]:
        return [self._centred(top_diffs[0])]
