"""Forks' spellings of Convolution. DepthwiseConvolution is simply another name for it."""

from isobrew.errors import require
from isobrew.frontends.caffe.layers.base import register
from isobrew.frontends.caffe.layers.core.convolution import Convolution
from isobrew.frontends.caffe.layers.core.pooling import read_shapes
from isobrew.ir.tensor import Shape
from isobrew.nn.sliding import Sliding


@register("ConvolutionDepthwise")
class ConvolutionDepthwise(Convolution):
    """One filter for each channel, whatever num_output and group say."""

    def filters_and_groups(self) -> Shape:
        return self.channels, self.channels


@register("NdConvolution")
class NdConvolution(Convolution):
    """video-caffe's, with kernel_shape, stride_shape and pad_shape."""

    def geometry(self, rank: int) -> Sliding:
        settings = self.spec.convolution_param
        require(not settings.dilation, "NdConvolution takes no dilation: use Convolution")
        return read_shapes(settings, rank)
