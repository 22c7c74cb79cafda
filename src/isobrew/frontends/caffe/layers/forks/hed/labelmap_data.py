"""HED's ImageLabelmapData."""

import warnings

from isobrew.errors import ModelWarning
from isobrew.frontends.caffe.data.image_pairs import Draws, Line, PairSource, mirrored, planes_of
from isobrew.frontends.caffe.data.source import RandomStream, Source
from isobrew.frontends.caffe.formats.schema import Message
from isobrew.frontends.caffe.layers.origins import Fork
from isobrew.frontends.caffe.layers.registry import register
from isobrew.frontends.caffe.layers.sources.files import FileSource
from isobrew.ir.types import Array
from isobrew.pictures.images import decode
from isobrew.pictures.resizing import resize

LEAST_EDGE = 128


class EdgeSource(PairSource):
    def __init__(self, settings: Message, transform: Message, stream: RandomStream) -> None:
        super().__init__(settings, transform, stream)
        self._crop, self._mirrors = transform.crop_size, transform.mirror

    def sample(self, line: Line, draws: Draws) -> list[Array]:
        image = self.image(line)
        edges = self.label_map(line, image, lambda content: decode(content, False))
        if edges.max() == 1:
            warning = f"{self.settings.source}: a label map of 0 and 1 has no edges, which start at {LEAST_EDGE}"
            warnings.warn(warning, ModelWarning, stacklevel=2)
        if self.new_size:
            image, edges = resize(image, *self.new_size), resize(edges, *self.new_size)
        pair = [self.normalized(line, planes_of(image)), planes_of(edges) >= LEAST_EDGE]
        size = (self._crop, self._crop) if self._crop else None
        return mirrored(self.cut(line, pair, size, draws), self._mirrors, draws)


@register("ImageLabelmapData", fork=Fork.HED)
class ImageLabelmapData(FileSource):
    """Images and maps of edges, whose label is grey / 255, rounded. The crop is random in TEST too."""

    settings_field = "image_data_param"

    def open(self, settings: Message, stream: RandomStream) -> Source:
        return EdgeSource(settings, self.transform_settings(), stream)
