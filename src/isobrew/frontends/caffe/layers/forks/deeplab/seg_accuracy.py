"""DeepLab's SegAccuracy, which is refused."""

from isobrew.frontends.caffe.layers.base import Unsupported, register
from isobrew.frontends.caffe.layers.origins import Fork


@register("SegAccuracy", fork=Fork.DEEPLAB)
class SegAccuracy(Unsupported):
    purpose = "DeepLab's evaluation"
