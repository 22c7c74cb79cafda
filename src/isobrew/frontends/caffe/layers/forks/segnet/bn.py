"""The two layers that SegNet and PSPNet call BN."""

from collections.abc import Sequence

from isobrew.errors import require
from isobrew.frontends.caffe.formats.schema import pb
from isobrew.frontends.caffe.layers.base import Call, Parameter
from isobrew.frontends.caffe.layers.core.batch_norm import Normalization, moving_average
from isobrew.frontends.caffe.layers.origins import Fork
from isobrew.frontends.caffe.layers.registry import register
from isobrew.frontends.traits import Statistics
from isobrew.ir.tensor import Shape, Tensor
from isobrew.ir.types import Array


@register("BN", fork=Fork.SEGNET_OR_PSPNET)
class BN(Normalization):
    """SegNet's has a scale and a shift and stores no statistics. PSPNet's has slope, bias, mean and variance.

    In SegNet's LEARN mode, a second and a third top give the batch's mean and variance, and take no gradient.
    """

    top_count, affine = (1, 3), range(2)

    def _is_segnet(self) -> bool:
        given = {field.name for field, _ in self.settings.ListFields()}
        segnet = given & {"scale_filler", "shift_filler", "bn_mode"}
        require(not segnet or segnet == given, "bn_param mixes the fields of SegNet's BN with those of PSPNet's")
        require(
            given or len(self.spec.param) > 2,
            "two forks have a BN layer, and nothing says which this is: in bn_param, give bn_mode for SegNet's, "
            "whose weights are two blobs, or frozen for PSPNet's, whose weights are four",
        )
        return bool(segnet)

    def setup(self, *bottoms: Shape) -> Sequence[Parameter]:
        settings = self.settings = self.spec.bn_param
        shape, is_segnet = (1, self.read_channels(bottoms[0]), 1, 1), self._is_segnet()
        is_learning = is_segnet and settings.bn_mode == pb.BNParameter.LEARN
        require(is_learning or len(self.spec.top) == 1, "only SegNet's LEARN mode has more than one top")
        if is_segnet:
            self.eps, self.uses_stored = 1e-9, not is_learning
            return [Parameter(shape, settings.scale_filler), Parameter(shape, settings.shift_filler)]
        self.eps, self.uses_stored = settings.eps, settings.frozen or not self.is_training
        self.is_frozen = settings.frozen
        learned = [Parameter(shape, f, not settings.frozen) for f in (settings.slope_filler, settings.bias_filler)]
        return [*learned, Parameter(shape, learns=False), Parameter(shape, float(settings.frozen), learns=False)]

    def stored(self, call: Call) -> list[Tensor]:
        return call.params[2:]

    def update_statistics(self, call: Call, mean: Tensor, variance: Tensor, population: int) -> None:
        for index, new in zip(range(2, len(call.params)), (mean, variance), strict=False):
            moving_average(call, index, new, self.settings.momentum)

    def statistics(self, parameters: Sequence[Array]) -> Statistics | None:
        has_stored = self.uses_stored and len(parameters) == 4
        return Statistics.of(parameters[2], parameters[3], self.eps) if has_stored else None
