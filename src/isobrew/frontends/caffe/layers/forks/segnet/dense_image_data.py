"""SegNet's DenseImageData."""

from isobrew.errors import require
from isobrew.frontends.caffe.data.image_pairs import Draws, Line, PairSource, both_or_neither, mirrored, planes_of
from isobrew.frontends.caffe.data.source import RandomStream, Source
from isobrew.frontends.caffe.formats.schema import Message
from isobrew.frontends.caffe.layers.origins import Fork
from isobrew.frontends.caffe.layers.registry import register
from isobrew.frontends.caffe.layers.sources.files import FileSource
from isobrew.ir.types import Array
from isobrew.pictures.any_resizing import resize_by
from isobrew.pictures.resizing import resize


class DenseSource(PairSource):
    def __init__(self, settings: Message, transform: Message, stream: RandomStream) -> None:
        super().__init__(settings, transform, stream)
        self._crop = both_or_neither(settings, "crop_height", "crop_width")

    def sample(self, line: Line, draws: Draws) -> list[Array]:
        image = self.image(line)
        labels = self.label_map(line, image)
        if self.new_size:
            image, labels = resize(image, *self.new_size), resize_by("NEAREST", labels, *self.new_size)
        pair = mirrored([planes_of(image), planes_of(labels)], self.settings.mirror, draws)
        image, labels = self.cut(line, pair, self._crop, draws)
        return [self.normalized(line, image), labels]


@register("DenseImageData", fork=Fork.SEGNET)
class DenseImageData(FileSource):
    """Images and maps of classes: resized, mirrored and cropped alike. The crop is random in TEST too."""

    settings_field, ignored_fields = "dense_image_data_param", ("mean_file",)

    def open(self, settings: Message, stream: RandomStream) -> Source:
        transform = self.transform_settings()
        require(
            not transform.mirror and not transform.crop_size,
            "it takes mirror, crop_height and crop_width from dense_image_data_param, not from transform_param",
        )
        return DenseSource(settings, transform, stream)
