"""FlowNet2's DataAugmentation."""

from collections.abc import Sequence

from isobrew.errors import require
from isobrew.frontends.caffe.layers.base import Call, DeviceLayer, Parameter
from isobrew.frontends.caffe.layers.origins import Fork
from isobrew.frontends.caffe.layers.registry import register
from isobrew.ir import primitives
from isobrew.ir.primitives import number
from isobrew.ir.reduction import total
from isobrew.ir.scalar import from_bits
from isobrew.ir.tensor import Shape, Tensor
from isobrew.nn.shapes import require_images


@register("DataAugmentation", fork=Fork.FLOWNET)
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
