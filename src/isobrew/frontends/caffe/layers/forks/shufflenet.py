"""ShuffleNet's ShuffleChannel and ConvolutionDepthwise."""

from collections.abc import Sequence

from isobrew.errors import require
from isobrew.frontends.caffe.formats.schema import Message
from isobrew.frontends.caffe.layers.base import Call, DeviceLayer, Drawing
from isobrew.frontends.caffe.layers.core.convolution import Convolution
from isobrew.frontends.caffe.layers.origins import Fork
from isobrew.frontends.caffe.layers.registry import register
from isobrew.ir.tensor import Shape, Tensor
from isobrew.nn.indexing import shuffled_channels


@register("ShuffleChannel", fork=Fork.SHUFFLENET)
class ShuffleChannel(DeviceLayer):
    """Views the channels as a matrix with `group` rows, and transposes it."""

    def forward(self, call: Call) -> Sequence[Tensor]:
        (x,), groups = call.bottoms, self.spec.shuffle_channel_param.group
        require(
            x.ndim >= 2 and groups and x.shape[1] % groups == 0,
            f"group {groups} must divide the channels of its input of shape {x.shape}",
        )
        return [shuffled_channels(x, groups, x.shape[1] // groups)]

    def backward(self, call: Call, *top_diffs: Tensor) -> Sequence[Tensor | None]:
        (dy,), groups = top_diffs, self.spec.shuffle_channel_param.group
        return [shuffled_channels(dy, dy.shape[1] // groups, groups)]


@register("ConvolutionDepthwise", fork=Fork.SHUFFLENET)
class ConvolutionDepthwise(Convolution):
    """One filter for each channel, whatever num_output and group say."""

    def filters_and_groups(self) -> Shape:
        return self.channels, self.channels

    @classmethod
    def drawing(cls, spec: Message) -> Drawing:
        return super().drawing(spec)._replace(edge_label=None)
