"""The layers of Caffe's forks, by fork."""

from isobrew.frontends.caffe.layers.base import LAYER_TYPES
from isobrew.frontends.caffe.layers.origins import Fork

from . import (  # noqa: F401
    deeplab,
    faces,
    faster_rcnn,
    flownet,
    hed,
    mobilenet,
    ocr,
    opencv,
    segnet,
    senet,
    shufflenet,
    ssd,
    video_caffe,
    waifu2x,
    yolo,
)

OPENCV_TYPES = frozenset(name for name, layer in LAYER_TYPES.items() if layer.fork in (Fork.OPENCV, Fork.FLOWNET))
