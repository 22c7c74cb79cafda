"""The layers that read files: Data, ImageData, HDF5Data and WindowData."""

import functools
import warnings
from typing import ClassVar

from isobrew.errors import ModelError, ModelWarning, require
from isobrew.frontends.caffe.blob import Blob
from isobrew.frontends.caffe.data.annotated.augmentation import ResizingTransform
from isobrew.frontends.caffe.data.datums import DatumSource
from isobrew.frontends.caffe.data.hdf5 import Hdf5Source
from isobrew.frontends.caffe.data.image_list import ImageListSource
from isobrew.frontends.caffe.data.prefetch import Prefetcher
from isobrew.frontends.caffe.data.random_sizes import RESIZING_FIELDS
from isobrew.frontends.caffe.data.source import Batch, RandomStream, Source
from isobrew.frontends.caffe.data.transform import Transform
from isobrew.frontends.caffe.data.window_source import WindowSource
from isobrew.frontends.caffe.formats.schema import Message
from isobrew.frontends.caffe.layers.base import MANY, Drawing, HostLayer, Layer
from isobrew.frontends.caffe.layers.origins import Fork
from isobrew.frontends.caffe.layers.registry import register
from isobrew.limits import MAX_COUNT, within

OLD_TRANSFORM_FIELDS = ("scale", "mean_file", "crop_size", "mirror")
SSD_PICTURE_FIELDS = {"resize_param", "further_resize_param", "noise_param", "crop_h", "crop_w", "cvt_bgr2rgb"}
SSD_OBJECT_FIELDS = {"emit_constraint", "distort_param", "expand_param"}
SEGMENTATION_FIELDS = ("scale_factors", "crop_height", "crop_width", "label_type", "ignore_label")
# Those of transform_param and image_data_param that only some layers have.
FORK_FIELDS = (*SEGMENTATION_FIELDS, *RESIZING_FIELDS, "short_side", "random_seed")


def warn_ignored(layer: Layer, what: str, advice: str) -> None:
    warnings.warn(f'layer "{layer.name}": {what} is ignored, as in Caffe; {advice}', ModelWarning, stacklevel=2)


class FileSource(HostLayer):
    bottom_count, top_count = (0, 0), (2, 2)
    settings_field: ClassVar[str]
    ignored_fields: ClassVar[tuple[str, ...]] = OLD_TRANSFORM_FIELDS
    fork_fields: ClassVar[tuple[str, ...]] = ()  # which of FORK_FIELDS it has
    resizes: ClassVar[bool] = False  # whether it has SSD's resize_param, noise_param, crop_h and crop_w

    def open(self, settings: Message, stream: RandomStream) -> Source:
        raise NotImplementedError

    def transform_settings(self) -> Message:
        given = {field.name for field, _ in self.spec.transform_param.ListFields()}
        for name in sorted(given & (SSD_OBJECT_FIELDS | (set() if self.resizes else SSD_PICTURE_FIELDS))):
            raise ModelError(f"{self.type} does not have SSD's {name}")
        return self.spec.transform_param

    def transform(self, stream: RandomStream) -> Transform:
        settings = self.transform_settings()
        own = stream if settings.random_seed < 0 else RandomStream(settings.random_seed, stream.stream)
        kind = ResizingTransform if any(f.name in SSD_PICTURE_FIELDS for f, _ in settings.ListFields()) else Transform
        transform = kind(settings, self.is_training, own)
        transform.takes_any_size = self.net_fork is Fork.NVCAFFE
        return transform

    def setup(self, bottoms: list[Blob], tops: list[Blob]) -> None:
        settings = getattr(self.spec, self.settings_field)
        require(settings.source, f"{self.settings_field} needs a source")
        require(settings.batch_size, f"{self.settings_field} needs a batch_size above 0")
        within(settings.batch_size, MAX_COUNT, "batch_size")
        for field, _ in (*self.spec.transform_param.ListFields(), *self.spec.image_data_param.ListFields()):
            require(field.name not in FORK_FIELDS or field.name in self.fork_fields, f"{self.type} has no {field.name}")
        for name in filter(settings.HasField, self.ignored_fields):
            warn_ignored(self, f"{name} in {self.settings_field}", "move it to transform_param")
        for top, shape in zip(tops, self._start().shapes(), strict=False):
            top.reshape(*shape)
        self._next = 0
        self._last: Batch | None = None

    def _start(self) -> Source:
        # The reading threads get their random streams from a copy: if they held this layer, neither could be freed.
        detached = Layer(self.spec, self.phase, self.seed, self._name_occurrence)
        source = self.open(
            getattr(self.spec, self.settings_field), RandomStream(self.seed, functools.cache(detached.stream))
        )
        self._prefetcher, self._started_with = Prefetcher(source, self.spec.data_param.prefetch), self.seed
        return source

    def forward(self, bottoms: list[Blob], tops: list[Blob]) -> None:
        self._next += 1  # even if the batch is unreadable: the net counts the pass too
        batch = self._prefetcher.take(self._next - 1)
        for top, array in zip(tops, batch.arrays, strict=False):
            top.reshape(*array.shape)
            top.storage.write(array)
        self._last = batch._replace(arrays=())

    def seek(self, batch: int) -> None:
        if self.seed != self._started_with:  # a snapshot has brought its own
            self._start()
        self._next = batch

    def describe_row(self, row: int) -> str | None:
        return self._last.describe(row) if self._last else None


@register("Data")
class Data(FileSource):
    """Images, and labels if there is a second top, from an LMDB or LevelDB of Datums."""

    top_count, settings_field, fork_fields = (1, 2), "data_param", (*RESIZING_FIELDS, "random_seed")
    resizes = True

    def open(self, settings: Message, stream: RandomStream) -> Source:
        if settings.force_encoded_color and not self.spec.transform_param.force_color:
            warn_ignored(self, "force_encoded_color", "use force_color in transform_param")
        return DatumSource(settings, self.transform(stream), stream)

    @classmethod
    def drawing(cls, spec: Message) -> Drawing:
        return Drawing(edge_label=f"Batch {spec.data_param.batch_size}")


@register("ImageData")
class ImageData(FileSource):
    """Images and labels from a list of image files."""

    settings_field, fork_fields = "image_data_param", (*RESIZING_FIELDS, "random_seed", "short_side")
    resizes = True

    def open(self, settings: Message, stream: RandomStream) -> Source:
        return ImageListSource(settings, self.transform(stream), stream)


@register("HDF5Data")
class Hdf5Data(FileSource):
    """Each top from the dataset of its name."""

    top_count, settings_field, ignored_fields = (1, MANY), "hdf5_data_param", ()

    def open(self, settings: Message, stream: RandomStream) -> Source:
        require(not self.spec.HasField("transform_param"), "HDF5Data does not transform: remove its transform_param")
        return Hdf5Source(settings.source, list(self.spec.top), settings.batch_size, settings.shuffle, stream)


@register("WindowData")
class WindowData(FileSource):
    """Warped windows and their labels, from a window file."""

    settings_field, ignored_fields = "window_data_param", ("mean_file", "crop_size", "mirror")

    def open(self, settings: Message, stream: RandomStream) -> Source:
        if self.spec.transform_param.scale not in (1, settings.scale):
            warn_ignored(self, "scale in transform_param", "WindowData takes it from window_data_param")
        return WindowSource(settings, self.transform(stream), stream)
