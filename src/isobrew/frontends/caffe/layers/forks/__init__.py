"""The layers of Caffe's forks, by fork."""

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
