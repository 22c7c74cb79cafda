"""The Input layer."""

from isobrew.errors import require
from isobrew.frontends.caffe.blob import Blob
from isobrew.frontends.caffe.layers.base import MANY, HostLayer
from isobrew.frontends.caffe.layers.registry import register


@register("Input")
class Input(HostLayer):
    """Blobs that the caller fills. Their shapes here are only a start."""

    bottom_count, top_count = (0, 0), (1, MANY)
    is_pure = True

    def setup(self, bottoms: list[Blob], tops: list[Blob]) -> None:
        shapes = [shape.dim for shape in self.spec.input_param.shape]
        require(len(shapes) in (0, 1, len(tops)), f"it has {len(shapes)} shapes for {len(tops)} tops")
        for top, shape in zip(tops, shapes * len(tops) if len(shapes) == 1 else shapes, strict=False):
            top.reshape(*shape)
