"""OpenCV's other names for layers that Caffe or a fork has."""

from isobrew.frontends.caffe.layers.core.prelu import PReLU
from isobrew.frontends.caffe.layers.core.softmax import Softmax
from isobrew.frontends.caffe.layers.forks.ssd.normalize import Normalize
from isobrew.frontends.caffe.layers.forks.ssd.prior_box import PriorBox
from isobrew.frontends.caffe.layers.origins import Fork
from isobrew.frontends.caffe.layers.registry import register


@register("ChannelsPReLU", fork=Fork.OPENCV)
class ChannelsPReLU(PReLU):
    """PReLU."""


@register("NormalizeBBox", fork=Fork.OPENCV)
class NormalizeBBox(Normalize):
    """Normalize."""


@register("SoftMax", fork=Fork.OPENCV)
class SoftMax(Softmax):
    """Softmax."""


@register("PriorBoxClustered", fork=Fork.OPENCV)
class PriorBoxClustered(PriorBox):
    """PriorBox, with OpenCV's defaults."""

    is_opencv = True
