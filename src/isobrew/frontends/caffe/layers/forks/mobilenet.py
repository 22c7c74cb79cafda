"""DepthwiseConvolution, from the ports of MobileNet."""

from isobrew.frontends.caffe.layers.base import register
from isobrew.frontends.caffe.layers.core.convolution import Convolution
from isobrew.frontends.caffe.layers.origins import Fork


@register("DepthwiseConvolution", fork=Fork.MOBILENET)
class DepthwiseConvolution(Convolution):
    """Convolution. Its fork only gives it a faster kernel."""
