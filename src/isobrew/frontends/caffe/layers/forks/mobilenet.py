"""DepthwiseConvolution, from the ports of MobileNet."""

from isobrew.frontends.caffe.layers.core.convolution import Convolution
from isobrew.frontends.caffe.layers.origins import Fork
from isobrew.frontends.caffe.layers.registry import register


@register("DepthwiseConvolution", fork=Fork.MOBILENET)
class DepthwiseConvolution(Convolution):
    """Convolution. Its fork only gives it a faster kernel."""
