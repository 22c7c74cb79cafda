"""MobileNet-YOLO's layers, and what converters write for YOLO's nets."""

from . import detection_output, region_loss, upsample, yolov3  # noqa: F401
