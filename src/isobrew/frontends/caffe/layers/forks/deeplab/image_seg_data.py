"""DeepLab's and PSPNet's ImageSegData."""

import math
import re

import numpy as np

from isobrew.errors import InputError, require
from isobrew.frontends.caffe.data.image_pairs import Draws, Line, PairSource, both_or_neither, mirrored, planes_of
from isobrew.frontends.caffe.data.source import RandomStream, Source, below
from isobrew.frontends.caffe.formats.schema import Message, pb
from isobrew.frontends.caffe.layers.origins import Fork
from isobrew.frontends.caffe.layers.registry import register
from isobrew.frontends.caffe.layers.sources.files import SEGMENTATION_FIELDS, FileSource
from isobrew.ir.types import Array
from isobrew.limits import MAX_ELEMENTS, require_memory, within
from isobrew.pictures.any_resizing import resize_by
from isobrew.pictures.resizing import resize

LABELS = pb.ImageDataParameter


class SegSource(PairSource):
    def __init__(self, settings: Message, transform: Message, is_training: bool, stream: RandomStream) -> None:
        require(not transform.HasField("mean_file"), "ImageSegData takes no mean_file: give mean_value")
        require(all(0 < x < math.inf for x in transform.scale_factors), "scale_factors must be finite and above 0")
        self._crop = both_or_neither(transform, "crop_height", "crop_width")
        require(not (self._crop and transform.crop_size), "give crop_size, or crop_height and crop_width, not both")
        if transform.crop_size:
            self._crop = transform.crop_size, transform.crop_size
        within(math.prod(self._crop or ()), MAX_ELEMENTS, "the number of pixels in a crop")
        require_memory(16 * math.prod(self._crop or ()))
        self._scales, self._mirrors = np.array(transform.scale_factors, np.float32), transform.mirror
        self._is_training, self._has_maps = is_training, settings.label_type == LABELS.PIXEL
        super().__init__(settings, transform, stream, self._has_maps)
        for line in self.lines if settings.label_type == LABELS.IMAGE else ():
            if not re.fullmatch("([-+]?[0-9]{1,9})?", line.label):
                raise InputError(
                    f'{settings.source}, line {line.number}: "{line.label}" is no whole number; for label maps, set'
                    " label_type: PIXEL"
                )

    def origin_of_label(self, line: Line) -> str:
        return line.label if self._has_maps else line.image

    def sample(self, line: Line, draws: Draws) -> list[Array]:
        image = self.image(line)
        labels = self.label_map(line, image) if self._has_maps else None
        size = self.new_size or image.shape[:2]
        for height, width in size, self._scaled(size, draws):
            image = resize(image, height, width)
            labels = None if labels is None else resize_by("NEAREST", labels, height, width)
        pair = [
            self._padded(self.normalized(line, planes_of(image)), 0),
            self._padded(
                self._filled(line, image) if labels is None else planes_of(labels), self.settings.ignore_label
            ),
        ]
        pair = mirrored(self.cut(line, pair, self._crop, draws, central=not self._is_training), self._mirrors, draws)
        return [*pair, np.minimum(size, pair[0].shape[1:]).reshape(1, 1, 2)]

    def _scaled(self, size: tuple[int, ...], draws: Draws) -> tuple[int, ...]:
        if not self._scales.size:
            return size
        factor = self._scales[below(draws.scale, len(self._scales))]
        return tuple(max(int(min(float(np.float32(extent) * factor), 2.0**31)), 1) for extent in size)

    def _filled(self, line: Line, image: Array) -> Array:
        label = int(line.label or 0) if self.settings.label_type == LABELS.IMAGE else self.settings.ignore_label
        return np.full((1, *image.shape[:2]), label, np.float32)

    def _padded(self, planes: Array, fill: int) -> Array:
        """Below and to the right, up to the crop's size."""
        missing = np.maximum(np.subtract(self._crop or 0, planes.shape[1:]), 0)
        if not missing.any():
            return planes
        return np.pad(planes.astype(np.float32), [(0, 0), (0, missing[0]), (0, missing[1])], constant_values=fill)


@register("ImageSegData", fork=Fork.DEEPLAB)
class ImageSegData(FileSource):
    """Images and maps of classes: resized, scaled, padded, cropped and mirrored alike.

    A third top gives each image's height and width before scaling, but at most the crop's.
    """

    top_count, settings_field, fork_fields = (1, 3), "image_data_param", SEGMENTATION_FIELDS

    def open(self, settings: Message, stream: RandomStream) -> Source:
        return SegSource(settings, self.transform_settings(), self.is_training, stream)
