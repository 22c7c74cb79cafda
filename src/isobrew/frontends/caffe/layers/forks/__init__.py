"""The layers of Caffe's forks, by fork."""

from isobrew.frontends.caffe.layers.base import LAYER_TYPES
from isobrew.frontends.caffe.layers.origins import Fork

from . import deeplab, faster_rcnn, flownet, mobilenet, opencv, segnet, senet, shufflenet, ssd, video_caffe, waifu2x  # noqa: F401

OPENCV_TYPES = frozenset(name for name, layer in LAYER_TYPES.items() if layer.fork in (Fork.OPENCV, Fork.FLOWNET))
