"""SSD's layers for training and evaluation, which are refused."""

from isobrew.frontends.caffe.layers.base import Unsupported, register
from isobrew.frontends.caffe.layers.origins import Fork


@register("DetectionEvaluate", fork=Fork.SSD)
class DetectionEvaluate(Unsupported):
    purpose = "SSD's training"
