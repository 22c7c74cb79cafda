"""Forks' training and evaluation layers. Their settings are parsed, so that a net can leave them out by phase."""

from isobrew.errors import ModelError
from isobrew.frontends.caffe.blob import Blob
from isobrew.frontends.caffe.layers.base import MANY, HostLayer, register

PURPOSES = {
    "AnnotatedData": "SSD's training",
    "MultiBoxLoss": "SSD's training",
    "DetectionEvaluate": "SSD's evaluation",
    "SegAccuracy": "DeepLab's evaluation",
}


@register(*PURPOSES)
class Unsupported(HostLayer):
    bottom_count = top_count = (0, MANY)

    def setup(self, bottoms: list[Blob], tops: list[Blob]) -> None:
        raise ModelError(
            f"{self.type} is part of {PURPOSES[self.type]}, which isobrew does not have; use the net's deploy "
            "definition, or put a Python layer in its place"
        )
