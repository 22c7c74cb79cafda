"""video-caffe's NdConvolution and NdPooling."""

from isobrew.errors import require
from isobrew.frontends.caffe.formats.schema import Message
from isobrew.frontends.caffe.layers.base import Drawing
from isobrew.frontends.caffe.layers.core.convolution import Convolution
from isobrew.frontends.caffe.layers.core.pooling import PLAIN_FIELDS, VOLUME_FIELDS, Pooling, refuse_fields
from isobrew.frontends.caffe.layers.origins import Fork
from isobrew.frontends.caffe.layers.registry import register
from isobrew.ir.tensor import Shape
from isobrew.nn.sliding import Sliding


def read_shapes(settings: Message, rank: int) -> Sliding:
    """video-caffe's way of giving windows."""
    refuse_fields(
        settings, PLAIN_FIELDS | VOLUME_FIELDS, "has no effect here: use kernel_shape, stride_shape and pad_shape"
    )

    def per_axis(field: str, default: int, least: int) -> Shape:
        values = tuple(getattr(settings, field).dim) or (default,) * rank
        require(len(values) == rank, f"{field} has {len(values)} values for {rank} spatial axes")
        require(all(value >= least for value in values), f"{field} must be given, and at least {least} on every axis")
        return values

    return Sliding(
        per_axis("kernel_shape", 0, 1), per_axis("stride_shape", 1, 1), per_axis("pad_shape", 0, 0), (1,) * rank
    )


@register("NdConvolution", fork=Fork.VIDEO_CAFFE)
class NdConvolution(Convolution):
    """video-caffe's, with kernel_shape, stride_shape and pad_shape."""

    def geometry(self, rank: int) -> Sliding:
        settings = self.spec.convolution_param
        require(not settings.dilation, "NdConvolution takes no dilation: use Convolution")
        return read_shapes(settings, rank)

    @classmethod
    def drawing(cls, spec: Message) -> Drawing:
        return super().drawing(spec)._replace(window=None)


@register("NdPooling", fork=Fork.VIDEO_CAFFE)
class NdPooling(Pooling):
    """video-caffe's, over all the axes after the channels."""

    def geometry(self, shape: Shape) -> Sliding:
        require(len(shape) > 2, f"its input has shape {shape}, but must have at least 3 axes")
        rank = len(shape) - 2
        if self.settings.global_pooling and not self.settings.HasField("kernel_shape"):
            return Sliding((0,) * rank, (1,) * rank, (0,) * rank, (1,) * rank)
        return read_shapes(self.settings, rank)

    @classmethod
    def drawing(cls, spec: Message) -> Drawing:
        return super().drawing(spec)._replace(window=None)
