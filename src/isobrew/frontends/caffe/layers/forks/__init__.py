"""The layers of Caffe's forks, by fork."""

from . import convolutions, deeplab, faster_rcnn, opencv, segnet, ssd, unsupported  # noqa: F401
